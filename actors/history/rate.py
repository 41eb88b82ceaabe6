"""A group's sample rate on the data's own clock. Most sources declare none."""

from collections import deque

from ...signals.timeaxis import SECOND_NS

_WINDOWS = 5


class RateMeter:
    """It leaves gaps out, so a pulsed source has the rate of its pulses and not one that swings."""

    def __init__(self) -> None:
        self._steps = 0  # from one sample to the next
        self._span_ns = 0
        self._rates_hz: deque[float] = deque(maxlen=_WINDOWS)

    def add(self, steps: int, span_ns: int) -> bool:
        """Say whether that made a new measurement."""
        self._steps += steps
        self._span_ns += span_ns
        if self._span_ns < SECOND_NS or self._steps <= 0:
            return False
        self._rates_hz.append(self._steps * SECOND_NS / self._span_ns)
        self._steps = self._span_ns = 0
        return True

    @property
    def rate_hz(self) -> float:
        """Quick to rise, as a file that is too small loses samples, and slow to fall."""
        if self._rates_hz:
            return max(self._rates_hz)
        return max(self._steps, 1) * SECOND_NS / (self._span_ns or SECOND_NS)
