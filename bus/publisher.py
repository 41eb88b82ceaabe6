"""The publishing side of samples: numbering, retaining and repairing batches."""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..signals.arrays import Array
from ..signals.batch import PACKET, Batch, concat_tables
from ..signals.layout import Layout
from .actor import Link
from .described_layouts import DescribedLayouts
from .errors import Refused
from .memory import retain_bytes
from .messages.base import Failure, Message, Request
from .messages.history import NoteUnarchived
from .messages.plan import Plan, Unarchived
from .messages.samples import (
    Acknowledgement,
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
from .reader_needs import ON_DEMAND_ROLES, READER_ROLES, ReaderNeed, starting_roles
from .retained import RetainedBatches
from .settings import Settings
from .sources import Source

HEARTBEAT_S = 0.25
RECENT_PACKETS = 512
PLAN_DELAY_S = 5.0  # after reconnecting, the current plan has arrived by then


@dataclass
class _PublishedSource:
    position: Position
    needs: dict[str, ReaderNeed]  # by role
    describer: DescribedLayouts
    sent_layout: Layout | None = None
    layout: Layout | None = None  # with the descriptions
    condition: Condition = field(default_factory=Condition)
    counts: Counts = field(default_factory=Counts)
    retained: RetainedBatches = field(default_factory=RetainedBatches)
    start_seq: int = 0  # the oldest batch that a reader may want under a plan that has not arrived yet
    unarchived_ns: int = 0  # history has confirmed the samples before this time; 0 until there are some
    packets: int = 0
    bytes: int = 0
    recent: list[Array] = field(default_factory=lambda: [np.zeros(0, PACKET)])


class SamplePublisher:
    """Publishes batches for an actor that owns sources: the receiver, or a tool with derived signals.

    It retains the last `RetainSec` of batches and those that the hub's readers still need, up to `RetainMB`.
    The actor must pass on each plan and each `Acknowledgement`.
    """

    def __init__(self, link: Link, settings: Settings) -> None:
        self._link = link
        self._retain_s = settings.retain_s
        self._budget_bytes = retain_bytes(settings)
        self._retained_bytes = 0
        self._history_enabled = settings.history.enabled
        self._plan = Plan()
        self._traffic_interval_s = 1 / settings.stats_rate_hz
        self._streams: dict[str, _PublishedSource] = {}
        self._heartbeat_at = 0.0
        self._traffic_at = 0.0

    def open(self, source: str) -> None:
        """Start a source's stream, unless it is open. The other methods need an open source."""
        if source not in self._streams:
            reading = {"store", *starting_roles(Plan(), self._plan, source)}
            reading |= {"history"} if self._history_enabled else set()
            needs = {role: ReaderNeed(needs_all=role in reading) for role in READER_ROLES}
            start = Position(self._link.clock.time_ns(), 0, 0, 0)
            self._streams[source] = _PublishedSource(start, needs, DescribedLayouts(source))
            self._describe(each for each in self._plan.sources if each.id == source)
            self._heartbeat_at = 0.0

    def close(self, source: str) -> None:
        if stream := self._streams.pop(source, None):
            self._retained_bytes -= stream.retained.nbytes
            self._heartbeat_at = 0.0

    def on_plan(self, plan: Plan) -> None:
        """Apply a plan's descriptions, and keep batches for the readers that it starts, even if down."""
        before, self._plan = self._plan, plan
        for source, stream in self._streams.items():
            for role in starting_roles(before, plan, source):
                stream.needs[role].expect_start(plan.version, stream.start_seq)
        self._describe(plan.sources)

    def _describe(self, sources: Iterable[Source]) -> None:
        """Apply the plan's descriptions to those that are open, from their next batches on."""
        for source in sources:
            stream, descriptions = self._streams.get(source.id), self._plan.descriptions_of(source)
            if stream and descriptions != stream.describer.descriptions:
                stream.describer = DescribedLayouts(source.id, descriptions)
                if stream.sent_layout:
                    self.set_layout(source.id, stream.sent_layout)

    def on_acknowledgement(self, sender: str, acknowledgement: Acknowledgement) -> None:
        """Note what a reader still needs. Only the hub's own reader of each role and source counts."""
        role = sender.partition("@")[0]
        for source in acknowledgement.sources.keys() & self._streams.keys():
            stream, position = self._streams[source], acknowledgement.sources[source]
            if role in stream.needs and self._reader_name(role, source) == sender:
                seq = position and (position.seq if position.stream == stream.position.stream else 0)
                stream.needs[role].acknowledge(acknowledgement.plan_version, seq)
                if role == "history" and position and seq:
                    stream.unarchived_ns = max(stream.unarchived_ns, position.time_ns + 1)

    def _reader_name(self, role: str, source: str) -> str | None:
        owner = self._link.roster.owner(role, source)
        return owner.name if owner and not owner.tool else None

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

    def wait_for_readers(self, timeout_s: float) -> Future[list[str]]:
        """Ask the actors to read all that was sent. The future's result lists their errors.

        Of the actors that are down, only a recorder that lacks batches of a run in progress is an error.
        What a history writer that is down lacks is noted in the plan.
        """
        done: Future[list[str]] = Future()
        is_recording = self._plan.is_recording
        requests: list[tuple[str, Request[Any]]] = [
            (owner.address, CatchUp(source, stream.position))
            for source, stream in self._streams.items()
            for role, need in stream.needs.items()
            if (owner := self._link.roster.owner(role, source)) and stream.position.seq
            if owner.up
            or (role == "recorder" and is_recording and need.seq not in (None, stream.position.seq))
        ]
        registry = self._link.roster.owner("registry")
        if (unarchived := tuple(self._unarchived())) and registry and registry.up:
            requests.append((registry.address, NoteUnarchived(unarchived)))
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

    def _unarchived(self) -> Iterator[Unarchived]:
        for source, stream in self._streams.items():
            history = self._link.roster.owner("history", source)
            is_missed = history and not history.up and stream.needs["history"].seq is not None
            if is_missed and 0 < stream.unarchived_ns <= stream.position.time_ns:
                yield Unarchived(source, stream.unarchived_ns, stream.position.time_ns)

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
        if len(packets) and not stream.unarchived_ns:
            stream.unarchived_ns = min((b.axis.first_ns for b in blocks if len(b.axis)), default=time_ns)
        stream.packets += len(packets)
        stream.bytes += int(packets["bytes"].sum())
        if len(packets) >= RECENT_PACKETS:
            stream.recent.clear()
        stream.recent.append(packets)
        self._retained_bytes -= stream.retained.nbytes
        stream.retained.append(samples, batch, now, arrival_ns)
        self._retained_bytes += stream.retained.nbytes
        self._release(source, stream, now)
        self._enforce_budget()

    def _release(self, source: str, stream: _PublishedSource, now: float) -> None:
        """Evict the batches older than `RetainSec` that no reader needs, and join those that one does."""
        retained, before_bytes = stream.retained, stream.retained.nbytes
        keep_seq = recent_seq = retained.seq_at(now - self._retain_s)
        # While this publisher is cut off, somebody may start a recording or arm the trigger.
        if now >= self._link.connected_at + PLAN_DELAY_S:
            stream.start_seq = recent_seq
        for role, need in stream.needs.items():
            for seq in (need.seq, stream.start_seq if role in ON_DEMAND_ROLES else None):
                if seq is not None and seq < keep_seq and self._reader_name(role, source):
                    keep_seq = seq
        retained.evict_before(keep_seq)
        if keep_seq < recent_seq:
            retained.join_before(recent_seq)
        self._retained_bytes += retained.nbytes - before_bytes

    def _enforce_budget(self) -> None:
        """Evict from the source that has the most, so that a fast one cannot push out a slow one."""
        while self._retained_bytes > self._budget_bytes:
            largest = max((each.retained for each in self._streams.values()), key=lambda r: r.evictable_bytes)
            if not (before_bytes := largest.evictable_bytes):
                break
            largest.evict(1)
            self._retained_bytes += largest.nbytes - before_bytes

    def on_request(self, request: Request[Any]) -> Message:
        """Answer a reader's request about a source. Raises `Refused` for any other request or source."""
        if not isinstance(request, GetLayout | Fetch | GetHead | Flush):
            raise Refused(f"a publisher does not answer {type(request).__name__}")
        if (stream := self._streams.get(request.source)) is None:
            raise Refused(f"no receiver publishes the source {request.source!r}")
        if isinstance(request, GetHead | Flush):
            return Head(stream.position, stream.retained.newest_arrival_ns)
        if isinstance(request, GetLayout):
            return _layout(stream, request)
        return Retained(stream.retained.fetch(request), stream.position, stream.retained.evicted_ns)

    def tick(self, now: float) -> float:
        """Publish the heartbeat and the traffic counters if they are due. Return when to call again."""
        if now >= self._heartbeat_at:
            self._heartbeat_at = now + HEARTBEAT_S
            feeds = {}
            for source, stream in self._streams.items():
                self._release(source, stream, now)
                feeds[source] = Feed(stream.condition, stream.layout and stream.layout.epoch, stream.position)
            self._link.announce(Feeds(feeds))
        if now >= self._traffic_at:
            self._traffic_at = now + self._traffic_interval_s
            sources = {source: _traffic(stream, now) for source, stream in self._streams.items()}
            self._link.publish(Traffic(self._link.clock.time_ns(), sources))
        return min(self._heartbeat_at, self._traffic_at)


def _layout(stream: _PublishedSource, request: GetLayout) -> SourceLayout:
    for layout in itertools.chain([stream.layout], stream.retained.layouts):
        if layout and request.epoch in (None, layout.epoch):
            return SourceLayout(layout)
    raise Refused(f"the source {request.source!r} has no such layout")


def _traffic(stream: _PublishedSource, now: float) -> SourceTraffic:
    stream.recent = [concat_tables(stream.recent)[-RECENT_PACKETS:]]
    rows, retained_s = stream.position.row, stream.retained.span_s(now)
    return SourceTraffic(stream.counts, stream.packets, stream.bytes, rows, retained_s, stream.recent[0])
