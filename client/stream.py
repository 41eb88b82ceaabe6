"""A blocking iterator over the live samples of some signals."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager

from ..bus.actor import Actor, Link, Start
from ..bus.errors import HubError, Unavailable
from ..bus.loop import ActorLoop
from ..bus.messages.plan import Plan
from ..bus.messages.samples import GetHead, Position
from ..bus.settings import Settings
from ..bus.sockets import Bus
from ..signals.batch import Batch
from ..signals.layout import names_by_source
from . import catalog
from .blocks import SignalBlock, blocks_of
from .connection import Connection

BROKER_TIMEOUT_S = 10.0  # long enough for a broker to restart


async def stream_starts(
    client: Connection, signals: catalog.Signals
) -> tuple[list[str] | None, dict[str, Start]]:
    """Return the keys (None for all) and the current position of each of their sources."""
    keys = None if signals == "all" else catalog.resolve(client, signals)
    sources = list(client.directory.sources if keys is None else names_by_source(keys))

    async def head(source: str) -> Start:
        try:
            return (await client.ask(f"receiver/{source}", GetHead(source))).position
        except HubError:
            return 0  # it has no publisher yet, so every batch that it will retain is new

    return keys, dict(zip(sources, await asyncio.gather(*map(head, sources)), strict=True))


class Stream(Iterator[SignalBlock], AbstractContextManager["Stream"]):
    """Yields a block for each signal of each batch since it was created. Use it on one thread only.

    A reader that pauses catches up from the batches that the hub retains, and gets a gap for older ones.
    """

    def __init__(
        self, bus: Bus, keys: Sequence[str] | None, starts: Mapping[str, Start], timeout_s: float | None
    ) -> None:
        self._timeout_s = timeout_s
        self._url = bus.url
        self._loop = ActorLoop(bus, None, lambda link: _StreamActor(link, keys, starts))
        self.closed = False

    def __next__(self) -> SignalBlock:
        """Wait for a block. Raises `TimeoutError` after `timeout_s`, or `Unavailable` if the hub is gone."""
        blocks = self._loop.actor.blocks
        started_at = broker_seen_at = time.monotonic()
        while not blocks:
            if self.closed:
                raise StopIteration
            self._loop.turn(0.1)
            now = time.monotonic()
            broker_seen_at = broker_seen_at if self._loop.membership.problem else now
            if now > broker_seen_at + BROKER_TIMEOUT_S:
                raise Unavailable(f"the hub at {self._url} has not answered for {BROKER_TIMEOUT_S:g} s")
            if not blocks and self._timeout_s is not None and now > started_at + self._timeout_s:
                raise TimeoutError(f"no sample came within {self._timeout_s:g} s")
        return blocks.popleft()

    def close(self) -> None:
        """Leave the bus. Iteration ends after the blocks that have already arrived."""
        if not self.closed:
            self.closed = True
            self._loop.close()

    def __exit__(self, *_: object) -> None:
        self.close()


class _StreamActor(Actor):
    role = "tap"

    def __init__(self, link: Link, keys: Sequence[str] | None, starts: Mapping[str, Start]) -> None:
        super().__init__(link, Settings())
        self.blocks: deque[SignalBlock] = deque()
        self._starts = starts
        self._names = names_by_source(keys or ())
        self._takes_all = keys is None

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        sources = owned if self._takes_all else self._names
        self.link.follow({source: self._starts.get(source, 0) for source in sources})

    def on_batch(self, source: str, batch: Batch, after: Position, now: float) -> None:
        names = batch.layout.listed if self._takes_all else self._names[source]
        self.blocks += blocks_of(source, batch, names)

    @property
    def accepts_batches(self) -> bool:
        return not self.blocks
