"""The host's clocks. Actors read them through their link, so that a test can step time."""

import time
from collections.abc import Callable
from typing import NamedTuple


class HostClock(NamedTuple):
    """Any thread may call either function."""

    now: Callable[[], float] = time.monotonic  # seconds for deadlines, like the `now` of an actor's methods
    time_ns: Callable[[], int] = time.time_ns  # Unix nanoseconds
    launched_ns: int = time.time_ns()  # when this process started; restarting an actor does not change it
