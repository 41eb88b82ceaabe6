"""The publishing side of samples: numbering, retaining and repairing batches."""

import itertools
import math
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..signals.arrays import Array
from ..signals.batch import PACKET, Batch, concat_tables
from ..signals.layout import Layout
from .actor import Link
from .described_layouts import DescribedLayouts
from .errors import Refused
from .memory import Growth, retain_bytes
from .messages.base import Failure, Message, Request
from .messages.plan import Plan
from .messages.samples import (
    CatchUp,
    Condition,
    Counts,
    Feed,
    Feeds,
    Fetch,
    Flush,
    GetHead,
    GetLayout,
    Head,
    Position,
    Retained,
    Samples,
    SourceLayout,
    SourceTraffic,
    Traffic,
)
from .settings import Settings

READER_ROLES = ("store", "trigger", "history", "recorder")
HEARTBEAT_S = 0.25
RECENT_PACKETS = 512
FETCH_BYTES = 8 << 20
FETCH_BATCHES = 256
_HURRY_S = 3.0
_OVERHEAD_BYTES = 2048  # the memory of a batch's Python objects


class _RetainedBatch(NamedTuple):
    samples: Samples
    layout: Layout
    nbytes: int
    sent_at: float
    arrival_ns: int  # of its newest packet


@dataclass
class _PublishedSource:
    position: Position
    describer: DescribedLayouts
    sent_layout: Layout | None = None
    layout: Layout | None = None  # with the descriptions
    condition: Condition = field(default_factory=Condition)
    counts: Counts = field(default_factory=Counts)
    retained: deque[_RetainedBatch] = field(default_factory=deque)
    retained_bytes: int = 0
    evicted_ns: int = 0  # when the newest evicted packet had arrived
    packets: int = 0
    bytes: int = 0
    recent: list[Array] = field(default_factory=lambda: [np.zeros(0, PACKET)])


class SamplePublisher:
    """Publishes batches for an actor that owns sources: the receiver, or a tool with derived signals."""

    def __init__(self, link: Link, settings: Settings) -> None:
        self._link = link
        self._retain_s = settings.retain_s
        self._budget_bytes = retain_bytes(settings)
        self._retained_bytes = 0
        self._growth = Growth()
        self._hurried_until = -math.inf
        self._traffic_interval_s = 1 / settings.stats_rate_hz
        self._streams: dict[str, _PublishedSource] = {}
        self._heartbeat_at = 0.0
        self._traffic_at = 0.0

    def open(self, source: str) -> None:
        """Start a source's stream, unless it is open. The other methods need an open source."""
        if source not in self._streams:
            start = Position(self._link.clock.time_ns(), 0, 0, 0)
            self._streams[source] = _PublishedSource(start, DescribedLayouts(source))
            self._heartbeat_at = 0.0

    def close(self, source: str) -> None:
        if stream := self._streams.pop(source, None):
            self._retained_bytes -= stream.retained_bytes
            self._heartbeat_at = 0.0

    def describe(self, plan: Plan) -> None:
        """Apply the plan's descriptions to the open sources, from their next batches on."""
        for source in plan.sources:
            stream, descriptions = self._streams.get(source.id), plan.descriptions_of(source)
            if stream and descriptions != stream.describer.descriptions:
                stream.describer = DescribedLayouts(source.id, descriptions)
                if stream.sent_layout:
                    self.set_layout(source.id, stream.sent_layout)

    def set_layout(self, source: str, layout: Layout) -> None:
        stream = self._streams[source]
        stream.sent_layout, layout = layout, stream.describer.layout(layout)
        if stream.layout is None or stream.layout.epoch != layout.epoch:
            stream.layout = layout
            self._announce_soon()

    def set_condition(self, source: str, condition: Condition) -> None:
        stream = self._streams[source]
        if stream.condition != condition:
            stream.condition = condition
            self._announce_soon()

    def set_counts(self, source: str, counts: Counts) -> None:
        self._streams[source].counts = counts

    def hurry(self, now: float) -> None:
        """Report that the receiver is falling behind. Its buffers and the stores' grow slowly for a while."""
        if now >= self._hurried_until:
            self._heartbeat_at = now
        self._hurried_until = now + _HURRY_S

    def wait_for_readers(self, timeout_s: float) -> Future[list[str]]:
        """Ask the running actors to read all that was sent. The future's result lists their errors."""
        done: Future[list[str]] = Future()
        requests = [
            (owner.address, CatchUp(source, stream.position))
            for source, stream in self._streams.items()
            for owner in (self._link.roster.owner(role, source) for role in READER_ROLES)
            if owner and owner.up and stream.position.seq
        ]
        replies: list[Message] = []

        def on_reply(reply: Message) -> None:
            replies.append(reply)
            if len(replies) == len(requests):
                done.set_result([reply.message for reply in replies if isinstance(reply, Failure)])

        for address, request in requests:
            self._link.request(address, request, on_reply, timeout_s)
        if not requests:
            done.set_result([])
        return done

    def _announce_soon(self) -> None:
        """Announce a change after a short delay, so that changes of many sources share one message."""
        self._heartbeat_at = min(self._heartbeat_at, self._link.clock.now() + 0.01)

    def send(self, source: str, batch: Batch, now: float) -> None:
        """Number and publish a batch, and retain it for readers that miss it."""
        stream, packets = self._streams[source], batch.packets
        if stream.layout is None:
            self.set_layout(source, batch.layout)
        batch = stream.describer.batch(batch)
        start, blocks, epoch = stream.position, tuple(batch.blocks), batch.layout.epoch
        samples = Samples(source, start.stream, start.seq, start.row, epoch, packets, blocks, batch.gaps)
        self._link.send_samples(samples)
        time_ns, arrival_ns = (
            packets[-1].item()[:2] if len(packets) else (start.time_ns, self._link.clock.time_ns())
        )
        stream.position = Position(start.stream, start.seq + 1, start.row + batch.rows, time_ns)
        stream.packets += len(packets)
        stream.bytes += int(packets["bytes"].sum())
        if len(packets) >= RECENT_PACKETS:
            stream.recent.clear()
        stream.recent.append(packets)
        nbytes = batch.nbytes + _OVERHEAD_BYTES
        self._retain(stream, _RetainedBatch(samples, batch.layout, nbytes, now, arrival_ns), now)

    def _retain(self, stream: _PublishedSource, entry: _RetainedBatch, now: float) -> None:
        limit_bytes = min(
            self._budget_bytes, self._growth.limit_bytes(now, hurried=now < self._hurried_until)
        )
        stream.retained.append(entry)
        stream.retained_bytes += entry.nbytes
        self._retained_bytes += entry.nbytes
        self._evict_expired(stream, now)
        while self._retained_bytes > limit_bytes:
            largest = max(self._streams.values(), key=lambda s: s.retained_bytes * (len(s.retained) > 1))
            if len(largest.retained) <= 1:
                break
            self._evict(largest)
        self._growth.note(self._retained_bytes)

    def _evict_expired(self, stream: _PublishedSource, now: float) -> None:
        # Always retain the newest batch, so a reader that missed the last ones gets one to carry its gap.
        while len(stream.retained) > 1 and stream.retained[0].sent_at < now - self._retain_s:
            self._evict(stream)

    def _evict(self, stream: _PublishedSource) -> None:
        oldest = stream.retained.popleft()
        stream.retained_bytes -= oldest.nbytes
        stream.evicted_ns = oldest.arrival_ns
        self._retained_bytes -= oldest.nbytes

    def on_request(self, request: Request[Any]) -> Message:
        """Answer a reader's request about a source. Raises `Refused` for any other request or source."""
        if not isinstance(request, GetLayout | Fetch | GetHead | Flush):
            raise Refused(f"a publisher does not answer {type(request).__name__}")
        if (stream := self._streams.get(request.source)) is None:
            raise Refused(f"no receiver publishes the source {request.source!r}")
        if isinstance(request, GetHead | Flush):
            return Head(stream.position, stream.retained[-1].arrival_ns if stream.retained else 0)
        return _layout(stream, request) if isinstance(request, GetLayout) else _fetch(stream, request)

    def tick(self, now: float) -> float:
        """Publish the heartbeat and the traffic counters if they are due. Return when to call again."""
        if now >= self._heartbeat_at:
            self._heartbeat_at = now + HEARTBEAT_S
            feeds = {}
            for source, stream in self._streams.items():
                self._evict_expired(stream, now)
                feeds[source] = Feed(stream.condition, stream.layout and stream.layout.epoch, stream.position)
            self._link.announce(Feeds(feeds, now < self._hurried_until))
        if now >= self._traffic_at:
            self._traffic_at = now + self._traffic_interval_s
            sources = {source: _traffic(stream, now) for source, stream in self._streams.items()}
            self._link.publish(Traffic(self._link.clock.time_ns(), sources))
        return min(self._heartbeat_at, self._traffic_at)


def _layout(stream: _PublishedSource, request: GetLayout) -> SourceLayout:
    for layout in itertools.chain([stream.layout], (entry.layout for entry in stream.retained)):
        if layout and request.epoch in (None, layout.epoch):
            return SourceLayout(layout)
    raise Refused(f"the source {request.source!r} has no such layout")


def _fetch(stream: _PublishedSource, request: Fetch) -> Retained:
    first_seq = stream.position.seq - len(stream.retained)
    skipped = min(max(request.seq - first_seq, 0), len(stream.retained))
    wanted = list(itertools.islice(stream.retained, skipped, None))
    first = next((i for i, entry in enumerate(wanted) if entry.arrival_ns >= request.since_ns), len(wanted))
    lead_bytes = 0
    while first and lead_bytes < request.lead_bytes:
        first -= 1
        lead_bytes += wanted[first].nbytes
    batches: list[Samples] = []
    nbytes = 0
    for entry in wanted[first:]:
        reached = request.stop_seq is not None and entry.samples.seq >= request.stop_seq
        if batches and (reached or nbytes >= FETCH_BYTES or len(batches) >= FETCH_BATCHES):
            break
        batches.append(entry.samples)
        nbytes += entry.nbytes
    return Retained(tuple(batches), stream.position, stream.evicted_ns)


def _traffic(stream: _PublishedSource, now: float) -> SourceTraffic:
    stream.recent = [concat_tables(stream.recent)[-RECENT_PACKETS:]]
    retained_s = now - stream.retained[0].sent_at if stream.retained else 0.0
    rows = stream.position.row
    return SourceTraffic(stream.counts, stream.packets, stream.bytes, rows, retained_s, stream.recent[0])
