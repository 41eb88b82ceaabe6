"""A source's clock that needs no conversion, for `TimeBase = unix`."""

import numpy as np

from .arrays import Ints
from .clock import STEP_LIMIT_NS, Clock
from .ticks import differences


class UnixClock(Clock):
    """A clock that reads Unix time already, as from PTP. Its readings are published as they are.

    Only a reading that jumps ahead of the arrivals is held back, until the next one confirms the jump.
    """

    def __init__(self, after_ns: int = 0) -> None:
        super().__init__(after_ns)
        self.is_held = False  # the last reading was earlier than a time that had been published
        self._offsets_ns: Ints | None = None  # reading minus arrival, of the last two packets

    def times(self, readings_ns: Ints, arrival_ns: Ints) -> Ints:
        offsets_ns = readings_ns - arrival_ns
        known = np.append(offsets_ns[[0, 0]] if self._offsets_ns is None else self._offsets_ns, offsets_ns)
        usual_ns = np.maximum(known[:-2], known[1:-1])
        jumped = offsets_ns - usual_ns > STEP_LIMIT_NS
        jumped[:-1] &= offsets_ns[1:] - usual_ns[:-1] <= STEP_LIMIT_NS
        times = np.maximum.accumulate(np.where(jumped, arrival_ns + usual_ns, readings_ns))
        np.maximum(times, self.last_ns, out=times)
        self.rewinds += int(np.count_nonzero(differences(readings_ns, self._reading_ns) < 0))
        self._offsets_ns, self._reading_ns, self.last_ns = known[-2:], readings_ns.item(-1), times.item(-1)
        self.is_held = self.last_ns > self._reading_ns
        self.drift_ns = arrival_ns.item(-1) - self.last_ns
        self._meter.add(self._reading_ns, arrival_ns.item(-1))
        return times
