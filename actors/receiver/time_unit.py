"""Working out the unit of a time signal from its first rows and their arrivals."""

import numpy as np

from ...signals.arrays import Array, Ints
from ...signals.pace import fitting_unit_ns
from ...signals.timeaxis import SECOND_NS

_SPAN_NS = SECOND_NS // 10  # arrivals over a shorter time say too little
_WAIT_NS = SECOND_NS // 4
_PLAUSIBLE = 30  # rows need not wait while the presumed unit is within this factor of real time
_NARROW_NS_TOLERANCE = 0.1  # 32 bits seldom count nanoseconds, and a burst of microseconds can look like them


class UnitFinder:
    """Presumes `unit_ns` until the rows show another unit, or it is too late to ask them."""

    def __init__(self, unit_ns: int, *, unix_time: bool) -> None:
        self.unit_ns = unit_ns
        self._unix_time = unix_time
        self.is_done = False
        self._passed: tuple[Array, Ints] | None = None  # the first and last of the rows that did not wait

    def must_wait(self, ticks: Array, arrival_ns: Ints, now_ns: int | None) -> bool:
        """Look at the rows not yet published, and return whether they should wait for more.

        Without `now_ns` they never do.
        """
        if self._unix_time:  # the time since 1970 shows the unit at once
            found_ns = fitting_unit_ns(self.unit_ns, float(ticks[-1]) * self.unit_ns / arrival_ns.item(-1))
            self.unit_ns, self.is_done = found_ns or self.unit_ns, found_ns is not None
            return False
        overdue = now_ns is not None and abs(now_ns - arrival_ns.item(0)) > _WAIT_NS
        own_span_ns = arrival_ns.item(-1) - arrival_ns.item(0)
        own_rows_fit = fitting_unit_ns(self.unit_ns, self._pace(ticks, arrival_ns)) == self.unit_ns
        if self._passed and own_span_ns < _SPAN_NS:
            ticks, arrival_ns = np.append(self._passed[0], ticks), np.append(self._passed[1], arrival_ns)
        span_ns = arrival_ns.item(-1) - arrival_ns.item(0)
        if span_ns >= _SPAN_NS and not own_rows_fit:
            # The first rows may have been held up, so the second half is used if it has two rows.
            half = min(int((arrival_ns >= arrival_ns[0] + span_ns // 2).argmax()), len(ticks) - 2)
            half *= arrival_ns.item(-1) - arrival_ns.item(half) > span_ns // 4
            unit_ns = self._fitting_unit_ns(ticks[half:], arrival_ns[half:])
            if unit_ns != self.unit_ns and own_span_ns < _SPAN_NS and now_ns is not None and not overdue:
                return True  # the source may only have paused after its first rows
            self.unit_ns = unit_ns
        self.is_done = overdue or span_ns >= _SPAN_NS
        is_plausible = len(ticks) < 2 or 1 / _PLAUSIBLE < self._pace(ticks, arrival_ns) < _PLAUSIBLE
        if self.is_done or is_plausible or now_ns is None:
            self._passed = ticks[[0, -1]][: len(ticks)], arrival_ns[[0, -1]][: len(ticks)]
            return False
        return True

    def _fitting_unit_ns(self, ticks: Array, arrival_ns: Ints) -> int:
        pace = self._pace(ticks, arrival_ns)
        unit_ns = fitting_unit_ns(self.unit_ns, pace) or self.unit_ns
        is_burst = (
            unit_ns == 1 and ticks.itemsize <= 4 and abs(pace / self.unit_ns - 1) > _NARROW_NS_TOLERANCE
        )
        return self.unit_ns if is_burst else unit_ns

    def _pace(self, ticks: Array, arrival_ns: Ints) -> float:
        with np.errstate(all="ignore"):
            elapsed = float((ticks[-1:] - ticks[:1]).item())  # in the signal's own type, which undoes a wrap
        return elapsed * self.unit_ns / max(arrival_ns.item(-1) - arrival_ns.item(0), 1)
