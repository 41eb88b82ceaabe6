"""Captures in memory: harvesting each source when it is ready, and holding the newest by reference."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...bus.messages.captures import SourceCoverage, Window
from ...signals.timeaxis import SECOND_NS
from .budget import shrink
from .source_buffer import SourceBuffer

STALL_S = 2.0
SELDOM_S = 0.25  # for a source's second batch after a silence
BEHIND_S = 10.0  # the longest wait for a source that advances, but far behind the others
LATE_S = 0.1  # for the last packets of a window to get here
MAX_HELD = 8  # a client may still be reading one when the next few are taken
MAX_OPEN = 512


class _Progress(NamedTuple):
    newest_ns: int
    at: float
    stalls_at: float


_NEVER = _Progress(-1, math.inf, -math.inf)


@dataclass
class HeldCapture:
    window: Window
    over_at: float  # when its window has passed on the host's clock
    waiting: set[str]
    buffers: dict[str, SourceBuffer] = field(default_factory=dict)
    stalled: set[str] = field(default_factory=set)
    coverages: dict[str, SourceCoverage] = field(default_factory=dict)
    nbytes: int = 0


class HeldCaptures:
    def __init__(
        self, live: Mapping[str, SourceBuffer], budget_bytes: int, on_collected: Callable[[HeldCapture], None]
    ) -> None:
        self.held: dict[int, HeldCapture] = {}  # the oldest first
        self._live = live
        self._budget_bytes = budget_bytes
        self._on_collected = on_collected
        self._open: list[HeldCapture] = []
        self._progress: dict[str, _Progress] = {}
        self._due = math.inf

    @property
    def nbytes(self) -> int:
        return sum([capture.nbytes for capture in self.held.values()])

    def begin(self, window: Window, now: float) -> None:
        post_s = (window.t1_ns - window.trigger_ns) / SECOND_NS
        capture = HeldCapture(window, now + post_s + LATE_S, set(self._live))
        self._open = [*self._open[1 - MAX_OPEN :], capture]
        for source in self._live:
            self._collect_if_past(capture, source)
        self._due = now

    def note_batch(self, source: str, newest_ns: int, now: float) -> None:
        last = self._progress.get(source, _NEVER)
        if newest_ns > last.newest_ns:
            # One that sends less often than it is waited for would only hold up the others.
            wait_s = SELDOM_S if now - last.at > STALL_S else STALL_S
            self._progress[source] = _Progress(newest_ns, now, now + wait_s)
        for capture in self._open:
            if source in capture.waiting and self._collect_if_past(capture, source) and not capture.waiting:
                self._due = now

    def forget(self, source: str, now: float) -> None:
        """Call it before a source's memory goes: open captures take what there is."""
        self._progress.pop(source, None)
        for capture in self._open:
            if source in capture.waiting:
                self._collect(capture, source, stalled=True)
                self._due = now

    def _collect_if_past(self, capture: HeldCapture, source: str) -> bool:
        ring = self._live[source].newest
        if ring and ring.has_passed(capture.window.t1_ns):
            self._collect(capture, source, stalled=False)
            return True
        return False

    def _collect(self, capture: HeldCapture, source: str, *, stalled: bool) -> None:
        capture.waiting.discard(source)
        if (live := self._live[source]).rings:
            capture.buffers[source] = live.cut(capture.window.t0_ns, capture.window.t1_ns)
            if stalled:
                capture.stalled.add(source)

    def tick(self, now: float) -> float:
        if now >= self._due:
            self._due = min([self._chase(capture, now) for capture in self._open], default=math.inf)
            for capture in [capture for capture in self._open if not capture.waiting]:
                self._open.remove(capture)
                self._finish(capture)
        return self._due

    def _chase(self, capture: HeldCapture, now: float) -> float:
        """A silent source may yet wake within the window, so none is given up on before that is over."""
        if now < capture.over_at:
            return capture.over_at if capture.waiting else math.inf
        stalls_at = {
            source: min(self._progress.get(source, _NEVER).stalls_at, capture.over_at + BEHIND_S)
            for source in capture.waiting
        }
        for source in [source for source, at in stalls_at.items() if at <= now]:
            self._collect(capture, source, stalled=True)
        return min([stalls_at[source] for source in capture.waiting], default=math.inf)

    def _finish(self, capture: HeldCapture) -> None:
        capture.nbytes = shrink(capture.buffers.values(), self._budget_bytes)
        for source, buffer in capture.buffers.items():
            capture.coverages[source] = buffer.coverage(stalled=source in capture.stalled)
        self._on_collected(capture)
        if not any(coverage.samples for coverage in capture.coverages.values()):
            return
        self.held[capture.window.id] = capture
        while len(self.held) > MAX_HELD or (len(self.held) > 1 and self.nbytes > self._budget_bytes // 2):
            del self.held[next(iter(self.held))]
