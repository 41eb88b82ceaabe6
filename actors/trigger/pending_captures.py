"""The way of each fired window: to the stores at most at `PushRate`, and back as a capture."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from ...bus.actor import Link
from ...bus.messages.captures import BufferedRange, Captured, Collected, Fired, SourceCoverage, Window
from ...signals.timeaxis import SECOND_NS

# A store gives a stalled source 2 s, so one that says nothing for longer than this is not going to.
PATIENCE_S = 4.0
MAX_OPEN = 512

_UNANSWERED = SourceCoverage(samples=0, exact=False, first_ns=0, last_ns=0, stalled=True)


@dataclass
class _Open:
    window: Window
    awaited: set[str]  # stores
    due_s: float  # infinite once it is given up on; a late answer still makes a capture
    coverages: dict[str, SourceCoverage] = field(default_factory=dict)


class PendingCaptures:
    def __init__(self, link: Link, push_rate_hz: float, on_settled: Callable[[Window, float], None]) -> None:
        self._link = link
        self._interval_s = 1 / push_rate_hz
        self._on_settled = on_settled
        self._open: dict[int, _Open] = {}
        self._unsent: Window | None = None
        self._send_s = -math.inf
        self._captured_id = 0
        self.sources: Iterable[str] = ()
        self.overtaken = 0
        self.problem: str | None = None

    @property
    def held_back(self) -> bool:
        return self._unsent is not None

    def begin(self, window: Window) -> None:
        self.overtaken += self.held_back
        self._unsent = window

    def abandon(self) -> None:
        self._unsent = None
        self._open.clear()

    def note_progress(self, advanced: Mapping[str, BufferedRange], now: float) -> None:
        """A source on a slow clock takes longer than the window to get through it."""
        laggard_ns = min((buffered.newest_ns for buffered in advanced.values()), default=math.inf)
        for each in self._open.values():
            if laggard_ns < each.window.t1_ns:
                each.due_s = max(each.due_s, now + PATIENCE_S)

    def note_collect(self, store: str, collected: Collected, now: float) -> None:
        if each := self._open.get(collected.window.id):
            each.coverages |= collected.coverages
            each.awaited.discard(store)
            if not each.awaited:
                del self._open[each.window.id]
                self._settle(each, now)

    def tick(self, now: float) -> float:
        if self._unsent and now >= self._send_s:
            self._send(self._unsent, now)
        for each in [each for each in self._open.values() if each.due_s <= now]:
            each.due_s = math.inf
            self._settle(each, now)
        due_s = min((each.due_s for each in self._open.values()), default=math.inf)
        return min(due_s, self._send_s) if self._unsent else due_s

    def _send(self, window: Window, now: float) -> None:
        self._unsent, self._send_s = None, now + self._interval_s
        stores = {member.name for member in self._link.roster.of("store") if member.up}
        post_s = (window.t1_ns - window.trigger_ns) / SECOND_NS
        self._open[window.id] = _Open(window, stores, now + post_s + PATIENCE_S * bool(stores))
        if len(self._open) > MAX_OPEN:
            del self._open[next(iter(self._open))]
        self._link.publish(Fired(window))

    def _settle(self, each: _Open, now: float) -> None:
        unanswered = [source for source in self.sources if self._is_unanswered(source, each)]
        if any(coverage.samples for coverage in each.coverages.values()):
            self.problem = None
            self._announce(Captured(each.window, dict.fromkeys(unanswered, _UNANSWERED) | each.coverages))
        else:
            self.problem = "the last capture was empty: no source sent anything in its window"
        if unanswered:
            self.problem = f"no store answered for {', '.join(unanswered)} in the last capture"
        self._on_settled(each.window, now)

    def _is_unanswered(self, source: str, each: _Open) -> bool:
        store = self._link.roster.owner("store", source)
        return source not in each.coverages and (store is None or not store.up or store.name in each.awaited)

    def _announce(self, captured: Captured) -> None:
        if captured.window.id >= self._captured_id:
            self._captured_id = captured.window.id
            self._link.announce(captured)
