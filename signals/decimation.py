"""Reduces a trace to fewer points that look the same. Every point that is kept is a real sample.

NaN and infinities never hide a spike: a cell's extremes are those of its finite samples, and only a cell
that has none is represented by a sample that is not finite.
"""

import numpy as np

from .arrays import Array, Floats, Ints
from .trace import Method

_LTTB_CANDIDATES = 4  # min/max points per bucket, among which LTTB chooses


def cell_extremes(values: Array, size: int) -> tuple[Ints, Array]:
    """The two extremes of each `size` samples of `signals × samples`; the last cell may be shorter.

    Returns their positions and their values, both `signals × 2·cells` and in time order.
    It is fastest on a megabyte or so of whole cells, contiguous and writable.
    """
    signals, samples = values.shape
    whole = samples // size * size
    if 0 < whole < samples:
        at, found = cell_extremes(values[:, :whole], size)
        rest_at, rest = cell_extremes(values[:, whole:], size)
        return np.concatenate([at, rest_at + whole], axis=1), np.concatenate([found, rest], axis=1)
    if not values.size:
        return np.zeros((signals, 0), np.int64), values[:, :0]
    size = min(size, samples)
    # Otherwise argmin and argmax would each make this copy.
    cells = np.require(values, requirements=("C", "A", "W")).reshape(-1, size)
    at = _in_order(cells.argmin(axis=1), cells.argmax(axis=1))
    firsts = np.arange(0, cells.size, size)[:, None]
    found = cells.take(at + firsts)
    if cells.dtype.kind == "f" and not np.isfinite(found).all():
        not_finite = ~np.isfinite(found).all(axis=1)
        for_low, for_high = _finite_first(cells[not_finite])
        at[not_finite] = _in_order(for_low.argmin(axis=1), for_high.argmax(axis=1))
        found = cells.take(at + firsts)
    at = at.reshape(signals, -1)
    at += firsts[: samples // size, 0].repeat(2)
    return at, found.reshape(signals, -1)


def _in_order(one: Ints, other: Ints) -> Ints:
    pairs = np.empty((len(one), 2), np.int64)
    np.minimum(one, other, out=pairs[:, 0])
    np.maximum(one, other, out=pairs[:, 1])
    return pairs


def _finite_first(values: Array) -> tuple[Array, Array]:
    """The values to search for a minimum and for a maximum, so that finite ones win."""
    finite = np.isfinite(values)
    if finite.all():
        return values, values
    return np.where(finite, values, np.inf), np.where(finite, values, -np.inf)


def decimate(t: Array, v: Array, points: int, method: Method = "minmax") -> tuple[Array, Array]:
    """At most `points` points of a trace, whose times are in order and in any unit.

    `minmax` keeps the two extremes of each of `points // 2` equal stretches of time.
    """
    if len(t) <= points:
        return t, v
    if method == "lttb" or points < 2:
        kept_t, kept_v = decimate_rows(t[None], v[None], points, method)
        return kept_t[0], kept_v[0]
    buckets = points // 2
    edges = t[0] + (np.arange(buckets) * ((t[-1] - t[0]) / buckets)).astype(t.dtype)
    bounds = np.append(t.searchsorted(edges), len(t))
    kept = stretch_extremes(v, bounds[:-1][bounds[1:] > bounds[:-1]])
    return t[kept], v[kept]


def stretch_extremes(v: Array, starts: Ints) -> Ints:
    """Return the indices of each stretch's extremes, in order. `starts` increase from 0."""
    sizes = np.append(starts[1:], len(v)) - starts
    keep = np.zeros(len(v), bool)
    for extreme, values in zip((np.minimum, np.maximum), _finite_first(v), strict=True):
        (hits,) = (values == extreme.reduceat(values, starts).repeat(sizes)).nonzero()
        keep[hits if len(hits) == len(starts) else hits[hits.searchsorted(starts)]] = True
    return keep.nonzero()[0]


def decimate_rows(t: Array, v: Array, points: int, method: Method = "minmax") -> tuple[Array, Array]:
    """`decimate` for `signals × points` at once, by count and not by time. `t` may be one shared row."""
    count = v.shape[1]
    if count <= points:
        return t, v
    if method == "lttb" and points > 2:
        return _lttb(t, v, points)
    at, found = cell_extremes(v, -(-count // max(points // 2, 1)))
    if points < 2:
        larger = np.abs(found.astype(np.float64)).argmax(axis=1)[:, None][:, :points]
        return pick(t, pick(at, larger)), pick(found, larger)
    return pick(t, at), found


def pick(rows: Array, at: Ints) -> Array:
    """Return `rows[i, at[i]]` for each `i`. A single row is used for every `i`."""
    if len(rows) == 1:
        return rows[0][at]
    return rows.take(at + np.arange(len(rows))[:, None] * rows.shape[1])


def _lttb(t: Array, v: Array, points: int) -> tuple[Array, Array]:
    """Largest-Triangle-Three-Buckets, as a pass over the min/max points."""
    buckets = points - 2
    inner = v.shape[1] - 2
    if inner > _LTTB_CANDIDATES * buckets:
        at, _ = cell_extremes(v[:, 1:-1], -(-inner // (_LTTB_CANDIDATES // 2 * buckets)))
        at = np.pad(at + 1, ((0, 0), (1, 1)), constant_values=(0, inner + 1))
        t, v, inner = pick(t, at), pick(v, at), at.shape[1] - 2
    # The first and the last point are buckets of their own.
    edges = np.concatenate([[0], 1 + np.arange(buckets + 1) * inner // buckets, [inner + 2]])
    members = np.minimum(edges[:-1, None] + np.arange(_LTTB_CANDIDATES), edges[1:, None] - 1)
    best = _best_after_each((t - t[:, :1]).astype(np.float64), v.astype(np.float64), edges, members)
    # Each choice depends on the one before it. Composing the tables by doubling follows that chain.
    step = 1
    while step < buckets:
        best[:, step:] = np.take_along_axis(best[:, step:], best[:, :-step], axis=2)
        step *= 2
    at = members[np.arange(points), np.pad(best[:, :, 0], ((0, 0), (1, 1)))]
    return pick(t, at), pick(v, at)


def _best_after_each(x: Floats, y: Floats, edges: Ints, members: Ints) -> Array:
    """For each signal, inner bucket and choice in the bucket before: the member with the largest triangle."""
    finite = np.isfinite(y)
    best = np.empty((len(y), len(members) - 2, _LTTB_CANDIDATES), np.uint8)
    with np.errstate(over="ignore", invalid="ignore"):
        mean = y.sum(axis=1, where=finite) / np.maximum(finite.sum(axis=1), 1)
        y = np.where(finite, y, mean[:, None])
        next_x, next_y = (
            (np.add.reduceat(a, edges[:-1], axis=1) / np.diff(edges))[:, 2:, None] for a in (x, y)
        )
        x, y, finite = x[:, members], y[:, members], finite[:, members[1:-1]]
        for choice in range(_LTTB_CANDIDATES):
            last_x, last_y = x[:, :-2, choice, None], y[:, :-2, choice, None]
            area = (last_x - next_x) * (y[:, 1:-1] - last_y) - (last_x - x[:, 1:-1]) * (next_y - last_y)
            best[:, :, choice] = np.where(finite, np.abs(area), -1).argmax(axis=2)
    return best


def decimate_with_breaks(
    t_ns: Ints, v: Floats, gaps_ns: Ints, points: int, method: Method = "minmax"
) -> tuple[Ints, Floats]:
    """`decimate_rows` with a NaN in each gap, within `points`. If not all gaps fit, the widest are kept."""
    max_gaps = max(points - v.shape[1], points // 3)
    if len(gaps_ns) > max_gaps:
        gaps_ns = gaps_ns[np.argsort(gaps_ns[:, 0] - gaps_ns[:, 1], kind="stable")[:max_gaps]]
    t_ns, v = decimate_rows(t_ns, v, points - len(gaps_ns), method)
    if not len(gaps_ns):
        return t_ns, v
    middles = gaps_ns[:, 0] + (gaps_ns[:, 1] - gaps_ns[:, 0]) // 2
    t_ns = np.concatenate([t_ns, np.tile(middles, (len(t_ns), 1))], axis=1)
    v = np.concatenate([v, np.full((len(v), len(middles)), np.nan)], axis=1)
    order = t_ns.argsort(axis=1, kind="stable")
    return pick(t_ns, order), np.take_along_axis(v, order, axis=1)
