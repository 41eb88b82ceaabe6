"""Reading samples: zooms that join memory and disk, measurements, spectra, and whole captures."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from ..bus.errors import Refused
from ..bus.messages.reads import Zoom, check_points
from ..bus.messages.store import Analyse, ReadCapture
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

Value = TypeVar("Value")


class Found(NamedTuple, Generic[Value]):
    values: dict[str, Value]  # for every key that was asked for
    missing: list[str]  # in words, for each actor that did not answer


class Span(NamedTuple):
    """What to read, checked."""

    keys: list[str]
    t0_ns: int
    t1_ns: int
    capture: int | None


async def span(
    client: Connection, signals: catalog.Signals, t0_ns: int, t1_ns: int, capture: int | None = None
) -> Span:
    if t0_ns > t1_ns:
        raise Refused("t0 is after t1")
    t0_ns, t1_ns = (min(max(t_ns, 0), LAST_NS) for t_ns in (t0_ns, t1_ns))
    if capture is None:
        return Span(catalog.resolve(client, signals, also=catalog.archived_keys(client)), t0_ns, t1_ns, None)
    window = (await captures.find_capture(client, capture)).window
    keys = await capture_keys(client, signals, capture)
    return Span(keys, max(t0_ns, window.t0_ns), min(t1_ns, window.t1_ns), capture)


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
) -> Found[Trace]:
    """From the stores, and from history where they have nothing or only cells wider than a point."""
    request = Zoom((), t0_ns, t1_ns, points, method, capture)
    stored, missing = await _ask(client, "store", keys, request)
    lacks = {
        key: lacking(stored[key].coverage_ns, t0_ns, t1_ns, max((t1_ns - t0_ns) // points, 1)) for key in keys
    }
    if not client.roster.of("history") or not (lacks := {key: ends for key, ends in lacks.items() if ends}):
        return _doubt(Found(stored, missing), keys)
    firsts, lasts = zip(*lacks.values(), strict=True)
    older = replace(request, t0_ns=min(firsts), t1_ns=max(lasts), capture=None)
    archived, unanswered = await _ask(client, "history", list(lacks), older)
    stored |= {key: join([stored[key], archived[key]], points, method) for key in lacks}
    return _doubt(Found(stored, missing + unanswered), list(lacks))


async def history_zoom(
    client: Connection, what: Span, points: int, method: Method = "minmax"
) -> Found[Trace]:
    request = Zoom((), what.t0_ns, what.t1_ns, points, method)
    return _doubt(await _ask(client, "history", what.keys, request), what.keys)


async def _ask(client: Connection, role: str, keys: Sequence[str], request: Zoom) -> Found[Trace]:
    check_points(request.points, len(keys))
    traces = dict.fromkeys(keys, EMPTY)
    if request.t0_ns > request.t1_ns:  # it lies outside a capture's window
        return Found(traces, [])
    answers = await client.ask_owners(role, keys, lambda share: replace(request, keys=share), READ_TIMEOUT_S)
    for reply in answers.replies:
        traces |= reply.traces
    return Found(traces, answers.missing)


def _doubt(found: Found[Trace], keys: Sequence[str]) -> Found[Trace]:
    """While an actor is silent, only a trace that another has covered can be called every sample."""
    if found.missing:
        empty = (key for key in keys if not len(found.values[key].coverage_ns))
        found.values.update({key: replace(found.values[key], exact=False) for key in empty})
    return found


async def measurements(client: Connection, what: Span) -> Found[Measurement]:
    return await _analyse(client, what, None, Measurement, measure, _measure_envelope)


async def spectra(client: Connection, what: Span, points: int = DEFAULT_POINTS) -> Found[Spectrum]:
    check_points(points, len(what.keys))
    envelope = no_spectrum(
        "only an envelope remains of some of this range: choose a later or shorter one", exact=False
    )
    return await _analyse(
        client, what, points, Spectrum, lambda series: spectrum(series, points), lambda _: envelope
    )


def _measure_envelope(trace: Trace) -> Measurement:
    v = trace.v[np.isfinite(trace.v)]
    return (
        Measurement(min=float(v.min()), max=float(v.max()), exact=False)
        if len(v)
        else Measurement(exact=False)
    )


async def _analyse(
    client: Connection,
    what: Span,
    spectrum_points: int | None,
    kind: type[Value],
    of_samples: Callable[[Series], Value],
    of_envelope: Callable[[Trace], Value],
) -> Found[Value]:
    """In the store where it has every sample. Otherwise from a zoom, which history may make exact."""
    keys, t0_ns, t1_ns, capture = what
    request = Analyse((), t0_ns, t1_ns, spectrum_points, capture)
    replies, missing = await client.ask_owners(
        "store", keys, lambda own: replace(request, keys=own), READ_TIMEOUT_S
    )
    results = {
        key: result for reply in replies for key, result in reply.results.items() if isinstance(result, kind)
    }
    for key, since_ns in [pair for reply in replies for pair in reply.since_ns.items() if pair[1] > t0_ns]:
        if len((await zoom_keys(client, [key], t0_ns, since_ns - 2 * ROUNDING_NS, 2)).values[key].v):
            del results[key]
    for key in [key for key in keys if key not in results]:
        traces, unanswered = await zoom_keys(client, [key], t0_ns, t1_ns, capture=capture)
        if not traces[key].exact and traces[key].coverage_ns[:, 2].max(initial=0) <= THINNED:
            traces, unanswered = await zoom_keys(
                client, [key], t0_ns, t1_ns, MAX_REPLY_POINTS, capture=capture
            )
        trace, missing = traces[key], missing + unanswered
        results[key] = (
            await asyncio.to_thread(of_samples, Series.of_trace(trace)) if trace.exact else of_envelope(trace)
        )
    return Found({key: results[key] for key in keys}, list(dict.fromkeys(missing)))


async def capture_batches(client: Connection, capture: int, source: str) -> AsyncIterator[Batch]:
    """The raw packets that a capture has of a source."""
    page = 0
    while True:
        reply = await client.ask(f"store/{source}", ReadCapture(capture, source, page), READ_TIMEOUT_S)
        if reply.layout is None or reply.packets is None or reply.gaps is None:
            return
        yield Batch(reply.layout, reply.packets, reply.blocks, reply.gaps)
        page = reply.next_page
