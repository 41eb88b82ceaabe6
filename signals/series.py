"""One signal's raw samples, to be read a part at a time, wherever they are."""

import itertools
from collections.abc import Callable, Iterator, Sequence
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
        breaks = np.unique(
            trace.t_ns.searchsorted(trace.gaps_ns[:, 0] + np.diff(trace.gaps_ns)[:, 0] // 2, "right")
        )
        return cls(
            len(trace.v),
            breaks[(breaks > 0) & (breaks < len(trace.v))],
            lambda start, stop: (trace.v[start:stop], Excerpt(trace.v[None, start:stop], axis, start, 1.0)),
        )

    @classmethod
    def chain(cls, links: Sequence["Series"]) -> "Series":
        """One after another, with a break between each two."""
        links = [link for link in links if link.samples] or links[:1]
        if len(links) == 1:
            return links[0]
        *firsts, samples = itertools.accumulate((link.samples for link in links), initial=0)
        placed = list(zip(links, firsts, strict=True))

        def read(start: int, stop: int) -> tuple[Floats, Excerpt]:
            pieces = [
                link.read(max(start - first, 0), min(stop - first, link.samples))
                for link, first in placed
                if first < stop and start < first + link.samples
            ]
            if len(pieces) == 1:
                return pieces[0]
            v = np.concatenate([v for v, _ in pieces])
            axis = TimeAxis(np.concatenate([excerpt.times() for _, excerpt in pieces]))
            return v, Excerpt(v[None], axis, 0, pieces[-1][1].stretch)

        breaks = np.concatenate([np.append(0, link.breaks) + first for link, first in placed])
        return cls(samples, breaks[1:], read)

    def breaks_within(self, start: int, stop: int) -> Ints:
        return self.breaks[slice(*self.breaks.searchsorted([start, stop]))]

    def parts(self) -> Iterator[tuple[int, Floats, Excerpt]]:
        for start in range(0, self.samples, _STEP):
            yield start, *self.read(start, min(start + _STEP, self.samples))
