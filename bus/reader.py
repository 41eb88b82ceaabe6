"""Reads samples from the bus. PUB/SUB drops silently, so this detects missing batches and fetches them."""

import logging
import math
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from functools import partial

from ..signals.batch import UNKNOWN, Batch, Cause, concat_tables, make_gap
from ..signals.layout import Layout
from ..signals.validation import find_batch_error
from .actor import Link, LookBack, Start
from .fetch_window import FETCH_TIMEOUT_S, FetchWindow
from .messages.base import Failure, Ok
from .messages.samples import NOTHING_READ, Feeds, Fetch, GetLayout, Position, Retained, Samples, SourceLayout
from .throttled_log import ThrottledLog

MAX_QUEUED_BYTES = 64 << 20  # the limit on batches queued behind a missing one; the rest are fetched again
MAX_QUEUED_BATCHES = 1024
TAIL_WAIT_S = 0.1  # a heartbeat can overtake queued samples, so wait for them before fetching
RETRY_S = 0.1
LAYOUT_TIMEOUT_S = 1.0


class _FollowedSource:
    def __init__(self, name: str, start: Start) -> None:
        self.name = name
        self.position = start if isinstance(start, Position) else None
        start, self.lead_bytes = start if isinstance(start, LookBack) else (start, 0)
        self.since_ns = start if isinstance(start, int) else None  # None once the first batch is known
        self.head = self.position  # the publisher's latest known position
        self.previous_stream = 0
        self.queued: dict[int, Samples] = {}
        self.queued_bytes = 0
        self.layout: Layout | None = None
        self.gaps: list[tuple[Cause, int]] = []  # cause and rows of the gaps that precede the next batch
        self.heartbeat: Position | None = None
        self.awaiting_reply = False
        self.waiters: list[tuple[Position, Future[Ok]]] = []

    def notify_waiters(self) -> None:
        """Complete the `CatchUp` requests whose position has been reached."""
        waiting, self.waiters = self.waiters, []
        for head, reached in waiting:
            if self.position and self.position.stream == head.stream and self.position.seq < head.seq:
                self.waiters.append((head, reached))
            else:
                reached.set_result(Ok())

    def enqueue(self, samples: Samples) -> None:
        if self.position and samples.seq >= self.position.seq and samples.seq not in self.queued:
            self.queued[samples.seq] = samples
            self.queued_bytes += _nbytes(samples)

    def skip_to(self, seq: int) -> None:
        """Skip the batches before `seq`. The next batch's first row shows how many rows were lost."""
        assert self.position
        self.position = Position(self.position.stream, seq, self.position.row, self.position.time_ns)
        for skipped in [each for each in self.queued if each < seq]:
            self.queued_bytes -= _nbytes(self.queued.pop(skipped))

    def update_head(self, seen: Position, head: Position) -> bool:
        """Record that the publisher has advanced from `seen` to `head`. Return False for an old stream."""
        if seen.stream == self.previous_stream:
            return False
        if self.position is None or self.head is None:
            self.position = seen if self.since_ns is None else Position(seen.stream, 0, 0, 0)
        elif seen.stream != self.position.stream:
            if self.since_ns is None:
                if self.head.row > self.position.row:
                    self.gaps.append((Cause.BUS, self.head.row - self.position.row))
                self.gaps.append((Cause.HUB_RESTART, UNKNOWN))
            self.previous_stream = self.position.stream
            self.position = Position(seen.stream, 0, 0, self.position.time_ns)
            self.queued, self.queued_bytes = {}, 0
        elif head.seq <= self.head.seq:
            return True
        self.head = head
        return True


class SampleReader:
    """Delivers each followed source's batches in order and once, with a gap for what is beyond repair."""

    def __init__(
        self, link: Link, deliver: Callable[[str, Batch, Position], None], can_deliver: Callable[[], bool]
    ) -> None:
        self._link = link
        self._deliver = deliver
        self._can_deliver = can_deliver
        self._throttled_log = ThrottledLog(logging.getLogger(__name__))
        self._sources: dict[str, _FollowedSource] = {}
        self._heartbeats: dict[str, Position] = {}
        self._due: dict[_FollowedSource, float] = {}  # the sources to check again, and when
        self._window = FetchWindow()
        self._awaiting_window: dict[_FollowedSource, None] = {}  # in the order of their turns

    @property
    def followed(self) -> set[str]:
        return set(self._sources)

    def positions(self, names: Collection[str]) -> dict[str, Position | None]:
        """Return how far each of these sources has been delivered, or None if it is not followed."""
        sources = ((name, self._sources.get(name)) for name in names)
        return {name: source and (source.position or NOTHING_READ) for name, source in sources}

    def forget_others(self, names: Collection[str]) -> None:
        """Drop the heartbeats of the sources that are not among `names`."""
        self._heartbeats = {name: position for name, position in self._heartbeats.items() if name in names}

    def follow(self, starts: Mapping[str, Start]) -> None:
        known = self._sources
        self._sources = {
            name: known.get(name) or _FollowedSource(name, start) for name, start in starts.items()
        }
        for name in known.keys() - starts.keys():
            for _, reached in known[name].waiters:  # there is nothing left to catch up with
                reached.set_result(Ok())
            known[name].waiters = []
        for name in starts.keys() - known.keys():
            if starts[name] is not None:  # to start at the next batch, ignore earlier heartbeats
                self._sources[name].heartbeat = self._heartbeats.get(name)
                self._due[self._sources[name]] = 0.0

    def catch_up(self, name: str, head: Position) -> Ok | Future[Ok]:
        """Reply once the source has been delivered up to `head`, or at once if it is not followed."""
        source = self._sources.get(name)
        if source is None or not source.update_head(head, head):
            return Ok()
        reached: Future[Ok] = Future()
        source.waiters.append((head, reached))
        self._advance(source)
        return reached

    def on_feeds(self, feeds: Feeds, now: float) -> None:
        for name, feed in feeds.sources.items():
            self._heartbeats[name] = feed.position
            if (source := self._sources.get(name)) and feed.position != source.position:
                source.heartbeat = feed.position
                self._due.setdefault(source, now + TAIL_WAIT_S if source.position else now)

    def on_samples(self, samples: Samples, now: float) -> None:
        if (source := self._sources.get(samples.source)) is None:
            return
        seen = Position(samples.stream, samples.seq, samples.first_row, 0)
        if not source.update_head(seen, Position(seen.stream, seen.seq + 1, seen.row, 0)):
            return
        if source.heartbeat and source in self._due:
            self._due[source] = now + TAIL_WAIT_S
        has_room = source.queued_bytes < MAX_QUEUED_BYTES and len(source.queued) < MAX_QUEUED_BATCHES
        if has_room or (source.position and samples.seq == source.position.seq):
            source.enqueue(samples)
        self._advance(source)

    def tick(self, now: float) -> float:
        if not self._due or not self._can_deliver():
            return math.inf
        for source in [source for source, due in self._due.items() if due <= now]:
            del self._due[source]
            if source.heartbeat:
                source.update_head(source.heartbeat, source.heartbeat)
                source.heartbeat = None
            self._advance(source)
        return min(self._due.values(), default=math.inf) if self._can_deliver() else math.inf

    def postpone(self, now: float) -> None:
        """Delay acting on heartbeats, since the batches that they announce may still be in the queue."""
        for source in self._due:
            if source.heartbeat and source.position:
                self._due[source] = now + TAIL_WAIT_S

    def _advance(self, source: _FollowedSource) -> None:
        """Deliver the queued batches that are next in order, and request the first thing that is missing."""
        while self._sources.get(source.name) is source and source.position and source.head:
            if source.waiters:
                source.notify_waiters()
            if source.position.seq >= source.head.seq:
                return
            if not self._can_deliver():
                self._due.setdefault(source, 0.0)
                return
            samples = source.queued.get(source.position.seq)
            if samples and source.layout and source.layout.epoch == samples.epoch:
                self._accept(source, samples, source.layout)
                continue
            if not source.awaiting_reply:
                self._request_missing(source, samples)
            return

    def _request_missing(self, source: _FollowedSource, samples: Samples | None) -> None:
        """Request the layout of `samples` or, with None, the missing batches."""
        assert source.position
        if samples is None and self._window.is_full:
            self._awaiting_window[source] = None
            return
        source.awaiting_reply = True
        address, at = f"receiver/{source.name}", source.position
        if samples:
            request = GetLayout(source.name, samples.epoch)
            self._link.request(address, request, partial(self._on_reply, source, at), LAYOUT_TIMEOUT_S)
        else:
            stop_seq, since_ns = min(source.queued, default=None), source.since_ns or 0
            max_bytes = self._window.begin()
            fetch = Fetch(source.name, at.seq, stop_seq, since_ns, source.lead_bytes, max_bytes, joined=True)
            on_reply = partial(self._on_fetched, source, at, stop_seq, self._link.clock.now())
            self._link.request(address, fetch, on_reply, FETCH_TIMEOUT_S)

    def _on_fetched(
        self,
        source: _FollowedSource,
        requested: Position,
        stop_seq: int | None,
        sent_at: float,
        reply: object,
    ) -> None:
        filled = False
        if isinstance(reply, Retained) and reply.batches:
            filled = reply.batches[-1].seq + reply.batches[-1].count < (stop_seq or reply.head.seq)
        self._window.end(self._link.clock.now() - sent_at, filled=filled)
        # The waiting sources go first, so that one long backlog does not delay the others.
        while self._awaiting_window and not self._window.is_full:
            waiting = next(iter(self._awaiting_window))
            del self._awaiting_window[waiting]
            self._advance(waiting)
        self._on_reply(source, requested, reply)

    def _on_reply(self, source: _FollowedSource, requested: Position, reply: object) -> None:
        source.awaiting_reply = False
        assert source.position and source.head
        if isinstance(reply, Failure) and reply.unavailable:
            self._due[source] = self._link.clock.now() + RETRY_S
            return
        if isinstance(reply, SourceLayout):
            source.layout = reply.layout
        elif isinstance(reply, Retained):
            if source.update_head(reply.head, reply.head) and source.position.stream == requested.stream:
                self._repair(source, reply)
        elif source.position == requested:
            later = (seq for seq in source.queued if seq > requested.seq)
            source.skip_to(min(later, default=source.head.seq))
        self._advance(source)

    def _repair(self, source: _FollowedSource, reply: Retained) -> None:
        assert source.position
        first = reply.batches[0] if reply.batches else None
        seq, row = (first.seq, first.first_row) if first else (reply.head.seq, reply.head.row)
        if source.since_ns is not None:
            if 0 < source.since_ns <= reply.evicted_ns:
                source.gaps.append((Cause.BUS, UNKNOWN))
            time_ns = source.since_ns if source.gaps else 0
            source.position = Position(source.position.stream, seq, row, time_ns)
            source.since_ns = None
        queued_seqs = (each for each in source.queued if each >= source.position.seq)
        source.skip_to(max(source.position.seq, min([seq, *queued_seqs])))
        for samples in reply.batches:
            source.enqueue(samples)

    def _accept(self, source: _FollowedSource, samples: Samples, layout: Layout) -> None:
        position = source.position
        assert position
        source.since_ns, next_seq = None, position.seq + max(samples.count, 1)
        source.queued_bytes -= _nbytes(source.queued.pop(position.seq))
        batch = Batch(layout, samples.packets, samples.blocks, samples.gaps)
        if error := find_batch_error(batch):
            self._throttled_log.warn(source.name, f"ignored a batch of {source.name}: {error}")
            source.skip_to(next_seq)
            return
        if samples.count > 1:
            source.skip_to(next_seq)  # some of the batches that it joins may be queued too
        if samples.first_row > position.row:
            source.gaps.append((Cause.BUS, samples.first_row - position.row))
        times_ns = batch.packets["time_ns"]
        if source.gaps:
            t1_ns = int(times_ns[0]) if len(times_ns) else position.time_ns
            t0_ns = position.time_ns or t1_ns
            gaps = [make_gap(cause, t0_ns, t1_ns, rows=rows) for cause, rows in source.gaps]
            batch = Batch(layout, batch.packets, batch.blocks, concat_tables([*gaps, batch.gaps]))
            source.gaps = []
        time_ns = int(times_ns[-1]) if len(times_ns) else position.time_ns
        source.position = Position(position.stream, next_seq, samples.first_row + batch.rows, time_ns)
        self._deliver(source.name, batch, source.position)


def _nbytes(samples: Samples) -> int:
    return sum([block.values.nbytes for block in samples.blocks])
