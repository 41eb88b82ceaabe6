"""The queue of captures to be written, and the rate limit on writing them."""

import math
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...bus.clock import HostClock
from ...bus.messages.captures import MAX_PENDING, SourceCoverage, Window
from ...bus.settings import MB
from ...signals.batch import Batch

MAX_WAITING = 32
MAX_WAITING_BYTES = 64 * MB  # the newest is queued whatever its size


class WriteRateLimit(NamedTuple):
    """A trigger can fire constantly on a stream as fast as the disk, and the recorder has priority."""

    bytes_per_s: float = 50 * MB
    burst_bytes: float = 128 * MB


DEFAULT_LIMIT = WriteRateLimit()


class QueuedCapture(NamedTuple):
    window: Window
    coverages: dict[str, SourceCoverage]
    batches: Mapping[str, Sequence[Batch]]
    nbytes: int


class CaptureQueue:
    """Shared between the store's thread, the writer and the readers."""

    def __init__(self, clock: HostClock, rate_limit: WriteRateLimit) -> None:
        self._clock, self._limit = clock, rate_limit
        self.skipped = 0
        self._changed = threading.Condition()
        self._waiting: dict[int, QueuedCapture] = {}  # including the one being written
        self._writing: int | None = None
        self._prioritised: set[int] = set()  # those that are about to be labelled
        self._ready_at = -math.inf  # when the rate limit allows the next write
        self._abort_at = math.inf
        self._with_events: deque[int] = deque(maxlen=MAX_PENDING)  # the latest forced captures that have one

    def add(self, capture: QueuedCapture) -> None:
        """Queue a capture. If the queue is over its limits, some are skipped."""
        with self._changed:
            self._waiting[capture.window.id] = capture
            while len(skippable := self._skippable()) > 1 and (
                len(skippable) > MAX_WAITING or sum(each.nbytes for each in skippable) > MAX_WAITING_BYTES
            ):
                self._skip(skippable[0])
            self._changed.notify_all()

    def __len__(self) -> int:
        return len(self._waiting)

    def find(self, capture: int) -> QueuedCapture | None:
        return self._waiting.get(capture)

    def note_event(self, capture: int) -> None:
        with self._changed:
            self._with_events.append(capture)

    def has_event(self, capture: int) -> bool:
        with self._changed:
            return capture in self._with_events

    def take(self) -> QueuedCapture | None:
        """Wait for the next capture to write, skipping others if rate-limited. None: it is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing)
            if self._await_rate_limit():
                for older in self._skippable()[:-1]:
                    self._skip(older)
            self._writing = min(self._waiting.keys() & self._prioritised or self._waiting, default=None)
            return None if self._writing is None else self._waiting[self._writing]

    def throttle(self, nbytes: int) -> None:
        """Wait for the rate limit, and count a write. Raises `TimeoutError` after `close`'s grace time."""
        with self._changed:
            self._await_rate_limit()
            if self._clock.now() > self._abort_at:
                raise TimeoutError("the store stopped first")
            rate, burst_bytes = self._limit
            self._ready_at = max(self._ready_at, self._clock.now() - burst_bytes / rate) + nbytes / rate

    def finish(self, capture: QueuedCapture, *, written: bool) -> None:
        with self._changed:
            self._writing = None
            self.skipped += not written
            self._prioritised.discard(capture.window.id)
            del self._waiting[capture.window.id]
            self._changed.notify_all()

    def prioritise(self, capture: int) -> None:
        """Have a queued capture written next, regardless of the rate limit."""
        with self._changed:
            if capture in self._waiting:
                self._prioritised.add(capture)
                self._changed.notify_all()

    def await_written(self, first_id: int, last_id: int, timeout_s: float) -> None:
        """Wait until the captures in that range that are queued now have left the queue."""
        with self._changed:
            awaited = {capture for capture in self._waiting if first_id <= capture <= last_id}
            self._changed.wait_for(lambda: awaited.isdisjoint(self._waiting), timeout_s)

    def close(self, grace_s: float) -> None:
        with self._changed:
            self._abort_at = self._clock.now() + grace_s
            self._changed.notify_all()

    @property
    def _closing(self) -> bool:
        return self._abort_at < math.inf

    def _await_rate_limit(self) -> bool:
        if (wait_s := self._ready_at - self._clock.now()) > 0:
            self._changed.wait_for(lambda: self._prioritised or self._closing, wait_s)
        return wait_s > 0

    def _skippable(self) -> list[QueuedCapture]:
        """Those that may be skipped, in the order to skip them: forced ones first, and the oldest first."""
        kept, events = {self._writing, *self._prioritised}, set(self._with_events)
        found = [capture for id_, capture in self._waiting.items() if id_ not in kept]
        return sorted(found, key=lambda capture: not capture.window.forced or capture.window.id in events)

    def _skip(self, capture: QueuedCapture) -> None:
        del self._waiting[capture.window.id]
        self.skipped += 1
        self._changed.notify_all()
