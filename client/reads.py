"""Reading samples: zooms that join memory and disk, measurements, spectra, and whole captures."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from ..bus.errors import Refused
from ..bus.messages.live import Analyse, ReadCapture
from ..bus.messages.reads import Zoom, check_points
from ..signals.batch import Batch
from ..signals.join import EMPTY, ROUNDING_NS, THINNED, join, lacking
from ..signals.measurements import Measurement, measure
from ..signals.series import Series
from ..signals.spectrum import Spectrum, no_spectrum, spectrum
from ..signals.trace import MAX_REPLY_POINTS, Method, Trace
from . import captures, catalog
from .connection import Connection

DEFAULT_POINTS = 2000
READ_TIMEOUT_S = 30.0
LAST_NS = 1 << 62  # in the year 2116, and safe to add to

_INLINE_POINTS = 20_000  # joining more would hold up the caller's event loop
_FETCH_POINTS = (1000, 20_000, 200_000, MAX_REPLY_POINTS)  # a signal's samples are fetched with the least
_FETCH_PARTS = 8  # replies that one signal's samples may take
_PROBES_AT_ONCE = 8

Value = TypeVar("Value")
Result = TypeVar("Result", Measurement, Spectrum)


class ReadResults(NamedTuple, Generic[Value]):
    values: dict[str, Value]  # for every key that was asked for
    missing: list[str]  # in words, for each actor that did not answer


class ReadRange(NamedTuple):
    """What to read, checked."""

    keys: list[str]
    t0_ns: int
    t1_ns: int
    capture: int | None


async def span(
    client: Connection, signals: catalog.Signals, t0_ns: int, t1_ns: int, capture: int | None = None
) -> ReadRange:
    if t0_ns > t1_ns:
        raise Refused("t0 is after t1")
    t0_ns, t1_ns = (min(max(t_ns, 0), LAST_NS) for t_ns in (t0_ns, t1_ns))
    if capture is None:
        return ReadRange(
            catalog.resolve(client, signals, also=catalog.archived_keys(client)), t0_ns, t1_ns, None
        )
    window = (await captures.find_capture(client, capture)).window
    keys = await capture_keys(client, signals, capture)
    return ReadRange(keys, max(t0_ns, window.t0_ns), min(t1_ns, window.t1_ns), capture)


async def capture_keys(client: Connection, signals: catalog.Signals, capture: int) -> list[str]:
    """A capture may hold signals that its sources no longer send."""
    if signals != "all":
        with contextlib.suppress(Refused):
            return catalog.resolve(client, signals)
    return catalog.resolve(client, signals, also=await captures.capture_keys(client, capture))


async def zoom_keys(
    client: Connection,
    keys: Sequence[str],
    t0_ns: int,
    t1_ns: int,
    points: int = DEFAULT_POINTS,
    *,
    method: Method = "minmax",
    capture: int | None = None,
) -> ReadResults[Trace]:
    """From the stores, and from history where they have nothing or only cells wider than a point."""
    return await _zoom(client, keys, Zoom((), t0_ns, t1_ns, points, method, capture), finest=False)


async def _zoom(
    client: Connection, keys: Sequence[str], request: Zoom, *, finest: bool
) -> ReadResults[Trace]:
    """`finest`: ask history wherever memory has only an envelope, however narrow its cells."""
    stored, missing = await _ask(client, "store", keys, request)
    lacks = {}
    for key, trace in stored.items():
        point_ns = (
            0 if finest or not len(trace.t_ns) else int(trace.t_ns[-1] - trace.t_ns[0]) // request.points
        )
        if ends := lacking(trace.coverage_ns, request.t0_ns, request.t1_ns, max(point_ns, THINNED)):
            lacks[key] = ends
    # While an actor is silent, only a range that the others cover can be called every sample.
    doubtful = [key for key in lacks if missing and not len(stored[key].coverage_ns)]
    if lacks and client.roster.of("history"):
        firsts, lasts = zip(*lacks.values(), strict=True)
        older = replace(request, t0_ns=min(firsts), t1_ns=max(lasts), capture=None)
        archived, unanswered = await _ask(client, "history", list(lacks), older)
        stored |= await _join_all(stored, archived, request)
        doubtful, missing = list(lacks) if unanswered else doubtful, missing + unanswered
    return ReadResults(_doubt(stored, doubtful, request), list(dict.fromkeys(missing)))


async def _join_all(stored: dict[str, Trace], archived: dict[str, Trace], request: Zoom) -> dict[str, Trace]:
    keys = [key for key, trace in archived.items() if len(trace.coverage_ns)]

    def join_all() -> dict[str, Trace]:
        return {key: join([stored[key], archived[key]], request.points, request.method) for key in keys}

    is_small = len(keys) * max(request.points, DEFAULT_POINTS) <= _INLINE_POINTS
    return join_all() if is_small else await asyncio.to_thread(join_all)


async def history_zoom(
    client: Connection, what: ReadRange, points: int, method: Method = "minmax"
) -> ReadResults[Trace]:
    request = Zoom((), what.t0_ns, what.t1_ns, points, method)
    traces, missing = await _ask(client, "history", what.keys, request)
    unanswered = [key for key, trace in traces.items() if missing and trace is EMPTY]
    return ReadResults(_doubt(traces, unanswered, request), missing)


async def _ask(client: Connection, role: str, keys: Sequence[str], request: Zoom) -> ReadResults[Trace]:
    check_points(request.points, len(keys))
    traces = dict.fromkeys(keys, EMPTY)
    if request.t0_ns > request.t1_ns:  # it lies outside a capture's window
        return ReadResults(traces, [])
    answers = await client.ask_owners(role, keys, lambda share: replace(request, keys=share), READ_TIMEOUT_S)
    for reply in answers.replies:
        traces |= reply.traces
    return ReadResults(traces, answers.missing)


def _doubt(traces: dict[str, Trace], keys: Sequence[str], request: Zoom) -> dict[str, Trace]:
    """Of these keys, those that leave some of the range uncovered are not exact."""
    short = (key for key in keys if lacking(traces[key].coverage_ns, request.t0_ns, request.t1_ns, 0))
    return traces | {key: replace(traces[key], exact=False) for key in short}


async def measurements(client: Connection, what: ReadRange) -> ReadResults[Measurement]:
    return await _Analysis(client, what, Measurement, measure, _measure_envelope).run(None)


async def spectra(client: Connection, what: ReadRange, points: int = DEFAULT_POINTS) -> ReadResults[Spectrum]:
    check_points(points, len(what.keys))
    envelope = no_spectrum(
        "only an envelope remains of some of this range: choose a later or shorter one", exact=False
    )
    analysis = _Analysis(client, what, Spectrum, lambda series: spectrum(series, points), lambda _: envelope)
    return await analysis.run(points)


def _measure_envelope(trace: Trace) -> Measurement:
    v = trace.v[np.isfinite(trace.v)]
    if not len(v):
        return Measurement(exact=False)
    return Measurement(min=float(v.min()), max=float(v.max()), exact=False)


class _Analysis(Generic[Result]):
    """In the store where it has every sample. Otherwise here, on what it and history have between them."""

    def __init__(
        self,
        client: Connection,
        what: ReadRange,
        kind: type[Result],
        of_samples: Callable[[Series], Result],
        of_envelope: Callable[[Trace], Result],
    ) -> None:
        self._client, self._what = client, what
        self._kind: type[Result] = kind
        self._of_samples: Callable[[Series], Result] = of_samples
        self._of_envelope: Callable[[Trace], Result] = of_envelope
        self._results: dict[str, Result] = {}
        self._missing: list[str] = []

    async def run(self, spectrum_points: int | None) -> ReadResults[Result]:
        keys, t0_ns, t1_ns, capture = self._what
        request = Analyse((), t0_ns, t1_ns, spectrum_points, capture)
        replies, self._missing = await self._client.ask_owners(
            "store", keys, lambda own: replace(request, keys=own), READ_TIMEOUT_S
        )
        late: dict[int, list[str]] = defaultdict(list)
        for reply in replies:
            self._results |= {
                key: each for key, each in reply.results.items() if isinstance(each, self._kind)
            }
            for key, since_ns in reply.since_ns.items():
                late[since_ns].append(key)
        for group in _in_groups(list(late.items()), _PROBES_AT_ONCE):
            await asyncio.gather(*(self._look_before(*each) for each in group))
        for points in _FETCH_POINTS:
            for some in _in_groups(
                [key for key in keys if key not in self._results], MAX_REPLY_POINTS // points
            ):
                await self._fetch(some, points)
        return ReadResults({key: self._results[key] for key in keys}, list(dict.fromkeys(self._missing)))

    async def _look_before(self, since_ns: int, keys: list[str]) -> None:
        """The store's result stands only if nothing came before its first sample."""
        for key, head in (await self._zoom(keys, self._what.t0_ns, since_ns - 2 * ROUNDING_NS, 2)).items():
            if len(head.v):
                del self._results[key]
            elif not head.exact:
                self._results[key] = replace(self._results[key], exact=False)

    async def _fetch(self, keys: Sequence[str], points: int) -> None:
        """Those that have more samples than `points` are left for a larger fetch, if there is one."""
        traces = await self._zoom(keys, self._what.t0_ns, self._what.t1_ns, points)
        if points == MAX_REPLY_POINTS:
            traces = {k: await self._in_parts(k) if _widest(t) == THINNED else t for k, t in traces.items()}
        else:
            traces = {key: trace for key, trace in traces.items() if _widest(trace) != THINNED}
        self._results |= await asyncio.to_thread(lambda: {k: self._of_trace(t) for k, t in traces.items()})

    async def _in_parts(self, key: str) -> Trace:
        _, t0_ns, t1_ns, _ = self._what
        # Equal parts of what there is, which may be little of the range.
        outline = (await self._zoom([key], t0_ns, t1_ns, DEFAULT_POINTS))[key].t_ns
        inner = (
            outline[np.arange(1, _FETCH_PARTS) * len(outline) // _FETCH_PARTS] if len(outline) else outline
        )
        parts = [
            (await self._zoom([key], start, stop - 1, MAX_REPLY_POINTS))[key]
            for start, stop in pairwise([t0_ns, *inner.tolist(), t1_ns + 1])
        ]
        return await asyncio.to_thread(join, parts, _FETCH_PARTS * MAX_REPLY_POINTS)

    def _of_trace(self, trace: Trace) -> Result:
        if _widest(trace) or not (trace.exact or len(trace.v)):
            return self._of_envelope(trace)
        return replace(self._of_samples(Series.of_trace(trace)), exact=trace.exact)

    async def _zoom(self, keys: Sequence[str], t0_ns: int, t1_ns: int, points: int) -> dict[str, Trace]:
        request = Zoom((), t0_ns, t1_ns, points, capture=self._what.capture)
        found = await _zoom(self._client, keys, request, finest=True)
        self._missing += found.missing
        return found.values


def _widest(trace: Trace) -> int:
    return int(trace.coverage_ns[:, 2].max(initial=0))


def _in_groups(items: Sequence[Value], size: int) -> list[Sequence[Value]]:
    return [items[first : first + size] for first in range(0, len(items), size)]


async def capture_batches(client: Connection, capture: int, source: str) -> AsyncIterator[Batch]:
    """The raw packets that a capture has of a source."""
    page = 0
    while True:
        reply = await client.ask(f"store/{source}", ReadCapture(capture, source, page), READ_TIMEOUT_S)
        if reply.layout is None or reply.packets is None or reply.gaps is None:
            return
        yield Batch(reply.layout, reply.packets, reply.blocks, reply.gaps)
        page = reply.next_page
