"""The one reader of samples. PUB/SUB drops silently, so it checks each number and asks for the rest."""

import logging
import math
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial

from ..signals.batch import UNKNOWN, Batch, Cause, concat_tables, make_gap
from ..signals.layout import Layout
from ..signals.validation import find_batch_error
from .actor import Link, Start
from .messages.base import Failure, Ok
from .messages.samples import Feeds, Fetch, GetLayout, Position, Retained, Samples, SourceLayout
from .throttled_log import ThrottledLog

EARLY_BYTES = 64 << 20  # of batches that wait for an earlier one; those past it are fetched again
EARLY_BATCHES = 1024
TAIL_WAIT_S = 0.1  # a heartbeat overtakes queued samples, so it is believed only when none follow
RETRY_S = 0.1
REPAIR_TIMEOUT_S = 1.0


class _FollowedSource:
    def __init__(self, name: str, start: Start) -> None:
        self.name = name
        self.at = start if isinstance(start, Position) else None
        self.since_ns = start if isinstance(start, int) else None  # until the first batch is settled
        self.head = self.at  # the furthest that the publisher is known to have come
        self.retired_stream = 0
        self.early: dict[int, Samples] = {}
        self.early_bytes = 0
        self.layout: Layout | None = None
        self.gaps: list[tuple[Cause, int]] = []  # cause and rows, to go before the next batch
        self.heartbeat: Position | None = None
        self.asking = False
        self.awaited: list[tuple[Position, Future[Ok]]] = []

    def settle(self) -> None:
        """Answer those who wait for this reader to reach a position."""
        waiting, self.awaited = self.awaited, []
        for head, reached in waiting:
            if self.at and self.at.stream == head.stream and self.at.seq < head.seq:
                self.awaited.append((head, reached))
            else:
                reached.set_result(Ok())

    def hold(self, samples: Samples) -> None:
        if self.at and samples.seq >= self.at.seq and samples.seq not in self.early:
            self.early[samples.seq] = samples
            self.early_bytes += _size(samples)

    def skip_to(self, seq: int) -> None:
        """Pass over batches. The next one's first row tells how many rows that cost."""
        assert self.at
        self.at = Position(self.at.stream, seq, self.at.row, self.at.time_ns)
        for passed in [early for early in self.early if early < seq]:
            self.early_bytes -= _size(self.early.pop(passed))

    def sight(self, seen: Position, head: Position) -> bool:
        """Note that the publisher has come from `seen` to `head`. False if it has since been replaced."""
        if seen.stream == self.retired_stream:
            return False
        if self.at is None or self.head is None:
            self.at = seen if self.since_ns is None else Position(seen.stream, 0, 0, 0)
        elif seen.stream != self.at.stream:
            if self.since_ns is None:
                if self.head.row > self.at.row:
                    self.gaps.append((Cause.BUS, self.head.row - self.at.row))
                self.gaps.append((Cause.HUB_RESTART, UNKNOWN))
            self.retired_stream = self.at.stream
            self.at = Position(seen.stream, 0, 0, self.at.time_ns)
            self.early, self.early_bytes = {}, 0
        elif head.seq <= self.head.seq:
            return True
        self.head = head
        return True


class SampleReader:
    """Delivers each followed source's batches in order and once, with a gap for what is beyond repair."""

    def __init__(
        self, link: Link, deliver: Callable[[str, Batch, Position], None], hungry: Callable[[], bool]
    ) -> None:
        self._link = link
        self._deliver = deliver
        self._hungry = hungry
        self._throttled_log = ThrottledLog(logging.getLogger(__name__))
        self._sources: dict[str, _FollowedSource] = {}
        self._heartbeats: dict[str, Position] = {}
        self._due: dict[_FollowedSource, float] = {}  # those to look at again, and when

    @property
    def followed(self) -> set[str]:
        return set(self._sources)

    def follow(self, starts: Mapping[str, Start]) -> None:
        known = self._sources
        self._sources = {
            name: known.get(name) or _FollowedSource(name, start) for name, start in starts.items()
        }
        for name in starts.keys() - known.keys():
            if starts[name] is not None:  # the last heartbeat is too old for one that starts now
                self._sources[name].heartbeat = self._heartbeats.get(name)
                self._due[self._sources[name]] = 0.0

    def catch_up(self, name: str, head: Position) -> Ok | Future[Ok]:
        source = self._sources.get(name)
        if source is None or not source.sight(head, head):
            return Ok()
        reached: Future[Ok] = Future()
        source.awaited.append((head, reached))
        self._advance(source)
        return reached

    def on_feeds(self, feeds: Feeds, now: float) -> None:
        for name, feed in feeds.sources.items():
            self._heartbeats[name] = feed.position
            if (source := self._sources.get(name)) and feed.position != source.at:
                source.heartbeat = feed.position
                self._due.setdefault(source, now + TAIL_WAIT_S if source.at else now)

    def on_samples(self, samples: Samples, now: float) -> None:
        if (source := self._sources.get(samples.source)) is None:
            return
        seen = Position(samples.stream, samples.seq, samples.first_row, 0)
        if not source.sight(seen, Position(seen.stream, seen.seq + 1, seen.row, 0)):
            return
        if source.heartbeat and source in self._due:
            self._due[source] = now + TAIL_WAIT_S
        room = source.early_bytes < EARLY_BYTES and len(source.early) < EARLY_BATCHES
        if room or (source.at and samples.seq == source.at.seq):
            source.hold(samples)
        self._advance(source)

    def tick(self, now: float) -> float:
        if not self._due or not self._hungry():
            return math.inf
        for source in [source for source, due in self._due.items() if due <= now]:
            del self._due[source]
            if source.heartbeat:
                source.sight(source.heartbeat, source.heartbeat)
                source.heartbeat = None
            self._advance(source)
        return min(self._due.values(), default=math.inf) if self._hungry() else math.inf

    def postpone(self, now: float) -> None:
        """Samples are queued, so no heartbeat shows a lost tail yet."""
        for source in self._due:
            if source.heartbeat and source.at:
                self._due[source] = now + TAIL_WAIT_S

    def _advance(self, source: _FollowedSource) -> None:
        while self._sources.get(source.name) is source and source.at and source.head:
            if source.awaited:
                source.settle()
            if source.at.seq >= source.head.seq:
                return
            if not self._hungry():
                self._due.setdefault(source, 0.0)
                return
            samples = source.early.get(source.at.seq)
            if samples and source.layout and source.layout.epoch == samples.epoch:
                self._accept(source, samples, source.layout)
                continue
            if not source.asking:
                self._ask(source, samples)
            return

    def _ask(self, source: _FollowedSource, samples: Samples | None) -> None:
        assert source.at
        source.asking = True
        address, on_reply = f"receiver/{source.name}", partial(self._on_reply, source, source.at)
        if samples:
            self._link.request(address, GetLayout(source.name, samples.epoch), on_reply, REPAIR_TIMEOUT_S)
        else:
            fetch = Fetch(source.name, source.at.seq, min(source.early, default=None), source.since_ns or 0)
            self._link.request(address, fetch, on_reply, REPAIR_TIMEOUT_S)

    def _on_reply(self, source: _FollowedSource, asked_at: Position, reply: object) -> None:
        source.asking = False
        assert source.at and source.head
        if isinstance(reply, Failure) and reply.unavailable:
            self._due[source] = self._link.clock.now() + RETRY_S
            return
        if isinstance(reply, SourceLayout):
            source.layout = reply.layout
        elif isinstance(reply, Retained):
            if source.sight(reply.head, reply.head) and source.at.stream == asked_at.stream:
                self._repair(source, reply)
        elif source.at == asked_at:
            later = (seq for seq in source.early if seq > asked_at.seq)
            source.skip_to(min(later, default=source.head.seq))
        self._advance(source)

    def _repair(self, source: _FollowedSource, reply: Retained) -> None:
        assert source.at
        first = reply.batches[0] if reply.batches else None
        seq, row = (first.seq, first.first_row) if first else (reply.head.seq, reply.head.row)
        if source.since_ns is not None:
            if 0 < source.since_ns <= reply.evicted_ns:
                source.gaps.append((Cause.BUS, UNKNOWN))
            source.at = Position(source.at.stream, seq, row, source.since_ns if source.gaps else 0)
            source.since_ns = None
        held = (early for early in source.early if early >= source.at.seq)
        source.skip_to(max(source.at.seq, min([seq, *held])))
        for samples in reply.batches:
            source.hold(samples)

    def _accept(self, source: _FollowedSource, samples: Samples, layout: Layout) -> None:
        at = source.at
        assert at
        source.since_ns = None
        source.early_bytes -= _size(source.early.pop(at.seq))
        batch = Batch(layout, samples.packets, samples.blocks, samples.gaps)
        if flaw := find_batch_error(batch):
            self._throttled_log.warn(source.name, f"ignored a batch of {source.name}: {flaw}")
            source.skip_to(at.seq + 1)
            return
        if samples.first_row > at.row:
            source.gaps.append((Cause.BUS, samples.first_row - at.row))
        times_ns = batch.packets["time_ns"]
        if source.gaps:
            t1_ns = int(times_ns[0]) if len(times_ns) else at.time_ns
            gaps = [make_gap(cause, at.time_ns or t1_ns, t1_ns, rows=rows) for cause, rows in source.gaps]
            batch = Batch(layout, batch.packets, batch.blocks, concat_tables([*gaps, batch.gaps]))
            source.gaps = []
        time_ns = int(times_ns[-1]) if len(times_ns) else at.time_ns
        source.at = Position(at.stream, at.seq + 1, samples.first_row + batch.rows, time_ns)
        self._deliver(source.name, batch, source.at)


def _size(samples: Samples) -> int:
    return sum([block.values.nbytes for block in samples.blocks])
