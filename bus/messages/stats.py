"""Each source's statistics, as the stats actor computes them."""

import msgspec

from .base import State
from .samples import Counts


class Spread(msgspec.Struct, frozen=True):
    avg: float
    std: float
    min: float
    max: float


class Histogram(msgspec.Struct, frozen=True):
    """Equal bins from `min` to `max`."""

    min: float
    max: float
    counts: tuple[int, ...]


class Rates(msgspec.Struct, frozen=True):
    """Per second, measured while the source sends, so a pause does not lower them."""

    packets: float
    rows: float
    bytes: float


class Recent(msgspec.Struct, frozen=True):
    """Statistics of the last 512 messages. Cycle times are between arrivals, and exclude pauses."""

    fragments: Spread | None = None
    bytes: Spread | None = None
    cycle_ms: Spread | None = None
    cycle_histogram: Histogram | None = None


class SourceStats(msgspec.Struct, frozen=True, kw_only=True):
    """Totals are since the publisher started. None: it cannot be known, or not yet."""

    counts: Counts
    packets: int
    rows: int
    bytes: int
    rates: Rates | None
    recent: Recent
    idle_s: float | None  # since the last message
    retained_s: float  # the time span of the batches retained for repair


class Statistics(State, frozen=True, tag="Statistics"):
    """Announced at `StatsRate`."""

    topic = "stats"

    time_ns: int
    sources: dict[str, SourceStats]
