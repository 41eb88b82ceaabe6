"""Reading samples from whichever actors have them finest: the stores, the recorders and history."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from ..bus.errors import Busy, Refused, Unavailable
from ..bus.messages.base import Reply, Request
from ..bus.messages.reads import READ_TIMEOUT_S, GetCoverage, Part, Zoom, check_points
from ..bus.messages.recorder import Recorded
from ..signals.coverage import (
    MAX_TIME_NS,
    Coverage,
    Detail,
    Range,
    Stretch,
    finest,
    uncovered,
    without_gaps,
)
from ..signals.gaplog import coalesce
from ..signals.join import join
from ..signals.layout import names_by_source
from ..signals.trace import EMPTY, MAX_REPLY_POINTS, Method, Trace
from . import captures, catalog
from .connection import Connection, require_complete

DEFAULT_POINTS = 2000
ATTEMPTS = 3  # of a read whose samples are evicted before it gets to them
_INLINE_POINTS = 20_000  # joining more would hold up the caller's event loop
_MAX_RANGES = 8  # that one zoom asks the recorders for
_RUN_MARGIN_NS = 250_000_000

Value = TypeVar("Value")


class ReadResults(NamedTuple, Generic[Value]):
    values: dict[str, Value]  # for every key that was asked for
    missing: list[str]  # in words, for each actor that was needed and did not answer

    def complete(self) -> dict[str, Value]:
        """The values, for a caller that cannot do with a part. Raises `Unavailable`."""
        return require_complete(self.values, self.missing)


class ReadRange(NamedTuple):
    """What to read. Both ends are included."""

    keys: Sequence[str]
    t0_ns: int
    t1_ns: int
    capture: int | None = None
    named: Sequence[str] = ()  # the keys as the user gave them
    channels: Mapping[str, list[str]] = {}  # of those that are arrays of channels; `keys` has these instead


class Located(NamedTuple):
    """A stretch of a signal, and the role of the actor that has it finest."""

    stretch: Stretch
    role: str


async def read_range(
    client: Connection, signals: catalog.Signals, t0_ns: int, t1_ns: int, capture: int | None = None
) -> ReadRange:
    """Check what a user asks for, and cut it to the capture's window if there is one. Raises `Refused`."""
    if t0_ns > t1_ns:
        raise Refused("t0 is after t1")
    t0_ns, t1_ns = (min(max(t_ns, 0), MAX_TIME_NS) for t_ns in (t0_ns, t1_ns))
    if capture is None:
        stored = catalog.stored_keys(client)
        named = catalog.resolve(client, signals, also=stored)
        channels = catalog.channels_of(client, named, stored)
        return ReadRange(catalog.expand(named, channels), t0_ns, t1_ns, None, named, channels)
    window = (await captures.find_capture(client, capture)).window
    return await capture_range(client, signals, capture, max(t0_ns, window.t0_ns), min(t1_ns, window.t1_ns))


async def capture_range(
    client: Connection, signals: catalog.Signals, capture: int, t0_ns: int, t1_ns: int
) -> ReadRange:
    """Like `read_range`, for a capture. An array that was channels in any part of it stays channels."""
    known = () if catalog.are_live_scalars(client, signals) else await captures.capture_keys(client, capture)
    named = catalog.resolve(client, signals, also=known)
    channels = catalog.channels_of(client, named) | catalog.stored_as_channels(named, set(known))
    return ReadRange(catalog.expand(named, channels), t0_ns, t1_ns, capture, named, channels)


class Asker:
    """Sends the requests of one read, and keeps track of the keys whose actors did not answer."""

    def __init__(self, client: Connection, what: ReadRange) -> None:
        self._client, self._what = client, what
        self._silent: dict[str, list[str]] = {}  # by key, the reasons in words

    async def ask(
        self, role: str, keys: Iterable[str], make_request: Callable[[tuple[str, ...]], Request[Reply]]
    ) -> list[Reply]:
        """Ask each owner in a role about its keys. A hub need not have a recorder or history at all."""
        if self._what.t0_ns > self._what.t1_ns:  # the range lies outside a capture's window
            return []
        shares: dict[str, list[str]] = {}
        for source, names in names_by_source(keys).items():
            owner = self._client.roster.owner(role, source)
            if role == "store" or (
                owner and (owner.up or role != "recorder" or self._may_be_recorded(source))
            ):
                address = owner.address if owner else f"{role}/{source}"
                shares.setdefault(address, []).extend(f"{source}:{name}" for name in names)

        async def ask_owner(address: str, share: list[str]) -> Reply | None:
            try:
                return await self._client.ask(address, make_request(tuple(share)), READ_TIMEOUT_S)
            except Busy:
                raise  # a coarser or partial result would pass for all that there is
            except Unavailable as error:
                for key in share:
                    self._silent.setdefault(key, []).append(str(error))

        replies = await asyncio.gather(*(ask_owner(*each) for each in shares.items()))
        return [reply for reply in replies if reply is not None]

    def _may_be_recorded(self, source: str) -> bool:
        states = self._client.states(Recorded, include_down=True).values()
        known = (key.startswith(f"{source}:") for state in states for key in state.signals)
        return self._client.plan.is_recording or not states or any(known)

    async def traces(
        self, role: str, keys: Iterable[str], ends: Range, points: int, method: Method
    ) -> dict[str, Trace]:
        replies = await self.ask(role, keys, lambda own: Zoom(own, *ends, points, method, self._what.capture))
        return {key: trace for reply in replies for key, trace in reply.traces.items()}

    async def coverages(self, role: str, keys: Iterable[str]) -> dict[str, Coverage]:
        replies = await self.ask(role, keys, lambda own: GetCoverage(own, *self._what[1:4]))
        return {key: coverage for reply in replies for key, coverage in reply.coverages.items()}

    def doubts(self, key: str, stretches: Iterable[Stretch]) -> list[str]:
        """Why the result for a key may lack samples: an actor was silent, and the others do not have all."""
        return self._silent[key] if key in self._silent and self.lacking(stretches) else []

    def lacking(self, stretches: Iterable[Stretch], cell_ns: int = 0) -> list[Range]:
        """The parts of the range that are neither raw nor an envelope with cells of up to `cell_ns`."""
        fine = (
            s
            for s in stretches
            if s.detail == Detail.RAW or (s.detail == Detail.ENVELOPE and s.cell_ns <= cell_ns)
        )
        return uncovered(fine, self._what.t0_ns, self._what.t1_ns)


async def zoom(
    client: Connection,
    what: ReadRange,
    points: int = DEFAULT_POINTS,
    method: Method = "minmax",
    *,
    role: str = "",
) -> ReadResults[Trace]:
    """Return at most `points` points of each key, from the finest copy of each stretch or from one `role`.

    History and the recorders are asked only for what the store lacks at this zoom. Raises `Refused`.
    """
    check_points(points, len(what.keys))
    asker = Asker(client, what)
    first = await asker.traces(role or "store", what.keys, (what.t0_ns, what.t1_ns), points, method)
    found = {key: [first.get(key, EMPTY)] for key in what.keys}
    if not role:
        await _add_from_disk(asker, found, points, method)

    def join_all() -> dict[str, Trace]:
        return {key: join(traces, points, method) for key, traces in found.items()}

    is_small = sum(len(each) > 1 for each in found.values()) * max(points, DEFAULT_POINTS) <= _INLINE_POINTS
    traces = join_all() if is_small else await asyncio.to_thread(join_all)
    doubts = {key: reasons for key, trace in traces.items() if (reasons := asker.doubts(key, trace.coverage))}
    traces |= {key: replace(traces[key], exact=False) for key in doubts}
    if what.channels and what.capture is None:
        await _add_former_waveforms(asker, what, traces, points, method, always=role == "history")
    return ReadResults(traces, distinct(doubts.values()))


async def _add_former_waveforms(
    asker: Asker, what: ReadRange, traces: dict[str, Trace], points: int, method: Method, *, always: bool
) -> None:
    """Add what history kept of an array while it was a waveform, which cannot be split into channels.

    It takes the place of the channels that are empty. Unless `always`, it is added only if all of them are.
    """
    empty = {
        array: [key for key in keys if not len(traces[key].t_ns)] for array, keys in what.channels.items()
    }
    arrays = [array for array, keys in what.channels.items() if always or empty[array] == keys]
    for array, trace in (await asker.traces("history", arrays, what[1:3], points, method)).items():
        if len(trace.t_ns):
            traces[array] = trace
            for key in set(empty[array]).difference(what.named):
                del traces[key]


async def _add_from_disk(asker: Asker, found: dict[str, list[Trace]], points: int, method: Method) -> None:
    """Add the recorders' traces and then history's, which is the order of preference among equals."""
    lacks = {key: asker.lacking(each[0].coverage, _point_ns(each, points)) for key, each in found.items()}
    lacks = {key: ranges for key, ranges in lacks.items() if ranges}
    if not lacks:
        return
    (hull,) = _merged(lacks.values(), 1)
    archived = await asker.traces("history", lacks, hull, points, method)
    # History is enough where it has more than can be shown, and then no recording has to be indexed.
    for key, trace in archived.items():
        point_ns = _point_ns([*found[key], trace], points)
        shown = (each for each in trace.coverage if trace.decimated or each.detail != Detail.RAW)
        gaps_ns = coalesce(trace.gaps_ns[np.diff(trace.gaps_ns)[:, 0] > point_ns], _MAX_RANGES)
        lacks[key] = asker.lacking([*found[key][0].coverage, *without_gaps(shown, gaps_ns)], point_ns)
    keys = [key for key, ranges in lacks.items() if ranges]
    ranges = _merged(lacks.values(), min(_MAX_RANGES, MAX_REPLY_POINTS // (points * max(len(keys), 1))))
    recorded = await asyncio.gather(
        *(asker.traces("recorder", keys, each, points, method) for each in ranges)
    )
    for traces in (*recorded, archived):
        for key, trace in traces.items():
            found[key].append(trace)


def _point_ns(traces: Iterable[Trace], points: int) -> int:
    """Return the time between two points, if `points` of them were spread over the traces' whole extent."""
    ends_ns = [int(t_ns) for trace in traces if len(trace.t_ns) for t_ns in (trace.t_ns[0], trace.t_ns[-1])]
    return (max(ends_ns) - min(ends_ns)) // points if ends_ns else 0


def _merged(ranges: Iterable[list[Range]], most: int) -> list[Range]:
    """At most `most` ranges that contain all of the given ones."""
    table = np.array(sorted({each for some in ranges for each in some}), np.int64).reshape(-1, 2)
    np.maximum.accumulate(table[:, 1], out=table[:, 1])
    most = min(most, 1 + int(np.count_nonzero(table[1:, 0] > table[:-1, 1])))
    return [(t0_ns, t1_ns) for t0_ns, t1_ns in coalesce(table, most).tolist()]


async def locate(client: Connection, what: ReadRange, *, disk: bool = True) -> ReadResults[list[Located]]:
    """Find for each key which actor has each stretch finest. Without `disk`, only the stores are asked.

    While an actor is silent, whatever the others lack is `UNKNOWN`.
    """
    asker = Asker(client, what)
    stored = await asker.coverages("store", what.keys)
    keys = [key for key in what.keys if disk and asker.lacking(stored.get(key, ()))]
    recorded, archived = await asyncio.gather(
        asker.coverages("recorder", keys), asker.coverages("history", keys)
    )
    found, doubts = {}, []
    for key in what.keys:
        # A run can end between two samples with the same time, so for that moment the store is preferred.
        runs = recorded.get(key, ())
        but_last = tuple(replace(each, t1_ns=each.t1_ns - 1) for each in runs if each.t1_ns > each.t0_ns)
        offers = [
            ("recorder", but_last),
            ("store", stored.get(key, ())),
            ("recorder", runs),
            ("history", archived.get(key, ())),
        ]
        choices = finest([coverage for _, coverage in offers])
        found[key] = _without_run_margins([Located(stretch, offers[at][0]) for stretch, at in choices])
        if reasons := asker.doubts(key, (stretch for stretch, _ in choices)):
            found[key].append(Located(Stretch(what.t0_ns, what.t1_ns, Detail.UNKNOWN), "store"))
            doubts.append(reasons)
    return ReadResults(found, distinct(doubts))


def _without_run_margins(located: list[Located]) -> list[Located]:
    """Make a gap of an envelope at the range's ends that lies just outside the recorded time.

    Each source's recording begins and ends with a packet of its own, so a run's range is a little wider than
    most of its signals. That should not keep them from being read.
    """
    recorded = [stretch for stretch, role in located if role == "recorder" and stretch.detail == Detail.RAW]
    if not recorded:
        return located
    first_ns, last_ns = recorded[0].t0_ns, recorded[-1].t1_ns
    margin_ns = min(_RUN_MARGIN_NS, last_ns - first_ns)

    def is_margin(stretch: Stretch) -> bool:
        is_before = first_ns - margin_ns <= stretch.t0_ns < first_ns
        return stretch.detail == Detail.ENVELOPE and (
            is_before or last_ns < stretch.t1_ns <= last_ns + margin_ns
        )

    return [
        Located(replace(stretch, detail=Detail.UNKNOWN) if is_margin(stretch) else stretch, role)
        for stretch, role in located
    ]


def readable_parts(located: Iterable[Located]) -> list[Part]:
    """The stretches that have raw samples, or a gap that tells why they have none."""
    parts: list[Part] = []
    for stretch, role in located:
        if stretch.detail in (Detail.RAW, Detail.GONE):
            goes_on = parts and (parts[-1].role, parts[-1].t1_ns + 1) == (role, stretch.t0_ns)
            parts.append(Part(role, parts.pop().t0_ns if goes_on else stretch.t0_ns, stretch.t1_ns))
    return parts


def distinct(reasons: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(reason for some in reasons for reason in some))
