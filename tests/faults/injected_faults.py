"""When the hub was kept from its work. Only those periods can excuse a gap of unknown size."""

import contextlib
import time
from enum import Enum, auto
from typing import NamedTuple

SLACK_S = 3.0  # for an actor that is ready to find its sources and catch up, on a busy machine


class FaultKind(Enum):
    RECEIVER_DOWN = auto()
    FULL_DISK = auto()
    OTHER = auto()


class Period(NamedTuple):
    began: float  # Unix seconds
    ended: float
    fault_kind: FaultKind


@contextlib.contextmanager
def noted(periods, fault_kind):
    began = time.time()
    yield
    periods.append(Period(began, time.time(), fault_kind))


def injected_faults_during(periods, t0, t1):
    """Those that lasted from `t0` to `t1` between them. None, if the hub was left in peace meanwhile."""
    near = [one for one in periods if one.began - SLACK_S <= t1 and t0 <= one.ended + SLACK_S]
    for period in sorted(near, key=lambda one: one.began):
        if period.began - SLACK_S <= t0:
            t0 = max(t0, period.ended + SLACK_S)
    return {period.fault_kind for period in near} if t0 >= t1 else set()
