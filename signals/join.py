"""Joining the traces that several places have of one signal."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from .arrays import Array, Ints
from .coverage import MAX_TIME_NS, Choice, Detail, Stretch, finest
from .decimation import decimate
from .gaplog import gaps_within
from .trace import EMPTY, Method, Trace

Points = tuple[Ints, Array]  # times and values


def join(traces: Sequence[Trace], points: int, method: Method = "minmax") -> Trace:
    """Return at most `points` points, taking each stretch from the trace that `finest` chooses."""
    traces = [trace for trace in traces if trace.coverage] or [EMPTY]
    if len(traces) == 1:
        return traces[0]
    if not (choices := finest([trace.coverage for trace in traces])):
        return EMPTY
    parts = [_points_within(traces[holder], stretch) for stretch, holder in choices]
    for at, ((one, _), (other, _)) in enumerate(pairwise(choices)):
        copied_before, copied_after = count_copies(
            parts[at], one.rounding_ns, parts[at + 1], other.rounding_ns
        )
        t_ns, v = parts[at]
        parts[at] = t_ns[: len(v) - copied_before], v[: len(v) - copied_before]
        parts[at + 1] = parts[at + 1][0][copied_after:], parts[at + 1][1][copied_after:]
    gaps_ns = _with_holes(_chosen_gaps(traces, choices), choices)
    coverage = [
        replace(each, detail=Detail.RAW, cell_ns=0) if not len(v) and _is_silent(each, gaps_ns) else each
        for (each, _), (_, v) in zip(choices, parts, strict=True)
    ]
    t_ns, v = map(np.concatenate, zip(*parts, strict=True))
    decimated = len(v) > points or any(traces[holder].decimated for _, holder in choices)
    return Trace.of(*decimate(t_ns, v, points, method), gaps_ns, tuple(coverage), decimated)


def chain(traces: Sequence[Trace], points: int, method: Method = "minmax") -> Trace:
    """Join traces that follow one another and share no sample, though their ends may share a time."""
    if len(traces) == 1:
        return traces[0]
    choices = finest([trace.coverage for trace in traces])
    t_ns, v = map(np.concatenate, zip(*((trace.t_ns, trace.v) for trace in traces), strict=True))
    order = t_ns.argsort(kind="stable")
    decimated = len(v) > points or any(trace.decimated for trace in traces)
    coverage = tuple(stretch for stretch, _ in choices)
    return Trace.of(
        *decimate(t_ns[order], v[order], points, method),
        _with_holes([trace.gaps_ns for trace in traces], choices),
        coverage,
        decimated,
    )


def count_copies(
    before: Points, before_rounding_ns: int, after: Points, after_rounding_ns: int
) -> tuple[int, int]:
    """Count the last points of `before` and the first of `after` that are rounded copies of the other's.

    Where rounded times meet exact ones, a sample can fall on both sides. The exact one is the one to keep.
    """
    rounding_ns = abs(before_rounding_ns - after_rounding_ns)
    if not (rounding_ns and len(before[0]) and len(after[0])):
        return 0, 0
    last = before[1][before[0].searchsorted(after[0][0] - rounding_ns) :]
    first = after[1][: after[0].searchsorted(before[0][-1] + rounding_ns, "right")]
    most = min(len(last), len(first))
    sizes = [most, *range(min(most, 64), 0, -1)] if most else []
    count = next((n for n in sizes if np.allclose(last[-n:], first[:n], 1e-7, 0, equal_nan=True)), 0)
    return (count, 0) if before_rounding_ns > after_rounding_ns else (0, count)


def _points_within(trace: Trace, stretch: Stretch) -> Points:
    kept = slice(*trace.t_ns.searchsorted([stretch.t0_ns, stretch.t1_ns + 1]))
    return trace.t_ns[kept], trace.v[kept]


def _is_silent(stretch: Stretch, gaps_ns: Ints) -> bool:
    """An envelope that lies inside a gap has left no sample out."""
    slack_ns = stretch.rounding_ns + 1
    inside = (gaps_ns[:, 0] < stretch.t0_ns + slack_ns) & (gaps_ns[:, 1] + slack_ns >= stretch.t1_ns)
    return stretch.detail == Detail.ENVELOPE and bool(inside.any())


def _chosen_gaps(traces: Sequence[Trace], choices: Sequence[Choice]) -> Iterator[Ints]:
    for at, (stretch, holder) in enumerate(choices):
        gaps = gaps_within(traces[holder].gaps_ns, stretch.t0_ns - 1, stretch.t1_ns + 1)
        before, after = choices[max(at - 1, 0)], choices[min(at + 1, len(choices) - 1)]
        # Another trace may have the samples that this one lacks, so a gap ends where that one takes over.
        first_ns = stretch.t0_ns - 1 if before.holder != holder else 0
        last_ns = stretch.t1_ns + 1 if after.holder != holder else MAX_TIME_NS
        cut = gaps.clip(first_ns, last_ns)
        yield cut[(cut == gaps).all(axis=1) | (cut[:, 1] - cut[:, 0] > stretch.rounding_ns + 1)]


def _with_holes(found: Iterable[Ints], choices: Sequence[Choice]) -> Ints:
    """Return some gaps and the holes between two traces, in order, with those that overlap joined."""
    holes = [
        (one.stretch.t1_ns, other.stretch.t0_ns)
        for one, other in pairwise(choices)
        if one.holder != other.holder and other.stretch.t0_ns > one.stretch.t1_ns + 1
    ]
    gaps = np.concatenate([*found, np.array(holes, np.int64).reshape(-1, 2)])
    if len(gaps) < 2:
        return gaps
    gaps = gaps[gaps[:, 0].argsort(kind="stable")]
    ends_ns = np.maximum.accumulate(gaps[:, 1])
    (splits,) = (gaps[1:, 0] >= ends_ns[:-1]).nonzero()
    return np.stack([gaps[np.append(0, splits + 1), 0], ends_ns[np.append(splits, len(gaps) - 1)]], axis=1)
