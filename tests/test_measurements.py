"""Measurements and spectra, against plain versions and known signals."""

import math
import statistics
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamhub.signals.batch import GAP
from streamhub.signals.layout import Signal
from streamhub.signals.measurements import Measurement, measure
from streamhub.signals.pages import Page
from streamhub.signals.spectrum import MAX_SEGMENT, spectrum
from streamhub.signals.timeaxis import TimeAxis

START_NS = 1_800_000_000 * 10**9


def series(v, breaks=(), step_ns=1000, page=100_000):
    v, axis = np.asarray(v, np.float64), TimeAxis(START_NS + np.cumsum(np.broadcast_to(step_ns, len(v))))
    gaps = np.zeros(len(breaks), GAP)
    gaps["packet"] = breaks
    whole = Page(Signal("x", "float64"), v, axis, gaps=gaps)
    return lambda: (whole.cut(first, min(first + page, len(v))) for first in range(0, len(v), page))


def sine(samples, hz, amplitude=1.0):
    return amplitude * np.sin(2 * np.pi * hz * np.arange(samples) / 1e6)


def plain_rises(v, breaks, low, high):
    """For each stretch with no break, when each rise began and ended, in samples."""
    stretches, left = [[]], None
    for n, value in enumerate(v):
        if n in breaks or not math.isfinite(value):
            stretches, left = [*stretches, []], None
        if -math.inf < value <= low:
            left = n
        elif high <= value < math.inf and left is not None:
            began = left + (low - v[left]) / (v[left + 1] - v[left])
            stretches[-1].append((began, n - 1 + (high - v[n - 1]) / (value - v[n - 1])))
            left = None
    return stretches


@given(
    st.lists(st.sampled_from([0, 0, 0, 10, 10, 10, 2, 5, 8, math.nan, math.inf]), max_size=60),
    st.sets(st.integers(1, 60), max_size=3),
    st.integers(3, 200),
)
def test_measurements_agree_with_a_plain_version_however_the_samples_are_read(some, breaks, step):
    v = [*some, *[10] * 70, *[0] * 70]  # it dwells at 0 and 10
    found = measure(series(v, sorted(breaks), page=step))
    finite = [value for value in v if math.isfinite(value)]
    rises = [end - began for each in plain_rises(v, breaks, 1, 9) for began, end in each]
    periods = [b[1] - a[1] for each in plain_rises(v, breaks, 3, 7) for a, b in pairwise(each)]
    assert (found.count, found.min, found.max) == (len(v), 0, 10)
    assert found.mean == pytest.approx(statistics.fmean(finite))
    assert found.rms == pytest.approx(math.sqrt(statistics.fmean(value**2 for value in finite)))
    assert found.rise_time_s == (pytest.approx(statistics.fmean(rises) / 1e6) if rises else None)
    assert found.frequency_hz == (pytest.approx(1e6 / statistics.fmean(periods)) if periods else None)


def test_a_noisy_sine_has_its_frequency():
    noise = np.random.default_rng(0).normal(0, 0.05, 300_000)
    assert measure(series(sine(300_000, 1234.5) + noise)).frequency_hz == pytest.approx(1234.5, rel=1e-3)


@pytest.mark.parametrize("glitch", [3, -40, 1000])
def test_a_glitch_moves_neither_frequency_nor_rise_time(glitch):
    v = sine(100_000, 1000)
    clean = measure(series(v))
    v[50_250 if glitch > 0 else 50_750] = glitch
    found = measure(series(v))
    assert glitch in (found.min, found.max)
    assert found.frequency_hz == pytest.approx(1000)
    assert found.rise_time_s == pytest.approx(clean.rise_time_s, rel=0.02)


def test_rare_narrow_pulses_have_their_frequency():
    v = np.random.default_rng(0).normal(0, 0.01, 200_000)
    v[5000::20_000] = 5
    assert measure(series(v)).frequency_hz == pytest.approx(50, rel=1e-3)


def test_overshoot_does_not_lengthen_a_rise():
    v = np.concatenate([np.zeros(500), np.linspace(0, 1.3, 131), np.ones(500)])
    assert measure(series(v)).rise_time_s == pytest.approx(80e-6)


def test_what_cannot_be_known_is_none():
    assert measure(series([])) == Measurement(0)
    assert measure(series([math.nan] * 3)) == Measurement(3)
    assert measure(series([2, 2])) == Measurement(2, 2, 2, 2, 2)


def test_a_spectrum_agrees_with_the_sum_that_defines_it():
    v, n = np.random.default_rng(0).standard_normal(50) + 3, np.arange(50)
    found, window = spectrum(series(v), 1000), np.sin(np.pi * n / 50) ** 2
    level = np.average(v, weights=window)
    sums = [abs(sum((v - level) * window * np.exp(-2j * np.pi * hz * n / 1e6))) for hz in found.f_hz[1:]]
    assert found.amplitude == pytest.approx([level, *(2 * each / window.sum() for each in sums)])
    assert found.f_hz[-1] == pytest.approx(500_000)


@given(st.floats(20_000, 400_000), st.integers(2000, 9000), st.integers(2, 500))
def test_a_sine_reads_its_amplitude_at_any_frequency_despite_gaps_and_nans(hz, samples, points):
    v = sine(samples, hz, 2.5)
    v[700] = np.nan
    found = spectrum(series(v, [300]), points)
    assert len(found.f_hz) <= points
    assert found.amplitude.max() == pytest.approx(2.5, rel=0.012)
    assert found.f_hz[found.amplitude.argmax()] == pytest.approx(hz, abs=200)


def test_a_tone_late_in_a_long_range_shows():
    v = np.concatenate([np.zeros(MAX_SEGMENT), sine(MAX_SEGMENT - 10, 5000)])
    found = spectrum(series(v), 500)
    assert found.amplitude.max() == pytest.approx(math.sqrt(0.5), rel=0.02)


def test_a_change_of_rate_does_not_blur_the_frequency_axis():
    both = series([*sine(4000, 10_000), *sine(8000, 10_000)[::2]], [4000], np.repeat([1000, 2000], 4000))
    found = spectrum(both, 2000)
    assert found.f_hz[found.amplitude.argmax()] == pytest.approx(10_000, rel=0.01)


def test_too_few_samples_give_a_reason_and_no_spectrum():
    found = spectrum(series([1, 2, 3]), 100)
    assert (len(found.f_hz), found.problem) == (0, "a spectrum needs 8 samples in a row, and there are 3")
