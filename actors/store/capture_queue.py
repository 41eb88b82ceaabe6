"""The captures that wait for the disk, and the pace at which they may use it."""

import math
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...bus.clock import HostClock
from ...bus.messages.captures import SourceCoverage, Window
from ...bus.settings import MB
from ...signals.batch import Batch

MAX_WAITING = 32
MAX_WAITING_BYTES = 64 * MB  # but the newest always waits


class WritePace(NamedTuple):
    """A trigger can fire all the time on a stream as fast as the disk, and the recorder comes first."""

    bytes_per_s: float = 50 * MB
    burst_bytes: float = 128 * MB


DEFAULT_PACE = WritePace()


class QueuedCapture(NamedTuple):
    window: Window
    coverages: dict[str, SourceCoverage]
    batches: Mapping[str, Sequence[Batch]]
    nbytes: int


class CaptureQueue:
    """Shared between the store's thread, the writer and the readers."""

    def __init__(self, clock: HostClock, pace: WritePace) -> None:
        self._clock, self._pace = clock, pace
        self.skipped = 0
        self._changed = threading.Condition()
        self._waiting: dict[int, QueuedCapture] = {}  # the one being written too
        self._writing: int | None = None
        self._wanted: set[int] = set()  # somebody is about to label these
        self._paid_s = -math.inf  # when what has been written is paid for
        self._give_up_s = math.inf

    def add(self, capture: QueuedCapture) -> None:
        with self._changed:
            self._waiting[capture.window.id] = capture
            while len(spare := self._spare()) > 1 and (
                len(spare) > MAX_WAITING or sum(each.nbytes for each in spare) > MAX_WAITING_BYTES
            ):
                self._skip(spare[0])
            self._changed.notify_all()

    def __len__(self) -> int:
        return len(self._waiting)

    def find(self, capture: int) -> QueuedCapture | None:
        return self._waiting.get(capture)

    def take(self) -> QueuedCapture | None:
        """The next to write, once the pace allows; if it had to wait, the newest. None after `close`."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing)
            if self._await_pace():
                for older in self._spare()[:-1]:
                    self._skip(older)
            self._writing = min(self._waiting.keys() & self._wanted or self._waiting, default=None)
            return None if self._writing is None else self._waiting[self._writing]

    def spend(self, nbytes: int) -> None:
        """Wait until the writer may write this much more."""
        with self._changed:
            self._await_pace()
            if self._clock.now() > self._give_up_s:
                raise TimeoutError("the store stopped first")
            self._paid_s = max(
                self._paid_s, self._clock.now() - self._pace.burst_bytes / self._pace.bytes_per_s
            )
            self._paid_s += nbytes / self._pace.bytes_per_s

    def finish(self, capture: QueuedCapture, *, written: bool) -> None:
        with self._changed:
            self._writing = None
            self.skipped += not written
            self._wanted.discard(capture.window.id)
            del self._waiting[capture.window.id]
            self._changed.notify_all()

    def hurry(self, capture: int) -> None:
        with self._changed:
            if capture in self._waiting:
                self._wanted.add(capture)
                self._changed.notify_all()

    def await_written(self, first_id: int, last_id: int, timeout_s: float) -> None:
        """For those that are waiting now."""
        with self._changed:
            awaited = {capture for capture in self._waiting if first_id <= capture <= last_id}
            self._changed.wait_for(lambda: awaited.isdisjoint(self._waiting), timeout_s)

    def close(self, grace_s: float) -> None:
        with self._changed:
            self._give_up_s = self._clock.now() + grace_s
            self._changed.notify_all()

    @property
    def _closing(self) -> bool:
        return self._give_up_s < math.inf

    def _await_pace(self) -> bool:
        if (wait_s := self._paid_s - self._clock.now()) > 0:
            self._changed.wait_for(lambda: self._wanted or self._closing, wait_s)
        return wait_s > 0

    def _spare(self) -> list[QueuedCapture]:
        return [
            each for key, each in self._waiting.items() if key != self._writing and key not in self._wanted
        ]

    def _skip(self, capture: QueuedCapture) -> None:
        del self._waiting[capture.window.id]
        self.skipped += 1
        self._changed.notify_all()
