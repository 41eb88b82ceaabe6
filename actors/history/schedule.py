"""When gathered samples are written. Each write costs the same for a file, however little it adds."""

import math

_LEAST_INTERVAL_S = 0.25
_INTERVAL_A_FILE_S = 0.005
_LEAST_QUIET_S = 0.3
_QUIET_PAUSES = 3


class WriteSchedule:
    """Once a flush interval; sooner for a few files, and when every source has stopped sending."""

    def __init__(self, flush_interval_s: float) -> None:
        self._flush_interval_s = flush_interval_s
        self._regular_at = self._quiet_at = math.inf
        self._batch_at = -math.inf
        # The longest between two batches, since the last write and before it: a slow source has not stopped.
        self._pause_s = self._earlier_pause_s = 0.0

    @property
    def due_at(self) -> float:
        return min(self._regular_at, self._quiet_at)

    def on_batch(self, now: float) -> None:
        if self._pause_s < now - self._batch_at < self._flush_interval_s:
            self._pause_s = now - self._batch_at
        self._batch_at = now
        self._quiet_at = now + max(_LEAST_QUIET_S, _QUIET_PAUSES * max(self._pause_s, self._earlier_pause_s))
        if self._regular_at == math.inf:
            self._regular_at = now + self._interval_s(0)

    def on_write(self, now: float, files: int, *, more: bool) -> None:
        """`more` says that samples were left to wait."""
        self._regular_at = now + self._interval_s(files) if files or more else math.inf
        if now >= self._quiet_at:
            self._quiet_at = math.inf
        if files:
            self._earlier_pause_s, self._pause_s = self._pause_s, 0.0

    def _interval_s(self, files: int) -> float:
        return min(max(_LEAST_INTERVAL_S, _INTERVAL_A_FILE_S * files), self._flush_interval_s)
