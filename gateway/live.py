"""Live pushes. Each tick asks each store what is new, encodes a trace once, and shares the bytes."""

import asyncio
import contextlib
import functools
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..bus.errors import HubError, Refused
from ..bus.messages.store import Cursor, Fresh, ReadFresh, Want
from ..bus.notices import Notices
from ..signals.layout import split_key
from .frames import encode_traces, live_frame, seconds_after, wire_bytes
from .session import Session, Subscription

if TYPE_CHECKING:
    from .gateway import Gateway

IDLE_S = 0.1  # between looks for a first client
FRESH_TIMEOUT_S = 1.0

_notices = Notices(logging.getLogger(__name__))


@dataclass
class _Push:
    """One source's new traces, for one number of points."""

    signals: dict[str, bytes] = field(default_factory=dict)
    views: dict[str, bytes] = field(default_factory=dict)
    t0: float = math.inf
    t1: float = -math.inf

    def traces(self, names: tuple[str, ...] | None) -> list[bytes]:
        if names is None:
            return list(self.signals.values())
        return [trace for name in names if (trace := self.signals.get(name) or self.views.get(name))]


async def push_live(gateway: "Gateway") -> None:
    """A task for each store, so that one which is slow or down delays no other's sources."""
    pushers: dict[str, asyncio.Task[None]] = {}

    def addresses() -> set[str]:
        return {member.address for member in gateway.client.roster.of("store")}

    async with asyncio.TaskGroup() as tasks:
        while True:
            for address in pushers.keys() - addresses():
                pushers.pop(address).cancel()
            for address in addresses() - pushers.keys():
                pushers[address] = tasks.create_task(_push_from(gateway, address))
            await gateway.client.until(lambda: addresses() != pushers.keys(), None)


async def _push_from(gateway: "Gateway", address: str) -> None:
    clock = asyncio.get_running_loop().time
    cursors: dict[str, Cursor] | None = None
    due = clock()
    while True:
        audiences = _audiences(gateway.sessions)
        if audiences:
            with contextlib.suppress(HubError):  # the cursors stay, so the next tick loses nothing
                cursors = await _push_once(gateway, address, cursors, audiences)
        else:
            cursors = None
        due = max(due + (1 / gateway.settings.push_rate_hz if audiences else IDLE_S), clock())
        await asyncio.sleep(due - clock())


async def _push_once(
    gateway: "Gateway",
    address: str,
    cursors: dict[str, Cursor] | None,
    audiences: Mapping[Subscription, list[Session]],
) -> dict[str, Cursor]:
    try:
        fresh = await gateway.client.ask(
            address, ReadFresh(cursors, _wants(frozenset(audiences))), FRESH_TIMEOUT_S
        )
    except Refused as error:
        _notices.warn(address, f"no live data from {address}: {error}")
        raise
    pushes = _encode(fresh)
    for subscription, sessions in audiences.items():
        names = None if subscription.keys is None else _by_source(subscription.keys)
        for source, push in pushes[subscription.points].items():
            if traces := push.traces(None if names is None else names.get(source, ())):
                frame = live_frame(source, traces)
                for session in sessions:
                    if session.subscription == subscription or _still_wants(session, subscription):
                        session.send_live(frame, push.t0, push.t1)
    known = gateway.client.directory.sources
    return {source: at for source, at in ((cursors or {}) | fresh.cursors).items() if source in known}


def _still_wants(session: Session, before: Subscription) -> bool:
    """It has subscribed anew while the store answered, and must get no signal that it has left."""
    keys = session.subscription.keys
    return keys is None or (before.keys is not None and before.keys <= keys)


def _audiences(sessions: Iterable[Session]) -> dict[Subscription, list[Session]]:
    audiences: dict[Subscription, list[Session]] = defaultdict(list)
    for session in sessions:
        if session.subscription.keys is None or session.subscription.keys:
            audiences[session.subscription].append(session)
    return audiences


@functools.lru_cache(1)
def _wants(subscriptions: frozenset[Subscription]) -> list[Want]:
    wants = []
    for points in {subscription.points for subscription in subscriptions}:
        keys = [subscription.keys for subscription in subscriptions if subscription.points == points]
        wants.append(Want(points, None in keys, _by_source(frozenset().union(*filter(None, keys)))))
    return wants


@functools.lru_cache(512)
def _by_source(keys: frozenset[str]) -> dict[str, tuple[str, ...]]:
    names: dict[str, list[str]] = defaultdict(list)
    for source, name in map(split_key, sorted(keys)):
        names[source].append(name)
    return {source: tuple(each) for source, each in names.items()}


def _encode(fresh: Fresh) -> dict[int, dict[str, _Push]]:
    pushes: dict[int, dict[str, _Push]] = defaultdict(lambda: defaultdict(_Push))
    seconds = seconds_after(fresh.t_ns)
    times, values = wire_bytes(seconds), wire_bytes(fresh.v)
    t_at = v_at = 0
    for part in fresh.parts:
        v_end = v_at + part.length * len(part.names)
        t_end = t_at + (part.length if part.shared_times else v_end - v_at)
        push = pushes[part.points][part.source]
        traces = encode_traces(part.names, times[8 * t_at : 8 * t_end], values[8 * v_at : 8 * v_end])
        (push.views if part.views else push.signals).update(zip(part.names, traces, strict=True))
        push.t0, push.t1 = min(push.t0, seconds.item(t_at)), max(push.t1, seconds.item(t_end - 1))
        t_at, v_at = t_end, v_end
    return pushes
