"""A capture's way from the trigger to the stores and back."""

import msgspec

from .base import Event, State


class Window(msgspec.Struct, frozen=True):
    id: int  # grows, also across restarts; below 2**53
    trigger_ns: int
    t0_ns: int
    t1_ns: int


class Fired(Event, frozen=True, tag="Fired"):
    """From the trigger, at most at `PushRate`: every store holds this window of its sources."""

    topic = "fired"

    window: Window


class SourceCoverage(msgspec.Struct, frozen=True):
    """What one source gave to a capture."""

    samples: int
    exact: bool  # held sample for sample; otherwise part of it is an envelope
    first_ns: int  # what it reaches; both 0 with no samples
    last_ns: int
    stalled: bool  # it was harvested short, after 2 s without progress


class Collected(Event, frozen=True, tag="Harvested"):
    """From each store, once it holds all of its sources' shares."""

    topic = "harvested"

    window: Window
    coverages: dict[str, SourceCoverage] = msgspec.field(name="shares")


class Captured(State, frozen=True, tag="Captured"):
    """From the trigger: the newest capture that is complete and not empty."""

    topic = "captured"

    window: Window
    coverages: dict[str, SourceCoverage] = msgspec.field(name="shares")


class BufferedRange(msgspec.Struct, frozen=True):
    """How far back a source's samples go in memory."""

    oldest_ns: int  # raw or as an envelope
    newest_ns: int
    whole: bool  # nothing has been evicted: the store has all that it was sent
    exact_s: float | None  # the span of raw samples that the budgets allow; None: no rate is known yet


class BufferedRanges(State, frozen=True, tag="Reaches"):
    """From each store, a few times a second: what the trigger's fill gate goes by."""

    topic = "reach"

    sources: dict[str, BufferedRange]
