"""One signal's samples as a script gets them: native values, exact times and explicit gaps."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..signals.arrays import Array, Ints
from ..signals.batch import Batch, Gap, list_gaps
from ..signals.timeaxis import TimeAxis


@dataclass(frozen=True, eq=False)
class SignalBlock:
    key: str
    unit: str
    values: Array  # in the signal's declared type; an array's elements are consecutive samples
    gaps: Sequence[Gap]  # each lies before `values[gap.row]`
    axis: TimeAxis = field(repr=False)

    @cached_property
    def t_ns(self) -> Ints:
        """Each sample's time in Unix nanoseconds."""
        return self.axis.times()

    def __len__(self) -> int:
        return len(self.values)


def blocks_of(source: str, batch: Batch, names: Iterable[str]) -> Iterator[SignalBlock]:
    """A name that this batch's layout lacks gives no block."""
    for name in names:
        if place := batch.layout.locate(name):
            values, axis, breaks = batch.column(place)
            gaps = list_gaps(batch.gaps, breaks) if len(breaks) else ()
            yield SignalBlock(f"{source}:{name}", place.signal.unit, place.signal.native(values), gaps, axis)


def join_blocks(blocks: Sequence[SignalBlock], t0_ns: int, t1_ns: int) -> SignalBlock:
    """One signal's consecutive blocks as one, cut to a range that includes both ends."""
    t_ns = np.concatenate([block.t_ns for block in blocks])
    start, stop = int(t_ns.searchsorted(t0_ns)), int(t_ns.searchsorted(t1_ns, "right"))
    firsts = np.cumsum([0, *map(len, blocks)]).tolist()
    gaps = [
        gap._replace(row=first + gap.row - start)
        for first, block in zip(firsts, blocks, strict=False)
        for gap in block.gaps
        if start <= first + gap.row <= stop
    ]
    values = np.concatenate([block.values for block in blocks])[start:stop]
    return SignalBlock(blocks[-1].key, blocks[-1].unit, values, gaps, TimeAxis(t_ns[start:stop]))
