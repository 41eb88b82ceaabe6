"""Spectra against closed forms and scipy."""

import tracemalloc

import numpy as np
import pytest
from analysed import seconds, series, sine
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from streamhub.signals.periodogram import MAX_SEGMENT
from streamhub.signals.spectrum import spectrum

seeded = settings(derandomize=True, deadline=None, max_examples=60)


def peak(found, low_hz=0.0, high_hz=np.inf):
    """The frequency and the amplitude of the highest point between two frequencies."""
    at = np.where((found.f_hz > low_hz) & (found.f_hz < high_hz), found.amplitude, 0).argmax()
    return found.f_hz[at], found.amplitude[at]


@seeded
@given(st.integers(64, 3000), st.integers(0, 2**32))
def test_the_spectrum_of_noise_is_scipys(samples, seed):
    v = np.random.default_rng(seed).standard_normal(samples) + 3
    found, window = spectrum(series(v), 10**6), signal.get_window("hann", samples)
    mean = np.average(v, weights=window)
    f_hz, power = signal.periodogram(
        v - mean, 1000, window, 2 * len(found.f_hz) - 2, False, scaling="spectrum"
    )
    clear = (f_hz > 0) & (f_hz < 500 - 20 * found.resolution_hz)
    assert np.allclose(found.f_hz, f_hz)
    assert np.allclose(found.amplitude[clear], np.sqrt(2 * power[clear]), atol=1e-4)
    assert (found.amplitude[0], found.resolution_hz) == pytest.approx((mean, 1000 / samples))


@seeded
@given(st.floats(20, 400), st.integers(2000, 9000), st.integers(2, 500), st.integers(50, 5000))
def test_a_sine_reads_its_amplitude_despite_gaps_and_nans_and_however_it_is_paged(hz, samples, points, page):
    v = 2.5 * sine(seconds(samples), hz)
    v[700] = np.nan
    found = spectrum(series(v, breaks=[300], page=page), points)
    assert len(found.f_hz) <= points
    assert peak(found) == (pytest.approx(hz, abs=0.2), pytest.approx(2.5, rel=0.012))
    assert (found.resolution_hz, found.problem) == (pytest.approx(1000 / (samples - 701)), None)
    assert np.array_equal(found.amplitude, spectrum(series(v, breaks=[300]), points).amplitude)


@pytest.mark.parametrize(
    ("wave", "harmonic"),
    [
        (signal.square, lambda k: 4 / np.pi / k),
        (lambda x: signal.sawtooth(x, 0.5), lambda k: 8 / (np.pi * k) ** 2),
    ],
)
def test_squares_and_triangles_have_their_fourier_series(wave, harmonic):
    found = spectrum(series(np.rint(1000 * wave(2 * np.pi * 3.1 * seconds(20_000))), dtype="int16"), 2000)
    for k in (1, 3, 5):
        assert peak(found, 3.1 * k - 1, 3.1 * k + 1) == pytest.approx(
            (3.1 * k, 1000 * harmonic(k)), rel=0.012
        )


def test_a_long_range_resolves_a_slow_sine_and_keeps_fast_ones_in_little_memory():
    t_s = seconds(5_000_000, 1e6)
    tones = {2: 10, 487.3: 1, 7812: 2, 62_480: 3}
    samples = series(7 + sum(size * sine(t_s, hz) for hz, size in tones.items()), t_s)
    tracemalloc.start()
    found = spectrum(samples, 2000)
    used = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert used < 80e6
    for hz, size in tones.items():
        assert peak(found, 0.9 * hz, 1.1 * hz) == pytest.approx((hz, size), rel=0.01)
    assert peak(found, 15, 25)[1] < 1e-3  # where 62 480 Hz would fold to
    assert (found.amplitude[0], found.resolution_hz) == pytest.approx((7, 0.2), rel=1e-3)
    assert np.allclose(found.bands, [(0, 0.2), (488.3, 0.2384), (7812.5, 3.815)], rtol=1e-3)
    assert (np.diff(found.f_hz) > 0).all()


def test_a_tone_late_in_a_long_range_shows():
    v = np.concatenate([np.zeros(MAX_SEGMENT), sine(seconds(MAX_SEGMENT - 10), 50)])
    assert peak(spectrum(series(v), 500)) == pytest.approx((50, np.sqrt(0.5)), rel=0.02)


@pytest.mark.parametrize("samples", [8, 101, 1000, MAX_SEGMENT + 1])
def test_alternating_samples_read_their_own_amplitude(samples):
    found = spectrum(series(np.resize([1, -1], samples)), 2000)
    assert (peak(found), found.problem) == (pytest.approx((500, 1), rel=1e-3), None)


@seeded
@given(st.floats(0.3, 5) | st.floats(495, 499.5), st.floats(0, 6))
def test_a_sine_near_either_end_is_right_or_has_a_problem(hz, phase):
    found = spectrum(series(sine(seconds(1000), hz, phase)), 5000)
    assert found.problem or peak(found) == (pytest.approx(hz, abs=0.25), pytest.approx(1, rel=0.03))


@pytest.mark.parametrize("breaks", [[], [1600]])
def test_a_change_of_rate_does_not_move_a_peak(breaks):
    t_s = np.concatenate([seconds(1600, 400), 4 + seconds(400, 100)])
    found = spectrum(series(sine(t_s, 10), t_s, breaks), 2000)
    assert peak(found) == pytest.approx((10, 1), rel=0.025)
    assert found.problem == (
        None if breaks else "the samples are unevenly spaced, so amplitudes above 5 Hz may be wrong"
    )


@seeded
@given(st.sampled_from([0.02, 0.5, 1]), st.booleans(), st.floats(1, 15), st.integers(0, 2**32))
def test_uneven_samples_give_slow_sines_rightly(jitter, wanders, hz, seed):
    offsets = np.random.default_rng(seed).uniform(-jitter / 2, jitter / 2, 140_000)
    t_s = (np.arange(140_000) + (offsets.cumsum() if wanders else offsets)) / 1000
    found = spectrum(series(sine(t_s, hz), t_s), 2000)
    assert peak(found) == pytest.approx((hz, 1), rel=0.015)
    assert (found.problem is None) == (jitter < 0.05 and not wanders)


@pytest.mark.parametrize("shape", ["random", "alternating"])
@pytest.mark.parametrize(("offset", "least_hz"), [(0.06, 200), (0.15, 80), (0.45, 25)])
def test_jitter_leaves_a_sine_right_up_to_the_frequency_that_the_problem_names(offset, least_hz, shape):
    offsets = np.random.default_rng(0).uniform(-1, 1, 4001) if shape == "random" else np.resize([1, -1], 4001)
    t_s = (np.arange(4001) + offset * offsets) / 1000
    problem = spectrum(series(sine(t_s, 10), t_s), 2000).problem
    trusted_hz = float(problem.split("above ")[1].split()[0])
    assert trusted_hz > least_hz
    found = spectrum(series(sine(t_s, trusted_hz), t_s), 2000)
    assert peak(found) == pytest.approx((trusted_hz, 1), rel=0.02)


def test_a_small_sine_on_a_64_bit_integer_shows_unless_it_was_rounded():
    v = [2**62 + round(value) for value in 100 * sine(seconds(1000), 37)]
    assert peak(spectrum(series(v, dtype="uint64"), 2000)) == pytest.approx((37, 100), rel=0.01)
    assert "rounded" in spectrum(series(v, rounding_ns=120), 2000).problem


def test_too_few_samples_give_a_reason_and_no_spectrum():
    found = spectrum(series([1, 2, 3]), 100)
    assert (len(found.f_hz), found.problem) == (0, "a spectrum needs 8 samples in a row, and there are 3")
    assert found.resolution_hz is None
    assert "there are 0" in spectrum(series([]), 100).problem


@pytest.mark.parametrize("phase", [0, 1.5, 3])
def test_two_sines_three_resolutions_apart_show_as_two(phase):
    found = spectrum(series(sine(seconds(1000), 100) + sine(seconds(1000), 103, phase)), 5000)
    assert found.f_hz[signal.find_peaks(found.amplitude, 0.9)[0]] == pytest.approx([100, 103], abs=0.25)
