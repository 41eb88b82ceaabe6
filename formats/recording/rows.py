"""Converts between a batch's `signals × samples` arrays and FileWriter's rows, in a few numpy calls."""

from collections.abc import Collection, Sequence
from functools import cached_property

import msgspec
import numpy as np

from ...signals.arrays import Array, Ints
from ...signals.batch import Batch
from ...signals.layout import Layout, Signal
from .filewriter import row_offsets

_LONG_RUN = 16  # from this many rows, looping along each signal is faster than along each row
_TAKE_BYTES = 1 << 19  # of rows, which stay in the cache while each signal is picked from them
_TABLE_RUN = 4096  # from this many samples of a quantised signal, a look-up table is faster than arithmetic


class ColumnSet:
    """Signals of one type and size that are moved together: some members of a group."""

    def __init__(self, signals: Sequence[Signal], offsets: Sequence[int], row_bytes: int) -> None:
        self.signals = signals
        self.elements = signals[0].elements
        self.dtype = signals[0].dtype
        self._offsets = _index(offsets)
        self._row_bytes = row_bytes
        # Moving values as integers keeps the bits of every NaN.
        self._bits = np.dtype(f"<u{self.dtype.itemsize}")

    def _slots(self, rows: Array) -> Array:
        """`byte offset × row × element`: what a signal would hold if it began at each byte of a row."""
        size = self._bits.itemsize
        shape = (self._row_bytes - size * self.elements + 1, len(rows) // self._row_bytes, self.elements)
        return np.ndarray(shape, self._bits, rows, 0, (1, self._row_bytes, size))

    def put(self, rows: Array, values: Array) -> None:
        """Spread `signal × row × element` over `rows`, which are bytes."""
        slots, bits = self._slots(rows), values.view(self._bits)
        if isinstance(self._offsets, slice) and self.elements == 1 and bits.shape[1] >= _LONG_RUN:
            # An assignment would loop along the output's rows, which are short. A ufunc obeys `order`.
            np.positive(bits, out=slots[self._offsets], order="C")
        else:
            slots[self._offsets] = bits

    def take(self, rows: Array) -> Array:
        """The reverse of `put`, as a new array."""
        slots = self._slots(rows)
        values = np.empty((len(self.signals), *slots.shape[1:]), self._bits)
        step = max(_TAKE_BYTES // self._row_bytes, _LONG_RUN)
        for start in range(0, slots.shape[1], step):
            values[:, start : start + step] = slots[self._offsets, start : start + step]
        return values.view(self.dtype)

    def native(self, sent: Array) -> Array:
        """Convert `signal × row × element` from the wire type to the declared type."""
        if self.signals[0].quant is None:
            return sent
        if sent[0].size < _TABLE_RUN:
            return self._all_ranges.native(sent)
        values = np.empty(sent.shape, self.dtype)
        for table, codes, out in zip(self._tables, sent.view(f"<u{sent.itemsize}"), values, strict=True):
            table.take(codes, out=out, mode="clip")
        return values

    @cached_property
    def _all_ranges(self) -> Signal:
        """One signal whose range is a column of all the ranges, to convert them in one call."""
        low, high = np.array([(s.range_min, s.range_max) for s in self.signals]).T[:, :, None, None]
        return msgspec.structs.replace(self.signals[0], range_min=low, range_max=high)

    @cached_property
    def _tables(self) -> list[Array]:
        wire = self.signals[0].wire_dtype
        codes = np.arange(256**wire.itemsize, dtype=f"<u{wire.itemsize}").view(wire)
        ranges = {(s.range_min, s.range_max): s for s in self.signals}
        tables = {limits: signal.native(codes) for limits, signal in ranges.items()}
        return [tables[s.range_min, s.range_max] for s in self.signals]


class Interleaver:
    """Makes rows of some of a layout's signals, in native types."""

    def __init__(self, layout: Layout, names: Collection[str] | None = None) -> None:
        self.stored = _stored_layout(layout, names)
        *offsets, self.row_bytes = row_offsets(self.stored.signals)
        offset_of = dict(zip(self.stored.places, offsets, strict=True))
        by_kind: dict[tuple[int, str, bool], list[str]] = {}
        for name in offset_of:
            signal, group, _, _ = layout.places[name]
            by_kind.setdefault((group, signal.type, signal.quant is None), []).append(name)
        self._column_sets: list[tuple[int, slice | Ints, ColumnSet]] = []
        for (group, _, _), same in by_kind.items():
            places = [layout.places[name] for name in same]
            columns = ColumnSet([p.signal for p in places], [offset_of[n] for n in same], self.row_bytes)
            self._column_sets.append((group, _index([p.row for p in places]), columns))
        # For each stored group, a group of the source that has its times.
        self.timed_by = [
            layout.places[self.stored.signals[group.members[0]].name].group for group in self.stored.groups
        ]

    def fill(self, rows: Array, batch: Batch, start: int) -> None:
        """Fill the bytes `rows` with the batch's rows from `start` on."""
        taken = slice(start, start + len(rows) // self.row_bytes)
        for group, members, column_set in self._column_sets:
            values = batch.blocks[group].values
            values = values.reshape(len(values), -1, column_set.elements)
            if column_set.elements == 1 or not batch.layout.accumulate:
                column_set.put(rows, column_set.native(values[members, taken]))
                continue
            packets = batch.first_rows.searchsorted(np.arange(taken.start, taken.stop), "right") - 1
            once = column_set.native(values[members, packets[0] : packets[-1] + 1])
            column_set.put(rows, once[:, packets - packets[0]])


def column_sets_of(layout: Layout, names: Collection[str]) -> list[ColumnSet]:
    """Return the column sets that read those signals from rows: one for each group that has any."""
    *offsets, row_bytes = row_offsets(layout.signals)
    wanted = set(names)
    chosen = ([i for i in group.members if layout.signals[i].name in wanted] for group in layout.groups)
    return [
        ColumnSet([layout.signals[i] for i in members], [offsets[i] for i in members], row_bytes)
        for members in chosen
        if members
    ]


def _stored_layout(layout: Layout, names: Collection[str] | None) -> Layout:
    """The chosen signals without their quantisation.

    A time signal that is left out gets an index past the end, so the signals that it timed stay a group.
    """
    wanted = set(layout.places if names is None else names)
    order = sorted(range(len(layout.signals)), key=lambda index: layout.signals[index].name not in wanted)
    moved: dict[int | None, int] = {old: new for new, old in enumerate(order)}
    signals = tuple(
        msgspec.structs.replace(signal, quant=None, time_signal=moved.get(signal.time_signal))
        for signal in layout.signals
        if signal.name in wanted
    )
    return Layout(signals, layout.accumulate)


def _index(positions: Sequence[int]) -> slice | Ints:
    """Return increasing positions as a slice if they are evenly spaced, since a slice gives a view."""
    step = positions[1] - positions[0] if len(positions) > 1 else 1
    even = range(positions[0], positions[-1] + 1, step)
    return slice(even.start, even.stop, step) if list(even) == list(positions) else np.array(positions)
