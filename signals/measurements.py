"""Oscilloscope measurements from raw samples, in constant memory. NaN and infinities are left out."""

import math
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from .arrays import Floats, Ints
from .pages import Series
from .timeaxis import SECOND_NS

_LEVEL_SAMPLES = 1 << 17
_LEVEL_BINS = 32  # in each half of the range
_GLITCH_SHARE = 0.002  # the share of samples at each end that may be glitches
_JITTER = 0.2  # of regular periods, as a share of their mean
_LOW, _HIGH, _BREAK = 1, 2, 3


class Measurement(msgspec.Struct, frozen=True, tag=True):
    """A field is None if it cannot be determined."""

    count: int | None = None
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    rms: float | None = None
    frequency_hz: float | None = None
    rise_time_s: float | None = None  # from 10 % to 90 % of the way from the base to the top
    exact: bool = True  # false: only an envelope remains of some samples


@np.errstate(all="ignore")
def measure(series: Series) -> Measurement:
    """Measure a signal's samples, going through them up to three times."""
    count, finite, low, high, total, squares = 0, 0, math.inf, -math.inf, 0.0, 0.0
    subsample, stride = np.zeros(0), 1  # evenly spaced values, from which the levels are found
    for page in series():
        v, count = page.physical(), count + len(page)
        if not math.isfinite(part_total := float(v.sum())):
            v = v[np.isfinite(v)]
            part_total = float(v.sum())
        if len(v):
            subsample = np.concatenate([subsample, v[-finite % stride :: stride]])
            finite, total, squares = finite + len(v), total + part_total, squares + float(v @ v)
            low, high = min(low, float(v.min())), max(high, float(v.max()))
        if len(subsample) > _LEVEL_SAMPLES:  # an odd stride keeps both values of an alternating signal
            subsample, stride = subsample[::3], stride * 3
    if not finite:
        return Measurement(count)
    found = Measurement(count, low, high, total / finite, math.sqrt(squares / finite))
    if not 0 < high - low < math.inf:
        return found
    timing = _timing_without_glitches(series, subsample, low, high)
    return replace(found, frequency_hz=timing.frequency_hz, rise_time_s=timing.rise_time_s)


class _Timing(NamedTuple):
    frequency_hz: float | None
    rise_time_s: float | None
    regular: bool  # its periods are about equal


def _timing_without_glitches(series: Series, v: Floats, low: float, high: float) -> _Timing:
    """Time the signal. Rare extremes count as glitches only if the periods are regular without them."""
    whole = _timing(series, *_levels(v, low, high))
    if not whole.regular:
        body_low, body_high = np.quantile(v, [_GLITCH_SHARE, 1 - _GLITCH_SHARE], method="nearest").tolist()
        if 0 < body_high - body_low < 0.9 * (high - low):
            body = _timing(series, *_levels(v[(v >= body_low) & (v <= body_high)], body_low, body_high))
            return body if body.regular else whole
    return whole


def _levels(v: Floats, low: float, high: float) -> tuple[float, float]:
    """The base and the top: where the signal dwells in each half of its range, or else its extreme.

    So neither noise nor overshoot moves the levels that edges are timed at.
    """
    bins = np.minimum(((v - low) / (high - low) * 2 * _LEVEL_BINS).astype(np.int64), 2 * _LEVEL_BINS - 1)
    halves = np.bincount(bins, minlength=2 * _LEVEL_BINS).reshape(2, _LEVEL_BINS)
    levels = [low, high]
    for half, counts in enumerate(halves):
        if counts.max() > max(3 * counts.mean(), 2):
            levels[half] = float(np.median(v[bins == half * _LEVEL_BINS + counts.argmax()]))
    # Pure noise is concentrated in the middle, and has no two levels.
    return (levels[0], levels[1]) if levels[1] - levels[0] > (high - low) / 4 else (low, high)


def _timing(series: Series, base: float, top: float) -> _Timing:
    cycles, rises = (_Rises(base + f * (top - base), top - f * (top - base)) for f in (0.3, 0.1))
    last_ns, last_s = None, 0.0
    for page in series():
        v, t_ns, t_s = page.physical(), page.times(), np.zeros(0)
        if len(page):  # times are taken on the source's own clock, which slewing does not stretch
            t_s = last_s + (t_ns - (t_ns[0] if last_ns is None else last_ns)) / (SECOND_NS * page.stretch)
            last_ns, last_s = t_ns[-1], t_s[-1]
        breaks = page.gaps["packet"]
        if len(breaks):
            t_s, v = np.insert(t_s, breaks, np.nan), np.insert(v, breaks, np.nan)
        if len(v):
            cycles.take(t_s, v)
            rises.take(t_s, v)
    frequency_hz = cycles.periods / cycles.periods_s if cycles.periods_s > 0 else None
    regular = cycles.periods > 2 and cycles.squares * cycles.periods < (1 + _JITTER**2) * cycles.periods_s**2
    return _Timing(frequency_hz, rises.rising_s / rises.count if rises.count else None, regular)


class _Rises:
    """Counts the rises from one level to another, and the periods between them. Neither spans a gap."""

    def __init__(self, low: float, high: float) -> None:
        self._low, self._high = low, high
        self._carried_s = self._carried = np.zeros(0)
        self._last_s = math.nan  # when the last rise ended
        self.count = self.periods = 0
        self.rising_s = self.periods_s = 0.0
        self.squares = 0.0  # the sum of the periods' squares

    def take(self, t_s: Floats, v: Floats) -> None:
        t_s, v = np.concatenate([self._carried_s, t_s]), np.concatenate([self._carried, v])
        zones = (v <= self._low).view(np.int8) + (v >= self._high).view(np.int8) * np.int8(_HIGH)
        zones[~np.isfinite(v)] = _BREAK
        lasts = np.append((zones[1:] != zones[:-1]).nonzero()[0], len(v) - 1)  # of each stay in a zone
        firsts = np.append(0, lasts[:-1] + 1)
        outside = zones[lasts] != 0
        firsts, lasts = firsts[outside], lasts[outside]
        stays = zones[lasts]
        (rises,) = ((stays[:-1] == _LOW) & (stays[1:] == _HIGH)).nonzero()
        ends_s = _crossing_s(t_s, v, firsts[rises + 1] - 1, self._high)
        self.count += len(rises)
        self.rising_s += float((ends_s - _crossing_s(t_s, v, lasts[rises], self._low)).sum())
        # Each gap puts a NaN among the end times, which invalidates the period across it.
        marks_s = np.insert(ends_s, rises.searchsorted((stays == _BREAK).nonzero()[0]), np.nan)
        periods_s = np.diff(marks_s, prepend=self._last_s)
        self.periods += int(np.isfinite(periods_s).sum())
        self.periods_s += float(np.nansum(periods_s))
        self.squares += float(np.nansum(periods_s**2))
        self._last_s = marks_s[-1] if len(marks_s) else self._last_s
        rising = len(stays) and stays[-1] == _LOW
        kept = np.unique(np.minimum([lasts[-1], lasts[-1] + 1, len(v)], len(v) - 1)) if rising else slice(0)
        self._carried_s, self._carried = t_s[kept], v[kept]


def _crossing_s(t_s: Floats, v: Floats, before: Ints, level: float) -> Floats:
    return t_s[before] + (t_s[before + 1] - t_s[before]) * (level - v[before]) / (v[before + 1] - v[before])
