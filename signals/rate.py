"""Measuring a group's sample rate on the data's own clock, since most sources declare none."""

from collections import deque

from .arrays import Ints
from .timeaxis import SECOND_NS, TimeAxis

_WINDOWS = 5  # of a second or more each


class RateMeter:
    """Gaps are left out, so a pulsed source has the rate within its pulses."""

    def __init__(self) -> None:
        self.intervals = 0  # from one sample to the next, in the current window
        self._span_ns = 0
        self._rates_hz: deque[float] = deque(maxlen=_WINDOWS)

    def add(self, axis: TimeAxis, before_ns: int | None, gaps_ns: Ints) -> bool:
        """Count the samples after the one at `before_ns`, less their gaps. Return whether a window ended."""
        self.intervals += len(axis) - (before_ns is None)
        self._span_ns += axis.last_ns - (axis.first_ns if before_ns is None else before_ns)
        if len(gaps_ns):
            self.intervals -= len(gaps_ns)
            self._span_ns -= int((gaps_ns[:, 1] - gaps_ns[:, 0]).sum())
        if self._span_ns < SECOND_NS or self.intervals <= 0:
            return False
        self._rates_hz.append(self.intervals * SECOND_NS / self._span_ns)
        self.intervals = self._span_ns = 0
        return True

    @property
    def rate_hz(self) -> float:
        """The highest recent rate, since a buffer that is too small loses samples. 0: it is not known."""
        if self._rates_hz:
            return max(self._rates_hz)
        return self.intervals * SECOND_NS / self._span_ns if self._span_ns > 0 else 0.0
