"""A trace: one signal over a time range, as a zoom returns it."""

from typing import Literal

import msgspec
import numpy as np

from .arrays import Floats, Ints
from .coverage import Coverage, is_raw

MAX_REPLY_POINTS = 2_000_000
MAX_REPLY_GAPS = 500_000  # shared equally by the keys of a zoom; more are reported as fewer and wider ones
NO_GAP_TIMES = np.zeros((0, 2), np.int64)

Method = Literal["minmax", "lttb"]


class Trace(msgspec.Struct, frozen=True, eq=False):
    """Points of one signal. Each point is a real sample."""

    t_ns: Ints  # in order
    v: Floats  # physical values
    exact: bool  # the points are every sample that the hub is known to have received in the range
    gaps_ns: Ints  # n × 2: the last sample before each gap and the first after it
    coverage: Coverage = ()  # what the points were read from
    decimated: bool = False  # some raw samples were left out, to keep within the number of points

    @classmethod
    def of(cls, t_ns: Ints, v: Floats, gaps_ns: Ints, coverage: Coverage, decimated: bool) -> "Trace":
        """Make a trace, and work out whether it is exact."""
        return cls(t_ns, v, is_raw(coverage) and not decimated, gaps_ns, coverage, decimated)


def gaps_per_key(keys: int) -> int:
    """Return how many gaps each trace may have in a reply with that many keys."""
    return max(MAX_REPLY_GAPS // max(keys, 1), 1)


EMPTY = Trace(np.zeros(0, np.int64), np.zeros(0), True, NO_GAP_TIMES)
