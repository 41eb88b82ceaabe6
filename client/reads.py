"""Reading what the hub holds: traces, measurements, spectra, and the raw packets of a capture."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from ..bus.errors import Refused, Unavailable
from ..bus.messages.history import HistoryState
from ..bus.messages.reads import Zoom
from ..bus.messages.store import ReadCapture
from ..signals.arrays import Ints
from ..signals.batch import Batch
from ..signals.join import EMPTY, THINNED, join, lacking
from ..signals.layout import split_key
from ..signals.trace import MAX_REPLY_POINTS, Method, Trace
from . import captures, catalog
from .catalog import Signals
from .connection import Connection

DEFAULT_POINTS = 2000
READ_TIMEOUT_S = 30.0
HISTORY_TIMEOUT_S = 5.0  # memory's part of a zoom is not kept waiting longer for a stalled disk

Value = TypeVar("Value")


class Found(NamedTuple, Generic[Value]):
    values: dict[str, Value]  # one for each key, in the order asked
    missing: list[str]  # in words, for each actor that did not answer


class Range(NamedTuple):
    t0_ns: int  # both ends are included
    t1_ns: int
    capture: int | None = None


async def zoom(
    client: Connection,
    signals: Signals,
    t0_ns: int,
    t1_ns: int,
    points: int = DEFAULT_POINTS,
    *,
    method: Method = "minmax",
    capture: int | None = None,
) -> Found[Trace]:
    """The best that memory, the held captures and the archive have. With `capture`, that capture alone."""
    keys = await resolve(client, signals, capture)
    return await zoom_keys(client, keys, t0_ns, t1_ns, points, method=method, capture=capture)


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
    """`zoom` for keys that need no checking: one that nobody has gives an empty trace."""
    check_points(points, len(keys))
    span = await checked_range(client, t0_ns, t1_ns, capture)
    request = Zoom((), span.t0_ns, span.t1_ns, points, method, capture)
    held = await _ask(client, "store", keys, request, READ_TIMEOUT_S)
    coverage = {key: held.values.get(key, EMPTY).coverage_ns for key in keys}
    width_ns = max((span.t1_ns - span.t0_ns) // points, THINNED)
    past = await ask_history(client, coverage, span, width_ns, points, method)
    missing = held.missing + past.missing
    traces = {}
    for key in keys:
        trace = join([found.values[key] for found in (held, past) if key in found.values], points, method)
        in_doubt = missing and lacking(trace.coverage_ns, span.t0_ns, span.t1_ns, 0)
        traces[key] = replace(trace, exact=False) if in_doubt else trace
    if held.missing and not any(len(trace.t_ns) for trace in traces.values()) and not held.values:
        raise Unavailable("; ".join(missing))
    return Found(traces, missing)


async def history_zoom(
    client: Connection,
    signals: Signals,
    t0_ns: int,
    t1_ns: int,
    points: int = DEFAULT_POINTS,
    *,
    method: Method = "minmax",
) -> Found[Trace]:
    """From disk alone."""
    keys = catalog.resolve(client, signals, archived=True)
    check_points(points, len(keys))
    span = await checked_range(client, t0_ns, t1_ns, None)
    request = Zoom((), span.t0_ns, span.t1_ns, points, method)
    past = await _ask(client, "history", keys, request, READ_TIMEOUT_S)
    if past.missing and not past.values:
        raise Unavailable("; ".join(past.missing))
    absent = replace(EMPTY, exact=not past.missing)
    return Found({key: past.values.get(key, absent) for key in keys}, past.missing)


async def capture_batches(client: Connection, capture: int, source: str) -> AsyncIterator[Batch]:
    """One source's packets in a capture's window, as they were sent. An envelope has none."""
    for page in itertools.count():
        reply = await client.ask(f"store/{source}", ReadCapture(capture, source, page), READ_TIMEOUT_S)
        if reply.layout is None:
            return
        yield Batch(reply.layout, reply.packets, reply.blocks, reply.gaps)


async def resolve(client: Connection, signals: Signals, capture: int | None) -> list[str]:
    """Keys that are live, archived or in the capture. Raises `Refused`, with a suggestion."""
    if capture is None:
        return catalog.resolve(client, signals, archived=True)
    if signals == "all":
        return await captures.capture_keys(client, capture) or catalog.live_keys(client)
    try:
        return catalog.resolve(client, signals, archived=True)
    except Refused:
        stored = set(await captures.capture_keys(client, capture))
        catalog.resolve(client, [key for key in signals if key not in stored], archived=True)
        return list(dict.fromkeys(signals))


def check_points(points: int, keys: int) -> None:
    if points < 1:
        raise Refused(f"n is at least 1, not {points}")
    if points * max(keys, 1) > MAX_REPLY_POINTS:
        raise Refused(
            f"{keys} signals of {points} points are past the limit of {MAX_REPLY_POINTS} points in one reply"
        )


async def checked_range(client: Connection, t0_ns: int, t1_ns: int, capture: int | None) -> Range:
    """The part of a range that can hold samples: within int64, and within the capture's window."""
    if t1_ns < t0_ns:
        raise Refused("the range ends before it begins: t1 is less than t0")
    first_ns, last_ns = 0, 1 << 62
    if capture is not None:
        window = (await captures.find_capture(client, capture)).window
        first_ns, last_ns = window.t0_ns, window.t1_ns
    return Range(min(max(t0_ns, first_ns), last_ns + 1), max(min(t1_ns, last_ns), first_ns - 1), capture)


async def ask_history(
    client: Connection,
    coverage_ns: Mapping[str, Ints],
    span: Range,
    width_ns: int,
    points: int,
    method: Method = "minmax",
) -> Found[Trace]:
    """The archive's traces for what memory does not cover in cells of `width_ns` or finer."""
    wanted: dict[str, list[tuple[str, tuple[int, int]]]] = {}
    for key, coverage in coverage_ns.items():
        source = split_key(key)[0]
        if (hole := lacking(coverage, span.t0_ns, span.t1_ns, width_ns)) and _has_history(client, source):
            wanted.setdefault(source, []).append((key, hole))
    asked = []
    for each in wanted.values():
        t0_ns, t1_ns = min(hole[0] for _, hole in each), max(hole[1] for _, hole in each)
        request = Zoom((), t0_ns, t1_ns, points, method)
        asked.append(_ask(client, "history", [key for key, _ in each], request, HISTORY_TIMEOUT_S))
    answers = await asyncio.gather(*asked)
    traces = {key: _as_stored(trace) for found in answers for key, trace in found.values.items()}
    return Found(traces, list(dict.fromkeys(words for found in answers for words in found.missing)))


def _has_history(client: Connection, source: str) -> bool:
    owner = client.roster.owner("history", source)
    state = owner and client.states(HistoryState, include_down=True).get(owner.name)
    return owner is not None and (state is None or state.enabled)


def _as_stored(trace: Trace) -> Trace:
    """The archive gives a width of 0 wherever it holds every sample, even if the trace has fewer."""
    return (
        trace if trace.exact else replace(trace, coverage_ns=np.maximum(trace.coverage_ns, (0, 0, THINNED)))
    )


async def _ask(
    client: Connection, role: str, keys: Sequence[str], request: Zoom, timeout_s: float
) -> Found[Trace]:
    if request.t1_ns < request.t0_ns:
        return Found({}, [])
    replies, missing = await client.ask_owners(role, keys, lambda own: replace(request, keys=own), timeout_s)
    return Found({key: trace for reply in replies for key, trace in reply.traces.items()}, missing)
