"""The gaps of a real FileWriter's file, which only its counter signal shows."""

from collections.abc import Iterable

import numpy as np

from ...signals.arrays import Array, Ints
from ...signals.batch import GAP, UNKNOWN, Cause
from ...signals.counters import CounterStep, CounterWraps


def learn_step(blocks: Iterable[Array]) -> int:
    """Return what a counter adds in a row that lost nothing, given its values in blocks."""
    step = CounterStep(None)
    for counters in blocks:
        step.learn(_steps(counters))
    return step.size


def counter_gaps(counters: Array, times_ns: Ints, step: int, *, has_clock: bool) -> Array:
    """Return a `GAP` table of the jumps between consecutive rows. `packet` is the row after each.

    With `has_clock`, the times are the application's, and show how often a narrow counter wrapped in a gap.
    """
    steps, bits = _steps(counters), 8 * counters.itemsize
    if has_clock and len(steps):
        wraps = CounterWraps(clocked=True)
        wraps.released(times_ns.item(0), times_ns.item(0), 0)
        steps = wraps.unwrap(steps, step, times_ns[1:], times_ns[1:], bits)
    (before,) = ((steps > step) | (steps < 0)).nonzero()
    restarted = steps[before] < 0
    gaps = np.zeros(len(before), GAP)
    gaps["packet"], gaps["t0_ns"], gaps["t1_ns"] = before + 1, times_ns[before], times_ns[before + 1]
    gaps["rows"] = gaps["messages"] = np.where(restarted, UNKNOWN, (steps[before] - 1) // step)
    gaps["cause"] = np.where(restarted, Cause.SOURCE_RESTART, Cause.SKIPPED)
    return gaps


def _steps(counters: Array) -> Ints:
    return np.diff(counters).view(f"i{counters.itemsize}").astype(np.int64)
