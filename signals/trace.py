"""A trace: one signal over a time range, as a read returns it."""

from typing import Literal

import msgspec

from .arrays import Floats, Ints

MAX_REPLY_POINTS = 2_000_000

Method = Literal["minmax", "lttb"]


class Trace(msgspec.Struct, frozen=True, eq=False):
    t_ns: Ints  # in order
    v: Floats  # physical values
    exact: bool  # these are all the samples that the answering actor knows of in the range
    gaps_ns: Ints  # n × 2: the last sample before each gap and the first after it
    # n × 3, in time order: the stretches (t0, t1) that the answer speaks for, and the width of the
    # min/max cells that each was read from. The width is 0 where every sample was at hand.
    coverage_ns: Ints
