"""Samples on the bus, and what their publishers say about them."""

from typing import Literal

import msgspec

from ...signals.arrays import Array
from ...signals.batch import Block
from ...signals.layout import Layout
from .base import Event, Message, Ok, Request, State


class Position(msgspec.Struct, frozen=True):
    """A place between two batches of a source. A reader can resume from it."""

    stream: int  # identifies one run of the publisher; ids have no order, as clocks can differ
    seq: int  # of the next batch
    row: int  # of the next row
    time_ns: int  # of the preceding packet; 0 if there is none


NOTHING_READ = Position(0, 0, 0, 0)  # it is in no stream, so every batch comes after it


class Samples(Message, frozen=True, tag="Samples"):
    """A batch, on `samples/<source>/`."""

    source: str
    stream: int
    seq: int
    first_row: int
    epoch: int
    packets: Array
    blocks: tuple[Block, ...]
    gaps: Array
    count: int = 1  # how many published batches it holds; more than 1 only after a `Fetch` with `joined`


class Counts(msgspec.Struct, frozen=True, kw_only=True):
    """Counters of faults between a source and the bus. None: unknown for this kind of source."""

    lost_packets: int | None = None
    bad_packets: int = 0
    late_packets: int | None = None
    reordered_packets: int | None = None
    repeated_packets: int | None = None
    kernel_drops: int | None = None
    missing_cycles: int | None = None
    rewinds: int = 0
    restarts: int = 0
    drift_s: float | None = None


class Condition(msgspec.Struct, frozen=True):
    """A source's connection state, as its publisher sees it."""

    state: Literal["connecting", "connected", "disconnected"] = "connecting"
    problem: str | None = None  # why no data arrives, or what is wrong with the data that does


class Feed(msgspec.Struct, frozen=True):
    condition: Condition
    epoch: int | None  # of the current layout
    position: Position  # after the newest batch, so that a reader notices if it missed the last ones


class Feeds(State, frozen=True, tag="Feeds"):
    topic = "feeds"

    sources: dict[str, Feed]


class Acknowledgement(Event, frozen=True, tag="Acknowledgement"):
    """From each store, trigger, history writer and recorder: the batches that it still needs."""

    topic = "acknowledged"

    plan_version: int  # of the plan that it followed
    # For each source that it owns, the position from which it needs every batch, or None if it needs none.
    # With a position in another stream, it needs all of the current one.
    sources: dict[str, Position | None]


class SourceTraffic(msgspec.Struct, frozen=True):
    counts: Counts
    packets: int  # totals since the publisher started
    bytes: int
    rows: int
    retained_s: float  # the time span of the batches retained for repair
    recent: Array  # the newest 512 rows of the packet table, at most


class Traffic(Event, frozen=True, tag="Traffic"):
    """A publisher's raw counters at `StatsRate`, so that the stats actor need not read samples."""

    topic = "traffic"

    time_ns: int
    sources: dict[str, SourceTraffic]


class SourceLayout(Message, frozen=True, tag="SourceLayout"):
    layout: Layout


class GetLayout(Request[SourceLayout], frozen=True, tag="GetLayout"):
    """To `receiver/<source>`."""

    source: str
    epoch: int | None = None  # None: the current layout


class Retained(Message, frozen=True, tag="Retained"):
    batches: tuple[Samples, ...]  # consecutive; they start later than asked if the rest is gone
    head: Position  # after the newest batch that has been published
    evicted_ns: int  # when the newest packet that is no longer retained had arrived; 0 with none


class Fetch(Request[Retained], frozen=True, tag="Fetch"):
    """To `receiver/<source>`: retained batches from `seq` on, a few megabytes at a time."""

    source: str
    seq: int
    stop_seq: int | None = None
    since_ns: int = 0  # leave out batches whose packets all arrived before this
    lead_bytes: int = 0  # but include the newest of those, until they make up this much
    max_bytes: int = 0  # stop once the reply has this much; 0: the publisher's own limit
    joined: bool = False  # the reply may hold several batches as one `Samples`


class Head(Message, frozen=True, tag="Head"):
    position: Position  # after the newest batch that has been published
    arrival_ns: int  # of the newest packet; 0 with none


class GetHead(Request[Head], frozen=True, tag="GetHead"):
    """To `receiver/<source>`: get the current end of the source's stream."""

    source: str


class Flush(Request[Head], frozen=True, tag="Flush"):
    """To `receiver/<source>`: publish every packet received so far, and reply as to `GetHead`."""

    source: str


class CatchUp(Request[Ok], frozen=True, tag="CatchUp"):
    """To any actor: reply once you have read this source up to `head`, or at once if you do not read it."""

    source: str
    head: Position
