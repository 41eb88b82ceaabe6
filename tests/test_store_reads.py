"""Zooms, pushes and analyses of a stepped store, against every sample that it was sent."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from store_rig import END_NS, START_NS, Bench, Source, Watcher

from streamhub.bus.messages.live import GetLiveSamples
from streamhub.bus.messages.reads import Zoom
from streamhub.bus.messages.samples import Position
from streamhub.signals.batch import Batch, Block
from streamhub.signals.layout import Layout, Signal
from streamhub.signals.timeaxis import TimeAxis

PAIR = Layout((Signal("x"), Signal("y")), accumulate=True)
ARRAY = Layout((Signal("x", shape=(4,), time_mode="FIRST_SAMPLE"),))
TINY = {"ring_scalar": 100, "ring_temporal": 100, "ring_mpts": 0.006}


@pytest.fixture
def bench(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda **keys: stack.enter_context(contextlib.closing(Bench(tmp_path, **keys)))


def check_trace(trace, t, v, t0_ns, t1_ns, points):
    """Whatever has been evicted: real samples of the range, in order, and honest about being all of them."""
    inside = (t >= t0_ns) & (t <= t1_ns)
    assert len(trace.t_ns) <= points
    assert (np.diff(trace.t_ns) >= 0).all()
    at = t.searchsorted(trace.t_ns)
    assert inside[at].all()
    np.testing.assert_array_equal(t[at], trace.t_ns)
    np.testing.assert_array_equal(v[at], trace.v)
    if trace.exact:
        np.testing.assert_array_equal(trace.t_ns, t[inside])


def extremes(v):
    v = v[np.isfinite(v)]
    return (v.min(), v.max()) if len(v) else None


BATCHES = st.lists(
    st.tuples(st.sampled_from([1, 7, 500, 4096, 9000, 70_000]), st.sampled_from([0, 0, 0, 1, 5000])),
    min_size=1,
    max_size=40,
)


@settings(max_examples=25)
@given(BATCHES, st.booleans(), st.booleans(), st.integers(0, 99))
def test_any_zoom_agrees_with_the_samples_sent(tmp_path, batches, evicting, held, seed):
    rng, source = np.random.default_rng(seed), Source(layout=PAIR)
    with contextlib.closing(Bench(tmp_path, **TINY if evicting else {})) as store:
        for number, (samples, lost) in enumerate(batches):
            values = rng.standard_normal((2, samples))
            values[1, rng.integers(samples, size=samples // 50)] = rng.choice([np.nan, np.inf, -np.inf])
            store.feed(source.batch(values, 42, lost if number else 0))
            if held and number == len(batches) // 2:
                store.fire(source.now_ns - 3_000_000, source.now_ns - 1000)
        t, v = source.t, source.v(1)
        assert extremes(store.zoom(key="a:y", points=2).v) == extremes(v)
        for _ in range(8):
            t0_ns = rng.choice(t) + rng.integers(-1, 2)
            t1_ns, points = t0_ns + int(10 ** rng.uniform(0, 9.5)), int(rng.choice([1, 2, 3, 50, 2000]))
            method = rng.choice(["minmax", "minmax", "lttb"]).item()
            trace = store.zoom(t0_ns, t1_ns, points, "a:y", method=method)
            inside = v[(t >= t0_ns) & (t <= t1_ns)]
            if trace is None:
                assert not len(inside)
                continue
            check_trace(trace, t, v, t0_ns, t1_ns, points)
            assert trace.gaps_ns.tolist() == [gap for gap in source.gaps if gap[1] > t0_ns and gap[0] < t1_ns]
            if not evicting or t0_ns >= t[-min(100, len(t))]:
                assert trace.exact == (len(inside) <= points)
                assert points < 2 or method == "lttb" or extremes(trace.v) == extremes(inside)
                assert store.analyse(t0_ns, t1_ns, "a:y").count == len(inside)


@settings(max_examples=25)
@given(BATCHES, st.sampled_from([0.1, 0.5, 1024]), st.integers(0, 99))
def test_a_held_capture_agrees_with_the_samples_sent_whatever_the_total(tmp_path, batches, total_mb, seed):
    rng, source = np.random.default_rng(seed), Source()
    with contextlib.closing(Bench(tmp_path, ring_total_mb=total_mb)) as store:
        for number, (samples, lost) in enumerate(batches):
            store.feed(source.batch(rng.standard_normal(samples), 42, lost if number else 0))
        t, v = source.t, source.v()
        window = np.sort(rng.choice(t, 2))
        store.fire(*window)
        for _ in range(3):
            store.feed(source.batch(np.zeros(70_000)))
        coverage = store.collections[0].coverages["a"]
        for t0_ns, t1_ns in [window, *np.sort(rng.integers(*window, (3, 2), endpoint=True))]:
            trace = store.zoom(t0_ns, t1_ns, 20_000, capture=1)
            check_trace(trace, t, v, t0_ns, t1_ns, 20_000)
            inside = v[(t >= t0_ns) & (t <= t1_ns)]
            if coverage.exact:
                assert (extremes(trace.v), trace.exact) == (extremes(inside), len(inside) <= 20_000)
        assert coverage.exact or total_mb < 1
        assert not coverage.exact or coverage.samples == ((t >= window[0]) & (t <= window[1])).sum()


@settings(max_examples=25)
@given(BATCHES, st.lists(st.booleans(), min_size=1), st.booleans())
def test_pushes_never_repeat_or_skip_and_break_at_each_gap(tmp_path, batches, pulls, arrays):
    source, watcher, sent = Source(layout=ARRAY if arrays else PAIR), Watcher(10**7), 0
    with contextlib.closing(Bench(tmp_path)) as store:
        for number, (samples, lost) in enumerate(batches):
            values = np.tile(np.arange(sent, sent := sent + min(samples, 5000) * 4), (2 - arrays, 1))
            store.feed(source.batch(values, 42, lost if number else 0))
            if pulls[number % len(pulls)]:
                watcher.pull(store)
        watcher.pull(store)
        assert not watcher.pull(store).sources
    t, v = watcher.trace()
    np.testing.assert_array_equal(v[~np.isnan(v)], np.arange(sent))
    np.testing.assert_array_equal(t[~np.isnan(v)], source.t)
    assert t[np.isnan(v)].tolist() == [sum(gap) // 2 for gap in source.gaps]


@pytest.mark.parametrize("layout", [PAIR, ARRAY])
def test_pushes_go_on_where_they_were_in_a_restarted_store(bench, layout):
    source, watcher, first, second = Source(layout=layout, step_ns=0), Watcher(), bench(), bench()
    sent = [source.batch(np.tile(np.arange(8) + 8 * n, (len(layout.signals), 1))) for n in range(8)]
    for each in sent[:4]:
        first.feed(each)
    watcher.pull(first)
    for each in sent[1:]:  # what is retained, of which some has been pushed
        second.feed(each)
        watcher.pull(second)
    source.position = Position(2, 0, 0, 0)  # and the receiver restarts
    second.feed(source.batch(np.tile(np.arange(64, 72), (len(layout.signals), 1))))
    watcher.pull(second)
    assert watcher.trace()[1].tolist() == list(range(72))


def test_pushes_go_on_when_a_restarted_receiver_has_an_earlier_clock(bench):
    source, watcher, store = Source(), Watcher(), bench()
    for number, stream in enumerate([50, 20, 30, 10]):
        source.position = Position(stream, 0, 0, 0)
        store.feed(source.batch([3 * number, 3 * number + 1]))
        if stream != 30:
            watcher.pull(store)
        store.feed(source.batch([3 * number + 2]))
    watcher.pull(store)
    assert watcher.trace()[1].tolist() == list(range(12))


def test_a_push_after_batches_that_the_store_missed_repeats_nothing(bench):
    source, watcher, store = Source(), Watcher(), bench()
    store.feed(source.batch([0, 1]))
    watcher.pull(store)
    store.feed(source.batch([2]))
    source.batch([3, 4, 5])
    store.feed(source.batch([6]))
    watcher.pull(store)
    assert watcher.trace()[1].tolist() == [0, 1, 2, 6]


def test_a_push_so_late_that_its_samples_are_an_envelope_does_not_step_back(bench):
    source, watcher, store = Source(), Watcher(), bench(**TINY)
    store.feed(source.batch(np.arange(700)))
    watcher.pull(store)
    for first in range(700, 100_000, 5000):
        store.feed(source.batch(np.arange(first, first + 5000)))
    watcher.pull(store)
    t, v = watcher.trace()
    assert len(t) < len(source.t) and v[-1] == source.v()[-1]
    assert (np.diff(t) >= 0).all()


def test_a_first_request_gets_no_backlog(bench):
    source, watcher, store = Source(), Watcher(), bench()
    store.feed(source.batch([1, 2]))
    live = store.ask(GetLiveSamples(None, (watcher.want,)))
    watcher.cursors = live.cursors
    store.feed(source.batch([3]))
    watcher.pull(store)
    assert (live.sources, watcher.trace()[1].tolist()) == ([], [3])


def test_spikes_side_by_side_keep_their_height_live_captured_and_at_every_zoom(bench):
    """60 s at 1 MS/s, of which 12 s stay raw."""
    source, watcher, store = Source(keep=False), Watcher(50), bench()
    calm, spikes_ns = np.sin(np.arange(250_000, dtype=np.float32)), []
    for number in range(240):
        values = calm
        if number in (7, 130, 230):
            values = calm.copy()
            values[1234:1237] = 9, -7, np.nan
            spikes_ns.append(source.now_ns + 1234_000)
        store.feed(source.batch(values, 1000), 0.25)
        watcher.pull(store)
    live = watcher.trace()[1]
    assert (np.sum(live == 9), np.sum(live == -7)) == (3, 3)
    store.fire(START_NS, source.now_ns - 1000)
    for spike_ns in spikes_ns:
        for buffered_ns in 10 ** np.arange(3, 12):
            for fields in ({}, {"capture": 1}, {"points": 2}):
                trace = store.zoom(spike_ns - buffered_ns, spike_ns + buffered_ns, **fields)
                assert extremes(trace.v) == (-7, 9)
    assert [store.zoom(at - 10_000, at + 10_000).exact for at in spikes_ns] == [False, False, True]


def test_a_range_inside_one_evicted_cell_is_empty_and_not_exact(bench):
    source, store = Source(), bench(**TINY)
    for n in range(9):
        store.feed(source.batch(np.arange(5000) + 5000 * n))
    trace = store.zoom(START_NS + 100_000, START_NS + 110_000)
    assert (len(trace.v), trace.exact) == (0, False)
    assert trace.coverage[0].cell_ns > 10_000  # so history is asked
    assert store.analyse(START_NS + 100_000, START_NS + 110_000) is None


def test_a_pulse_is_exact_with_the_silence_before_it_though_the_last_one_is_evicted(bench):
    source, store = Source(), bench(**TINY)
    store.feed(source.batch(np.zeros(5120)))
    quiet_ns = source.now_ns + 10**9
    store.feed(source.batch(np.ones(5000), lost=60 * 10**6))
    assert not store.zoom(points=20_000).exact
    assert store.zoom(quiet_ns, points=20_000).exact
    assert store.analyse(quiet_ns).count == 5000


def test_time_that_stands_still_keeps_every_sample_and_the_extremes(bench):
    source, store, evicting = Source(step_ns=0), bench(), bench(**TINY)
    for n in range(4):
        sent = source.batch(np.arange(5000) + 5000 * n)
        store.feed(sent)
        evicting.feed(sent)
    assert store.zoom(START_NS, START_NS, 20_000).v.tolist() == list(range(20_000))
    for each in (store, evicting):
        trace = each.zoom(START_NS, START_NS, 100)
        assert (extremes(trace.v), trace.exact) == ((0, 19_999), False)
    assert not evicting.zoom(START_NS, START_NS, 20_000).exact
    assert "timestamps do not advance" in store.analyse(spectrum_points=100).problem


def test_an_element_view_has_one_sample_a_packet_live_and_zoomed(bench):
    source, store = Source(layout=ARRAY), bench()
    watcher = Watcher(everything=True, names={"a": ("x[2]",)})
    for n in range(3):
        store.feed(source.batch(np.arange(8) + 8 * n, lost=4 * (n == 2)))
        live = watcher.pull(store)
    assert {rows.names: rows.views for rows in live.sources[0].rows} == {("x",): False, ("x[2]",): True}
    np.testing.assert_array_equal(watcher.trace("x[2]")[1], [2, 6, 10, 14, np.nan, 18, 22])
    trace = store.zoom(key="a:x[2]")
    assert (trace.v.tolist(), trace.exact, len(trace.gaps_ns)) == ([2, 6, 10, 14, 18, 22], True, 1)
    assert trace.t_ns.tolist() == source.t[::4].tolist()
    assert store.analyse(key="a:x[2]").mean == 12


def test_an_evicted_view_is_not_exact(bench):
    source, store = Source(layout=ARRAY), bench(**TINY)
    for n in range(5):
        store.feed(source.batch(np.arange(5000) + 5000 * n))
    trace = store.zoom(key="a:x[1]", points=10_000)
    assert (trace.v[-1], trace.exact) == (24_997, False)
    assert store.zoom(source.now_ns - 40_000, key="a:x[1]").exact


def test_quantised_signals_are_read_in_their_units(bench):
    signals = Signal("x", quant="uint8", range_min=-5, range_max=5), Signal("y", "uint8")
    source, store, watcher = Source(layout=Layout(signals, accumulate=True)), bench(), Watcher()
    store.feed(source.batch([[0, 51, 255]] * 2))
    watcher.pull(store)
    assert watcher.trace()[1].tolist() == store.zoom().v.tolist() == [-5, -3, 5]
    assert watcher.trace("y")[1].tolist() == [0, 51, 255]
    assert store.analyse().mean == -1


def test_a_signal_runs_on_through_a_change_of_layout(bench):
    source, store, watcher = Source(), bench(), Watcher()
    store.feed(source.batch([1, 2, 3]))
    source.layout = PAIR
    store.feed(source.batch([[4, 5], [0, 0]], lost=10))
    watcher.pull(store)
    trace, found = store.zoom(), store.analyse()
    assert (trace.v.tolist(), trace.exact, trace.gaps_ns.tolist()) == ([1, 2, 3, 4, 5], True, source.gaps)
    assert (found.count, found.mean) == (5, 3)
    np.testing.assert_array_equal(watcher.trace()[1], [1, 2, 3, np.nan, 4, 5])
    assert store.zoom(key="a:y").v.tolist() == [0, 0]


def test_a_change_of_layout_that_loses_nothing_is_no_gap(bench):
    source, store = Source(), bench()
    store.feed(source.batch([1, 2, 3]))
    name, batch, after = source.batch([4, 5])
    (block,) = batch.blocks
    sooner = Block(np.zeros((1, 2), np.int32), TimeAxis(block.axis.times() - 500))
    layout = Layout((Signal("x"), Signal("sooner", "int32")), accumulate=True)
    store.feed((name, Batch(layout, batch.packets, [block, sooner], batch.gaps), after))
    trace = store.zoom()
    assert (trace.v.tolist(), trace.exact, trace.gaps_ns.tolist()) == ([1, 2, 3, 4, 5], True, [])


def test_samples_of_two_layouts_at_one_time_are_all_kept(bench):
    source, store = Source(), bench()
    store.feed(source.batch([1, 2, 2]))
    source.layout, source.now_ns = PAIR, source.now_ns - source.step_ns
    store.feed(source.batch([[2, 5], [0, 0]]))
    assert (store.zoom().v.tolist(), store.zoom().exact) == ([1, 2, 2, 2, 5], True)
    assert not store.zoom(points=4).exact


def test_a_store_that_missed_the_start_is_exact_only_from_its_first_sample(bench):
    source, store = Source(), bench()
    source.batch([1, 2])
    store.feed(source.batch([3, 4]))
    assert [store.zoom(START_NS + at).exact for at in (0, 2000)] == [False, True]
    assert not store.zoom(START_NS, START_NS + 1000).exact


def test_every_gap_has_its_entry_however_many_keys_until_the_reply_is_full(bench):
    layout = Layout(tuple(Signal(f"s{n}") for n in range(2000)), accumulate=True)
    source, store = Source(layout=layout), bench()
    for n in range(101):
        store.feed(source.batch(np.zeros((2000, 1)), lost=n))
    request = Zoom(tuple(f"a:{name}" for name in layout.places), 0, END_NS, 200)
    assert store.ask(request).traces["a:s7"].gaps_ns.tolist() == source.gaps
    for _ in range(200):
        store.feed(source.batch(np.zeros((2000, 1)), lost=1))
    gaps_ns = store.ask(request).traces["a:s7"].gaps_ns
    assert len(gaps_ns) == 500_000 // 2000
    assert all(((gaps_ns[:, 0] <= t0) & (t1 <= gaps_ns[:, 1])).any() for t0, t1 in source.gaps)
