import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamhub.signals.batch import Cause
from streamhub.signals.detectors import Criterion, make_detector
from streamhub.signals.holdoff import count_spaced
from streamhub.signals.interruptions import InterruptionTracker
from streamhub.signals.layout import Signal
from streamhub.signals.timeaxis import TimeAxis

FLOAT = Signal("x")


def hits_of(criterion, signal, sent, times=None, breaks=(), losses=(), cuts=()):
    """Each sample that fires, and whether its event was in a gap."""
    sent = np.array(sent, signal.wire_dtype)
    times = np.arange(len(sent)) if times is None else np.array(times, np.int64)
    waiting = sorted([(at, Cause.SILENCE) for at in breaks] + [(at, Cause.LOST) for at in losses])
    detector, tracker, found = make_detector(criterion, signal), InterruptionTracker(), []
    for piece, (start, stop) in enumerate(itertools.pairwise([0, *sorted(cuts), len(sent)])):
        # A gap between two pieces may come with either.
        mine = [gap for gap in waiting if gap[0] < stop + piece % 2]
        waiting = waiting[len(mine) :]
        axis, (at, causes) = TimeAxis(times[start:stop]), np.array(mine, np.int64).reshape(-1, 2).T
        gaps = tracker.place(axis, at - start, causes)
        if start < stop:
            hits = detector.find(sent[start:stop], axis, gaps)
            found += [(start + sample, sample in hits.in_gap) for sample in hits.samples.tolist()]
    return found


def detect(*args, **options):
    return [sample for sample, _ in hits_of(*args, **options)]


def zones(c, rising, v):
    """Whether one value is where a crossing starts, and whether it is where one ends."""
    low, high, h = c.threshold, c.threshold_high, c.hysteresis
    if c.kind != "window":
        return (v < low - h, v >= low) if rising else (v > low + h, v <= low)
    if rising:
        return v < low - h or v > high + h, low <= v <= high
    return low + h <= v <= high - h, not low <= v <= high


def one_direction(c, rising, values, times, breaks, losses):
    primed, begun, lost_ns = False, None, -1
    for i, (v, t) in enumerate(zip(values, times, strict=True)):
        if i in breaks or not math.isfinite(v):
            primed, begun = False, None
        earliest = t
        if i in losses:
            earliest, lost_ns = min(times[max(i - 1, 0)] + 1, t), t
        at_start, at_goal = zones(c, rising, v) if math.isfinite(v) else (False, False)
        if at_goal and primed:
            primed, begun = False, (earliest, t)
            if c.kind != "pulse":
                yield i, i in losses
        elif at_start:
            if c.kind == "pulse" and begun is not None:
                widest_s, narrowest_s = (t - begun[0]) / 1e9, (earliest - begun[1]) / 1e9
                if widest_s >= (c.min_width_s or 0) and narrowest_s <= (c.max_width_s or math.inf):
                    yield i, lost_ns >= begun[1]
            primed, begun = True, None


def per_sample(c, values, times, breaks, losses):
    directions = {"rising": [True], "falling": [False], "both": [True, False]}[c.edge]
    hits = sorted(
        hit for rising in directions for hit in one_direction(c, rising, values, times, breaks, losses)
    )
    if c.kind != "dropout":
        return hits
    found, last, lost_ns = [], None, -1
    for i, t in enumerate(times):
        if i in breaks:
            last = None
        if i in losses:
            lost_ns = t
            if last is not None and (t - times[i - 1]) / 1e9 > c.timeout_s / 4:
                last = t
        if last is not None and (t - last) / 1e9 > c.timeout_s:
            found.append((i, lost_ns >= last))
            last = None
        if i in dict(hits):
            last = t
    return found


SIGNALS = [
    (FLOAT, [-2, -1, -0.5, 0, 0.125, 0.5, 1, 2, 3, -2, 2, math.nan, math.inf, -math.inf]),
    (Signal("x", "int8"), [-128, -2, -1, 0, 1, 2, 127]),
    (Signal("x", "uint64"), [0, 1, 2, 2**64 - 1]),
    (Signal("x", quant="uint8", range_min=-2, range_max=3), [0, 51, 101, 102, 103, 153, 255]),
    (Signal("x", quant="int8", range_min=3, range_max=-3), [-128, -127, -40, -1, 0, 1, 40, 127]),
]
durations = st.sampled_from([1e-9, 2e-9, 3e-9, 6e-9, 9e-9])


@st.composite
def criteria(draw, kind):
    low = draw(st.sampled_from([0, 0.1, 1, -1, 0.5]))
    return Criterion(
        kind=kind,
        edge=draw(st.sampled_from(["rising", "falling", "both"])),
        threshold=low,
        threshold_high=low + draw(st.sampled_from([0, 1, 2.5])),
        hysteresis=draw(st.sampled_from([0, 0.5, 1])),
        min_width_s=draw(st.none() | durations),
        max_width_s=draw(st.none() | durations),
        timeout_s=draw(durations),
    )


@pytest.mark.parametrize("kind", ["edge", "pulse", "window", "dropout"])
@settings(max_examples=120, deadline=None, derandomize=True)
@given(data=st.data(), seed=st.integers(0, 2**32))
def test_a_detector_fires_where_a_per_sample_one_does_however_it_is_cut(kind, data, seed):
    criterion, (signal, levels) = data.draw(criteria(kind)), data.draw(st.sampled_from(SIGNALS))
    random = np.random.default_rng(seed)
    sent = random.choice(np.array(levels, signal.wire_dtype), 60).repeat(random.integers(1, 4, 60))
    times = random.integers(0, 3, len(sent)).cumsum()
    breaks = random.integers(0, len(sent), random.integers(8)).tolist()
    cuts = random.integers(0, len(sent), random.choice([0, 5, 60])).tolist()
    losses = random.integers(0, len(sent), random.choice([0, 5, 40])).tolist()
    expected = per_sample(criterion, signal.physical(sent).tolist(), times.tolist(), breaks, losses)
    assert hits_of(criterion, signal, sent, times, breaks, losses, cuts) == expected


def test_the_first_sample_at_or_past_the_threshold_fires():
    assert detect(Criterion(threshold=1), FLOAT, [1, 0, 1, 2, 0, 5]) == [2, 5]


def test_hysteresis_makes_a_noisy_step_one_edge():
    noisy = [0, 0.49, 0.51, 0.48, 0.52, 0.49, 1]
    assert detect(Criterion(threshold=0.5), FLOAT, noisy) == [2, 4, 6]
    assert detect(Criterion(threshold=0.5, hysteresis=0.1), FLOAT, noisy, cuts=[2, 4]) == [2]


@pytest.mark.parametrize("unknown", [math.nan, math.inf, -math.inf])
def test_a_value_that_is_no_number_makes_no_edge(unknown):
    assert detect(Criterion(edge="both"), FLOAT, [-1, unknown, -1, unknown, 1, unknown, 1]) == []


def test_a_silence_is_no_edge():
    assert detect(Criterion(), FLOAT, [-1, 1, -1, 1], breaks=[1]) == [3]


def test_a_crossing_in_lost_samples_fires_at_the_next_sample_and_says_so():
    assert hits_of(Criterion(), FLOAT, [-1, 1, -1, 1], losses=[1]) == [(1, True), (3, False)]


def test_a_pulse_whose_first_sample_is_lost_may_be_wide_enough():
    pulse = Criterion(kind="pulse", threshold=0.5, min_width_s=30e-9)
    assert hits_of(pulse, FLOAT, [0, 1, 1, 0], [0, 20, 30, 40], losses=[1]) == [(3, True)]
    assert hits_of(pulse, FLOAT, [0, 1, 0], [0, 20, 30], losses=[1]) == []


def test_a_dropout_is_timed_through_short_losses_and_anew_after_a_long_one():
    dropout, sent = Criterion(kind="dropout", threshold=0.5, timeout_s=10e-9), [0, *[1] * 19]
    assert hits_of(dropout, FLOAT, sent, range(0, 40, 2), losses=range(20)) == [(7, True)]
    assert hits_of(dropout, FLOAT, sent, [0, 1, *range(100, 118)], losses=[2]) == [(13, True)]


@pytest.mark.parametrize("level", [0.7, 0.1, -0.7, 1e-3, 16_777_217])
def test_a_float32_that_is_set_to_the_level_is_at_the_level(level):
    low, high = level - 64, level + 64
    assert detect(Criterion(threshold=level), FLOAT, [low, level, high]) == [1]
    assert detect(Criterion(threshold=level, edge="falling"), FLOAT, [high, level, low]) == [1]
    assert detect(Criterion(kind="pulse", threshold=level), FLOAT, [low, level, low]) == [2]
    band = Criterion(kind="window", edge="both", threshold=level, threshold_high=level)
    assert detect(band, FLOAT, [low, level, high]) == [1, 2]


def test_a_level_too_small_for_a_float32_is_not_zero():
    assert detect(Criterion(threshold=1e-60), FLOAT, [0, 1]) == [1]


@pytest.mark.parametrize("code", [1, 77, 179, 40_000])
@pytest.mark.parametrize("edge", ["rising", "falling"])
def test_a_quantised_value_is_at_a_level_that_was_copied_from_it(code, edge):
    signal = Signal("x", quant="uint16", range_min=-0.3, range_max=1.1)
    level = float(f"{signal.physical(np.array(code)):.7g}")
    before = code - 1 if edge == "rising" else code + 1
    assert detect(Criterion(threshold=level, edge=edge), signal, [before, code]) == [1]


@pytest.mark.parametrize(("level", "hysteresis"), [(2**63 + 5, 0.5), (1e18, 1), (4.1, 1.1)])
def test_hysteresis_does_not_round_the_level_of_an_integer(level, hysteresis):
    top = math.ceil(level)
    start = top - math.ceil(hysteresis) - (hysteresis >= 1)
    criterion = Criterion(threshold=level, hysteresis=hysteresis)
    assert detect(criterion, Signal("x", "uint64"), [start + 1, top, start, top]) == [3]


@pytest.mark.parametrize(
    ("type_", "level"), [("int64", 2**53 + 1), ("uint64", 2**64 - 1), ("int64", 1 - 2**63)]
)
def test_64_bit_levels_are_exact(type_, level):
    assert detect(Criterion(threshold=level), Signal("x", type_), [level - 1, level - 1, level]) == [2]


@pytest.mark.parametrize("signal", [FLOAT, Signal("x", "uint8"), Signal("x", quant="uint8", range_max=1)])
@pytest.mark.parametrize("level", [1e300, -1e300])
def test_a_level_outside_the_type_never_fires_and_says_so(signal, level):
    assert make_detector(Criterion(threshold=level), signal).impossible == f"rise through {level}"
    assert detect(Criterion(edge="both", threshold=level), signal, [0, 255, 0, 255]) == []


@settings(deadline=None)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=200), st.integers(0, 30))
def test_the_hold_off_takes_what_a_loop_over_the_hits_takes(steps, dead_ns):
    times, taken = np.cumsum(steps), []
    for t in times:
        if not taken or t >= taken[-1] + dead_ns:
            taken.append(t)
    assert count_spaced(times, dead_ns) == (len(taken), taken[-1])
