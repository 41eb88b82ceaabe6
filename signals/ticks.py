"""Arithmetic on the readings of clocks and counters, which wrap."""

import numpy as np

from .arrays import Array, Ints
from .timeaxis import SECOND_NS

_FLOAT_LIMIT_NS = 2.0**62


def ticks_to_ns(ticks: Array, ticks_per_s: int) -> Ints:
    """Clock readings in nanoseconds, modulo 2**64: only their differences matter."""
    if ticks.dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = np.nan_to_num(ticks.astype(np.float64) * (SECOND_NS / ticks_per_s))
        return np.rint(scaled.clip(-_FLOAT_LIMIT_NS, _FLOAT_LIMIT_NS)).astype(np.int64)
    if SECOND_NS % ticks_per_s == 0:
        return np.multiply(ticks, SECOND_NS // ticks_per_s, dtype=np.int64, casting="unsafe")
    seconds, rest = np.divmod(ticks.astype(np.uint64), np.uint64(ticks_per_s))
    return seconds.view(np.int64) * SECOND_NS + np.rint(rest * (SECOND_NS / ticks_per_s)).astype(np.int64)


def wrap_period_ns(dtype: np.dtype, ticks_per_s: int) -> int:
    """The time after which a clock of this type wraps; 0 for types too wide to need unwrapping."""
    narrow = dtype.kind in "iu" and dtype.itemsize <= 4
    return (SECOND_NS << 8 * dtype.itemsize) // ticks_per_s if narrow else 0


def differences(values: Ints, before: int) -> Ints:
    """Each value minus the one before it. `np.diff` with `prepend` takes five times as long."""
    result = values.copy()
    result[1:] -= values[:-1]
    result[:1] -= before
    return result


def median(steps: Ints) -> int:
    """The lower median, or 0 for an empty array."""
    middle = (len(steps) - 1) // 2
    return np.partition(steps, middle).item(middle) if len(steps) else 0


def as_int64(value: int) -> int:
    """The value modulo 2**64, as int64 arithmetic would give it."""
    return (value + 2**63) % 2**64 - 2**63
