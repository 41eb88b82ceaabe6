"""The time base: one run of a source's clock, converted to Unix time.

A *position* is a reading of that clock in nanoseconds since the run's first. An *offset* is what must be
added to a position to get the time since the run's first packet. Each packet gives an upper bound on the
offset, because it cannot arrive before it was stamped, so the least delayed packets give the best estimate.
"""

from bisect import bisect_right
from collections import deque
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

import numpy as np

from .arrays import Ints
from .timeaxis import SECOND_NS

_MS = SECOND_NS // 1000
UPDATE_NS = 250 * _MS  # the time between two updates of the estimate
PAUSE_NS = 2 * SECOND_NS  # a longer step between two readings has room for a whole correction
_WINDOW_NS, _WINDOW_POINTS = 3 * SECOND_NS, 8  # the offset is estimated from at least this much
_NOISE_NS = _MS  # a drift that adds up to less is not told from jitter
_IGNORED_NS = 5 * _MS // 2  # a smaller error is left alone, so that a good clock keeps its exact intervals
_SMALL_NS, _SMALL_SLEW = 4 * _MS, 0.0008  # an error up to this size bends intervals by only this much
_MAX_SLEW, _MIN_SLEW_NS = 0.5, 500 * _MS
_RELEARN_NS = 10 * SECOND_NS  # an error that stays large for this long means that the rate has changed
_UNKNOWN_DRIFT, _WANDER = 0.002, 1e-6  # the uncertainty of the rate before it is measured, and at best
_RATE_POINTS, _MAX_RATE_SPACING_NS = 16, 256 * SECOND_NS
_KNOTS = 64
_FAR_NS = 2**58


class _Point(NamedTuple):
    position: int
    offset: int


class OffsetEstimate:
    """Estimates a clock's offset and its drift, which is the offset's change per nanosecond of the clock."""

    def __init__(self, drift: float) -> None:
        self.drift = drift
        self._uncertainty = _UNKNOWN_DRIFT
        self._recent: deque[_Point] = deque()
        self._spaced: list[_Point] = []  # the lowest point of each stretch of `_spacing_ns`
        self._spacing_ns = SECOND_NS
        self._stretch_end_ns = 0

    def __len__(self) -> int:
        return len(self._recent)

    def add(self, point: _Point) -> None:
        """Add the least delayed packet since the last update."""
        recent, arrival_ns = self._recent, sum(point)
        recent.append(point)
        while len(recent) > _WINDOW_POINTS and arrival_ns - sum(recent[0]) > _WINDOW_NS:
            recent.popleft()
        if not self._spaced or arrival_ns >= self._stretch_end_ns:
            self._measure_drift()
            self._spaced.append(point)
            self._stretch_end_ns = arrival_ns + self._spacing_ns
        elif self.is_lower(point, self._spaced[-1]):
            self._spaced[-1] = point

    def is_lower(self, point: _Point, other: _Point) -> bool:
        return point.offset - other.offset < self.drift * (point.position - other.position)

    def _measure_drift(self) -> None:
        """Take the median slope between the points, which a step in the delay does not change."""
        points = self._spaced
        slopes = [
            (b.offset - a.offset) / (b.position - a.position) for a, b in pairwise(points) if b[0] > a[0]
        ]
        if len(slopes) < 3:
            return
        drift, span_ns = median_low(slopes), max(points[-1].position - points[0].position, 1)
        scatter = median_low(abs(slope - drift) for slope in slopes)
        # The slopes that agree are averaged, so that the jitter of the points between them cancels out.
        agreeing = [slope for slope in slopes if abs(slope - drift) <= 5 * scatter]
        drift = sum(agreeing) / len(agreeing)
        is_clear = abs(drift) * span_ns > _NOISE_NS and abs(drift) > scatter / 2
        self.drift = max(drift, 1e-9 - 1) if is_clear else 0.0
        self._uncertainty = min(_NOISE_NS / span_ns + _WANDER, _UNKNOWN_DRIFT)
        if len(points) >= _RATE_POINTS:
            if self._spacing_ns < _MAX_RATE_SPACING_NS:
                self._spaced, self._spacing_ns = points[1::2], 2 * self._spacing_ns
            else:
                del points[0]

    def forget_drift(self) -> None:
        """Measure the drift again from the points that follow."""
        self._spaced, self._spacing_ns, self._uncertainty = [], SECOND_NS, _UNKNOWN_DRIFT

    def at(self, position: int) -> float:
        """The offset at a position. There must be at least one point."""
        highs, lows = [], []
        for at, offset in self._recent:
            carried = offset + self.drift * (position - at)
            doubt_ns = self._uncertainty * max(position - at - _WINDOW_NS, 0)
            highs.append(carried + doubt_ns)
            lows.append(carried - doubt_ns)
        # The lowest point may come from a wrong stamp, so a second one must allow the result.
        return max(min(highs), sorted(lows)[len(lows) > 2])


class TimeBase:
    """Maps positions to times with a rising, piecewise linear function that is steered toward the estimate.

    Only the part beyond the furthest position that was asked for ever changes. So all the sources that use
    one time base get the same time for the same reading, in whichever order they ask.
    """

    def __init__(self, origin_ns: int, time_ns: int, arrival_ns: int, drift: float = 0.0) -> None:
        """Start a run whose first reading, `origin_ns`, arrived at `arrival_ns` and lies at `time_ns`."""
        self.origin_ns = origin_ns
        self.update_at_ns = arrival_ns + UPDATE_NS  # `update` is due before a packet that arrives later
        self._start_ns = time_ns
        self._estimate = OffsetEstimate(drift)
        self._lowest: _Point | None = None
        self._furthest = 0
        self._small_error_ns = arrival_ns  # when the error was last small
        self._knots, self._offsets = [0.0, float(_FAR_NS)], [0.0, drift * _FAR_NS]

    @property
    def drift(self) -> float:
        return self._estimate.drift

    def time_at(self, position: int) -> int:
        """The time that a position would get now. This does not fix it."""
        return self._start_ns + position + round(self._offset_at(position))

    def _offset_at(self, position: int) -> float:
        knots, offsets = self._knots, self._offsets
        after = min(bisect_right(knots, position), len(knots) - 1)
        if not after:
            return offsets[0]
        slope = (offsets[after] - offsets[after - 1]) / (knots[after] - knots[after - 1])
        return offsets[after - 1] + slope * (position - knots[after - 1])

    def times(self, positions: Ints) -> Ints:
        """The times of rising positions. They are fixed from now on."""
        first, last = positions.item(0), positions.item(-1)
        self._furthest = max(self._furthest, last)
        if first == last or (first >= self._knots[-2] and self._offsets[-2] == self._offsets[-1]):
            return positions + (self.time_at(first) - first)
        offsets = np.rint(np.interp(positions, self._knots, self._offsets)).astype(np.int64)
        return np.maximum.accumulate(positions + offsets + self._start_ns)

    def observe(self, position: int, arrival_ns: int) -> None:
        """Note when the packet with this position arrived."""
        point = _Point(position, arrival_ns - self._start_ns - position)
        if self._lowest is None or self._estimate.is_lower(point, self._lowest):
            self._lowest = point

    def update(self, position: int, arrival_ns: int) -> None:
        """Update the estimate and steer toward it. The arguments are those of the packet that comes next."""
        self.update_at_ns = arrival_ns + UPDATE_NS
        if self._lowest is not None:
            self._estimate.add(self._lowest)
            self._lowest = None
        if not len(self._estimate):
            return
        here, rate = self._furthest, 1 + self.drift
        paused = (position - here) * rate > PAUSE_NS
        if paused:
            target = min(self._estimate.at(position), arrival_ns - self._start_ns - position)
            error_ns = target - self._offset_at(here) - self.drift * (position - here)
        else:
            error_ns = self._estimate.at(here) - self._offset_at(here)
        is_small = abs(error_ns) <= _SMALL_NS
        if is_small or paused:
            self._small_error_ns = arrival_ns
        elif arrival_ns - self._small_error_ns > _RELEARN_NS:
            self._small_error_ns = arrival_ns
            self._estimate.forget_drift()
        if abs(error_ns) <= _IGNORED_NS:
            self._steer(0, 0)
        elif paused:
            self._steer(max(error_ns, -_MAX_SLEW * (position - here) * rate), position - here)
        else:
            fast_ns = max(abs(error_ns) / _MAX_SLEW, _MIN_SLEW_NS)
            self._steer(error_ns, (abs(error_ns) / _SMALL_SLEW if is_small else fast_ns) / rate)

    def set_back(self, by_ns: int) -> None:
        """Make the times after the furthest position earlier, because steering was too slow to hold them."""
        self._steer(-by_ns, 0)

    def _steer(self, correction_ns: float, length: float) -> None:
        """From the furthest position on, follow the drift, and add the correction over `length`."""
        here, offset = float(self._furthest), self._offset_at(self._furthest)
        kept = bisect_right(self._knots, here - 1000)
        knots, offsets = [*self._knots[:kept][-_KNOTS:], here], [*self._offsets[:kept][-_KNOTS:], offset]
        for step, added_ns in [(max(length, 1000), correction_ns)] * bool(correction_ns) + [(_FAR_NS, 0)]:
            knots.append(knots[-1] + step)
            offsets.append(offsets[-1] + self.drift * step + added_ns)
        self._knots, self._offsets = knots, offsets
