"""Live pushes. Each tick a store is asked once for what all clients want, and a trace is encoded once."""

import asyncio
import contextlib
import functools
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from ..bus.errors import HubError
from ..bus.messages.live import Cursor, GetLiveSamples, LiveSelection, LiveSource
from ..signals.layout import names_by_source
from .frames import encode_traces, live_frame, seconds_after
from .session import Session, Sessions, Subscription

ANSWER_S = 2.0


class LivePusher:
    """Each store has a pump of its own, so that one that is slow or down holds up no other.

    They share the cursors, so a source goes on where it was when its store restarts or another takes it over.
    """

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._pumping: set[str] = set()
        self._stale: set[str] = set()  # nobody has been watching these stores, so their backlog is skipped
        self._cursors: dict[str, Cursor] = {}

    def _stores(self) -> set[str]:
        return {member.address for member in self._sessions.client.roster.of("store")}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._sessions.client.until(lambda: self._stores() - self._pumping, None)
                for address in self._stores() - self._pumping:
                    self._pumping.add(address)
                    if not self._cursors:
                        self._stale.add(address)
                    tasks.create_task(self._pump(address))

    async def _pump(self, address: str) -> None:
        sessions, due = self._sessions, 0.0
        interval_s = 1 / sessions.settings.push_rate_hz
        while address in self._stores():
            if not sessions:
                self._stale |= self._pumping
                self._cursors = {}
                await sessions.any_connected.wait()
            # A late tick is made up for, so that the rate holds, but a long pause is not.
            due = max(due + interval_s, time.monotonic() - interval_s)
            with contextlib.suppress(HubError):  # the cursors stay, so nothing is skipped
                await self._push(address)
            await asyncio.sleep(due - time.monotonic())
        self._pumping.discard(address)

    async def _push(self, address: str) -> None:
        asked = {session: session.subscription for session in self._sessions}
        cursors = None if address in self._stale else self._cursors
        request = GetLiveSamples(cursors, _wants(frozenset(asked.values())))
        live = await self._sessions.client.ask(address, request, ANSWER_S)
        if cursors is None:
            self._stale.discard(address)
        # While a source changes hands, two stores may answer for it.
        moved = {
            source: cursor
            for source, cursor in live.cursors.items()
            if cursors is None or cursors.get(source) is self._cursors.get(source)
        }
        self._cursors = self._cursors | moved
        audiences = _audiences(asked)
        for source in live.sources:
            if source.source in moved:
                _deliver(source, audiences)


def _audiences(asked: Mapping[Session, Subscription]) -> dict[Subscription, list[Session]]:
    """One that has subscribed anew meanwhile gets, of what was fetched for it, what it still wants."""
    audiences: dict[Subscription, list[Session]] = defaultdict(list)
    for session, subscription in asked.items():
        audiences[Subscription(session.subscription.keys, subscription.points)].append(session)
    return audiences


@functools.lru_cache(8)
def _wants(subscriptions: frozenset[Subscription]) -> tuple[LiveSelection, ...]:
    wants = []
    for points in {subscription.points for subscription in subscriptions}:
        chosen = [subscription.keys for subscription in subscriptions if subscription.points == points]
        wants.append(
            LiveSelection(points, None in chosen, _by_source(frozenset().union(*filter(None, chosen))))
        )
    return tuple(wants)


_by_source = functools.lru_cache(512)(names_by_source)


class _Encoded(NamedTuple):
    by_name: dict[str, bytes]
    signals: list[bytes]  # without the views
    t0: float
    t1: float


def _encode(live: LiveSource) -> _Encoded:
    by_name, signals, t0, t1 = {}, [], float("inf"), 0.0
    for rows in live.rows:
        t = seconds_after(rows.t_ns)
        traces = encode_traces(rows.names, t, rows.v)
        by_name.update(zip(rows.names, traces, strict=True))
        signals += [] if rows.views else traces
        t0, t1 = min(t0, t.item(0)), max(t1, t.item(-1))
    return _Encoded(by_name, signals, t0, t1)


def _deliver(live: LiveSource, audiences: Mapping[Subscription, list[Session]]) -> None:
    by_name, signals, t0, t1 = _encode(live)
    for subscription, sessions in audiences.items():
        if subscription.points != live.points:
            continue
        if subscription.keys is None:
            traces = signals
        else:
            names = _by_source(subscription.keys).get(live.source, ())
            traces = [by_name[name] for name in names if name in by_name]
        if traces:
            frame = live_frame(live.source, traces)
            for session in sessions:
                session.send_live(frame, t0, t1)
