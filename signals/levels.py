"""A signal's base, top and noise, which say where its edges are timed and how well they can be."""

import math
from typing import NamedTuple

import numpy as np

from .arrays import Floats
from .waveform import Waveform

_KEPT_SAMPLES = 1 << 16
_BINS = 32  # in each half of the range
_DWELL_SHARE = 0.4  # of the time in one half, spent in three adjacent bins; a sine spends under a third
_LINGER_SHARE = 0.19  # likewise; a sawtooth spends less, even where the range ends within a period
_GLITCH_SHARE = 0.002  # the share of samples at each end that may be glitches
_MIN_STEP = 50  # in standard deviations of the noise
_NOISE_WINDOWS = 256  # in each block
_NORMAL_MEDIAN = 0.6745  # the median magnitude of normal noise, in standard deviations


class Levels(NamedTuple):
    base: float
    top: float
    noise: float  # its standard deviation
    dwells: bool  # at both levels, so neither is a mere extreme
    rings: bool = False  # it lingers short of an extreme that was taken for a level, which may be overshoot
    limits: tuple[float, float] | None = None  # values outside these are glitches

    @property
    def span(self) -> float:
        return self.top - self.base


class Survey:
    """Takes a signal's blocks in turn, and keeps what is needed to find its levels."""

    def __init__(self, least_noise: float = 0.0, tick_ns: float = 0.0) -> None:
        self.tick_ns = tick_ns  # the longest interval that follows a repeated timestamp
        self._least_noise = least_noise
        self._low, self._high = math.inf, -math.inf
        self._lowest_corner, self._highest_corner = math.inf, -math.inf
        self._kept = np.zeros((3, 0))  # some of the intervals: the values at both ends, and the duration
        self._seen, self._stride = 0, 1
        self._noise_sum = self._noise_windows = 0.0

    def take(self, block: Waveform) -> None:
        """Add the next block."""
        t_ns, v = block.t_ns, block.v
        if np.isinf(v).any():
            v = np.where(np.isinf(v), np.nan, v)
        low, high = float(np.fmin.reduce(v)), float(np.fmax.reduce(v))
        if low < self._low:
            self._low, self._lowest_corner = low, -_corner(t_ns, -v)
        if high > self._high:
            self._high, self._highest_corner = high, _corner(t_ns, v)
        steps_ns = np.diff(t_ns)
        if not steps_ns.all():
            self.tick_ns = float(np.fmax.reduce(steps_ns[1:][steps_ns[:-1] == 0], initial=self.tick_ns))
        picked = slice(-self._seen % self._stride, None, self._stride)
        intervals = np.stack([v[:-1][picked], v[1:][picked], steps_ns[picked]])
        self._kept = np.concatenate([self._kept, intervals[:, np.isfinite(intervals).all(axis=0)]], axis=1)
        self._seen += len(steps_ns)
        if self._kept.shape[1] > _KEPT_SAMPLES:  # an odd stride keeps both values of an alternating signal
            self._kept, self._stride = self._kept[:, ::3], self._stride * 3
        if len(residuals := _residuals(t_ns, v)):
            self._noise_sum += float(np.median(residuals)) * len(residuals)
            self._noise_windows += len(residuals)

    @property
    def _noise(self) -> float:
        # A signal with two values has none, although edges a few samples apart would look like it.
        if ((self._kept[:2] == self._low) | (self._kept[:2] == self._high)).all():
            return self._least_noise
        return max(self._noise_sum / max(self._noise_windows, 1) / _NORMAL_MEDIAN, self._least_noise)

    def after_smoothing(self, width: int) -> "Survey":
        """Return a new survey for this signal's moving average, whose noise is too smooth to be detected."""
        return Survey(self._noise / math.sqrt(width), self.tick_ns)

    def levels(self) -> Levels | None:
        """Return where the signal dwells in each half of its range, or else its extremes; None if flat."""
        if not 0 < self._high - self._low < math.inf:
            return None
        low, high = min(self._low, self._lowest_corner), max(self._high, self._highest_corner)
        return _levels(self._kept, low, high, self._noise)

    def levels_without_glitches(self) -> Levels | None:
        """Return the levels without the rarest extremes, or None if those do not stand out."""
        if not self._kept.shape[1]:
            return None
        low, high = np.quantile(self._kept[:2], [_GLITCH_SHARE, 1 - _GLITCH_SHARE], method="nearest").tolist()
        margin = 0.01 * (high - low) + 4 * self._noise
        if low == high or (low - margin <= self._low and self._high <= high + margin):
            return None
        inside = ((self._kept[:2] >= low) & (self._kept[:2] <= high)).all(axis=0)
        levels = _levels(self._kept[:, inside], low, high, self._noise)
        return levels._replace(limits=(low - margin, high + margin))


def _levels(intervals: Floats, low: float, high: float, noise: float) -> Levels:
    width = (high - low) / (2 * _BINS)
    excursion = min(1.5 * noise, width)  # about how far noise carries the extremes
    extremes = [low + excursion, high - excursion]
    levels, v, dwellings, rings = extremes.copy(), intervals[0], 0, False
    for half, time_ns in enumerate(_time_in_bins(intervals, low, width).reshape(2, _BINS)):
        in_three = np.convolve(time_ns, np.ones(3), "valid")
        start = low + (half * _BINS + in_three.argmax()) * width
        near = v[np.abs(v - (start + 1.5 * width)) <= 1.6 * width]
        if in_three.max() > _DWELL_SHARE * time_ns.sum() and len(near) > 2:
            levels[half], dwellings = _mode(near), dwellings + 1
            for _ in range(2 if noise else 0):  # in noise, the median is steadier than the mode
                if len(near := v[np.abs(v - levels[half]) <= min(3 * noise, 4 * width)]):
                    levels[half] = float(np.median(near))
        elif in_three.max() > _LINGER_SHARE * time_ns.sum():
            jump = np.abs(intervals[1] - v).mean()  # the samples may cut off a peak by over this much
            rings |= bool(abs(start + 1.5 * width - extremes[half]) > 4 * (width + noise) + 2 * jump)
    # The troughs of a step response that begins with the range, and then settles, are not its base.
    is_step = dwellings == 2 and v[0] < low + width and high - low > _MIN_STEP * noise
    if is_step and levels[1] - levels[0] <= (high - low) / 4:
        return Levels(extremes[0], levels[1], noise, False)
    # Pure noise is concentrated in the middle, and has no two levels.
    if levels[1] - levels[0] <= (high - low) / 4:
        return Levels(extremes[0], extremes[1], noise, False)
    return Levels(levels[0], levels[1], noise, dwellings == 2, rings)


def _time_in_bins(intervals: Floats, low: float, width: float) -> Floats:
    """How long the line through the samples is in each bin. Counting samples would find false levels."""
    ends = ((intervals[:2] - low) / width).astype(np.int64).clip(0, 2 * _BINS - 1)
    first, stop = ends.min(axis=0), ends.max(axis=0) + 1
    each_ns = intervals[2] / (stop - first)
    changes = np.bincount(first, each_ns, 2 * _BINS + 1) - np.bincount(stop, each_ns, 2 * _BINS + 1)
    return changes.cumsum()[:-1]


def _mode(v: Floats) -> float:
    """The half-sample mode: the densest half of the values, then the densest half of that, and so on."""
    v = np.sort(v)
    while len(v) > 2 and v[0] < v[-1]:
        half = (len(v) + 1) // 2
        v = v[(v[half - 1 :] - v[: len(v) - half + 1]).argmin() :][:half]
    return float(v[0] + v[-1]) / 2


def _corner(t_ns: Floats, v: Floats) -> float:
    """The height at which two straight flanks meet beside the highest sample, or else minus infinity.

    The samples of a triangle can miss its peak by much more than those of a sine do.
    """
    if len(v) < 7:
        return -math.inf
    peak = int(np.fmax(v[3:-3], -math.inf).argmax()) + 3
    for first in (peak - 3, peak - 2):
        t, y = t_ns[first : first + 6], v[first : first + 6]
        earlier, up, across, down, later = np.diff(y) / np.diff(t)
        if abs(earlier - up) < 0.05 * up and abs(later - down) < -0.05 * down and down <= across <= up:
            return float(y[2] + up * (t[3] - t[2]) * (across - down) / (up - down))
    return -math.inf


def _residuals(t_ns: Floats, v: Floats) -> Floats:
    """How far some windows of five samples are from a cubic, scaled so that white noise keeps its size."""
    if len(v) < 5:
        return np.zeros(0)
    count = min(len(v) - 4, _NOISE_WINDOWS)
    # Steps of the golden ratio do not keep in phase with any period.
    starts = np.arange(count) * ((math.sqrt(5) - 1) / 2) % 1 * (len(v) - 4)
    windows = starts.astype(np.int64)[:, None] + np.arange(5)
    t = t_ns[windows]
    weights = 1 / (t[:, :, None] - t[:, None, :] + np.eye(5)).prod(axis=2)  # of the divided difference
    offsets = v[windows] - v[windows[:, :1]]
    residuals = np.abs((weights * offsets).sum(axis=1)) / np.linalg.norm(weights, axis=1)
    return residuals[np.isfinite(residuals)]
