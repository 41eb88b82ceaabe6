"""How fast a source's clock runs against the host's, and which unit its readings must therefore have."""

from collections import deque

from .timeaxis import SECOND_NS

TIME_UNITS_NS = {"s": 1_000_000_000, "ms": 1_000_000, "us": 1000, "ns": 1}
_TOLERANCE = 0.03  # a clock within this much of real time is healthy
_UNIT_FACTOR = 2.5  # a unit fits if it brings the pace within this factor of real time
_SECONDS = 3


def unit_name(unit_ns: int) -> str:
    return next(name for name, ns in TIME_UNITS_NS.items() if ns == unit_ns)


def fitting_unit_ns(unit_ns: int, pace: float) -> int | None:
    """The unit in which a clock is near real time, if it runs at `pace` when read in `unit_ns`."""
    units = TIME_UNITS_NS.values()
    return next((ns for ns in units if 1 / _UNIT_FACTOR < pace * ns / unit_ns < _UNIT_FACTOR), None)


class PaceMeter:
    """Compares a clock with the arrivals about once a second.

    `pace` is the clock's seconds per real second. It is None unless the last few comparisons all found the
    clock too fast, or all too slow, so one late packet, step or pause does not set it.
    """

    def __init__(self) -> None:
        self.pace: float | None = None
        self._mark: tuple[int, int] | None = None
        self._paces: deque[float] = deque(maxlen=_SECONDS)

    def add(self, reading_ns: int, arrival_ns: int) -> None:
        if self._mark is not None:
            if 0 <= (waited_ns := arrival_ns - self._mark[1]) < SECOND_NS:
                return
            self._paces.append((reading_ns - self._mark[0]) / waited_ns)
            low, high = min(self._paces), max(self._paces)
            is_far = low > 1 + _TOLERANCE or (low > 0 and high < 1 - _TOLERANCE)
            self.pace = (
                sorted(self._paces)[_SECONDS // 2] if is_far and len(self._paces) == _SECONDS else None
            )
        self._mark = reading_ns, arrival_ns
