"""The amplitude spectrum of raw samples, in constant memory."""

import msgspec
import numpy as np

from .arrays import Floats, Ints
from .series import Series
from .timeaxis import SECOND_NS

MAX_SEGMENT = 1 << 18
_FEWEST_SAMPLES = 8
_PADDING = 4  # with it, a sine between two bins of a Hann window reads less than 1 % low
_MAX_RUNS = 4096


class Spectrum(msgspec.Struct, frozen=True, eq=False, tag=True):
    f_hz: Floats
    amplitude: Floats  # of a sine at that frequency; at 0 Hz, the size of the mean
    exact: bool = True
    problem: str | None = None


def no_spectrum(problem: str, *, exact: bool = True) -> Spectrum:
    return Spectrum(np.zeros(0), np.zeros(0), exact, problem)


@np.errstate(all="ignore")
def spectrum(series: Series, points: int) -> Spectrum:
    """The power average of as many segments as fit between the gaps, each as long as possible."""
    runs = _longest_runs(series)
    size = min(int(np.diff(runs).max(initial=0)), MAX_SEGMENT)
    if size < _FEWEST_SAMPLES:
        return no_spectrum(f"a spectrum needs {_FEWEST_SAMPLES} samples in a row, and there are {size}")
    window = np.hanning(size + 1)[:-1]
    padded = 1 << (_PADDING * size - 1).bit_length()
    power, mean, span_ns = np.zeros(padded // 2 + 1), 0.0, 0.0
    starts = [start for first, stop in runs.tolist() for start in range(first, stop - size + 1, size)]
    for start in starts:
        v, excerpt = series.read(start, start + size)
        level = float(v @ window / window.sum())
        power += np.abs(np.fft.rfft((v - level) * window, padded)) ** 2
        mean += level / len(starts)
        span_ns += float(np.diff(excerpt.times_at(np.array([0, size - 1])))[0]) / excerpt.stretch
    if span_ns <= 0:
        return no_spectrum("the samples' time stands still")
    amplitude = 2 * np.sqrt(power / len(starts)) / window.sum()
    amplitude[0] = abs(mean)
    kept = _peaks(amplitude, points)
    return Spectrum(kept * (SECOND_NS * len(starts) * (size - 1) / span_ns / padded), amplitude[kept])


def _longest_runs(series: Series) -> Ints:
    """Stretches with no gap and nothing but finite values, as n × (start, stop)."""
    runs, open_start = np.zeros((0, 2), np.int64), 0
    for start, v, _ in series.parts():
        bad = (~np.isfinite(v)).nonzero()[0] + start
        breaks = series.breaks[slice(*series.breaks.searchsorted([start, start + len(v)]))]
        stops, starts = np.sort(np.append(bad, breaks)), np.sort(np.append(bad + 1, breaks))
        if len(stops):
            runs = np.concatenate([runs, np.stack([np.append(open_start, starts[:-1]), stops], axis=1)])
            runs, open_start = runs[np.argsort(runs[:, 0] - runs[:, 1])[:_MAX_RUNS]], int(starts[-1])
    return np.concatenate([runs, [[open_start, series.samples]]])


def _peaks(amplitude: Floats, points: int) -> Ints:
    """The highest bin of each of so many bands. They widen with frequency, to suit a logarithmic axis."""
    if len(amplitude) <= points:
        return np.arange(len(amplitude))
    starts = np.unique(
        np.append(0, np.geomspace(1, len(amplitude), points - 1, endpoint=False).astype(np.int64))
    )
    amplitude = np.nan_to_num(amplitude)
    highest = np.maximum.reduceat(amplitude, starts).repeat(np.diff(starts, append=len(amplitude)))
    (hits,) = (amplitude == highest).nonzero()
    return hits[hits.searchsorted(starts)]
