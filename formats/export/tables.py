"""Recordings and history as tables, the common form from which every export is written."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...signals.arrays import Array, Ints
from ...signals.batch import Batch, Cause, Gap
from ...signals.layout import Layout, Place, Signal, split_key
from ...signals.timeaxis import SECOND_NS
from ..history.reader import HistoryFile
from ..history.shist import to_nanoseconds
from ..recording.reader import Recording
from ..recording.recorded_file import RecordedFile, packet_times, row_times, sample_times, signal_shape
from ..recording.rows import column_sets_of

TIME = np.dtype("<i8")

# Parts are small enough for the CPU's cache, yet each column's share is worth a system call.
_PART_BYTES = 4 << 20
_COLUMN_BYTES = 32 << 10
_MAX_PART_BYTES = 30 << 20  # malloc maps fresh pages for anything from 32 MiB on


class TimeLimits(NamedTuple):
    """The times to export, both included."""

    t0_ns: int = -(1 << 63)
    t1_ns: int = (1 << 63) - 1


class Column(NamedTuple):
    name: str
    dtype: np.dtype
    shape: tuple[int, ...] = ()
    unit: str = ""
    # For a signal, the columns with its times, or with each row's start and span. None for a time column.
    times: tuple[int, ...] | None = None
    channels: bool = False  # each element is a signal, and its one time column has a time for each row


class TablePart(NamedTuple):
    """Consecutive rows. `read`, which any thread may call, yields each column's index and values."""

    rows: int
    read: Callable[[], Iterator[tuple[int, Array]]]


class Table(NamedTuple):
    source: str
    notes: dict[str, str | bool]  # about the whole table
    columns: list[Column]  # the first has each row's time, or with no clock, its number
    rows: int
    gaps: list[Gap]
    parts: Callable[[], Iterator[TablePart]]  # history that is being overwritten may give fewer rows
    history: bool = False

    @property
    def signals(self) -> list[int]:
        return [index for index, column in enumerate(self.columns) if column.times is not None]


def history_table(file: HistoryFile, limits: TimeLimits) -> Table:
    """A history file's points within `limits`."""
    chunks = partial(file.chunks, limits.t0_ns / SECOND_NS, limits.t1_ns / SECOND_NS)
    gaps_ns = to_nanoseconds(file.gaps.ravel()).reshape(-1, 2)
    gaps_ns = gaps_ns[(gaps_ns[:, 1] >= limits.t0_ns) & (gaps_ns[:, 0] <= limits.t1_ns)]
    rows, gap_rows = 0, np.zeros(len(gaps_ns), np.int64)
    for points in chunks():
        rows += len(points.t)
        gap_rows += points.t_ns.searchsorted(gaps_ns[:, 0], "right")
    gaps = [
        Gap(row, None, None, t0_ns, t1_ns, Cause.SILENCE)
        for row, (t0_ns, t1_ns) in zip(gap_rows.tolist(), gaps_ns.tolist(), strict=True)
    ]

    def parts() -> Iterator[TablePart]:
        for points in chunks():
            yield TablePart(len(points.t), partial(enumerate, (points.t_ns, points.v)))

    source, name = split_key(file.key)
    columns = [Column("time_ns", TIME), Column(name or file.path.stem, np.dtype("<f8"), (), "", (0,))]
    return Table(source, {"clock": "unix", "exact": file.exact}, columns, rows, gaps, parts, history=True)


def recording_table(recording: Recording, names: Sequence[str], limits: TimeLimits) -> Table:
    """The named signals and `name[i]` elements within `limits`, in the order of the one layout."""
    reader = _RecordingReader(recording, names)
    start, stop = (0, recording.rows) if limits == TimeLimits() else _rows_within(recording, limits)
    gaps = [
        gap._replace(row=gap.row - start)
        for gap in recording.gaps
        if start <= gap.row <= stop and gap.t1_ns >= limits.t0_ns and gap.t0_ns <= limits.t1_ns
    ]
    exact = all(file.timed_rows == file.rows for file in recording.files if file.clock == "unix")
    notes: dict[str, str | bool] = {"clock": recording.clock, "label": recording.label, "exact": exact}
    parts = partial(reader.parts, start, stop)
    return Table(source_name(recording), notes, reader.columns, stop - start, gaps, parts)


def source_name(recording: Recording) -> str:
    """The recording's source, or else the name of its first file."""
    return recording.source or recording.files[0].path.stem


def _rows_within(recording: Recording, limits: TimeLimits) -> tuple[int, int]:
    start = stop = 0
    for file in recording.files:
        for first, timing in file.timings():
            if not (rows := min(timing.rows, file.rows - first)):
                continue
            ends_ns = [timing.packets["time_ns"][-1], *(block.axis.last_ns for block in timing.blocks)]
            if max(ends_ns) < limits.t0_ns:
                start, stop = start + rows, stop + rows
                continue
            times_ns = row_times(timing)[:rows]
            start += int(times_ns.searchsorted(limits.t0_ns))
            stop += int(times_ns.searchsorted(limits.t1_ns, "right"))
            if times_ns[-1] > limits.t1_ns:
                return start, stop
    return start, stop


class _RecordingReader:
    def __init__(self, recording: Recording, names: Sequence[str]) -> None:
        self._recording = recording
        self._layout = recording.files[-1].layout  # it has the units that were added during the run
        self._has_clock = recording.clock != "none"
        self.columns = [Column("time_ns", TIME) if self._has_clock else Column("row", TIME)]
        self._group_times: dict[int, tuple[int, ...]] = {}
        self._packet_times = 0  # the column with them, which is the first unless packets have several rows
        # For each signal, its columns and the element that each holds, or None for all of them.
        self._columns_of: dict[str, list[tuple[int, int | None]]] = {}
        for name, (signal, group, _, element) in _in_layout_order(self._layout, names):
            if element is not None or signal.has_channels:
                times = (self._add_packet_time_column(),)
            elif (times := self._group_times.get(group)) is None:
                times = self._group_times[group] = self._add_time_columns(signal)
            shape = signal_shape(signal) if element is None else ()
            self._columns_of.setdefault(signal.name, []).append((len(self.columns), element))
            self.columns.append(
                Column(name, signal.dtype, shape, signal.unit, times, bool(shape) and signal.has_channels)
            )
        self._column_sets = column_sets_of(self._layout, self._columns_of)

    def _add_packet_time_column(self) -> int:
        if self._has_clock and self._layout.accumulate and not self._packet_times:
            self._packet_times = len(self.columns)
            self.columns.append(Column("packet.time_ns", TIME))
        return self._packet_times

    def _add_time_columns(self, signal: Signal) -> tuple[int, ...]:
        if not self._has_clock or (signal.elements == 1 and self._has_row_time(signal)):
            return (0,)
        if signal.elements > 1 and all(file.evenly_timed(signal.name) for file in self._recording.files):
            added = [Column(f"{signal.name}.start_ns", TIME), Column(f"{signal.name}.span_ns", TIME)]
        else:
            added = [Column(f"{signal.name}.time_ns", TIME, signal_shape(signal))]
        self.columns += added
        return tuple(range(len(self.columns) - len(added), len(self.columns)))

    def _has_row_time(self, scalar: Signal) -> bool:
        if not self._layout.accumulate:
            return scalar.time_mode == "PACKET"
        return _timing_of(scalar) == _timing_of(next(s for s in self._layout.signals if s.elements == 1))

    def parts(self, start: int, stop: int) -> Iterator[TablePart]:
        part_bytes = min(max(_PART_BYTES, _COLUMN_BYTES * len(self.columns)), _MAX_PART_BYTES)
        for file in self._recording.files:
            for first, timing in file.timings(start, part_bytes) if start < file.rows else ():
                if first >= stop:
                    return
                taken = slice(max(start - first, 0), min(timing.rows, stop - first, file.rows - first))
                if taken.start < taken.stop:
                    yield TablePart(taken.stop - taken.start, partial(self._read, file, first, timing, taken))
            start, stop = max(start - file.rows, 0), stop - file.rows

    def _read(
        self, file: RecordedFile, first: int, timing: Batch, taken: slice
    ) -> Iterator[tuple[int, Array]]:
        start, stop = first + taken.start, first + taken.stop
        yield 0, row_times(timing)[taken] if self._has_clock else np.arange(start, stop)
        if self._packet_times:
            yield self._packet_times, packet_times(timing)[taken]
        for group, columns in self._group_times.items():
            if columns != (0,):
                is_even = len(columns) > 1
                arrays = _starts_and_spans(timing, group) if is_even else [sample_times(timing, group)]
                yield from zip(columns, (array[taken] for array in arrays), strict=True)
        rows = file.map_rows(start, stop)
        for column_set in self._column_sets:
            for signal, values in zip(column_set.signals, column_set.take(rows), strict=True):
                for column, element in self._columns_of[signal.name]:
                    yield column, values if element is None else values[:, element]


def _in_layout_order(layout: Layout, names: Sequence[str]) -> list[tuple[str, Place]]:
    """Each name once, with its place. An array comes before its elements."""
    order = {name: index for index, name in enumerate(layout.places)}
    places = {name: place for name in names if (place := layout.locate(name))}
    return sorted(
        places.items(),
        key=lambda each: (order[each[1].signal.name], -1 if each[1].element is None else each[1].element),
    )


def _starts_and_spans(timing: Batch, group: int) -> list[Ints]:
    axis = timing.blocks[group].axis
    assert axis.span_ns is not None
    return [array.repeat(timing.packets["rows"]) for array in (axis.start_ns, axis.span_ns)]


def _timing_of(signal: Signal) -> tuple[object, ...]:
    mode = signal.time_mode
    return () if mode == "PACKET" else (mode, signal.sampling_rate, signal.time_signal)


def cause_name(table: Table, gap: Gap) -> str:
    """The name of a gap's cause, which history does not store."""
    return "unknown" if table.history else gap.cause.name.lower()
