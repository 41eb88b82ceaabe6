"""One trace from what memory, held captures and the archive each have of a range."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .arrays import Floats, Ints
from .decimation import decimate
from .gaplog import gaps_within
from .trace import Method, Trace

# Widths in a coverage that are no cell's. Here 0 says that a stretch's points are all of its samples.
THINNED = 1  # every sample is held, but the trace has fewer
GONE = 1 << 62  # there were samples, and nothing is left of them

ROUNDING_NS = 120  # of a float64 Unix time, as the archive keeps it

EMPTY = Trace(
    np.zeros(0, np.int64), np.zeros(0), True, np.zeros((0, 2), np.int64), np.zeros((0, 3), np.int64)
)


class _Part(NamedTuple):
    t_ns: Ints
    v: Floats


class _Choice(NamedTuple):
    t0_ns: int
    t1_ns: int
    width_ns: int
    trace: int


def join(traces: Sequence[Trace], points: int, method: Method = "minmax") -> Trace:
    """Each stretch from the trace that is finest there, or the first of those, within `points`."""
    traces = [trace for trace in traces if len(trace.coverage_ns)] or [*traces[:1]] or [EMPTY]
    if len(traces) == 1:
        return traces[0]
    choices = _choose(traces)
    parts = _parts(traces, choices)
    # The archive's rounding can put its first sample just before where memory begins with that very sample.
    if len(choices) > 1 and not len(parts[0].v) and choices[0].t1_ns - choices[0].t0_ns < ROUNDING_NS:
        del choices[0], parts[0]
    t_ns, v = map(np.concatenate, zip(*parts, strict=True))
    gaps_ns = _gaps(traces, choices)
    coverage = np.array([choice[:3] for choice in choices], np.int64)
    for row, part in zip(coverage, parts, strict=True):
        if row[2] and not len(part.v) and _is_silent(gaps_ns, row[0], row[1]):
            row[2] = 0
    if len(t_ns) > points:
        t_ns, v = decimate(t_ns, v, points, method)
        coverage[:, 2] = np.maximum(coverage[:, 2], THINNED)
    return Trace(t_ns, v, not coverage[:, 2].any(), gaps_ns, coverage)


def chain(traces: Sequence[Trace], points: int, method: Method = "minmax") -> Trace:
    """Traces that follow one another and share no sample, though their ends may share a time."""
    if len(traces) == 1 or not (choices := _choose(traces)):
        return traces[0]
    t_ns, v = (
        np.concatenate(each) for each in zip(*((trace.t_ns, trace.v) for trace in traces), strict=True)
    )
    order = t_ns.argsort(kind="stable")
    coverage = np.array([choice[:3] for choice in choices], np.int64)
    exact = len(t_ns) <= points and all(trace.exact for trace in traces)
    if len(t_ns) > points or not (exact or coverage[:, 2].any()):
        coverage[:, 2] = np.maximum(coverage[:, 2], THINNED)
    t_ns, v = decimate(t_ns[order], v[order], points, method)
    return Trace(t_ns, v, exact, _gaps(traces, choices), coverage)


def _is_silent(gaps_ns: Ints, t0_ns: int, t1_ns: int) -> bool:
    """Within a gap even an envelope has left nothing out."""
    return bool(((gaps_ns[:, 0] < t0_ns) & (gaps_ns[:, 1] + ROUNDING_NS >= t1_ns)).any())


def lacking(coverage_ns: Ints, t0_ns: int, t1_ns: int, width_ns: int) -> tuple[int, int] | None:
    """From the first to the last time of a range that is uncovered, or in cells wider than `width_ns`."""
    good = [(a, b) for a, b, width in coverage_ns.tolist() if width <= width_ns]
    for a, b in good:
        if a <= t0_ns:
            t0_ns = max(t0_ns, b + 1)
    for a, b in reversed(good):
        if b >= t1_ns:
            t1_ns = min(t1_ns, a - 1)
    return (t0_ns, t1_ns) if t0_ns <= t1_ns else None


def _choose(traces: Sequence[Trace]) -> list[_Choice]:
    offers = [
        _Choice(a, b, width, at)
        for at, trace in enumerate(traces)
        for a, b, width in trace.coverage_ns.tolist()
    ]
    offers.sort(key=lambda offer: (offer.width_ns, offer.trace))
    choices: list[_Choice] = []
    for start, stop in pairwise(sorted({edge for o in offers for edge in (o.t0_ns, o.t1_ns + 1)})):
        best = next((offer for offer in offers if offer.t0_ns <= start <= offer.t1_ns), None)
        if best is None:
            continue
        if choices and choices[-1][1:] == (start - 1, best.width_ns, best.trace):
            start = choices.pop().t0_ns
        choices.append(best._replace(t0_ns=start, t1_ns=stop - 1))
    return choices


def _parts(traces: Sequence[Trace], choices: Sequence[_Choice]) -> list[_Part]:
    """Each choice's points. Where rounding put a sample on both sides of a seam, the first trace's stays."""
    parts = []
    for choice in choices:
        trace = traces[choice.trace]
        kept = slice(*trace.t_ns.searchsorted([choice.t0_ns, choice.t1_ns + 1]))
        parts.append(_Part(trace.t_ns[kept], trace.v[kept]))
    for at, (one, other) in enumerate(pairwise(choices)):
        before, after = parts[at : at + 2]
        if one.trace > other.trace and len(after.v):
            parts[at] = _without(before, after, after.t_ns[0])
        elif one.trace < other.trace and len(before.v):
            parts[at + 1] = _without(after, before, before.t_ns[-1])
    return parts


def _without(part: _Part, other: _Part, t_ns: int) -> _Part:
    """Leave out the copies of the other's samples at a time, of which there may be many."""
    start, stop = part.t_ns.searchsorted([t_ns - ROUNDING_NS, t_ns + ROUNDING_NS + 1])
    if start == stop:
        return part
    near, theirs = part.v[start:stop], other.v[np.abs(other.t_ns - t_ns) <= 2 * ROUNDING_NS]
    copies = start + np.flatnonzero(np.isin(near, theirs) | (np.isnan(near) & np.isnan(theirs).any()))
    return _Part(np.delete(part.t_ns, copies), np.delete(part.v, copies))


def _gaps(traces: Sequence[Trace], choices: Sequence[_Choice]) -> Ints:
    """Those of the chosen stretches, and the holes between one trace and the next. Each comes once."""
    found = [gaps_within(traces[c.trace].gaps_ns, c.t0_ns - 1, c.t1_ns + 1) for c in choices]
    for one, other in pairwise(choices):
        if one.trace != other.trace and other.t0_ns > one.t1_ns + 1:
            found.append(np.array([[one.t1_ns, other.t0_ns]]))
    gaps = np.concatenate(found)
    if len(gaps) < 2:
        return gaps
    gaps = gaps[gaps[:, 0].argsort(kind="stable")]
    reach = np.maximum.accumulate(gaps[:, 1])
    (splits,) = (gaps[1:, 0] >= reach[:-1]).nonzero()
    return np.stack([gaps[np.append(0, splits + 1), 0], reach[np.append(splits, len(gaps) - 1)]], axis=1)
