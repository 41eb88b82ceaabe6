"""Ranges of physical values, converted once to a signal's wire type.

Samples are then compared as they arrived: nothing is converted, and 64-bit integers stay exact.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arrays import Array
from .layout import Signal

Level = int | float  # an integer is kept as one, since float64 may not hold it exactly


class Band(NamedTuple):
    """Sent values from `low` to `high`, both included. It holds no NaN and no infinity."""

    low: Level
    high: Level


Zone = tuple[Band, ...]


def between(signal: Signal, low: Level = -math.inf, high: Level = math.inf, *, strict: bool = False) -> Zone:
    """The sent values whose physical value is from `low` to `high`; if `strict`, without those two."""
    dtype = signal.wire_dtype
    if signal.quant is not None:
        limits = np.iinfo(dtype)
        codes = np.arange(limits.min, limits.max + 1)
        values = signal.physical(codes)
        found = codes[(values > low) & (values < high) if strict else (values >= low) & (values <= high)]
        return (Band(int(found[0]), int(found[-1])),) if len(found) else ()
    if dtype.kind == "f":
        band = Band(_float_from(low, dtype, strict), -_float_from(-high, dtype, strict))
    else:
        limits = np.iinfo(dtype)
        band = Band(_integer_from(low, limits.min, strict), -_integer_from(-high, -limits.max, strict))
    return (band,) if band.low <= band.high else ()


def below(signal: Signal, level: Level) -> Zone:
    return between(signal, high=level, strict=True)


def above(signal: Signal, level: Level) -> Zone:
    return between(signal, low=level, strict=True)


def overlaps(zone: Zone, minimum: Level, maximum: Level) -> bool:
    """Whether samples with these extremes can be in the zone."""
    return any(band.low <= maximum and minimum <= band.high for band in zone)


def contains(zone: Zone, values: Array) -> NDArray[np.bool_]:
    masks = [(values >= band.low) & (values <= band.high) for band in zone]
    return reduce(np.logical_or, masks) if masks else np.zeros(len(values), np.bool_)


def _integer_from(level: Level, minimum: int, strict: bool) -> Level:
    if level < minimum:
        return minimum
    if math.isinf(level):
        return level
    return math.floor(level) + 1 if strict else math.ceil(level)


def _float_from(level: Level, dtype: np.dtype, strict: bool) -> float:
    """The first finite value of the type that is at or past `level`; infinity if there is none."""
    maximum = float(np.finfo(dtype).max)
    nearest = dtype.type(min(max(level, -maximum), maximum))
    if float(nearest) > level or (float(nearest) == level and not strict):
        return float(nearest)
    with np.errstate(over="ignore"):
        return float(np.nextafter(nearest, dtype.type(math.inf)))
