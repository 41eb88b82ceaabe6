"""Live pushes. Each tick sends one request to each store for all clients, and encodes each trace once."""

import asyncio
import contextlib
import functools
import time
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..bus.errors import HubError
from ..bus.messages.live import Cursor, GetLiveSamples, LiveSelection, LiveSource
from ..signals.layout import channel_keys, names_by_source
from .frames import encode_traces, forget_keys, live_frame, seconds_after
from .large_pushes import LARGE_PUSH_BYTES, MODEST_PUSH_BYTES, StoreTurns
from .outbox import MAX_LIVE_BYTES, LiveFrame
from .session import Session, Sessions, Subscription

REPLY_TIMEOUT_S = 2.0
# The store decimates once for each number of points. Past this many numbers, they are rounded down.
MAX_POINT_COUNTS = 8
_FEWEST_POINTS = 2  # enough to learn which frames a client misses when it is not its turn
_SHARED_FRAME_BYTES = 128 << 10  # a larger frame is made again for each client, so that no queue holds it


class LivePusher:
    """Polls each store in its own task, so that a slow or dead store does not delay the others.

    The tasks share the cursors, so a source continues where it was if its store restarts or is replaced.
    """

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._polled: set[str] = set()
        self._stale: set[str] = set()  # stores whose backlog is skipped, since no client was connected
        self._cursors: dict[str, Cursor] = {}

    def _stores(self) -> set[str]:
        return {member.address for member in self._sessions.client.roster.of("store")}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._sessions.client.until(lambda: self._stores() - self._polled, None)
                for address in self._stores() - self._polled:
                    self._polled.add(address)
                    if not self._cursors:
                        self._stale.add(address)
                    tasks.create_task(self._poll_store(address))

    async def _poll_store(self, address: str) -> None:
        sessions, due = self._sessions, 0.0
        interval_s = 1 / sessions.settings.push_rate_hz
        rate = sessions.budget.push_rate
        turns = StoreTurns(rate, sessions.settings.push_rate_hz)
        while address in self._stores():
            if not sessions:
                self._stale |= self._polled
                self._cursors = {}
                await sessions.any_connected.wait()
            # Catch up after a late tick to keep the rate, but not after a long pause.
            due = max(due + interval_s, time.monotonic() - interval_s)
            with contextlib.suppress(HubError):  # the cursors do not advance, so no sample is skipped
                await self._push(address, turns)
                if (late_ticks := (time.monotonic() - due) / interval_s) > 1:  # too late to catch up
                    rate.cut(late_ticks)
                else:
                    rate.recover(interval_s / len(self._polled))
            await asyncio.sleep(due - time.monotonic())
        self._polled.discard(address)

    async def _push(self, address: str, turns: StoreTurns) -> None:
        subscriptions = _with_few_point_counts({session: session.subscription for session in self._sessions})
        skipped = self._skipped(subscriptions, turns)
        subscriptions |= {each: Subscription(each.subscription.keys, _FEWEST_POINTS) for each in skipped}
        cursors = None if address in self._stale else self._cursors
        request = GetLiveSamples(cursors, _selections(frozenset(subscriptions.values())))
        live = await self._sessions.client.ask(address, request, REPLY_TIMEOUT_S)
        if cursors is None:
            self._stale.discard(address)
        # While a source moves between stores, both may answer for it. Use the first reply.
        moved = {
            source: cursor
            for source, cursor in live.cursors.items()
            if cursors is None or cursors.get(source) is self._cursors.get(source)
        }
        cursors = self._cursors | moved
        if len(cursors) > len(self._cursors):  # a source was added, so forget those that were removed
            known = {source.id for source in self._sessions.client.plan.sources}
            cursors = {
                source: cursor for source, cursor in cursors.items() if source in known or source in moved
            }
        self._cursors = cursors
        groups = _group_clients(subscriptions)
        frames: dict[Subscription, list[LiveFrame]] = defaultdict(list)
        for source in live.sources:
            if source.source in moved:
                for subscription, frame in _frames(source, groups):
                    frames[subscription].append(frame)
        self._deliver(frames, groups, skipped, turns)

    def _deliver(
        self,
        frames: Mapping[Subscription, list[LiveFrame]],
        groups: Mapping[Subscription, list[Session]],
        skipped: set[Session],
        turns: StoreTurns,
    ) -> None:
        totals = {subscription: sum(frame.nbytes for frame in each) for subscription, each in frames.items()}
        large = {each for each, nbytes in totals.items() if self._is_large(each, nbytes)}
        for subscription, nbytes in totals.items():
            limit = None
            if subscription in large:  # there is always room for one whole push
                limit = max(MAX_LIVE_BYTES / len(large), nbytes)
            for session in groups[subscription]:
                if session in skipped:
                    for frame in frames[subscription]:
                        session.outbox.drop_live(frame)
                    continue
                turns.sizes[session] = nbytes
                for frame in frames[subscription]:
                    session.outbox.put_live(frame, limit)

    def _is_large(self, subscription: Subscription, nbytes: int) -> bool:
        return nbytes > LARGE_PUSH_BYTES and subscription.points > self._sessions.settings.max_push_points

    def _skipped(self, subscriptions: Mapping[Session, Subscription], turns: StoreTurns) -> set[Session]:
        """The clients with large pushes whose turn it is not."""
        sizes = {session: turns.sizes.get(session, 0) for session in subscriptions}
        large = {
            session: subscription
            for session, subscription in subscriptions.items()
            if sizes[session] > MODEST_PUSH_BYTES and self._is_large(subscription, sizes[session])
        }
        costs: dict[int, int] = defaultdict(int)
        for subscription, nbytes in {each: sizes[session] for session, each in large.items()}.items():
            costs[subscription.points] += nbytes
        counts = turns.skipped(costs, is_shared=len(large) < len(subscriptions))
        return {session for session, subscription in large.items() if subscription.points in counts}


def _with_few_point_counts(subscriptions: dict[Session, Subscription]) -> dict[Session, Subscription]:
    """If clients want many different numbers of points, round all but the smallest down to powers of two."""
    counts = sorted({subscription.points for subscription in subscriptions.values()})
    if len(counts) <= MAX_POINT_COUNTS:
        return subscriptions
    kept = counts[MAX_POINT_COUNTS // 2]
    return {
        session: Subscription(keys, points if points <= kept else max(1 << points.bit_length() - 1, kept))
        for session, (keys, points) in subscriptions.items()
    }


def _group_clients(subscriptions: Mapping[Session, Subscription]) -> dict[Subscription, list[Session]]:
    """Group the clients by subscription. One that resubscribed during the request gets its new keys."""
    groups: dict[Subscription, list[Session]] = defaultdict(list)
    for session, subscription in subscriptions.items():
        groups[Subscription(session.subscription.keys, subscription.points)].append(session)
    return groups


@functools.lru_cache(1)
def _selections(subscriptions: frozenset[Subscription]) -> tuple[LiveSelection, ...]:
    forget_keys()
    selections = []
    for points in {subscription.points for subscription in subscriptions}:
        chosen = [subscription.keys for subscription in subscriptions if subscription.points == points]
        names = names_by_source(frozenset().union(*filter(None, chosen)))
        selections.append(LiveSelection(points, None in chosen, names))
    return tuple(selections)


_names: weakref.WeakKeyDictionary[frozenset[str], Mapping[str, Sequence[str]]] = weakref.WeakKeyDictionary()


def _by_source(keys: frozenset[str]) -> Mapping[str, Sequence[str]]:
    """`names_by_source`, remembered for as long as a subscription has these keys."""
    if (names := _names.get(keys)) is None:
        names = _names[keys] = names_by_source(keys)
    return names


def _frames(
    live: LiveSource, subscriptions: Iterable[Subscription]
) -> Iterator[tuple[Subscription, LiveFrame]]:
    by_name: dict[str, bytes] = {}
    signals: list[bytes] = []  # without the `name[i]` views of waveforms
    t0_s, t1_s = float("inf"), 0.0
    for rows in live.rows:
        t_s = seconds_after(rows.t_ns)
        traces = encode_traces(rows.names, t_s, rows.v)
        by_name.update(zip(rows.names, traces, strict=True))
        signals += [] if rows.views else traces
        t0_s, t1_s = min(t0_s, t_s.item(0)), max(t1_s, t_s.item(-1))
    for subscription in subscriptions:
        if subscription.points != live.points:
            continue
        if subscription.keys is None:
            traces = signals
        else:
            names = _by_source(subscription.keys).get(live.source, ())
            found = (
                n for name in names for n in ((name,) if name in by_name else channel_keys(name, by_name))
            )
            traces = [by_name[name] for name in dict.fromkeys(found)]
        if traces:
            make_frame, nbytes = functools.partial(live_frame, live.source, traces), sum(map(len, traces))
            if nbytes <= _SHARED_FRAME_BYTES:
                make_frame = functools.partial(bytes, make_frame())
            yield subscription, LiveFrame(make_frame, nbytes, t0_s, t1_s)
