"""The periods in which faults were active. Only these can explain rows that the network did not lose."""

import contextlib
import time
from enum import Enum, auto
from typing import NamedTuple

SLACK_S = 3.0  # time for a restarted actor to find its sources and catch up, on a busy machine


class FaultKind(Enum):
    SOURCE = auto()  # of the source itself, or of its network
    RECEIVER_DOWN = auto()
    RECEIVER_PAUSED = auto()
    FULL_DISK = auto()
    # These lose no rows. They only leave a backlog, which a receiver takes with it if it ends meanwhile.
    STALLED_DISK = auto()
    BROKER_OUT = auto()
    REGISTRY_OUT = auto()
    RECORDER_OUT = auto()
    HISTORY_OUT = auto()
    STORE_OUT = auto()
    OTHER_OUT = auto()


class Period(NamedTuple):
    began: float  # Unix seconds
    ended: float
    fault_kind: FaultKind


@contextlib.contextmanager
def record_period(periods, *fault_kinds):
    began = time.time()
    yield
    periods += [Period(began, time.time(), fault_kind) for fault_kind in fault_kinds]


def injected_faults_during(periods, t0, t1):
    """Return the kinds of the faults that together cover `t0` to `t1`.

    The set is empty if any part of that time had no fault.
    """
    near = [one for one in periods if one.began - SLACK_S <= t1 and t0 <= one.ended + SLACK_S]
    for period in sorted(near, key=lambda one: one.began):
        if period.began - SLACK_S <= t0:
            t0 = max(t0, period.ended + SLACK_S)
    return {period.fault_kind for period in near} if t0 >= t1 else set()
