"""The decimators, chunks, gap log and join, against plain versions."""

import math
from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from streamhub.signals.chunks import Chunks
from streamhub.signals.coverage import Detail, Stretch, uncovered, with_losses
from streamhub.signals.decimation import cell_extremes, decimate, decimate_with_breaks
from streamhub.signals.gaplog import coalesce
from streamhub.signals.join import join
from streamhub.signals.trace import EMPTY, Trace

VALUES = st.lists(
    st.integers(-50, 50).map(float) | st.sampled_from([math.nan, math.inf, -math.inf]),
    min_size=1,
    max_size=80,
)


def plain_extremes(values):
    """The first minimum and maximum among the finite values, or else the first value."""
    finite = [at for at, value in enumerate(values) if math.isfinite(value)] or [0]
    return sorted([min(finite, key=values.__getitem__), max(finite, key=values.__getitem__)])


@given(VALUES, st.integers(1, 20))
def test_a_cell_is_its_finite_extremes_in_order(values, size):
    at, found = cell_extremes(np.array([values, values[::-1]]), size)
    for row, each in enumerate([values, values[::-1]]):
        cells = range(0, len(each), size)
        assert at[row].tolist() == [n + into for n in cells for into in plain_extremes(each[n : n + size])]
        np.testing.assert_array_equal(found[row], np.array(each)[at[row]])


def test_extremes_tell_apart_integers_that_float64_cannot():
    values = np.array([[2**64 - 2, 2**64 - 1, 2**64 - 3, 2**64 - 2]], np.uint64)
    assert cell_extremes(values, 4)[1].tolist() == [[2**64 - 1, 2**64 - 3]]


@given(VALUES, st.integers(2, 30), st.randoms())
def test_minmax_keeps_the_extremes_of_each_stretch_of_time(values, points, random):
    t = np.cumsum([random.choice([0, 1, 1, 40]) for _ in values]) * 1000
    expected = list(range(len(t)))
    if len(t) > points:
        edges = [t[0] + int(n * ((t[-1] - t[0]) / (points // 2))) for n in range(points // 2)]
        buckets = [[at for at in expected if a <= t[at] < b] for a, b in pairwise([*edges, math.inf])]
        kept = {each[at] for each in buckets if each for at in plain_extremes([values[n] for n in each])}
        expected = sorted(kept)
    kept_t, kept_v = decimate(t, np.array(values), points)
    assert kept_t.tolist() == t[expected].tolist()
    np.testing.assert_array_equal(kept_v, np.array(values)[expected])


def plain_lttb(t, v, points):
    edges = [0, *(1 + n * (len(t) - 2) // (points - 2) for n in range(points - 1)), len(t)]
    kept = [0]
    for start, stop, end in zip(edges[1:], edges[2:], edges[3:], strict=False):
        x, y, next_x, next_y = t[kept[-1]], v[kept[-1]], t[stop:end].mean(), v[stop:end].mean()
        areas = [abs((x - next_x) * (v[n] - y) - (x - t[n]) * (next_y - y)) for n in range(start, stop)]
        kept.append(start + areas.index(max(areas)))
    return [*kept, len(t) - 1]


@given(st.integers(3, 40), st.floats(0, 1), st.integers(0, 999))
def test_lttb_picks_what_the_plain_algorithm_does(points, excess, seed):
    count = points + 1 + int(excess * (3 * (points - 2) - 1))
    t, v = np.arange(count) * 10, np.random.default_rng(seed).standard_normal(count)
    assert decimate(t, v, points, "lttb")[0].tolist() == t[plain_lttb(t, v, points)].tolist()


def test_lttb_of_a_long_trace_keeps_its_ends_and_a_spike_beside_a_nan():
    t, v = np.arange(100_000), np.sin(np.arange(100_000) / 999)
    v[5000:5002] = np.nan, 50
    kept_t, kept_v = decimate(t, v, 100, "lttb")
    assert (len(kept_t), kept_t[0], kept_t[-1], kept_v.max()) == (100, 0, 99_999, 50)


@given(st.integers(1, 60), st.sets(st.integers(0, 98), max_size=30), st.sampled_from(["minmax", "lttb"]))
def test_breaks_fit_within_the_points_and_lie_in_their_gaps(points, before, method):
    t = np.arange(100) * 10
    gaps = np.array([[10 * n, 10 * n + 10] for n in sorted(before)], np.int64).reshape(-1, 2)
    (kept_t,), (kept_v,) = decimate_with_breaks(t[None], np.sin(t)[None], gaps, points, method)
    assert len(kept_t) <= points
    assert (np.diff(kept_t) >= 0).all()
    assert np.isnan(kept_v).sum() == min(len(before), points // 3)
    assert set(kept_t[np.isnan(kept_v)]) <= {10 * n + 5 for n in before}


@given(st.lists(st.integers(0, 12), min_size=1, max_size=120), st.integers(1, 80))
def test_chunks_hold_what_a_list_would_and_a_cut_never_changes(steps, seal_entries):
    """A step of 0 evicts, and any other appends that many entries."""
    chunks, cuts = Chunks(np.concatenate, seal_entries), []

    def entries(of):
        return [int(n) for item, a, b in of.slices(of.start, of.stop) for n in item[a:b]]

    for step in steps:
        if step:
            chunks.append(np.arange(step) + chunks.stop, step, chunks.stop, 8 * step)
        else:
            keep_from = chunks.stop - 3
            assert not chunks.evict(keep_from) or chunks.start <= keep_from
        cuts.append((chunks.cut(0, 10**6), list(range(chunks.start, chunks.stop))))
        assert chunks.nbytes == cuts[-1][0].nbytes
    assert all(entries(cut) == expected for cut, expected in cuts)


@given(st.sets(st.integers(0, 300), min_size=2), st.integers(1, 10))
def test_coalescing_forgets_no_gap(edges, most):
    gaps = np.array(sorted(edges)[: len(edges) // 2 * 2]).reshape(-1, 2)
    merged = coalesce(gaps, most)
    assert len(merged) == min(len(gaps), most)
    assert all(any(a <= t0 and t1 <= b for a, b in merged) for t0, t1 in gaps)


STEP_NS = 1000


def held(first, last, width_ns=0, value=0.0, shift_ns=0):
    t_ns = np.arange(first, last + 1) * STEP_NS + shift_ns
    ends_ns = first * STEP_NS + shift_ns, (last + 1) * STEP_NS + shift_ns - 1
    stretch = Stretch(*ends_ns, Detail(bool(width_ns)), width_ns, 120 * bool(shift_ns))
    return Trace.of(t_ns, np.full(len(t_ns), value), np.zeros((0, 2), np.int64), (stretch,), False)


OFFER = st.tuples(st.integers(0, 30), st.integers(0, 15), st.sampled_from([0, 0, 500, 9000]))


@given(st.lists(OFFER, min_size=1, max_size=4))
def test_a_join_takes_each_sample_once_from_the_finest_trace(offers):
    joined = join([held(a, a + n, width, value) for value, (a, n, width) in enumerate(offers)], 100)
    best = {
        sample: min(having)
        for sample in range(50)
        if (having := [(width, at) for at, (a, n, width) in enumerate(offers) if a <= sample <= a + n])
    }
    assert joined.t_ns.tolist() == [sample * STEP_NS for sample in best]
    assert joined.v.tolist() == [at for _, at in best.values()]
    assert joined.exact == all(width == 0 for width, _ in best.values())
    assert len(joined.gaps_ns) == sum(b > a + 1 for a, b in pairwise(best))


def test_a_sample_that_the_archive_rounded_across_the_seam_comes_once():
    joined = join([held(5, 9), held(0, 5, shift_ns=-100)], 100)
    assert (len(joined.t_ns), joined.exact, len(joined.gaps_ns)) == (10, True, 0)


def test_an_envelope_that_begins_with_memorys_first_sample_adds_nothing():
    memory, archive = held(5, 9), held(5, 9, 5000, shift_ns=-100)
    twice = replace(archive, t_ns=archive.t_ns.repeat(2), v=archive.v.repeat(2))
    joined = join([memory, twice], 100)
    assert (joined.t_ns.tolist(), joined.exact) == (memory.t_ns.tolist(), True)


def test_samples_that_share_one_time_are_not_repeated_by_the_archive():
    memory = replace(held(5, 9), t_ns=np.full(5, 5000), v=np.array([1, 2, np.nan, 4, 5]))
    archive = replace(held(5, 9, shift_ns=-100), t_ns=memory.t_ns - 100, v=memory.v)
    assert join([memory, archive], 100).t_ns.tolist() == [5000] * 5


def test_an_envelope_of_a_silence_leaves_a_trace_exact():
    archive = replace(EMPTY, coverage=(Stretch(1000, 4999, Detail.ENVELOPE, 700, 120),))
    assert not join([held(5, 9), archive], 100).exact
    assert join([held(5, 9), replace(archive, gaps_ns=np.array([[0, 4900]]))], 100).exact


def test_uncovered_ranges_lie_between_stretches_in_any_order():
    stretches = [Stretch(20, 29), Stretch(0, 9), Stretch(5, 7), Stretch(40, 49)]
    assert uncovered(stretches, 0, 55) == [(10, 19), (30, 39), (50, 55)]
    assert uncovered(stretches, 21, 29) == []


def test_a_gap_is_closed_by_another_trace_that_has_its_samples():
    lossy = held(0, 9)
    kept, gap = np.r_[0:3, 7:10], np.array([[2 * STEP_NS, 7 * STEP_NS]])
    coverage = with_losses(lossy.coverage, gap, 0, 9 * STEP_NS)
    lossy = Trace.of(lossy.t_ns[kept], lossy.v[kept], gap, coverage, False)
    joined = join([lossy, held(1, 8)], 100)
    assert (lossy.exact, joined.exact, len(joined.v), len(joined.gaps_ns)) == (False, True, 10, 0)
