"""The amplitude spectrum of raw samples, in constant memory."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from .arrays import Floats, Ints
from .pages import SamplesGone, Series
from .periodogram import MAX_SEGMENT, Periodogram
from .timeaxis import SECOND_NS
from .waveform import BLOCK_SAMPLES, Waveform, may_be_rounded, waveforms

_MIN_SAMPLES = 8
_MAX_RUNS = 4096
_RATE_TOLERANCE = 0.005  # intervals that differ by less than this share are equal
# These say how far samples may be from an even grid, in intervals.
_EVEN_OFFSET = 0.05  # a sine at half the rate still reads right to about 1 %
_JITTER_OFFSET = 1.0  # interpolation would lose more than it gains
_TRUSTED_CYCLES = 0.05  # in the longest interval; interpolation loses under 1 % of a sine that has no more
_LOBE = 2  # half the width of a Hann window's main lobe, in units of the resolution


class Spectrum(msgspec.Struct, frozen=True, eq=False, tag=True):
    f_hz: Floats
    amplitude: Floats  # of a sine at that frequency; at 0 Hz, the magnitude of the mean
    exact: bool = True
    problem: str | None = None  # why the arrays are empty, or which part of them is in doubt
    resolution_hz: float | None = None  # one over the longest duration that was transformed
    bands: tuple[tuple[float, float], ...] = ()  # each band's lowest frequency and its resolution, in Hz


def no_spectrum(problem: str, *, exact: bool = True) -> Spectrum:
    """Return a spectrum that has no points, and the reason."""
    return Spectrum(np.zeros(0), np.zeros(0), exact, problem)


class _Run(NamedTuple):
    """Finite samples with no gap between them."""

    start: int  # among the entries of the signal's blocks
    length: int
    t0_ns: float
    t1_ns: float

    @property
    def step_ns(self) -> float:
        return (self.t1_ns - self.t0_ns) / (self.length - 1)


@np.errstate(all="ignore")
def spectrum(series: Series, points: int) -> Spectrum:
    """Return at most `points` bins of the spectrum of a signal's longest runs without a gap.

    Raises what `series` raises, and `SamplesGone` if it gives fewer samples than it did before.
    """
    runs = _longest_runs(series)
    longest = runs[0] if runs else _Run(0, 0, 0, 0)
    if longest.length < _MIN_SAMPLES:
        return no_spectrum(
            f"a spectrum needs {_MIN_SAMPLES} samples in a row, and there are {longest.length}"
        )
    if not longest.step_ns > 0:
        return no_spectrum("the samples' timestamps do not advance")
    # A source that changed its rate has two frequency axes, and only one can be shown.
    runs = sorted(
        run
        for run in runs
        if run.length >= min(longest.length, MAX_SEGMENT)
        and math.isclose(run.step_ns, longest.step_ns, rel_tol=_RATE_TOLERANCE)
    )
    periodogram, checks = Periodogram(longest.length), _Checks()
    for run, first, part in _parts(series, runs):
        if not first:
            periodogram.begin(run.length)
        periodogram.take(part.v)
        checks.take(run, first, part)
    if checks.is_rounded:
        return no_spectrum("history has rounded these values, if they are 64-bit integers", exact=False)
    if checks.is_off_grid(_JITTER_OFFSET):
        periodogram = _resampled(series, runs, longest.length)
    bands, rate_hz = periodogram.bands(checks.origin), SECOND_NS / longest.step_ns
    f_hz = np.concatenate([band.f for band in bands]) * rate_hz
    amplitude = np.concatenate([band.amplitude for band in bands])
    if not np.isfinite(amplitude).all():
        return no_spectrum("the values are too large to compute a spectrum")
    resolutions = tuple((float(band.f[0]) * rate_hz, band.resolution * rate_hz) for band in bands)
    problem = checks.problem() or _unresolved_peak(f_hz, amplitude, resolutions[0][1], resolutions[-1][1])
    kept = _peaks(f_hz, amplitude, points)
    return Spectrum(f_hz[kept], amplitude[kept], True, problem, resolutions[0][1], resolutions)


class _Checks:
    """Finds how evenly the samples of some runs are spaced, and whether their values were rounded."""

    def __init__(self) -> None:
        self.origin = 0
        self._low, self._high = math.inf, -math.inf  # of the values, once some have come from history
        self._last_ns = self._longest_ns = self._step_ns = 0.0
        self._offset = 0.0  # the furthest that a sample is from its run's even grid, in intervals
        self._spread = 0.0  # the most that an interval differs from its run's mean, as a share

    def take(self, run: _Run, first: int, part: Waveform) -> None:
        steps_ns = np.diff(part.t_ns, prepend=self._last_ns if first else run.t0_ns - run.step_ns)
        offsets_ns = part.t_ns - run.t0_ns - np.arange(first, first + len(part.v)) * run.step_ns
        slack_ns = 2 * part.rounding_ns + 1
        longest_ns, furthest_ns = steps_ns.max(), max(offsets_ns.max(), -offsets_ns.min())
        spread_ns = max(longest_ns - run.step_ns, run.step_ns - steps_ns.min())
        self._offset = max(self._offset, (furthest_ns - slack_ns) / run.step_ns)
        self._spread = max(self._spread, (spread_ns - slack_ns) / run.step_ns)
        self._last_ns, self._longest_ns = part.t_ns[-1], max(self._longest_ns, longest_ns)
        self.origin, self._step_ns = part.origin, run.step_ns
        if part.rounding_ns:
            self._low, self._high = min(self._low, part.v.min()), max(self._high, part.v.max())

    @property
    def is_rounded(self) -> bool:
        return may_be_rounded(self.origin + float(self._low), self.origin + float(self._high))

    def is_off_grid(self, offset: float) -> bool:
        return self._offset > offset and self._spread > _RATE_TOLERANCE

    def problem(self) -> str | None:
        if not self.is_off_grid(_EVEN_OFFSET):
            return None
        if self.is_off_grid(_JITTER_OFFSET):
            trusted_hz = _TRUSTED_CYCLES * SECOND_NS / self._longest_ns
        else:  # the error depends on how much of a period a sample is from its place
            trusted_hz = _EVEN_OFFSET / self._offset * SECOND_NS / self._step_ns / 2
        return f"the samples are unevenly spaced, so amplitudes above {trusted_hz:.3g} Hz may be wrong"


def _unresolved_peak(f_hz: Floats, amplitude: Floats, lowest_hz: float, highest_hz: float) -> str | None:
    """A sine within a main lobe of either end overlaps its own mirror image. Each end has its resolution."""
    peak = int(amplitude[1:-1].argmax()) + 1
    if amplitude[peak] <= max(1e-12 * amplitude[0], 0.05 * amplitude[-1]):  # a constant, or an alternation
        return None
    if f_hz[peak] < (_LOBE - 0.25) * lowest_hz:
        return "the highest peak has under 2 periods in a row, so it is not resolved"
    if f_hz[-1] - f_hz[peak] < (_LOBE - 0.25) * highest_hz:
        return "the highest peak is too near half the sampling rate to be resolved"
    return None


def _resampled(series: Series, runs: list[_Run], longest: int) -> Periodogram:
    """The periodogram of each run's samples, interpolated at as many evenly spaced times."""
    periodogram, done = Periodogram(longest), 0
    t_ns = v = np.zeros(0)
    for run, first, part in _parts(series, runs):
        if not first:
            periodogram.begin(run.length)
            t_ns, v, done = t_ns[:0], v[:0], 0
        t_ns, v = np.append(t_ns[-1:], part.t_ns), np.append(v[-1:], part.v)
        is_last = first + len(part.v) == run.length
        reached = run.length if is_last else int((t_ns[-1] - run.t0_ns) / run.step_ns)
        for start in range(done, reached, BLOCK_SAMPLES):
            grid_ns = run.t0_ns + np.arange(start, min(start + BLOCK_SAMPLES, reached)) * run.step_ns
            periodogram.take(np.interp(grid_ns, t_ns, v))
        done = reached
    return periodogram


def _parts(series: Series, runs: list[_Run]) -> Iterator[tuple[_Run, int, Waveform]]:
    """Yield the samples of some runs in order, each part with its run and where it begins in that."""
    blocks, block, stop = waveforms(series()), None, 0
    for run in runs:
        first = 0
        while first < run.length:
            while block is None or stop <= run.start + first:
                if (block := next(blocks, None)) is None:
                    raise SamplesGone
                stop += len(block.v)
            at = run.start + first - (stop - len(block.v))
            part = block.cut(slice(at, at + run.length - first))
            yield run, first, part
            first += len(part.v)


def _longest_runs(series: Series) -> list[_Run]:
    """Return the longest runs, longest first."""
    runs = np.zeros((0, 4))  # as the fields of `_Run`
    unfinished, seen = runs, 0
    for t_ns, v, *_ in waveforms(series()):
        starts, stops = np.diff(np.isfinite(v), prepend=False, append=False).nonzero()[0].reshape(-1, 2).T
        found = np.array([seen + starts, stops - starts, t_ns[starts], t_ns[stops - 1]], np.float64).T
        if len(unfinished) and len(found) and starts[0] == 0:
            start, length, t0_ns, _ = unfinished[0]
            found[0, :3] = start, length + found[0, 1], t0_ns
        else:
            found = np.concatenate([unfinished, found])
        finished = len(found) - bool(np.isfinite(v[-1]))
        runs, unfinished = _longest(np.concatenate([runs, found[:finished]])), found[finished:]
        seen += len(v)
    runs = _longest(np.concatenate([runs, unfinished]))
    return [_Run(int(start), int(length), t0_ns, t1_ns) for start, length, t0_ns, t1_ns in runs.tolist()]


def _longest(runs: Floats) -> Floats:
    return runs[np.argsort(-runs[:, 1], kind="stable")[:_MAX_RUNS]]


def _peaks(f_hz: Floats, amplitude: Floats, points: int) -> Ints:
    """The highest bin of each of so many ranges. They widen with frequency, to suit a logarithmic axis."""
    if len(amplitude) <= points:
        return np.arange(len(amplitude))
    edges_hz = np.geomspace(f_hz[1], f_hz[-1], points - 1, endpoint=False)
    starts = np.unique(np.append(0, f_hz.searchsorted(edges_hz)))
    highest = np.maximum.reduceat(amplitude, starts).repeat(np.diff(starts, append=len(amplitude)))
    (hits,) = (amplitude == highest).nonzero()
    return hits[hits.searchsorted(starts)]
