"""A Schmitt trigger over a stream that arrives in blocks. Every detector is built on it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arrays import Array, Ints
from .zones import Zone, contains, overlaps

NO_SAMPLES: Ints = np.zeros(0, np.int64)

# The side that a sample is on. A sample between the two zones does not change the side.
_BETWEEN, START, GOAL, UNKNOWN = range(4)


class Moves(NamedTuple):
    """Each sample at which the signal's side changes."""

    samples: Ints
    sides: NDArray[np.uint8]  # the side before the first move, and then the side after each

    def between(self, origin: int, target: int) -> NDArray[np.bool_]:
        return (self.sides[:-1] == origin) & (self.sides[1:] == target)


class Crossings:
    """Follows a signal between two zones that do not overlap.

    A crossing is the first sample in `goal` after one in `start`. After a break, a NaN or an infinity
    the side is unknown, so the signal has to visit `start` again.
    """

    def __init__(self, start: Zone, goal: Zone) -> None:
        self._start = start
        self._goal = goal
        self._side = UNKNOWN

    @property
    def is_possible(self) -> bool:
        """Whether the signal's type has values in both zones."""
        return bool(self._start and self._goal)

    def moves(self, values: Array, breaks: Ints) -> Moves:
        """Return the changes of side in a block that is not empty. Its samples `breaks` follow a break."""
        if not len(breaks) and self._cannot_move(values):
            return Moves(NO_SAMPLES, np.array([self._side], np.uint8))
        samples, sides = self._zone_runs(values, breaks)
        sides = np.concatenate([np.array([self._side], np.uint8), sides])
        changes = sides[1:] != sides[:-1]
        if not changes.all():
            samples, sides = samples.compress(changes), sides.compress(np.append(True, changes))
        self._side = int(sides[-1])
        return Moves(samples, sides)

    def _cannot_move(self, values: Array) -> bool:
        """Whether the extremes alone show that the side does not change, as in most blocks."""
        low, high = values.min().item(), values.max().item()
        if not (math.isfinite(low) and math.isfinite(high)):
            return False
        zones = ((START, self._start), (GOAL, self._goal))
        return not any(overlaps(zone, low, high) for side, zone in zones if side != self._side)

    def _zone_runs(self, values: Array, breaks: Ints) -> tuple[Ints, NDArray[np.uint8]]:
        """Where each run of samples in one zone begins, and its side. A break is a run of its own."""
        sides = contains(self._goal, values).view(np.uint8)
        sides += sides
        sides += contains(self._start, values).view(np.uint8)
        if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
            sides[~finite] = UNKNOWN
        begins = np.ones(len(values), np.bool_)
        np.not_equal(sides[1:], sides[:-1], out=begins[1:])
        begins[breaks] = True
        begins &= sides != _BETWEEN
        samples = np.flatnonzero(begins)
        sides = sides.take(samples)
        if not len(breaks):
            return samples, sides
        places = samples.searchsorted(breaks)
        return np.insert(samples, places, breaks), np.insert(sides, places, UNKNOWN)
