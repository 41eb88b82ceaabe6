"""What a stepped store keeps: rings within their budgets, held captures, and what it tells the fill gate."""

import contextlib
import tracemalloc

import numpy as np
import pytest
from store_rig import START_NS, Bench, Source

from streamhub.bus.settings import MB
from streamhub.signals.coverage import Detail
from streamhub.signals.layout import Layout, Signal

SECOND_NS = 10**9
SMALL = {"ring_scalar": 100, "ring_temporal": 100}


@pytest.fixture
def bench(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(contextlib.closing(Bench(tmp_path, **settings)))


@pytest.fixture
def allocated_bytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


def run(store, seconds, *sources, batch_s=0.1):
    for _ in range(round(seconds / batch_s)):
        for source in sources:
            shape = len(source.layout.signals), round(batch_s * SECOND_NS / source.step_ns)
            store.feed(source.batch(np.ones(shape, np.float32), 42), batch_s / len(sources))


def raw_s(store, source):
    """How far back every sample is held."""
    *_, raw = store.zoom(t1_ns=source.now_ns, key=f"{source.name}:x").coverage
    assert raw.detail == Detail.RAW
    return (source.now_ns - raw.t0_ns) / SECOND_NS


@pytest.mark.parametrize(
    ("settings", "plan", "expected_s"),
    [
        (SMALL, {"live_window_s": 2}, 3),
        (SMALL, {"live_window_s": 2, "trigger_s": 4.5}, 6),
        (SMALL, {"live_window_s": 2, "max_points": 700_000}, 7),
        ({"ring_scalar": 500_000}, {"live_window_s": 2}, 5),
        (SMALL | {"ring_mpts": 0.2}, {}, 2),
        (SMALL | {"ring_max_mb": 1}, {}, 1.9),
        (SMALL | {"ring_max_mb": 1}, {"max_points": 400_000}, 4),
        ({"ring_total_mb": 1}, {"max_points": 10**6}, 1.6),
    ],
)
def test_each_key_bounds_the_raw_span(bench, settings, plan, expected_s):
    source, store = Source(step_ns=10_000, keep=False), bench(**settings)
    store.plan(**plan)
    run(store, 9, source)
    assert raw_s(store, source) == pytest.approx(expected_s, abs=0.25)


def test_a_narrower_window_discards_nothing(bench):
    source, store = Source(step_ns=10_000, keep=False), bench(**SMALL)
    run(store, 5, source)
    store.plan(live_window_s=0.1)
    run(store, 2, source)
    assert raw_s(store, source) >= 4.8


def test_memory_levels_off_at_under_4_5_bytes_a_sample(bench, allocated_bytes):
    layout = Layout(tuple(Signal(name) for name in "xabcdefg"), accumulate=True)
    source, store = Source(layout=layout, keep=False), bench(ring_total_mb=32)
    run(store, 2, source, batch_s=0.042)
    early_bytes = allocated_bytes()
    run(store, 4, source, batch_s=0.042)
    store.wait(1)
    assert allocated_bytes() < min(early_bytes + 4 * MB, 33 * MB)
    assert allocated_bytes() / (raw_s(store, source) * 8e6) <= 4.5


def test_a_capture_stays_exact_after_the_ring_has_rolled_on(bench):
    source, store = Source(), bench(**SMALL, ring_mpts=0.02)
    for n in range(40):
        store.feed(source.batch(np.arange(5000) + 5000 * n))
        if n == 3:
            store.fire(START_NS + 12_000_000, START_NS + 22_000_000)
    (collect,) = store.collections
    assert (collect.coverages["a"].samples, collect.coverages["a"].exact) == (10_001, True)
    for fields in ({}, {"capture": 1}):
        trace = store.zoom(START_NS + 21_000_000, START_NS + 22_000_000, **fields)
        assert (trace.v.tolist(), trace.exact) == (list(range(21_000, 22_001)), True)
        assert store.analyse(START_NS + 21_000_000, START_NS + 22_000_000, **fields).mean == 21_500
    assert store.zoom(START_NS + 21_000_000, START_NS + 21_000_000).exact
    assert not store.zoom(START_NS + 21_000_000, START_NS + 23_000_000, 5000).exact


def test_a_capture_past_the_total_is_cut_to_half_of_it_and_says_so(bench, allocated_bytes):
    source, store = Source(keep=False), bench(ring_total_mb=8)
    run(store, 1.5, source, batch_s=0.05)
    store.fire(START_NS, source.now_ns - 1000)
    run(store, 3, source, batch_s=0.05)
    store.wait(1)
    assert not store.collections[0].coverages["a"].exact
    assert allocated_bytes() < 8.5 * MB
    assert raw_s(store, source) > 0.5
    assert store.zoom(capture=1).t_ns[0] < START_NS + 10**7


def test_a_capture_from_disk_that_lost_its_head_is_not_exact(bench):
    source, store = Source(), bench(**SMALL, ring_mpts=0.006, captures_mb=10)
    run(store, 0.02, source, batch_s=0.005)
    store.fire(START_NS, source.now_ns - 1000)
    store.close()
    later = bench(captures_mb=10)
    assert not later.zoom(START_NS, points=50_000, capture=1).exact
    assert later.zoom(source.now_ns - 10**6, capture=1).exact


def test_a_source_that_is_removed_does_not_hold_up_an_open_capture(bench):
    a, b, store = Source("a"), Source("b"), bench(sources="ab")
    store.feed(b.batch([1, 2]))
    store.feed(a.batch(np.zeros(100)))
    store.fire(START_NS, START_NS + 50_000)
    assert not store.collections
    store.sources = "a"
    store.plan()
    store.wait(0)
    assert {name: coverage.stalled for name, coverage in store.collections[0].coverages.items()} == {
        "a": False,
        "b": True,
    }


@pytest.mark.parametrize(("step_ns", "wait_s"), [(0, 2), (1, 10)])
def test_a_source_whose_time_stands_still_or_crawls_is_given_up_on(bench, step_ns, wait_s):
    source, store = Source(step_ns=step_ns), bench()
    store.feed(source.batch([1, 2]))
    store.fire(START_NS, START_NS + SECOND_NS)
    while not store.collections and store.now < 60:
        store.feed(source.batch([1, 2]), 0.25)
    assert store.collections[0].coverages["a"].stalled
    assert store.now == pytest.approx(wait_s, abs=0.5)


def test_a_source_that_sends_seldom_holds_up_no_capture(bench):
    source, store = Source(), bench()
    store.feed(source.batch([1, 2]), 3)
    store.feed(source.batch([3, 4]))
    store.fire(START_NS, START_NS + SECOND_NS)
    store.wait(0.3)
    assert store.collections[0].coverages["a"].samples == 4


def test_the_reach_grows_after_widening_the_window_until_the_gate_opens(bench):
    source, store = Source(step_ns=10_000, keep=False), bench(**SMALL)
    store.plan(live_window_s=0.5)
    run(store, 5, source)
    store.plan(live_window_s=0.5, trigger_s=4)
    spans_s = []
    for _ in range(4):
        run(store, 1, source)
        buffered = store.buffered()
        assert not buffered.whole
        spans_s.append((buffered.newest_ns - buffered.oldest_ns) / SECOND_NS)
    assert spans_s == pytest.approx([2.3, 3.3, 4.3, 5.3], abs=0.2)
    run(store, 0.1, source)
    assert store.buffered().whole


def test_a_window_that_cannot_be_raw_holds_no_gate_shut(bench):
    source, store = Source(step_ns=10_000, keep=False), bench(**SMALL, ring_mpts=0.1)
    run(store, 3, source)
    store.plan(trigger_s=4)
    buffered = store.buffered()
    assert buffered.whole
    assert buffered.exact_s < 1


def test_a_slow_sources_long_window_does_not_crowd_out_the_triggers(bench):
    fast, slow = Source("a", keep=False), Source("b", step_ns=5000, keep=False)
    store = bench(sources="ab", ring_total_mb=24)
    store.plan(trigger_s=1.4)
    run(store, 8, fast, slow)
    assert store.buffered().exact_s > 1.4
    assert min(raw_s(store, fast), raw_s(store, slow)) > 1.4
