"""A stand-in for MARTe2's stock UDPSender: bare rows, sent whether or not anybody listens."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Self

from ..formats.datagrams.udpsender import RowFormat
from ..signals.layout import Layout
from .batch_sender import Address, BatchSender
from .datagrams import BareRows, Values, columns_of


def packed_row(layout: Layout) -> RowFormat:
    """A row with no padding. Signals named `Time` and `Counter` become its time and counter signals."""
    *offsets, size = accumulate((s.elements * s.dtype.itemsize for s in layout.signals), initial=0)
    indices = {signal.name: index for index, signal in enumerate(layout.signals)}
    return RowFormat(
        layout=layout,
        offsets=tuple(offsets),
        size=size,
        time_signal=indices.get("Time"),
        counter_signal=indices.get("Counter"),
    )


class RowSender:
    """Sends rows of one format from `host` to `target`. Use it as a context manager."""

    def __init__(self, row: RowFormat, target: Address, *, host: str = "127.0.0.1") -> None:
        self.row = row
        self.outlet = BatchSender((host, 0), [target])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.outlet.close()

    def send(self, values: Values, *, order: Sequence[int] | None = None) -> None:
        """Send as many rows as the values fill. `order` lists the datagrams to send, to simulate faults."""
        columns = columns_of(self.row.layout, values)
        index, column = next(iter(columns.items()))
        rows = BareRows(self.row, len(column) // self.row.layout.signals[index].elements)
        rows.write(columns)
        datagrams = rows.frame()
        self.outlet.transmit(datagrams if order is None else datagrams[order])
