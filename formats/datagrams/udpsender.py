"""The datagram of a stock MARTe2 `UDPSender`: one row of values, with no header to describe it."""

import msgspec
import numpy as np

from ...signals.arrays import Array, Ints
from ...signals.layout import Layout
from .gather import gather_columns, windows

MAX_DATAGRAM_BYTES = 65507


class RowFormat(msgspec.Struct, frozen=True, kw_only=True):
    """Where the signals are in a datagram. Every signal starts at its row's time, whatever its time mode."""

    layout: Layout
    offsets: tuple[int, ...]  # of each signal, in bytes
    size: int  # of a datagram, in bytes; any bytes between the signals are padding
    datagrams_per_row: int = 1  # each writing GAM sends the datagram, and the last one is the row
    stamp_datagram: int = 0  # which of those first has the cycle's counter, or its time if there is none
    time_signal: int | None = None  # indices into the layout's signals
    counter_signal: int | None = None
    time_unit_ns: int = 1000
    learns_time_unit: bool = False  # `time_unit_ns` is only presumed, and the arrivals decide
    counter_step: int | None = None  # what the counter adds in a row that lost nothing; None: it is learned
    unix_time: bool = False  # the time signal counts from 1970, and is published as it is
    timer: str | None = None  # sources with the same name here share a time base

    @property
    def stamp_signal(self) -> int | None:
        """The signal that tells one cycle from the next: the counter, or else the time signal."""
        return self.time_signal if self.counter_signal is None else self.counter_signal

    def scalar(self, buffer: Array, datagrams: Ints, signal: int) -> Array:
        """One scalar signal's value in each of the datagrams that begin at these offsets."""
        return windows(buffer, self.layout.signals[signal].dtype)[datagrams + self.offsets[signal]]

    def stamps(self, buffer: Array, datagrams: Ints) -> Array | None:
        """The values of the `stamp_signal`, if there is one."""
        return None if (signal := self.stamp_signal) is None else self.scalar(buffer, datagrams, signal)


class RowDecoder:
    """Reads datagrams of one format, given where they begin in a buffer."""

    def __init__(self, row: RowFormat) -> None:
        self._row = row
        self._offsets = [np.array(row.offsets)[list(group.members)] for group in row.layout.groups]

    def values(self, buffer: Array, datagrams: Ints) -> list[Array]:
        """One `signals × samples` array for each group."""
        return [
            gather_columns(buffer, datagrams, offsets, group.dtype, group.elements)
            for group, offsets in zip(self._row.layout.groups, self._offsets, strict=True)
        ]
