"""Measurements against closed forms and scipy. Each is right, or None with the reason."""

import math

import numpy as np
import pytest
from analysed import seconds, series, sine
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict
from scipy import integrate, interpolate, signal

from streamhub.signals import waveform
from streamhub.signals.edges import Edges
from streamhub.signals.measurements import measure, measure_envelope

BIG = 2343141149457253134
SINE_RISE = math.asin(0.8) / math.pi  # in periods
# Each shape as a function of the phase, and its rise time in periods.
WAVES = {
    "sine": (np.sin, SINE_RISE),
    "triangle": (lambda x: signal.sawtooth(x, 0.5), 0.4),
    "skewed triangle": (lambda x: signal.sawtooth(x, 0.7), 0.56),
    "trapezium": (lambda x: np.clip(3 * signal.sawtooth(x, 0.5), -1, 1), 0.4 / 3),
    "square": (signal.square, 0),
}
seeded = settings(derandomize=True, deadline=None, max_examples=150)
seeds = st.integers(0, 2**32)


def measured(*args, **options):
    found = measure(series(*args, **options))
    assert set(found.problems) == {name for name, value in asdict(found).items() if value is None}
    return found


def spoiled_wave(shape, seed):
    """A wave that may be coarsely sampled, uneven, noisy, quantised and gappy, and its frequency."""
    rng = np.random.default_rng(seed)
    period = math.exp(rng.uniform(math.log(2.05), math.log(1500)))
    period = max(round(period), 3) if rng.random() < 0.3 else period
    t_s = seconds(int(period * rng.choice([2.5, 6, 30])) + 2)
    t_s = t_s + rng.uniform(0, rng.choice([0, 0, 0.2e-3, 0.9e-3]), len(t_s))
    v = WAVES[shape][0](2 * np.pi * 1000 / period * t_s + rng.uniform(0, 7))
    v = v + rng.normal(0, rng.choice([0, 0, 0.002, 0.02, 0.1]), len(v))
    if codes := rng.choice([0, 0, 4, 20, 100, 2000]):
        v = np.rint(v * codes) / codes
    kept = np.ones(len(v), bool)
    for start in rng.integers(0, len(v), rng.choice([0, 0, 2])):
        kept[start : start + int(period * rng.random()) // 4 + 1] = False
    breaks = np.flatnonzero(np.diff(np.flatnonzero(kept)) > 1) + 1
    return (40 + 3 * v[kept], t_s[kept], breaks), 1000 / period


@pytest.mark.parametrize("shape", WAVES)
def test_the_timing_of_a_spoiled_wave_is_right_or_none(shape):
    timed = 0
    for seed in range(200):
        samples, hz = spoiled_wave(shape, seed)
        found = measured(*samples)
        assert found.frequency_hz in (None, pytest.approx(hz, rel=0.015)), seed
        assert found.rise_time_s in (None, pytest.approx(WAVES[shape][1] / hz, rel=0.05)), seed
        timed += found.frequency_hz is not None
    assert timed > 100


@seeded
@example("skewed triangle", 10, 1.0)
@example("triangle", 13.5, 1.0)
@given(st.sampled_from(list(WAVES)), st.floats(4.01, 400) | st.integers(4, 60), st.floats(0.01, 6))
def test_a_clean_wave_is_timed_whenever_it_has_enough_samples(shape, period, phase):
    wave, rise = WAVES[shape]
    found = measured(wave(2 * np.pi * np.arange(int(60 * period)) / period + phase))
    if period >= 8:
        assert found.frequency_hz == pytest.approx(1000 / period, rel=0.003)
    if "triangle" in shape and period < 17 and found.rise_time_s is None:
        assert found.problems["rise_time_s"]  # its corners are so close together that they count as noise
    elif rise * period >= 5.2:
        assert found.rise_time_s == pytest.approx(rise * period / 1000, rel=0.03)
    elif rise * period < 4.5:
        assert found.rise_time_s is None


@pytest.mark.parametrize("phase", np.linspace(0, 0.3, 7))
def test_a_50_hz_sine_at_1_khz_rises_in_5_9_ms(phase):
    assert measured(sine(seconds(1000), 50, phase)).rise_time_s == pytest.approx(5.903e-3, rel=0.02)


@pytest.mark.parametrize("phase", [0, 0.3, np.pi / 2])
def test_a_sine_near_half_the_rate_has_its_frequency_or_none(phase):
    for hz in (*range(250, 500, 5), 401, 1000 / 3, 3000 / 7, 499):
        assert measured(sine(seconds(2000), hz, phase)).frequency_hz in (None, pytest.approx(hz, rel=1e-3))


@seeded
@given(st.sampled_from([0.3, 0.7, 1, 3]), st.integers(40, 2000), st.sampled_from([0, 0.001, 0.005]), seeds)
def test_a_step_response_rises_as_scipy_says(damping, samples, noise, seed):
    t, v = signal.step(([1], [1, 2 * damping, 1]), T=np.linspace(0, 80, 801))
    response = interpolate.CubicSpline(t, v)
    rise = response.solve(0.9, extrapolate=False)[0] - response.solve(0.1, extrapolate=False)[0]
    t = np.arange(-20, 80, rise / samples)
    found = measured(response(t.clip(0)) + np.random.default_rng(seed).normal(0, noise, len(t)))
    assert found.rise_time_s == pytest.approx(samples / 1000, rel=0.05 if noise else 0.005)
    assert found.frequency_hz is None


@seeded
@given(st.integers(5, 5000), st.sampled_from(["normal", "uniform"]), seeds)
def test_noise_has_no_timing(samples, kind, seed):
    found = measured(getattr(np.random.default_rng(seed), kind)(size=samples))
    assert (found.frequency_hz, found.rise_time_s) == (None, None)


def test_a_noisy_sine_has_its_frequency_and_rise_time():
    found = measured(sine(seconds(300_000), 1.2345) + np.random.default_rng(0).normal(0, 0.03, 300_000))
    assert found.frequency_hz == pytest.approx(1.2345, rel=1e-3)
    assert found.rise_time_s == pytest.approx(SINE_RISE / 1.2345, rel=0.03)


@pytest.mark.parametrize("hole", [math.nan, math.inf, None])
def test_a_densely_sampled_noisy_sine_is_timed_from_few_averages(hole, monkeypatch):
    v = sine(seconds(600_000), 0.02) + np.random.default_rng(0).normal(0, 0.05, 600_000)
    v[[100_000, 131_071]] = hole or 0
    scanned, take = [], Edges.take
    monkeypatch.setattr(Edges, "take", lambda edges, new: (scanned.append(len(new.v)), take(edges, new)))
    found = measured(v, breaks=[] if hole else [100_000, 131_071])
    assert (found.frequency_hz, found.rise_time_s) == pytest.approx((0.02, SINE_RISE / 0.02), rel=0.01)
    assert sum(scanned) < 1.2 * 3 * len(v)  # three pairs of levels each see the raw samples once


@pytest.mark.parametrize("at", [50_250, 50_750])
@pytest.mark.parametrize("glitch", [1.15, 3, -40, 1000])
def test_a_glitch_moves_neither_frequency_nor_rise_time(glitch, at):
    v = sine(seconds(100_000), 1)
    v[at] = glitch
    found = measured(v)
    assert glitch in (found.min, found.max)
    assert found.frequency_hz == pytest.approx(1)
    assert found.rise_time_s == pytest.approx(SINE_RISE, rel=0.01)


@pytest.mark.parametrize("ripple_hz", [0.3, 1, 3, 20])
@pytest.mark.parametrize("ripple", [0.01, 0.06, 0.2])
def test_ripple_and_spikes_leave_a_slow_waves_timing_right_or_none(ripple, ripple_hz):
    t_s = seconds(300_000)
    v = WAVES["trapezium"][0](2 * np.pi * t_s / 80) + ripple * sine(t_s, ripple_hz * np.pi)
    v[[70_000, 150_000]] = 9, -9
    found = measured(v)
    assert found.frequency_hz == pytest.approx(1 / 80, rel=0.01)
    assert found.rise_time_s in (None, pytest.approx(80 * WAVES["trapezium"][1], rel=0.05))
    assert found.rise_time_s or ripple_hz < 3


def test_a_ringing_spike_is_no_edge_of_a_noisy_wave():
    v = WAVES["trapezium"][0](2 * np.pi * seconds(300_000) / 80) + np.random.default_rng(0).normal(
        0, 0.03, 300_000
    )
    v[80_000:80_100] -= 4 * np.exp(-np.arange(100) / 20) * np.cos(np.arange(100))
    found = measured(v)
    assert (found.frequency_hz, found.rise_time_s) == pytest.approx((1 / 80, 80 * 0.4 / 3), rel=0.02)


def test_one_narrow_pulse_is_timed_and_not_taken_for_a_glitch():
    v = np.linspace(0, 0.01, 200_000)
    v[100_000:100_200] += np.interp(np.arange(200), [0, 50, 150, 199], [0, 1, 1, 0])
    assert measured(v).rise_time_s == pytest.approx(0.04, rel=0.02)


def test_rare_narrow_pulses_have_their_frequency():
    v = np.random.default_rng(0).normal(0, 0.01, 200_000)
    v[5000::20_000] = 5
    assert measured(v).frequency_hz == pytest.approx(0.05, rel=1e-3)


@pytest.mark.parametrize(("period", "high"), [(n, high) for n in range(4, 9) for high in range(1, n)])
def test_a_flag_that_is_set_every_few_samples_has_its_frequency(period, high):
    assert measured(np.arange(1000) % period < high).frequency_hz == pytest.approx(1000 / period)


@seeded
@given(st.integers(5, 2000), st.floats(0.05, 0.95), seeds)
def test_a_random_flag_has_no_frequency(samples, share, seed):
    v = np.random.default_rng(seed).random(samples) < share
    assert measured(v).frequency_hz is None or np.diff(v.astype(int)).clip(0).sum() < 10


def test_two_frequencies_in_turn_have_none():
    found = measured([*sine(seconds(1000), 10), *sine(seconds(1000), 30)])
    assert "periods differ" in found.problems["frequency_hz"]


def test_overshoot_does_not_lengthen_a_rise():
    v = np.concatenate([np.zeros(500), np.linspace(0, 1.3, 131), np.ones(500)])
    assert measured(v).rise_time_s == pytest.approx(0.08)


@pytest.mark.parametrize(("damping", "hz"), [(0.1, 7.5), (0.2, 4), (0.2, 5), (0.3, 3), (0.3, 4), (0.5, 2.5)])
@pytest.mark.parametrize("repeats", [True, False])
def test_a_response_that_is_still_ringing_has_its_rise_time_or_none(damping, hz, repeats):
    w = 2 * np.pi * hz
    system = signal.bilinear([w * w], [1, 2 * damping * w, w * w], 1000)
    step = signal.lfilter(*system, np.ones(500))
    rise_s = ((step > 0.9).argmax() - (step > 0.1).argmax()) / 1000
    square = signal.lfilter(*system, np.arange(10_000) % 1000 < 500)[2000:]
    found = measured(square if repeats else [*np.zeros(100), *step])
    assert found.rise_time_s in (None, pytest.approx(rise_s, rel=0.05))


@pytest.mark.parametrize("before", [0, 600])
@pytest.mark.parametrize("damping", [0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1])
def test_a_step_response_has_its_rise_time_or_none_wherever_the_range_ends(damping, before):
    t, v = signal.step(([1], [1, 2 * damping, 1]), T=np.arange(0, 125, 0.03))
    first = (v > 0.9).argmax() + 1
    rise_s = np.ptp(np.interp([0.1, 0.9], v[:first], seconds(first)))
    for periods in (0.45, 0.6, 0.8, 1, 1.3, 1.6, 2, 3, 4, 6, 10, 19):
        found = measured(np.append(np.zeros(before), v[t < 2 * np.pi * periods]))
        assert found.rise_time_s in (None, pytest.approx(rise_s, rel=0.07)), periods
    assert found.rise_time_s or damping < 0.2


@pytest.mark.parametrize("damping", [0.03, 0.05, 0.08, 0.15])
def test_a_square_wave_that_never_stops_ringing_has_its_rise_time_or_none(damping):
    for w in 2 * np.pi * np.arange(2.5, 12):
        system = signal.bilinear([w * w], [1, 2 * damping * w, w * w], 1000)
        step = signal.lfilter(*system, np.ones(500))
        first = (step > 0.9).argmax() + 1
        rise_s = np.ptp(np.interp([0.1, 0.9], step[:first], seconds(first)))
        found = measured(signal.lfilter(*system, np.arange(6000) % 1000 < 500)[2000:])
        assert found.rise_time_s in (None, pytest.approx(rise_s, rel=0.07)), w


@pytest.mark.parametrize("phase", [0, np.pi / 2])
@pytest.mark.parametrize("decay_s", [0.3, 1, 3, 10])
def test_a_damped_sine_has_no_rise_time_because_its_swings_differ(decay_s, phase):
    found = measured(np.exp(-seconds(5000) / decay_s) * sine(seconds(5000), 10, phase))
    assert "swings differ in height" in found.problems["rise_time_s"]
    assert found.frequency_hz in (None, pytest.approx(10, rel=0.01))
    assert found.frequency_hz or decay_s < 1


def test_a_single_pulse_lacks_a_period_and_no_gap_is_blamed():
    v = np.interp(np.arange(900), [200, 220, 240, 500, 520, 540], [0, 1.2, 1, 1, -0.2, 0])
    assert measured(v).problems == {"frequency_hz": "there is no whole period"}


def test_a_wave_with_a_dip_in_its_top_rises_between_its_extremes():
    t_s = seconds(5000)
    assert measured(sine(t_s, 5) + 0.3 * sine(t_s, 15)).rise_time_s == pytest.approx(0.0292, rel=0.01)


def test_a_huge_first_value_does_not_round_the_others():
    assert measured([1e18, *sine(seconds(5000), 5)]).frequency_hz == pytest.approx(5)


def test_no_rise_or_period_spans_a_gap_or_a_nan():
    v = np.concatenate([np.zeros(50), np.linspace(0, 1, 21), np.ones(50)])
    assert measured(v).rise_time_s == pytest.approx(0.016)
    assert "gap" in measured(v, breaks=[60]).problems["rise_time_s"]
    assert "gap" in measured([*v, math.nan, *v]).problems["frequency_hz"]


def test_the_mean_and_rms_are_weighted_by_time():
    found = measured([20] * 6 + [120] * 200, [*seconds(6, 2), *3 + seconds(200, 200)])
    assert (found.mean, found.rms) == pytest.approx((45, math.sqrt(3900)))


def test_samples_with_one_timestamp_share_its_time_and_a_gap_has_none():
    assert measured([1, 3, 10, 30], [0, 0, 1, 1]).mean == pytest.approx(11)
    assert measured([1, 3, 8], [0, 0, 0]).mean == pytest.approx(4)
    assert measured([9, 0, 0, 3, 3], [0, 50, 51, 100, 102], [1, 3]).mean == pytest.approx(21 / 7)


@seeded
@given(seeds)
def test_the_mean_and_rms_of_uneven_samples_are_those_of_the_integral(seed):
    rng = np.random.default_rng(seed)
    t_s = np.sort(rng.random(4000) ** rng.uniform(1, 2))
    v = 2 + sine(t_s, rng.uniform(0.2, 2))
    found, (mean, square) = measured(v, t_s), integrate.trapezoid([v, v**2], t_s) / np.ptp(t_s)
    assert (found.mean, found.rms) == pytest.approx((mean, math.sqrt(square)), rel=0.003)


@seeded
@given(st.sampled_from(list(WAVES)), seeds, st.integers(7, 500))
def test_nothing_depends_on_where_pages_are_cut(shape, seed, page):
    samples, _ = spoiled_wave(shape, seed)
    assert measured(*samples, page=page) == measured(*samples)


@pytest.mark.parametrize("block", [16, 17, 50])
def test_sums_carry_from_one_block_to_the_next(block, monkeypatch):
    t_s = np.cumsum(np.random.default_rng(0).choice([1e-3, 2e-3], 3000))
    waves = [(WAVES["trapezium"][0](10 * t_s), t_s, [1, 16, 900]), (t_s, t_s.round(2), [16])]
    wholes = [measured(*wave) for wave in waves]
    monkeypatch.setattr(waveform, "BLOCK_SAMPLES", block)
    for wave, whole in zip(waves, wholes, strict=True):
        found = measured(*wave)
        for name in ("count", "mean", "rms", "frequency_hz", "rise_time_s"):
            value = getattr(whole, name)
            assert getattr(found, name) == (value and pytest.approx(value, rel=1e-4))


@pytest.mark.parametrize(
    ("dtype", "first"), [("uint64", BIG), ("uint64", 2**64 - 100), ("int64", -(2**63)), ("int64", 2**53 - 50)]
)
def test_64_bit_integers_are_not_rounded(dtype, first):
    found = measured([first + n for n in range(100)], dtype=dtype, page=7)
    assert (found.min, found.max, found.peak_to_peak, found.exact) == (first, first + 99, 99, True)
    assert (found.mean, found.rms) == pytest.approx((first + 49, abs(first + 49)), rel=1e-15)
    assert found.rise_time_s == pytest.approx(0.0792)


def test_64_bit_integers_may_span_their_whole_range():
    assert measured([2**63 - 1, -(2**63)], dtype="int64").peak_to_peak == 2**64 - 1
    assert measured([2**64 - 1, 0], dtype="uint64").mean == pytest.approx(2**63)


def test_64_bit_integers_that_were_kept_as_floats_have_no_peak_to_peak():
    rounded = np.array([BIG + n for n in range(100)], np.float64)
    for found in (measured(rounded, rounding_ns=120), measure_envelope(rounded)):
        assert (found.peak_to_peak, found.exact) == (None, False)
        assert "rounds 64-bit integers" in found.problems["peak_to_peak"]
    assert measured([1e19, 1.5e19], rounding_ns=120).peak_to_peak == 0.5e19


def test_what_cannot_be_known_has_its_reason():
    assert measured([]).problems["mean"] == "there are no samples"
    assert measured([math.nan] * 3).problems["min"] == "no sample is finite"
    assert measured([2, 2]).problems == dict.fromkeys(
        ["frequency_hz", "rise_time_s"], "the signal does not change"
    )
    assert "too large" in measured([1e200, -1e200]).problems["rms"]
    assert "staircase" in measured(np.rint(4 * sine(seconds(3000), 1))).problems["rise_time_s"]
    assert "do not advance" in measured(np.arange(50), np.zeros(50)).problems["rise_time_s"]


@seeded
@given(st.lists(st.floats() | st.sampled_from([0, 1]), max_size=40), st.sets(st.integers(0, 40), max_size=3))
def test_any_values_give_finite_numbers_or_reasons(v, breaks):
    found = measured(v, breaks=[at for at in breaks if at < len(v)])
    assert all(math.isfinite(value) for value in asdict(found).values() if isinstance(value, float))
