"""Ranges of physical values, converted once to a signal's wire type.

Samples are then compared as they arrived: nothing is converted, and 64-bit integers stay exact.
A level is rounded to a float signal's type, so a float32 that was set to 0.7 is at the level 0.7.
"""

import math
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arrays import Array, Floats, Ints
from .layout import Signal

Level = int | float  # an integer is kept as one, since float64 may not hold it exactly
ExactLevel = Level | Fraction

_SAME_CODE = 0.01  # a level this near to a quantised value, in steps, is that value with a rounding error


class Band(NamedTuple):
    """Sent values from `low` to `high`, both included. It holds no NaN and no infinity."""

    low: Level
    high: Level


Zone = tuple[Band, ...]


def between(
    signal: Signal, low: ExactLevel = -math.inf, high: ExactLevel = math.inf, *, strict: bool = False
) -> Zone:
    """The sent values whose physical value is from `low` to `high`; if `strict`, without those two."""
    dtype = signal.wire_dtype
    if signal.quant is not None:
        codes, values = _quantised_values(signal)
        low, high = _snapped(float(low), values), _snapped(float(high), values)
        found = codes[(values > low) & (values < high) if strict else (values >= low) & (values <= high)]
        return (Band(int(found[0]), int(found[-1])),) if len(found) else ()
    if dtype.kind == "f":
        band = Band(_float_from(low, dtype, strict), -_float_from(-high, dtype, strict))
    else:
        limits = np.iinfo(dtype)
        band = Band(_integer_from(low, limits.min, strict), -_integer_from(-high, -limits.max, strict))
    return (band,) if band.low <= band.high else ()


def below(signal: Signal, level: ExactLevel) -> Zone:
    return between(signal, high=level, strict=True)


def above(signal: Signal, level: ExactLevel) -> Zone:
    return between(signal, low=level, strict=True)


def shifted(level: Level, by: Level) -> Fraction:
    """Return the exact sum of two levels, each taken as the decimal number that it is written as."""
    first, second = (Fraction(each if each == int(each) else str(each)) for each in (level, by))
    return first + second


def quantised_neighbours(signal: Signal, level: Level) -> tuple[float, float] | None:
    """Return the two values of a quantised signal that `level` lies between, or None if there are none."""
    if signal.quant is None:
        return None
    values = np.sort(_quantised_values(signal)[1])
    snapped = _snapped(float(level), values)
    after = int(values.searchsorted(snapped))
    is_between = 0 < after < len(values) and values[after] != snapped
    return (values.item(after - 1), values.item(after)) if is_between else None


def overlaps(zone: Zone, minimum: Level, maximum: Level) -> bool:
    """Whether samples with these extremes can be in the zone."""
    return any(band.low <= maximum and minimum <= band.high for band in zone)


def contains(zone: Zone, values: Array) -> NDArray[np.bool_]:
    masks = [(values >= band.low) & (values <= band.high) for band in zone]
    return reduce(np.logical_or, masks) if masks else np.zeros(len(values), np.bool_)


def _quantised_values(signal: Signal) -> tuple[Ints, Floats]:
    """Every code of a quantised signal, and its physical value."""
    limits = np.iinfo(signal.wire_dtype)
    codes = np.arange(limits.min, limits.max + 1)
    return codes, signal.physical(codes)


def _snapped(level: float, values: Floats) -> float:
    """The one of the evenly spaced `values` that the level stands for, or else the level itself."""
    if math.isinf(level):
        return level
    nearest = values.item(np.abs(values - level).argmin())
    return nearest if abs(nearest - level) <= _SAME_CODE * abs(values[1] - values[0]) else level


def _integer_from(level: ExactLevel, minimum: int, strict: bool) -> Level:
    if level < minimum:
        return minimum
    if level == math.inf:
        return math.inf
    return math.floor(level) + 1 if strict else math.ceil(level)


def _float_from(level: ExactLevel, dtype: np.dtype, strict: bool) -> float:
    """The type's first finite value at or past the rounded `level`, or infinity if there is none."""
    maximum = float(np.finfo(dtype).max)
    nearest = dtype.type(float(min(max(level, -maximum), maximum)))
    # Two kinds of level are not rounded: one beyond the type's range, and a tiny one that means "not zero".
    if abs(level) <= maximum and nearest != 0:
        level = float(nearest)
    if float(nearest) > level or (float(nearest) == level and not strict):
        return float(nearest)
    with np.errstate(over="ignore"):
        return float(np.nextafter(nearest, dtype.type(math.inf)))
