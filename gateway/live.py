"""Live pushes. Each tick a store is asked once for what all clients want, and a trace is encoded once."""

import asyncio
import contextlib
import functools
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from ..bus.errors import HubError
from ..bus.messages.store import Cursor, FreshSource, GetFresh, Want
from ..signals.layout import split_key
from .frames import encode_traces, live_frame, seconds_after, wire_bytes
from .gateway import Gateway
from .session import Session, Subscription

ANSWER_S = 2.0


async def push_live(gateway: Gateway) -> None:
    """Each store has a pump of its own, so that one that is slow or down holds up no other."""
    client, pumps = gateway.client, set[str]()

    def unserved() -> set[str]:
        return {member.address for member in client.roster.of("store")} - pumps

    async with asyncio.TaskGroup() as tasks:
        while True:
            await client.until(unserved, None)
            for address in unserved():
                pumps.add(address)
                tasks.create_task(_pump(gateway, address)).add_done_callback(
                    lambda _, a=address: pumps.discard(a)
                )


async def _pump(gateway: Gateway, address: str) -> None:
    client, interval_s = gateway.client, 1 / gateway.settings.push_rate_hz
    cursors: dict[str, Cursor] | None = None
    due = 0.0
    while any(member.address == address for member in client.roster.members):
        if not gateway.sessions:
            cursors = None  # so that the next client gets no backlog
            await gateway.attended.wait()
        # A late tick is made up for, so that the rate holds, but a long pause is not.
        due = max(due + interval_s, time.monotonic() - interval_s)
        asked = {session: session.subscription for session in gateway.sessions}
        with contextlib.suppress(HubError):  # the cursors stay, so nothing is skipped
            fresh = await client.ask(address, GetFresh(cursors, _wants(frozenset(asked.values()))), ANSWER_S)
            cursors = (cursors or {}) | fresh.cursors
            audiences = _audiences(asked)
            for source in fresh.sources:
                _deliver(source, audiences)
        await asyncio.sleep(due - time.monotonic())


def _audiences(asked: Mapping[Session, Subscription]) -> dict[Subscription, list[Session]]:
    """One that has subscribed anew meanwhile gets, of what was fetched for it, what it still wants."""
    audiences: dict[Subscription, list[Session]] = defaultdict(list)
    for session, subscription in asked.items():
        audiences[Subscription(session.subscription.keys, subscription.points)].append(session)
    return audiences


@functools.lru_cache(8)
def _wants(subscriptions: frozenset[Subscription]) -> tuple[Want, ...]:
    wants = []
    for points in {subscription.points for subscription in subscriptions}:
        chosen = [subscription.keys for subscription in subscriptions if subscription.points == points]
        wants.append(Want(points, None in chosen, _by_source(frozenset().union(*filter(None, chosen)))))
    return tuple(wants)


@functools.lru_cache(512)
def _by_source(keys: frozenset[str]) -> dict[str, tuple[str, ...]]:
    names: dict[str, list[str]] = defaultdict(list)
    for source, name in map(split_key, sorted(keys)):
        names[source].append(name)
    return {source: tuple(each) for source, each in names.items()}


class _Encoded(NamedTuple):
    by_name: dict[str, bytes]
    signals: list[bytes]  # without the views
    t0: float
    t1: float


def _encode(fresh: FreshSource) -> _Encoded:
    by_name, signals, t0, t1 = {}, [], float("inf"), 0.0
    for rows in fresh.rows:
        t = seconds_after(rows.t_ns)
        traces = encode_traces(rows.names, wire_bytes(t), wire_bytes(rows.v))
        by_name.update(zip(rows.names, traces, strict=True))
        signals += [] if rows.views else traces
        t0, t1 = min(t0, t.item(0)), max(t1, t.item(-1))
    return _Encoded(by_name, signals, t0, t1)


def _deliver(fresh: FreshSource, audiences: Mapping[Subscription, list[Session]]) -> None:
    by_name, signals, t0, t1 = _encode(fresh)
    for subscription, sessions in audiences.items():
        if subscription.points != fresh.points:
            continue
        if subscription.keys is None:
            traces = signals
        else:
            names = _by_source(subscription.keys).get(fresh.source, ())
            traces = [by_name[name] for name in names if name in by_name]
        if traces:
            frame = live_frame(fresh.source, traces)
            for session in sessions:
                session.send_live(frame, t0, t1)
