"""When buffered samples are written. A write has a fixed cost per file, however little it adds."""

import math

_MIN_INTERVAL_S = 0.25
_INTERVAL_PER_FILE_S = 0.005
_MIN_IDLE_S = 0.3
_IDLE_PAUSES = 3


class WriteSchedule:
    """Writes once per flush interval, or sooner if there are few files or every source has gone idle."""

    def __init__(self, flush_interval_s: float) -> None:
        self._flush_interval_s = flush_interval_s
        self._regular_at = self._idle_at = math.inf
        self._batch_at = -math.inf
        # The longest pause between batches, since the last write and before it. A slow source is not idle.
        self._pause_s = self._earlier_pause_s = 0.0

    @property
    def due_at(self) -> float:
        return min(self._regular_at, self._idle_at)

    def on_batch(self, now: float) -> None:
        if self._pause_s < now - self._batch_at < self._flush_interval_s:
            self._pause_s = now - self._batch_at
        self._batch_at = now
        self._idle_at = now + max(_MIN_IDLE_S, _IDLE_PAUSES * max(self._pause_s, self._earlier_pause_s))
        if self._regular_at == math.inf:
            self._regular_at = now + self._interval_s(0)

    def on_write(self, now: float, files: int, *, more: bool) -> None:
        """Note a write to that many files. `more` means that some samples are still buffered."""
        self._regular_at = now + self._interval_s(files) if files or more else math.inf
        if now >= self._idle_at:
            self._idle_at = math.inf
        if files:
            self._earlier_pause_s, self._pause_s = self._pause_s, 0.0

    def _interval_s(self, files: int) -> float:
        return min(max(_MIN_INTERVAL_S, _INTERVAL_PER_FILE_S * files), self._flush_interval_s)
