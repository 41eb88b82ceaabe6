"""The life of each capture, from its firing until the stores have answered. All its timeouts are here."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ...bus.actor import Link
from ...bus.messages.captures import (
    MAX_PENDING,
    AwaitedSource,
    CancelCaptures,
    Captured,
    Collected,
    Collecting,
    Fired,
    SourceCoverage,
    StopCollecting,
    Window,
)
from ...signals.timeaxis import SECOND_NS

DELIVERY_S = 0.1  # for a window's last packets to reach the stores
STALL_S = 2.0  # a source whose time has not advanced for this long is stalled
SPARSE_STALL_S = 0.25  # the same after a lone batch, so that a rare sender does not delay every capture
BEHIND_S = 10.0  # the longest wait for a source that advances but is far behind
STORE_TIMEOUT_S = 4.0  # for a store that says nothing

_UNANSWERED = SourceCoverage(samples=0, exact=False, first_ns=0, last_ns=0, stalled=True)


@dataclass
class _Pending:
    window: Window
    stores: set[str]  # those that have yet to answer
    ends_at: float  # when the window is over on the host's clock
    timeout_at: float  # infinite once it has passed; a late answer still makes a capture
    coverages: dict[str, SourceCoverage] = field(default_factory=dict)


class PendingCaptures:
    """`on_finished(window, now)` is called when the stores have answered for a window, or timed out."""

    def __init__(self, link: Link, push_rate_hz: float, on_finished: Callable[[Window, float], None]) -> None:
        self._link = link
        self._interval_s = 1 / push_rate_hz
        self._on_finished = on_finished
        self._pending: dict[int, _Pending] = {}
        self._send_at = -math.inf
        self._captured_id = 0
        self.sources: Iterable[str] = ()
        self.unsent: Window | None = None  # waiting, since at most `PushRate` a second are sent
        self.skipped = 0  # windows that a newer one replaced before they were sent
        self.problem: str | None = None

    def add(self, window: Window) -> None:
        self.skipped += self.unsent is not None
        self.unsent = window

    def cancel(self) -> None:
        """Drop every capture that is being collected, also one that was fired before this actor restarted."""
        self.unsent = None
        self._pending.clear()
        self._link.publish(CancelCaptures())

    def on_collecting(self, event: Collecting, now: float) -> None:
        for each in self._pending.values():
            each.timeout_at = max(each.timeout_at, now + STORE_TIMEOUT_S)
        overdue = {source: self._overdue(awaited, now) for source, awaited in event.sources.items()}
        if overdue := {source: capture for source, capture in overdue.items() if capture}:
            self._link.publish(StopCollecting(overdue))

    def _overdue(self, source: AwaitedSource, now: float) -> int:
        """Return the newest capture that should stop waiting for a source, or 0."""
        stalled = source.idle_s >= (SPARSE_STALL_S if source.pause_s > STALL_S else STALL_S)
        if source.capture not in self._pending:  # it was fired before this actor restarted
            return source.capture if stalled else 0
        # A silent source may still start within the window, so it is waited for until that is over.
        ended_by = now - DELIVERY_S - (0 if stalled else BEHIND_S)
        ended = (capture for capture, each in self._pending.items() if each.ends_at <= ended_by)
        return max((capture for capture in ended if capture >= source.capture), default=0)

    def on_collected(self, store: str, event: Collected, now: float) -> None:
        if each := self._pending.get(event.window.id):
            each.coverages |= event.coverages
            each.stores.discard(store)
            if not each.stores:
                del self._pending[each.window.id]
                self._finish(each, now)

    def tick(self, now: float) -> float:
        if self.unsent and now >= self._send_at:
            self._send(self.unsent, now)
        for each in [each for each in self._pending.values() if each.timeout_at <= now]:
            each.timeout_at = math.inf
            self._finish(each, now)
        timeout_at = min((each.timeout_at for each in self._pending.values()), default=math.inf)
        return min(timeout_at, self._send_at) if self.unsent else timeout_at

    def _send(self, window: Window, now: float) -> None:
        self.unsent, self._send_at = None, now + self._interval_s
        stores = {member.name for member in self._link.roster.of("store") if member.up}
        ends_at = now + (window.t1_ns - window.trigger_ns) / SECOND_NS
        self._pending[window.id] = _Pending(window, stores, ends_at, ends_at + STORE_TIMEOUT_S * bool(stores))
        if len(self._pending) > MAX_PENDING:
            del self._pending[next(iter(self._pending))]
        self._link.publish(Fired(window))

    def _finish(self, each: _Pending, now: float) -> None:
        unanswered = [source for source in self.sources if self._is_unanswered(source, each)]
        self.problem = None
        if not any(coverage.samples for coverage in each.coverages.values()):
            self.problem = "the last capture was empty: no source sent anything in its window"
        elif each.window.id >= self._captured_id:
            self._captured_id = each.window.id
            self._link.announce(
                Captured(each.window, dict.fromkeys(unanswered, _UNANSWERED) | each.coverages)
            )
        if unanswered:
            self.problem = f"no store answered for {', '.join(unanswered)} in the last capture"
        self._on_finished(each.window, now)

    def _is_unanswered(self, source: str, each: _Pending) -> bool:
        store = self._link.roster.owner("store", source)
        return source not in each.coverages and (store is None or not store.up or store.name in each.stores)
