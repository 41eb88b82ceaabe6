"""One signal's samples as a script gets them: native values, exact times and explicit gaps."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..bus.errors import Refused
from ..signals.arrays import Array, Ints
from ..signals.batch import Batch, Gap, list_gaps
from ..signals.timeaxis import TimeAxis


@dataclass(frozen=True, eq=False)
class SignalBlock:
    key: str
    unit: str
    values: Array  # in the signal's declared type; rows × elements for an array of channels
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
            is_whole_array = place.element is None and place.signal.has_channels
            values, axis, breaks = batch.column(place._replace(element=0) if is_whole_array else place)
            if is_whole_array:
                values = batch.blocks[place.group].values[place.row].reshape(-1, place.signal.elements)
            gaps = list_gaps(batch.gaps, breaks) if len(breaks) else ()
            yield SignalBlock(f"{source}:{name}", place.signal.unit, place.signal.native(values), gaps, axis)


def side_by_side(key: str, channels: Sequence[SignalBlock]) -> SignalBlock:
    """Join an array's channels into a block of rows × elements. Raises `Refused` if their times differ."""
    first = channels[0]
    if other := next((each for each in channels if not np.array_equal(each.t_ns, first.t_ns)), None):
        raise Refused(f"{first.key} and {other.key} have different rows in this range: read each by itself")
    values = np.stack([each.values for each in channels], axis=1)
    return SignalBlock(key, first.unit, values, first.gaps, first.axis)
