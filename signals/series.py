"""One signal's raw samples, to be read a part at a time, wherever they are."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .arrays import Floats, Ints
from .timeaxis import TimeAxis
from .trace import Trace
from .track import Excerpt

_STEP = 1 << 17


class Series(NamedTuple):
    samples: int
    breaks: Ints  # the samples that follow a gap
    read: Callable[[int, int], tuple[Floats, Excerpt]]  # physical values, and what times them

    @classmethod
    def of_trace(cls, trace: Trace) -> "Series":
        axis = TimeAxis(trace.t_ns)
        breaks = np.unique(trace.t_ns.searchsorted(trace.gaps_ns.sum(axis=1) // 2, "right"))
        return cls(
            len(trace.v),
            breaks[(breaks > 0) & (breaks < len(trace.v))],
            lambda start, stop: (trace.v[start:stop], Excerpt(trace.v[None, start:stop], axis, start, 1.0)),
        )

    def parts(self) -> Iterator[tuple[int, Floats, Excerpt]]:
        for start in range(0, self.samples, _STEP):
            yield start, *self.read(start, min(start + _STEP, self.samples))
