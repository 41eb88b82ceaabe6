"""Saying in words what is wrong with a source's clock."""

from ...signals.clock import Clock
from ...signals.pace import fitting_unit_ns, unit_name
from ...signals.timeaxis import SECOND_NS
from ...signals.unix_clock import UnixClock

FAR_NS = 5 * SECOND_NS
HOW_TO_RESET = "to start it from the host's clock again, stop the hub and run `streamhub reset-time`"
_SQUEEZED = "its rows come far faster than real time, so their times are squeezed together"


def clock_problem(clock: Clock, unit_ns: int | None) -> str | None:
    """The problem, if there is one. `unit_ns` is the unit of the readings, if `TimeUnit` can change it."""
    if clock.pace is not None:
        if unit_ns and (fitting_ns := fitting_unit_ns(unit_ns, clock.pace)) not in (None, unit_ns):
            given, fitting = unit_name(unit_ns), unit_name(fitting_ns or unit_ns)
            return f"its time signal does not count {given}; TimeUnit = {fitting} fits the arrivals"
        return f"its clock runs at {clock.pace:.2g} times real time"
    if abs(clock.drift_ns) <= FAR_NS:
        return _SQUEEZED if clock.is_squeezed else None
    side = "behind" if clock.drift_ns > 0 else "ahead of"
    problem = f"its time is {_roughly(abs(clock.drift_ns) / SECOND_NS)} {side} the host's clock"
    is_own_time = isinstance(clock, UnixClock) and not clock.is_held
    return problem if is_own_time or clock.drift_ns > 0 else f"{problem}; {HOW_TO_RESET}"


def _roughly(seconds: float) -> str:
    """Two digits, so that the problem's text seldom changes."""
    return f"{float(f'{seconds:.2g}'):.0f} s"
