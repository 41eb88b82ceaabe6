"""Reading one FileWriter file, with its sidecar if it has one."""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import numpy as np

from ...signals.arrays import Array, Ints
from ...signals.batch import NO_GAPS, Batch, Block, Cause, Gap, concat_batches, list_gaps
from ...signals.layout import Layout, Signal, distinct_names
from ...signals.timeaxis import TimeAxis
from . import sidecar
from .counter_gaps import counter_gaps, learn_step
from .filewriter import BadRecording, CutHeader, header_bytes, read_header, row_offsets
from .row_bytes import read_bytes
from .rows import ColumnSet, column_sets_of
from .sidecar import Origin, sidecar_path

BATCH_BYTES = 1 << 22
NOMINAL_CYCLE_NS = 1_000_000  # assumed between rows that have no timestamps

# The origin of the times: Unix time, a MARTe2 application's `Time` signal, or nominal cycles.
Clock = Literal["unix", "application", "none"]


class _SidecarSummary(NamedTuple):
    rows: int  # that the sidecar describes
    seek_points: list[tuple[int, int]]  # (first row, offset in the sidecar) of a chunk every so often
    gaps: list[Gap]
    uneven: set[int]  # the groups that have a time for each sample, not a start and a span for each packet
    ends: tuple[sidecar.Chunk, ...]  # the first and the last chunk with rows, if there is one


class RecordedFile:
    """The whole rows that a file held when opened. It keeps no descriptor. Raises `BadRecording`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                signals = self._read_signals(file)
                self._size = os.fstat(file.fileno()).st_size
            heading = self._read_heading(signals)
        except BadRecording as error:
            raise type(error)(f"{path}: {error}") from None
        self.layout = heading.layout if heading else Layout(signals)
        self.origin = heading.origin if heading else Origin()
        *offsets, self.row_bytes = row_offsets(signals)
        self._offsets = dict(zip(self.layout.places, offsets, strict=True))
        self.header_bytes = header_bytes(len(signals))
        self.rows, self.partial_row_bytes = divmod(max(self._size - self.header_bytes, 0), self.row_bytes)
        self._time_signal = next((s.name for s in self.layout.signals if _is_time_signal(s)), None)
        self._counter_signal = next((s.name for s in self.layout.signals if _is_counter_signal(s)), None)
        self.clock: Clock = "unix" if heading else "application" if self._time_signal else "none"

    def _read_signals(self, file: BinaryIO) -> tuple[Signal, ...]:
        """Read the header. If it is cut although the file had rows, the sidecar still has the signals."""
        try:
            return read_header(file)
        except CutHeader:
            with suppress(FileNotFoundError), sidecar_path(self.path).open("rb") as chunks:
                heading = sidecar.read_heading(chunks)
                if heading and any(chunk.rows for chunk in sidecar.read_chunks(chunks)):
                    return heading.layout.signals
            raise

    def _read_heading(self, signals: tuple[Signal, ...]) -> sidecar.Heading | None:
        with suppress(FileNotFoundError), sidecar_path(self.path).open("rb") as file:
            heading = sidecar.read_heading(file)
            if heading and not _describes(heading.layout, signals):
                raise BadRecording(f"{sidecar_path(self.path).name} describes other signals")
            return heading
        return None

    def __getitem__(self, name: str) -> Array:
        """A signal as a read-only, memory-mapped array of `rows × its shape`."""
        signal = self.layout.places[name].signal
        start = self._offsets[name]
        rows = self.map_rows(0, self.rows).reshape(self.rows, self.row_bytes)
        values = rows[:, start : start + signal.elements * signal.dtype.itemsize].view(signal.dtype)
        return values.reshape(self.rows, *signal_shape(signal))

    @cached_property
    def gaps(self) -> list[Gap]:
        """Those in the sidecar or, in a file without one, the jumps of its `Counter` signal."""
        if self.clock == "unix" or self._counter_signal is None:
            return self._summary.gaps
        return [gap for row, timing in self.timings() if len(timing.gaps) for gap in _gaps(timing, row)]

    def cut_end(self) -> Gap | None:
        """Return the gap after its last row, if it has been cut short. One that is being written has none."""
        if self.clock != "unix":
            if not self.partial_row_bytes:
                return None
            last_ns = max((int(row_times(timing)[-1]) for _, timing in self.timings()), default=0)
            return Gap(self.rows, None, None, last_ns, last_ns, Cause.DISK)
        row, offset = self._summary.seek_points[-1]
        with sidecar.open_chunks(self.path, offset) as file:
            if sidecar.is_being_written(file) or self.path.stat().st_size != self._size:
                return None
            t0_ns = t1_ns = self.origin.run
            for chunk in sidecar.read_chunks(file):
                if chunk.rows and row + chunk.rows >= self.rows:
                    times_ns = row_times(sidecar.decode_timing(chunk, self.layout))
                    t0_ns = int(times_ns[max(self.rows - row - 1, 0)]) if row < max(self.rows, 1) else t0_ns
                    t1_ns = int(times_ns[-1])
                row, offset = row + chunk.rows, file.tell()
            is_whole = offset == file.seek(0, os.SEEK_END)
        if row > self.rows or (row == self.rows and not is_whole):
            return Gap(self.rows, row - self.rows if is_whole else None, None, t0_ns, t1_ns, Cause.DISK)
        return None

    @property
    def timed_rows(self) -> int:
        """How many rows the sidecar has times for. If it is truncated, later rows get estimated times."""
        return min(self._summary.rows, self.rows)

    def evenly_timed(self, name: str) -> bool:
        """Whether the elements of this array are evenly spaced in every row."""
        return self.layout.places[name].group not in self._summary.uneven

    @cached_property
    def _summary(self) -> _SidecarSummary:
        row, seek_points, gaps, uneven, ends = 0, [], [], set(), ()
        if self.clock != "unix":
            return _SidecarSummary(row, seek_points, gaps, uneven, ends)
        with sidecar.open_chunks(self.path) as file:
            seek_points.append((0, file.tell()))
            for chunk in sidecar.read_chunks(file):
                if chunk.gaps:
                    found = _gaps(sidecar.decode_timing(chunk, self.layout), row)
                    gaps += [gap for gap in found if gap.row < self.rows or row + chunk.rows <= self.rows]
                if chunk.rows:
                    uneven.update(group for group, count in enumerate(chunk.columns[4::3]) if count is None)
                    ends = ends[0] if ends else chunk, chunk
                row += chunk.rows
                if row > self.rows:
                    break
                if chunk.rows and file.tell() - seek_points[-1][1] > 1 << 16:
                    seek_points.append((row, file.tell()))
        return _SidecarSummary(row, seek_points, gaps, uneven, ends)

    def timings(self, start: int = 0, max_bytes: int = BATCH_BYTES) -> Iterator[tuple[int, Batch]]:
        """Yield batches without values, each after its first row's index, from row `start` or earlier.

        Each describes about `max_bytes` of rows. In a truncated file, the last packet may lack some rows.
        """
        max_rows = max(max_bytes // self.row_bytes, 1)
        if self.clock == "unix":
            seek_points = self._summary.seek_points if start else [(0, 0)]
            row, offset = seek_points[bisect_right(seek_points, (start, 1 << 63)) - 1]
            timings = _regroup(self._sidecar_timings(row, offset, max_rows), max_rows)
        else:
            row, timings = 0, self._with_counter_gaps(self._inferred_timings(max_rows))
        for timing in timings:
            yield row, timing
            row += timing.rows

    def _sidecar_timings(self, row: int, offset: int, max_rows: int) -> Iterator[Batch]:
        last_ns, cycle_ns = self.origin.run, NOMINAL_CYCLE_NS
        with sidecar.open_chunks(self.path, offset) as file:
            for chunk in sidecar.read_chunks(file):
                timing = sidecar.decode_timing(chunk, self.layout)
                if row + chunk.rows > self.rows:
                    if row < self.rows:
                        yield timing.cut(0, int(timing.first_rows.searchsorted(self.rows - row)))
                    return
                yield timing
                row += chunk.rows
        if row < self.rows and self._summary.ends:  # extrapolate at the mean interval of the timed rows
            head, tail = (sidecar.decode_timing(chunk, self.layout) for chunk in self._summary.ends)
            last_ns = max(block.axis.last_ns for block in tail.blocks)
            cycle_ns = max(last_ns - int(row_times(head)[0]), 0) // max(row - 1, 1)
        for first in range(row, self.rows, max_rows):
            cycles = np.arange(first, min(first + max_rows, self.rows)) - row + 1
            yield self._even_timing(last_ns + cycles * cycle_ns, cycle_ns)

    def _inferred_timings(self, max_rows: int) -> Iterator[Batch]:
        """Time rows by the application's microsecond counter, which wraps at 32 bits and can restart."""
        elapsed_ns, previous = 0, None
        for first in range(0, self.rows, max_rows):
            if self._time_signal is None:
                rows = np.arange(first, min(first + max_rows, self.rows))
                yield self._even_timing(rows * NOMINAL_CYCLE_NS, NOMINAL_CYCLE_NS)
                continue
            ticks = np.array(self[self._time_signal][first : first + max_rows])
            if previous is None:
                elapsed_ns, previous = int(ticks[0]) % (1 << 32) * 1000, ticks[:1]
            steps_ns = np.diff(ticks, prepend=previous).view("<i4").clip(0).astype(np.int64) * 1000
            times_ns = elapsed_ns + steps_ns.cumsum()
            yield self._even_timing(times_ns, int(np.median(steps_ns[-99:])))
            elapsed_ns, previous = int(times_ns[-1]), ticks[-1:]

    def _with_counter_gaps(self, timings: Iterator[Batch]) -> Iterator[Batch]:
        if (name := self._counter_signal) is None:
            yield from timings
            return
        row, before_ns = 0, np.zeros(0, np.int64)  # the time of the row before each timing
        for timing in timings:
            times_ns = np.append(before_ns, timing.packets["time_ns"])
            counters = np.array(self[name][row - len(before_ns) : row + timing.rows])
            gaps = counter_gaps(counters, times_ns, self._counter_step, has_clock=self.clock == "application")
            gaps["packet"] -= len(before_ns)
            yield Batch(self.layout, timing.packets, timing.blocks, gaps)
            row, before_ns = row + timing.rows, times_ns[-1:]

    @cached_property
    def _counter_step(self) -> int:
        name, rows = self._counter_signal or "", max(BATCH_BYTES // self.row_bytes, 1)
        return learn_step(
            np.array(self[name][first : first + rows + 1]) for first in range(0, self.rows, rows)
        )

    def _even_timing(self, times_ns: Ints, cycle_ns: int) -> Batch:
        """Make a timing with one row per packet, in which an array lasts one cycle from its row's time."""
        spans_ns = np.diff(times_ns, append=times_ns[-1] + cycle_ns).clip(0, cycle_ns)
        axes = [
            TimeAxis(times_ns, spans_ns, np.full(len(times_ns), group.elements))
            if group.elements > 1
            else TimeAxis(times_ns)
            for group in self.layout.groups
        ]
        blocks = [Block(np.empty((0, len(axis))), axis) for axis in axes]
        return Batch(self.layout, sidecar.packet_table(times_ns, 1), blocks, NO_GAPS)

    def map_rows(self, start: int, stop: int) -> Array:
        """Map rows as bytes. The mapping ends with the array, so a scan leaves nothing resident."""
        offset = self.header_bytes + start * self.row_bytes
        return map_bytes(self.path, offset, (stop - start) * self.row_bytes)

    def batches(self, max_bytes: int = BATCH_BYTES) -> Iterator[Batch]:
        """Yield the whole packets with their native values, times and gaps, about `max_bytes` at a time."""
        for row, timing in self.timings(0, max_bytes):
            yield self.with_values(row, self.whole_packets(row, timing))

    def whole_packets(self, row: int, timing: Batch) -> Batch:
        """Return the packets of a timing, which begins at `row`, whose rows are all in the file."""
        if row + timing.rows <= self.rows:
            return timing
        return timing.cut(0, int(timing.first_rows.searchsorted(self.rows - row, "right")) - 1)

    def with_values(self, row: int, timing: Batch) -> Batch:
        """Return a timing, which begins at `row`, with its native values filled in."""
        rows = read_bytes(self.path, self.header_bytes + row * self.row_bytes, timing.rows * self.row_bytes)
        blocks = []
        for column_set, block in zip(self._column_sets, timing.blocks, strict=True):
            values = column_set.take(rows)
            if column_set.elements > 1 and self.layout.accumulate:
                values = values[:, timing.first_rows[:-1]]
            blocks.append(Block(values.reshape(len(values), len(block.axis)), block.axis, block.stretch))
        return Batch(self.layout, timing.packets, blocks, timing.gaps)

    @cached_property
    def _column_sets(self) -> list[ColumnSet]:
        return column_sets_of(self.layout, self.layout.places)


def map_bytes(path: Path, offset: int, size: int) -> Array:
    """Map a part of a file for reading. Raises `OSError`, also if the file is shorter."""
    try:
        return np.memmap(os.fspath(path), np.uint8, "r", offset, size) if size else np.zeros(0, np.uint8)
    except ValueError as error:
        raise FileNotFoundError(f"{path} has been cut short") from error


def signal_shape(signal: Signal) -> tuple[int, ...]:
    """Return the shape of a signal's value in one row. As in FileWriter, one element is a scalar."""
    return signal.shape if signal.elements > 1 else ()


def row_times(timing: Batch) -> Ints:
    """Each row's time: its packet's, or in ACCUMULATE mode that of the first scalar in it."""
    if timing.layout.accumulate:
        for group, block in zip(timing.layout.groups, timing.blocks, strict=True):
            if group.elements == 1:
                return block.axis.times()
    return packet_times(timing)


def packet_times(timing: Batch) -> Ints:
    """For each row, the time of its packet, which is the time of its channels."""
    times_ns = timing.packets["time_ns"]
    return (
        times_ns.repeat(timing.packets["rows"])
        if timing.layout.accumulate
        else np.ascontiguousarray(times_ns)
    )


def sample_times(timing: Batch, group: int) -> Ints:
    """Return a group's times as `rows × elements`, repeated wherever an array repeats in a packet."""
    elements = timing.layout.groups[group].elements
    times_ns = timing.blocks[group].axis.times().reshape(-1, elements)
    repeated = elements > 1 and timing.layout.accumulate
    return times_ns.repeat(timing.packets["rows"], axis=0) if repeated else times_ns


def _regroup(timings: Iterable[Batch], max_rows: int) -> Iterator[Batch]:
    """Join small batches and split large ones, between packets."""
    pending: list[Batch] = []
    rows = 0
    for timing in timings:
        while rows + timing.rows > max_rows and (rows or len(timing.packets) > 1):
            if not rows:
                fitting = max(int(timing.first_rows.searchsorted(max_rows, "right")) - 1, 1)
                pending.append(timing.cut(0, fitting))
                timing = timing.cut(fitting, len(timing.packets))
            yield concat_batches(pending)
            pending, rows = [], 0
        pending.append(timing)
        rows += timing.rows
        if len(pending) > 1000:  # a slow source's many tiny arrays would take more memory than its rows
            pending = [concat_batches(pending)]
    if pending:
        yield concat_batches(pending)


def _gaps(timing: Batch, first_row: int) -> list[Gap]:
    packets = timing.gaps["packet"]
    placed = 0 <= packets.min() <= packets.max() <= len(timing.packets)
    if not placed or not set(timing.gaps["cause"].tolist()) <= set(Cause):
        raise BadRecording("the sidecar is damaged: a gap has an invalid position or cause")
    return list_gaps(timing.gaps, first_row + timing.first_rows[packets])


def _is_time_signal(signal: Signal) -> bool:
    is_counter = signal.type in ("uint32", "int32") and not signal.shape
    return is_counter and signal.name.rpartition(".")[2] == "Time"


def _is_counter_signal(signal: Signal) -> bool:
    return signal.dtype.kind in "iu" and signal.elements == 1 and signal.name.rpartition(".")[2] == "Counter"


def _describes(layout: Layout, signals: tuple[Signal, ...]) -> bool:
    names = [signal.name for signal in layout.signals]
    return (
        [(s.type, s.elements) for s in layout.signals] == [(s.type, s.elements) for s in signals]
        and distinct_names(names) == names
        and all(s.quant is None and min(s.shape, default=1) > 0 and len(s.shape) < 9 for s in layout.signals)
    )
