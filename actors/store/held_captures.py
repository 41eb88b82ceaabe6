"""Captures in memory. Each source's part is cut from its rings by reference once it has passed the window."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ...bus.actor import Link
from ...bus.messages.captures import (
    MAX_PENDING,
    AwaitedSource,
    Collected,
    Collecting,
    SourceCoverage,
    Window,
)
from .budget import shrink
from .source_buffer import SourceBuffer

REPORT_S = 0.05  # between reports to the trigger, while a capture waits for a source
MAX_HELD = 8  # a client may still be reading one when the next few are taken


@dataclass
class HeldCapture:
    window: Window
    awaited: set[str]  # the sources that have not reached the window's end
    buffers: dict[str, SourceBuffer] = field(default_factory=dict)
    stalled: set[str] = field(default_factory=set)
    coverages: dict[str, SourceCoverage] = field(default_factory=dict)
    nbytes: int = 0


class HeldCaptures:
    """It has no timeouts: the trigger says when to stop waiting. `archive` is given each finished capture."""

    def __init__(
        self,
        link: Link,
        live: Mapping[str, SourceBuffer],
        budget_bytes: int,
        archive: Callable[[HeldCapture], None],
    ) -> None:
        self.held: dict[int, HeldCapture] = {}  # the oldest first
        self._link = link
        self._live = live
        self._budget_bytes = budget_bytes
        self._archive = archive
        self._pending: list[HeldCapture] = []
        self._report_at = -math.inf

    @property
    def nbytes(self) -> int:
        return sum([capture.nbytes for capture in self.held.values()])

    def begin(self, window: Window) -> None:
        self._pending = [*self._pending[1 - MAX_PENDING :], HeldCapture(window, set(self._live))]
        for source in self._live:
            self._collect_if_past(self._pending[-1], source)

    def cancel(self) -> None:
        self._pending = []

    def on_batch(self, source: str) -> None:
        for capture in self._pending:
            if source in capture.awaited:
                self._collect_if_past(capture, source)

    def stop_collecting(self, source: str, last_id: float = math.inf) -> None:
        """Take what there is of a source for the captures up to `last_id`, and mark it as stalled."""
        for capture in self._pending:
            if source in capture.awaited and capture.window.id <= last_id:
                capture.stalled.add(source)
                self._collect(capture, source)

    def _collect_if_past(self, capture: HeldCapture, source: str) -> None:
        if (ring := self._live[source].newest) and ring.has_passed(capture.window.t1_ns):
            self._collect(capture, source)

    def _collect(self, capture: HeldCapture, source: str) -> None:
        capture.awaited.discard(source)
        if (live := self._live[source]).rings:
            capture.buffers[source] = live.cut(capture.window.t0_ns, capture.window.t1_ns)

    def tick(self, now: float) -> float:
        for capture in [capture for capture in self._pending if not capture.awaited]:
            self._pending.remove(capture)
            self._finish(capture)
        if self._pending and now >= self._report_at:
            self._report_at = now + REPORT_S
            oldest = {source: each.window.id for each in reversed(self._pending) for source in each.awaited}
            idle = {id_: AwaitedSource(oldest[id_], *self._live[id_].idle_times_s(now)) for id_ in oldest}
            self._link.publish(Collecting(idle))
        return self._report_at if self._pending else math.inf

    def _finish(self, capture: HeldCapture) -> None:
        capture.nbytes = shrink(capture.buffers.values(), self._budget_bytes)
        for source, buffer in capture.buffers.items():
            capture.coverages[source] = buffer.coverage(stalled=source in capture.stalled)
        if any(coverage.samples for coverage in capture.coverages.values()):
            self._archive(capture)  # first, so that a client that hears of it finds it listed
            self.held[capture.window.id] = capture
        self._link.publish(Collected(capture.window, capture.coverages))
        while len(self.held) > MAX_HELD or (len(self.held) > 1 and self.nbytes > self._budget_bytes // 2):
            del self.held[next(iter(self.held))]
