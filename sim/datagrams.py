"""Encoding many messages at once, as tables of bytes with a row each, so that no code runs per packet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..formats.datagrams import udps
from ..formats.datagrams.udpsender import RowFormat
from ..signals.arrays import Array, Floats, Ints
from ..signals.layout import Layout, Signal

# Each signal's values as sent, through all the messages: by name (the others are 0), or in layout order.
Values = Mapping[str, ArrayLike] | Sequence[ArrayLike] | Array


@dataclass(frozen=True, eq=False)
class DatagramTable:
    """Datagrams to send. Index it to drop, swap or repeat them: `datagrams[[0, 3, 2, 2]]`."""

    table: Array  # datagrams × bytes, padded to the longest
    sizes: Ints
    message: Ints  # which message each belongs to, from 0

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, which: slice | Sequence[int] | Array) -> "DatagramTable":
        which = which if isinstance(which, slice) else np.arange(len(self))[np.s_[which,]]
        return DatagramTable(np.ascontiguousarray(self.table[which]), self.sizes[which], self.message[which])

    def tolist(self) -> list[bytes]:
        return [row[:size].tobytes() for row, size in zip(self.table, self.sizes, strict=True)]

    def stamp(self, counters: Ints, hrt: Array) -> None:
        """Give UDPS messages their counters and clock readings."""
        headers = _field(self.table, 0, udps.HEADER)[:, 0]
        headers["counter"] = counters[self.message] % udps.COUNTER_MODULUS
        firsts = slice(None) if len(hrt) == len(self) else headers["fragment"] == 0
        _field(self.table, udps.HEADER_BYTES, udps.DataFormat.HRT)[firsts, 0] = hrt


def _field(table: Array, offset: int, dtype: np.dtype, count: int = 1) -> Array:
    return table[:, offset : offset + count * dtype.itemsize].view(dtype)


def columns_of(layout: Layout, values: Values) -> dict[int, Array]:
    """The given values by signal index, flat and in their wire types."""
    if isinstance(values, Mapping):
        indices = {signal.name: index for index, signal in enumerate(layout.signals)}
        given = [(indices[name], column) for name, column in values.items()]
    else:
        given = zip(range(len(layout.signals)), values, strict=True)
    return {index: np.asarray(column, layout.signals[index].wire_dtype).ravel() for index, column in given}


def quantise(signal: Signal, physical: Array) -> Array:
    """Physical values as they are sent: the inverse of `Signal.physical`."""
    if signal.quant is None:
        return physical.astype(signal.dtype)
    full = np.iinfo(signal.wire_dtype).max
    fraction: Floats = ((physical - signal.range_min) / (signal.range_max - signal.range_min)).clip(0, 1)
    steps = fraction * full if signal.wire_dtype.kind == "u" else fraction * 2 * full - full
    return np.rint(steps).astype(signal.wire_dtype)


class Payloads:
    """UDPS DATA payloads of one layout. `rows` holds each one's numSamples."""

    def __init__(self, layout: Layout, rows: Ints) -> None:
        data = udps.DataFormat(layout)
        self._layout, self._rows = layout, rows
        self._sizes = data.fixed_bytes + rows * data.row_bytes
        self._table = np.zeros((len(rows), self._sizes.max()), np.uint8)
        if layout.accumulate:
            _field(self._table, data.HRT.itemsize, data.ROWS)[:, 0] = rows
        self._offsets = {count: data.offsets(count) for count in np.unique(rows).tolist()}

    def write(self, columns: Mapping[int, Array]) -> None:
        for index, column in columns.items():
            signal = self._layout.signals[index]
            counts = self._rows if signal.elements == 1 else np.full(len(self._rows), signal.elements)
            if len(column) != counts.sum():
                raise ValueError(f"{signal.name!r} needs {counts.sum()} values, not {len(column)}")
            for rows, offsets in self._offsets.items():
                count = rows if signal.elements == 1 else signal.elements
                field = _field(self._table, offsets[index], signal.wire_dtype, count)
                if len(self._offsets) == 1:
                    field[:] = column.reshape(-1, count)
                else:
                    chosen = self._rows == rows
                    field[chosen] = column[(counts.cumsum() - counts)[chosen, None] + np.arange(count)]

    def frame(self, fragment_bytes: int) -> DatagramTable:
        """Split the payloads into datagrams with headers. Call `stamp` on the result before sending it."""
        least, limit = udps.DataFormat.HRT.itemsize, udps.MAX_PAYLOAD_BYTES
        if not least <= fragment_bytes <= limit:
            raise ValueError(f"a fragment holds {least} to {limit} bytes, not {fragment_bytes}")
        messages, longest = self._table.shape
        width, most = min(fragment_bytes, longest), len(udps.fragment_sizes(longest, fragment_bytes))
        cube = np.zeros((messages, most, udps.HEADER_BYTES + width), np.uint8)
        whole, rest = divmod(longest, width)
        cube[:, :whole, -width:] = self._table[:, : whole * width].reshape(messages, whole, width)
        cube[:, -1, udps.HEADER_BYTES : udps.HEADER_BYTES + rest] = self._table[:, whole * width :]
        table = cube.reshape(messages * most, -1)
        message, fragment = np.divmod(np.arange(len(table)), most)
        sizes = np.minimum(self._sizes[message] - fragment * width, width)
        headers = _field(table, 0, udps.HEADER)[:, 0]
        headers["magic"], headers["kind"], headers["size"] = udps.MAGIC, udps.Kind.DATA, sizes
        headers["fragment"], headers["fragments"] = fragment, -(-self._sizes[message] // width)
        datagrams = DatagramTable(table, sizes + udps.HEADER_BYTES, message)
        return datagrams if sizes.min() > 0 else datagrams[sizes > 0]


class BareRows:
    """The rows of a stock UDPSender."""

    def __init__(self, row: RowFormat, count: int) -> None:
        self._row = row
        self._table = np.zeros((count, row.size), np.uint8)

    def write(self, columns: Mapping[int, Array]) -> None:
        for index, column in columns.items():
            signal = self._row.layout.signals[index]
            field = _field(self._table, self._row.offsets[index], signal.wire_dtype, signal.elements)
            field[:] = column.reshape(field.shape)

    def frame(self) -> DatagramTable:
        count, copies = len(self._table), self._row.datagrams_per_row
        rows = DatagramTable(self._table, np.full(count, self._row.size), np.arange(count))
        return rows if copies == 1 else rows[rows.message.repeat(copies)]
