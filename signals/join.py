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


class _Choice(NamedTuple):
    t0_ns: int
    t1_ns: int
    width_ns: int
    trace: int


def join(traces: Sequence[Trace], points: int, method: Method = "minmax") -> Trace:
    """Each stretch from the trace that is finest there, or the first of those, within `points`."""
    traces = [trace for trace in traces if len(trace.coverage_ns)] or [*traces[:1]] or [EMPTY]
    # The archive's rounding can put a sample just before where memory begins with that very sample.
    if len(traces) > 1 and not _is_sliver(traces[0]):
        traces[1:] = [trace for trace in traces[1:] if not _is_sliver(trace)]
    if len(traces) == 1:
        return traces[0]
    choices = _choose(traces)
    t_ns, v = _points(traces, choices)
    coverage = np.array([choice[:3] for choice in choices], np.int64)
    if len(t_ns) > points:
        t_ns, v = decimate(t_ns, v, points, method)
        coverage[:, 2] = np.maximum(coverage[:, 2], THINNED)
    return Trace(t_ns, v, not coverage[:, 2].any(), _gaps(traces, choices), coverage)


def _is_sliver(trace: Trace) -> bool:
    return trace.coverage_ns[-1, 1] - trace.coverage_ns[0, 0] <= 2 * ROUNDING_NS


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
    offers = [_Choice(*row, at) for at, trace in enumerate(traces) for row in trace.coverage_ns.tolist()]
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


def _points(traces: Sequence[Trace], choices: Sequence[_Choice]) -> tuple[Ints, Floats]:
    times, values, last_trace = [EMPTY.t_ns], [EMPTY.v], None
    for choice in choices:
        trace = traces[choice.trace]
        start, stop = trace.t_ns.searchsorted([choice.t0_ns, choice.t1_ns + 1])
        if start < stop and last_trace not in (None, choice.trace):
            # Rounding can put one sample on both sides of a seam.
            start += trace.t_ns[start] - times[-1][-1] <= ROUNDING_NS and trace.v[start] == values[-1][-1]
        if start < stop:
            times.append(trace.t_ns[start:stop])
            values.append(trace.v[start:stop])
            last_trace = choice.trace
    return np.concatenate(times), np.concatenate(values)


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
