"""Reading samples. Stores, recorders and history writers answer the same requests, each from what it has."""

import msgspec

from ...signals.coverage import Coverage
from ...signals.measurements import Measurement
from ...signals.pages import Page
from ...signals.spectrum import Spectrum
from ...signals.trace import MAX_REPLY_POINTS, Method, Trace
from ..errors import Refused
from .base import Message, Ok, Reply, Request

# A read may have to index or analyse gigabytes. The broker fails it sooner if its actor dies or stalls.
READ_TIMEOUT_S = 600.0
SMALL_READ_POINTS = 100_000  # a read of more waits in another queue, so that it delays no small one


class ReadClient(msgspec.Struct, frozen=True):
    """Who a read is for. Hosts have equal shares of the hub, and a host's connections share its part."""

    host: str = ""
    connection: str = ""
    patient: bool = True  # it would rather wait for long than be refused


class AwaitingReads(Request[Ok], frozen=True, tag="AwaitingReads"):
    """Sent every second while reads that name a `client` are unanswered. The sender's others are dropped."""

    request_ids: frozenset[bytes]


class _ForClient(Request[Reply], frozen=True, kw_only=True):
    client: ReadClient | None = None


class Read(_ForClient[Reply], frozen=True):
    """A request about some signals over a time range. Replies leave out the keys that there is nothing of."""

    keys: tuple[str, ...]
    t0_ns: int  # both ends are included
    t1_ns: int


class Coverages(Message, frozen=True, tag="Coverages"):
    coverages: dict[str, Coverage]


class GetCoverage(Read[Coverages], frozen=True, tag="GetCoverage"):
    capture: int | None = None  # for a store: read this capture alone, held or on disk


class Traces(Message, frozen=True, tag="Traces"):
    traces: dict[str, Trace]


class Zoom(Read[Traces], frozen=True, tag="Zoom"):
    points: int  # the most for each key
    method: Method = "minmax"
    capture: int | None = None


class Part(msgspec.Struct, frozen=True, array_like=True):
    """Some raw samples of one signal, and the role of the actor that has them."""

    role: str
    t0_ns: int
    t1_ns: int
    skip: int = 0  # samples at `t0_ns` that have been read already


class Pages(Message, frozen=True, tag="Pages"):
    pages: dict[str, list[Page]]
    rest: dict[str, Part]  # what did not fit in this reply, to be asked for next
    gone: bool = False  # some samples are no longer there, so the coverage must be asked for again


class ReadPages(Read[Pages], frozen=True, tag="ReadPages"):
    """Asks for a part of each key, within the range. A reply holds a few megabytes."""

    parts: tuple[Part, ...]  # one for each key
    capture: int | None = None


class Analyses(Message, frozen=True, tag="Analyses"):
    results: dict[str, Measurement | Spectrum]  # without the keys whose samples are no longer all there


class Analyse(Read[Analyses], frozen=True, tag="Analyse"):
    """Asks for measurements or spectra. The actor fetches the parts that other actors have."""

    parts: tuple[tuple[Part, ...], ...]  # for each key, in time order
    spectrum_points: int | None = None  # None: measure
    capture: int | None = None


AnyRead = GetCoverage | Zoom | ReadPages | Analyse


def check_points(points: int, keys: int) -> None:
    """Raise `Refused` unless a reply may have `points` points for each of so many keys."""
    if points < 1:
        raise Refused(f"a read asks for at least 1 point, not {points}")
    if points * max(keys, 1) > MAX_REPLY_POINTS:
        raise Refused(
            f"{points} points of {keys} signals are past the limit of {MAX_REPLY_POINTS} in one reply"
        )
