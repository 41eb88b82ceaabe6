"""The messages between the trigger, which owns each capture's life, and the stores, which hold its samples.

The trigger publishes `Fired`. Each store takes the window from every source that has passed its end, reports
`Collecting` for the others, and publishes `Collected` when none is left. The trigger decides when to stop
waiting for a source (`StopCollecting`) or to drop a capture (`CancelCaptures`), and announces `Captured`.
"""

from collections.abc import Mapping

import msgspec

from .base import Event, State

MAX_PENDING = 512  # captures that are being collected at once


class Window(msgspec.Struct, frozen=True):
    id: int  # grows, also across restarts; below 2**53
    trigger_ns: int
    t0_ns: int
    t1_ns: int
    arm_generation: int = 0  # of the arming that caused it; 0 if it was forced while disarmed
    in_gap: bool = False  # the event lies at least partly in lost samples, so its time or width is uncertain
    forced: bool = False  # it fired by command or in auto mode, without an event


class SourceCoverage(msgspec.Struct, frozen=True):
    """What a capture has of one source."""

    samples: int
    exact: bool  # it has every sample that the hub received in the window
    first_ns: int  # the times of its first and last sample; both 0 with no samples
    last_ns: int
    stalled: bool  # the source did not reach the window's end in time


def is_exact(coverages: Mapping[str, SourceCoverage]) -> bool:
    """Whether a capture has every sample that the hub received in its window, from all sources."""
    return all(coverage.exact for coverage in coverages.values())


class Fired(Event, frozen=True, tag="Fired"):
    """From the trigger, at most at `PushRate`: every store is to hold this window of its sources."""

    topic = "fired"
    window: Window


class AwaitedSource(msgspec.Struct, frozen=True, array_like=True):
    capture: int  # the oldest capture whose end it has not reached
    idle_s: float  # since its time last advanced
    pause_s: float  # how long it had been idle before that


class Collecting(Event, frozen=True, tag="Collecting"):
    """From a store, many times a second while a capture waits for some of its sources."""

    topic = "collecting"
    sources: dict[str, AwaitedSource]


class StopCollecting(Event, frozen=True, tag="StopCollecting"):
    """From the trigger: take what there is of these sources, and mark them as stalled."""

    topic = "stop-collecting"
    captures: dict[str, int]  # for each source, the newest capture that this applies to


class EventInCapture(Event, frozen=True, tag="EventInCapture"):
    """From the trigger: an event came within a forced capture's window, so it is kept like a real one."""

    topic = "event-in-capture"
    id: int


class CancelCaptures(Event, frozen=True, tag="CancelCaptures"):
    """From the trigger: drop the captures that are still being collected."""

    topic = "cancel-captures"


class Collected(Event, frozen=True, tag="Harvested"):
    """From each store, once it holds the window of all its sources."""

    topic = "harvested"
    window: Window
    coverages: dict[str, SourceCoverage] = msgspec.field(name="shares")


class Captured(State, frozen=True, tag="Captured"):
    """From the trigger: the newest capture that is finished and not empty."""

    topic = "captured"
    window: Window
    coverages: dict[str, SourceCoverage] = msgspec.field(name="shares")


class BufferedRange(msgspec.Struct, frozen=True):
    """The time range of a source that a store has in memory."""

    oldest_ns: int
    newest_ns: int
    whole: bool  # waiting would not make the raw samples reach further back
    exact_s: float | None  # the span of raw samples that the budgets allow; None: no rate is known yet


class BufferedRanges(State, frozen=True, tag="Reaches"):
    """From each store, a few times a second. The trigger's fill gate uses it."""

    topic = "reach"
    sources: dict[str, BufferedRange]
