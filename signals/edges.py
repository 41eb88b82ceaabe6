"""Finding a signal's rising edges, and summing their durations and the periods between them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arrays import Floats, Ints

_LOW, _HIGH, _BREAK = 1, 2, 3
_BINS_PER_OCTAVE = 16
_PERIOD_BINS = 64 * _BINS_PER_OCTAVE
_ALIKE_BINS = 9  # periods within a factor of about 1.5 are alike


class Periods(NamedTuple):
    """The largest group of periods that are alike."""

    number: int
    total_ns: float
    share: float  # of all periods, by number or by time, whichever is less


class Samples(NamedTuple):
    """A block, with what every pair of levels needs to know of it."""

    t_ns: Floats
    v: Floats
    repeats: Ints  # the samples that equal the one before
    breaks: Ints  # those that are not finite

    @classmethod
    def of(cls, t_ns: Floats, v: Floats) -> "Samples":
        return cls(t_ns, v, (v[1:] == v[:-1]).nonzero()[0] + 1, (~np.isfinite(v)).nonzero()[0])


class Edges:
    """Takes a signal's blocks in turn, and sums its rises from `low` to `high`.

    Neither a rise nor a period spans a gap or a value that is not finite.
    """

    def __init__(self, low: float, high: float) -> None:
        self._low, self._high = low, high
        self._carried = np.zeros((4, 0))  # the samples that an unfinished rise needs, as in `take`
        self._samples = self._changes = 0
        self._last_ns = math.nan  # the middle of the last rise
        self._in_train = False  # a period ended there
        self._periods = np.zeros((2, _PERIOD_BINS))  # their number and their sum, in logarithmic bins
        self.trains = 0  # unbroken sequences of periods
        self.first_period_ns = self.last_period_ns = math.nan
        self.has_gaps = False
        self.count = 0
        # Each of these is a sum over the rises.
        self.duration_ns = 0.0
        self.interval_ns = 0.0  # between the samples on either side of a level
        self.jump = 0.0  # between the values of those samples
        self.samples = 0.0
        self.changes = 0.0  # samples that differ from the one before

    def take(self, block: Samples) -> None:
        """Add the next block."""
        t_ns, v, repeats, not_finite = block
        carried = self._carried.shape[1]  # indices below this are carried samples, and the block's follow
        changed = self._changes - bool(carried and v[0] == self._carried[1, -1])

        def described(at: Ints) -> Floats:
            """These samples' times, values and numbers, and how often the value had changed by then."""
            own = np.maximum(at - carried, 0)
            changes = changed + own + 1 - repeats.searchsorted(own, "right")
            found = np.array([t_ns[own], v[own], self._samples + own + 1, changes], np.float64)
            found[:, at < carried] = self._carried[:, at[at < carried]]
            return found

        zones = np.concatenate([self._zones(self._carried[1]), self._zones(v)])
        zones[:carried][~np.isfinite(self._carried[1])] = zones[carried:][not_finite] = _BREAK
        last = len(zones) - 1
        lasts = np.append((zones[1:] != zones[:-1]).nonzero()[0], last)  # of each stay in a zone
        firsts = np.append(0, lasts[:-1] + 1)
        outside = zones[lasts] != 0
        firsts, lasts = firsts[outside], lasts[outside]
        stays = zones[lasts]
        (rises,) = ((stays[:-1] == _LOW) & (stays[1:] == _HIGH)).nonzero()
        (breaks,) = (stays == _BREAK).nonzero()
        self.has_gaps |= len(breaks) > 0
        if len(rises) or len(breaks):
            left, reached = lasts[rises], firsts[rises + 1]
            around = described(np.concatenate([left, left + 1, reached - 1, reached]))
            middles_ns = self._add_rises(*np.split(around, 4, axis=1))
            # Each gap puts a NaN among the times, which invalidates the period across it.
            self._add_periods(np.insert(middles_ns, rises.searchsorted(breaks), np.nan))
        is_rising = len(stays) and stays[-1] == _LOW
        kept = np.unique(np.minimum([lasts[-1], lasts[-1] + 1, last] if is_rising else [last], last))
        self._carried = described(kept)
        self._samples, self._changes = self._carried[2:, -1]

    def _zones(self, v: Floats) -> NDArray[np.int8]:
        return (v <= self._low).view(np.int8) + (v >= self._high).view(np.int8) * np.int8(_HIGH)

    def _add_rises(self, below: Floats, left: Floats, nearly: Floats, above: Floats) -> Floats:
        """Add rises, given the samples on either side of both levels. Return the times of their middles."""
        leaving, reaching, whole = left - below, above - nearly, above - below
        starts_ns = below[0] + leaving[0] * (self._low - below[1]) / leaving[1]
        ends_ns = nearly[0] + reaching[0] * (self._high - nearly[1]) / reaching[1]
        self.count += len(ends_ns)
        self.duration_ns += float((ends_ns - starts_ns).sum())
        self.interval_ns += float((leaving[0] + reaching[0]).sum()) / 2
        self.jump += float((leaving[1] + reaching[1]).sum()) / 2
        self.samples += float(whole[2].sum())
        self.changes += float(whole[3].sum())
        return (starts_ns + ends_ns) / 2

    def _add_periods(self, marks_ns: Floats) -> None:
        periods_ns = np.diff(marks_ns, prepend=self._last_ns)
        valid = np.append(self._in_train, periods_ns > 0)
        self.trains += int((valid[1:] & ~valid[:-1]).sum())
        self._last_ns, self._in_train = marks_ns[-1], valid[-1]
        periods_ns = periods_ns[valid[1:]]
        if len(periods_ns):
            self.last_period_ns = periods_ns[-1]
            self.first_period_ns = periods_ns[0] if math.isnan(self.first_period_ns) else self.first_period_ns
        bins = (np.log2(periods_ns) * _BINS_PER_OCTAVE).astype(np.int64).clip(0, _PERIOD_BINS - 1)
        self._periods += np.bincount(bins, None, _PERIOD_BINS), np.bincount(bins, periods_ns, _PERIOD_BINS)

    def periods(self) -> Periods | None:
        """Return the usual periods so far, or None if there has been no whole period."""
        if not self.trains:
            return None
        first = int(np.convolve(self._periods[0], np.ones(_ALIKE_BINS), "valid").argmax())
        alike = self._periods[:, first : first + _ALIKE_BINS].sum(axis=1)
        return Periods(int(alike[0]), float(alike[1]), float((alike / self._periods.sum(axis=1)).min()))
