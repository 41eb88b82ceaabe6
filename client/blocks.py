"""One signal's samples as a script gets them: native values, exact times and explicit gaps."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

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
    """Yield a block for each of the signals `names` that the batch has."""
    for name in names:
        if place := batch.layout.locate(name):
            values, axis, breaks = batch.column(place)
            gaps = list_gaps(batch.gaps, breaks) if len(breaks) else ()
            yield SignalBlock(f"{source}:{name}", place.signal.unit, place.signal.native(values), gaps, axis)
