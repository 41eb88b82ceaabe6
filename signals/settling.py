"""Whether the top that a signal rises to is a level, or only how far an unfinished response had got."""

import math

import numpy as np

from .arrays import Floats
from .levels import Levels

# These are shares of the span.
_NEAR_BASE = 0.03
_RINGING = 0.1  # beyond a level
_NEAR_TOP = 0.015
_OVERSHOOT = 0.003
# A top must be held for these shares of a rise. A first-order response has done so after 4.7 time constants.
_HOLD, _HOLD_AFTER_OVERSHOOT = 0.45, 1.0
_SETTLED_SHARE = 0.3  # of the samples past the upper level, after a large overshoot


class Settling:
    """Takes a signal's blocks in turn, and follows it around its first rise from `low` to `high`."""

    def __init__(self, levels: Levels, low: float, high: float) -> None:
        self._levels, self._low, self._high = levels, low, high
        self._was_low = self._has_risen = False
        self._lowest_before, self._highest_before = math.inf, -math.inf
        self._lowest, self._highest, self._last = math.inf, -math.inf, math.nan  # after the rise
        self._near_top = self._above = 0  # samples; the latter are those past `high`

    def take(self, v: Floats) -> None:
        """Add the next block's values."""
        if not self._was_low:
            is_low = v <= self._low
            self._was_low = bool(is_low.any())
            before, v = np.split(v, [is_low.argmax() if self._was_low else len(v)])
            self._highest_before = float(np.fmax.reduce(before, initial=self._highest_before))
        if not self._has_risen:
            is_high = v >= self._high
            self._has_risen = bool(is_high.any())
            before, v = np.split(v, [is_high.argmax() if self._has_risen else len(v)])
            self._lowest_before = float(np.fmin.reduce(before, initial=self._lowest_before))
        if not (finite := np.isfinite(v)).all():
            v = v[finite]
        if len(v):
            self._lowest, self._highest = min(self._lowest, v.min()), max(self._highest, v.max())
            self._last = v[-1]
            self._above += int(np.count_nonzero(v >= self._high))
            top, band = self._levels.top, _NEAR_TOP * self._levels.span + 2 * self._levels.noise
            self._near_top += int(np.count_nonzero(v >= top - band) - np.count_nonzero(v > top + band))

    @property
    def _falls_back(self) -> bool:
        return self._highest - self._last > _OVERSHOOT * self._levels.span + 5 * self._levels.noise

    @property
    def only_rises(self) -> bool:
        """Whether it ends at its highest, and has not been far below that since the rise."""
        return not self._falls_back and self._lowest > self._high - _NEAR_TOP * self._levels.span

    @property
    def undershoots(self) -> bool:
        """Whether it is ever far below its base."""
        margin = _RINGING * self._levels.span + 5 * self._levels.noise
        return min(self._lowest_before, self._lowest) < self._levels.base - margin

    def holds_top(self, rising_samples: float) -> bool:
        """Whether it stays at the top for long enough, given how many samples all of its rises take."""
        is_ringing = self._highest > self._levels.top + _RINGING * self._levels.span
        if is_ringing and self._near_top < _SETTLED_SHARE * self._above:
            return False
        return self._near_top >= rising_samples * (_HOLD if self.only_rises else _HOLD_AFTER_OVERSHOOT)

    def returns(self, jump: float) -> bool:
        """Whether it comes back to its base, or completes a period. Samples may miss a peak by `jump`."""
        if self.undershoots:
            return False
        margin = _NEAR_BASE * self._levels.span + 5 * self._levels.noise + jump
        if abs(self._lowest - self._levels.base) <= margin:
            return True
        return self._levels.base < self._last <= min(self._lowest, self._highest_before) + margin
