"""The amplitude spectrum of raw samples, in constant memory."""

import statistics
from collections.abc import Callable, Iterable, Iterator

import msgspec
import numpy as np

from .arrays import Floats, Ints
from .pages import Page, SamplesGone, Series
from .timeaxis import SECOND_NS

MAX_SEGMENT = 1 << 18
_MIN_SAMPLES = 8
_PADDING = 4  # with it, a sine between two bins of a Hann window reads less than 1 % low
_MAX_RUNS = 4096
_RATE_TOLERANCE = 0.05


class Spectrum(msgspec.Struct, frozen=True, eq=False, tag=True):
    f_hz: Floats
    amplitude: Floats  # of a sine at that frequency; at 0 Hz, the magnitude of the mean
    exact: bool = True
    problem: str | None = None


def no_spectrum(problem: str, *, exact: bool = True) -> Spectrum:
    return Spectrum(np.zeros(0), np.zeros(0), exact, problem)


@np.errstate(all="ignore")
def spectrum(series: Series, points: int) -> Spectrum:
    """Return at most `points` bins, power-averaged over the longest segments that fit between the gaps."""
    runs = _longest_runs(series)
    size = min(int(np.diff(runs).max(initial=0)), MAX_SEGMENT)
    if size < _MIN_SAMPLES:
        return no_spectrum(f"a spectrum needs {_MIN_SAMPLES} samples in a row, and there are {size}")
    spans_ns = _median_rate_segments(series, runs, size)
    if not spans_ns:
        return no_spectrum("the samples' timestamps do not advance")
    window = np.hanning(size + 1)[:-1]
    padded = 1 << (_PADDING * size - 1).bit_length()
    power, mean = np.zeros(padded // 2 + 1), 0.0
    for v in _segments(series, spans_ns, size, Page.physical):
        level = float(v @ window / window.sum())
        power += np.abs(np.fft.rfft((v - level) * window, padded)) ** 2
        mean += level / len(spans_ns)
    amplitude = 2 * np.sqrt(power / len(spans_ns)) / window.sum()
    amplitude[0] = abs(mean)
    kept = _peaks(amplitude, points)
    rate_hz = SECOND_NS * (size - 1) / statistics.fmean(spans_ns.values())
    return Spectrum(kept.astype(np.float64) * (rate_hz / padded), amplitude[kept])


def _median_rate_segments(series: Series, runs: Ints, size: int) -> dict[int, float]:
    """Return each segment's start, and its span on the source's clock. They overlap, to fill each run."""
    starts = sorted(
        start
        for first, stop in runs[np.diff(runs)[:, 0] >= size].tolist()
        for start in np.linspace(first, stop - size, -((first - stop) // size)).round().astype(int).tolist()
    )
    last_ns: list[int] = []

    def steps_ns(page: Page) -> Floats:
        t_ns = page.times()
        steps = np.diff(t_ns, prepend=last_ns or t_ns[:1]) / page.stretch
        last_ns[:] = t_ns[-1:].tolist() or last_ns
        return steps

    spans_ns = [float(steps[1:].sum()) for steps in _segments(series, starts, size, steps_ns)]
    # A source that changed its rate has two frequency axes, and only one can be shown.
    median_ns = statistics.median_high(spans_ns)
    pairs = zip(starts, spans_ns, strict=True)
    return {start: ns for start, ns in pairs if abs(ns - median_ns) < _RATE_TOLERANCE * median_ns}


def _segments(
    series: Series, starts: Iterable[int], size: int, take: Callable[[Page], Floats]
) -> Iterator[Floats]:
    """Yield what `take` gives for `size` samples from each of some rising sample numbers."""
    pages, buffered, first = series(), np.zeros(0), 0
    for start in starts:
        parts, stop = [buffered], first + len(buffered)
        while stop < start + size:
            if stop <= start:
                parts, first = [], stop
            if (page := next(pages, None)) is None:
                raise SamplesGone
            parts.append(take(page))
            stop += len(page)
        buffered, first = np.concatenate(parts)[start - first :], start
        yield buffered[:size]


def _longest_runs(series: Series) -> Ints:
    """Return the longest stretches with no gap and only finite values, as n × (start, stop)."""
    runs, open_start, start = np.zeros((0, 2), np.int64), 0, 0
    for page in series():
        bad, breaks = (~np.isfinite(page.physical())).nonzero()[0] + start, page.gaps["packet"] + start
        stops, starts = np.sort(np.append(bad, breaks)), np.sort(np.append(bad + 1, breaks))
        if len(stops):
            runs = np.concatenate([runs, np.stack([np.append(open_start, starts[:-1]), stops], axis=1)])
            runs, open_start = runs[np.argsort(runs[:, 0] - runs[:, 1])[:_MAX_RUNS]], int(starts[-1])
        start += len(page)
    return np.concatenate([runs, [[open_start, start]]])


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
