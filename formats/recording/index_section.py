"""A section of a recording's index: the times, gaps and min/max cells of some consecutive rows.

A section is the magic, `u32 version`, `u32 CRC-32` of the rest, `u32 size` of a MessagePack `SectionHeader`,
that header, and then little-endian arrays. It holds nothing that cannot be made again from the recording.
"""

import functools
import itertools
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np

from ...signals.arrays import Array
from ...signals.batch import Batch, concat_batches
from ...signals.decimation import cell_extremes, pick
from ...signals.layout import Layout
from ...signals.timeaxis import TimeAxis
from . import sidecar
from .filewriter import row_offsets
from .recorded_file import BATCH_BYTES, RecordedFile
from .sidecar import Checkpoint, Chunk

VERSION = 1
FACTOR = 4  # cells in a cell of the next level
MAX_ROW_BYTES = 256 << 20  # of the rows of one section
MAX_INDEXED_ELEMENTS = 64  # the `name[i]` views of a longer waveform are read from its rows
_MAX_BUILD_BYTES = 64 << 20  # of times and cells, which are in memory while a section is made
_MAGIC = b"SHINDEX\0"
_PREAMBLE = struct.Struct(f"<{len(_MAGIC)}sIII")
_ALIGN = 8

# The sizes and modification times of a recording and its sidecar.
Stamp = tuple[int, int, int, int]


class AxisSummary(NamedTuple):
    samples: int
    first_ns: int
    last_ns: int


class SectionHeader(msgspec.Struct, frozen=True):
    stamp: Stamp | None  # of the files that it was made from; None while they were still growing
    first_row: int
    rows: int
    sidecar_stop: int  # the offset of the first chunk that it does not describe
    is_full: bool  # otherwise the recording ended here
    checkpoint: Checkpoint | None  # after its last row
    gaps: int
    axes: list[AxisSummary]  # one for each group, and then one for the packets
    arrays: dict[str, tuple[int, str, tuple[int, ...]]]  # by name: the offset, type and shape


def is_indexed_by_element(layout: Layout, group: int) -> bool:
    members, _, elements, _ = layout.groups[group]
    return 1 < elements <= MAX_INDEXED_ELEMENTS or any(layout.signals[at].has_channels for at in members)


def cell_samples(layout: Layout, samples_per_row: int) -> int:
    """The samples in a cell of level 0. A zoom finer than that reads rows, so wide rows get small cells."""
    fitting = 4096 * samples_per_row // row_offsets(layout.signals)[-1]
    return 16 if fitting < 4 else 1 << min(max(fitting.bit_length() - 1, 5), 8)


def build_section(file: RecordedFile, after: SectionHeader | None, stamp: Stamp | None) -> bytes | None:
    """Index the rows that follow a section, or the first rows. Returns None if no whole packet follows.

    Raises `BadRecording` for a damaged sidecar, and `OSError`.
    """
    layout, first_row = file.layout, after.first_row + after.rows if after else 0
    tracks = [_CellBuilder(layout, group, False) for group in range(len(layout.groups))]
    tracks += [
        _CellBuilder(layout, number, True)
        for number in range(len(layout.groups))
        if is_indexed_by_element(layout, number)
    ]
    timings: list[Batch] = []
    rows, nbytes, offset, is_full = 0, 0, after.sidecar_stop if after else 0, False
    checkpoint = after.checkpoint if after else None
    for chunk, offset in _merged_chunks(file, first_row, offset, stamp is None):  # noqa: B020, B007
        timing = file.whole_packets(first_row + rows, sidecar.decode_timing(chunk, layout))
        batch = file.with_values(first_row + rows, timing)
        nbytes += timing.nbytes + sum([track.add(batch) for track in tracks])
        timings.append(timing)
        rows += timing.rows
        checkpoint = (chunk.checkpoint or checkpoint) if timing.rows == chunk.rows else None
        if is_full := rows * file.row_bytes >= MAX_ROW_BYTES or nbytes >= _MAX_BUILD_BYTES:
            break
    if not rows:
        return None
    whole = concat_batches(timings)
    axes = [*(block.axis for block in whole.blocks), TimeAxis(whole.packets["time_ns"])]
    arrays = dict(_time_arrays(whole, axes, timings))
    for track in tracks:
        arrays |= track.levels()
    summaries = [AxisSummary(len(axis), axis.first_ns, axis.last_ns) for axis in axes]
    is_full &= first_row + rows < file.rows or stamp is None
    header = SectionHeader(
        stamp, first_row, rows, offset, is_full, checkpoint, len(whole.gaps), summaries, {}
    )
    return _encode(header, arrays)


def _merged_chunks(file: RecordedFile, row: int, offset: int, growing: bool) -> Iterator[tuple[Chunk, int]]:
    """Yield a few megabytes' chunks as one, with the offset after them. Decoding each would take long."""
    held: list[Chunk] = []
    rows = 0
    with sidecar.open_chunks(file.path, offset) as chunks:
        for chunk in sidecar.read_chunks(chunks):
            is_cut = row + chunk.rows > file.rows
            if is_cut and (growing or row == file.rows):  # its rows have yet to be written, or never were
                break
            is_large = rows * file.row_bytes >= BATCH_BYTES and chunk.rows
            if held and (is_large or not sidecar.can_merge(held[0], chunk)):
                yield sidecar.merge_chunks(held, file.layout), offset
                held, rows = [], 0
            held.append(chunk)
            row, rows, offset = row + chunk.rows, rows + chunk.rows, chunks.tell()
            if is_cut:
                break
    if held:
        yield sidecar.merge_chunks(held, file.layout), offset


def _time_arrays(
    whole: Batch, axes: Sequence[TimeAxis], timings: Sequence[Batch]
) -> Iterator[tuple[str, Array]]:
    yield "gaps", whole.gaps.view(np.int64)
    if whole.layout.accumulate:
        yield "first_rows", whole.first_rows
    for number, axis in enumerate(axes):
        yield f"{number}.start", axis.start_ns
        if axis.span_ns is not None and axis.count is not None:
            yield f"{number}.span", axis.span_ns
            yield f"{number}.count", axis.count[:1] if axis.even_count else axis.count
            yield f"{number}.firsts", axis.firsts
    for group in range(len(whole.blocks)):
        blocks = [timing.blocks[group] for timing in timings]
        if any(block.stretch != 1 for block in blocks):
            steps = [(0, 0), *((len(block.axis), len(block.axis) / block.stretch) for block in blocks)]
            yield f"{group}.unstretched", np.cumsum(steps, axis=0).T


class _CellBuilder:
    """Makes the cells of a group's signals, or with `by_element` of each element of its arrays."""

    def __init__(self, layout: Layout, group: int, by_element: bool) -> None:
        self._group = group
        self._elements = layout.groups[group].elements if by_element else 0
        self._cell = cell_samples(layout, 1 if by_element else layout.groups[group].elements)
        self._rest: Array | None = None  # the samples of a cell that is not full yet
        self._offsets: list[Array] = []
        self._values: list[Array] = []

    def add(self, batch: Batch) -> int:
        """Return the bytes of the new cells."""
        values = batch.blocks[self._group].values
        if self._elements:
            by_packet = values.reshape(len(values), len(batch.packets), self._elements)
            values = by_packet.transpose(0, 2, 1).reshape(len(values) * self._elements, len(batch.packets))
        if self._rest is not None and self._rest.size:
            values = np.concatenate([self._rest, values], axis=1)
        whole = values.shape[1] // self._cell * self._cell
        self._rest = values[:, whole:].copy()
        self._reduce(values[:, :whole])
        return self._offsets[-1].nbytes + self._values[-1].nbytes

    def _reduce(self, values: Array) -> None:
        at, found = cell_extremes(values, self._cell)
        self._offsets.append((at % self._cell).astype(np.uint8))
        self._values.append(found)

    def levels(self) -> dict[str, Array]:
        """For each level up to a single cell: each cell's two extremes, and their offsets in it."""
        if self._rest is not None:
            self._reduce(self._rest)
        offsets, values = np.concatenate(self._offsets, axis=1), np.concatenate(self._values, axis=1)
        name, arrays = f"{self._group}{'e' if self._elements else ''}", {}
        for level in itertools.count():
            arrays |= {f"{name}.{level}.offsets": offsets, f"{name}.{level}.values": values}
            if values.shape[1] <= 2:
                break
            cell = self._cell * FACTOR**level
            at, values = cell_extremes(values, 2 * FACTOR)
            offsets = (pick(offsets, at) + at // 2 % FACTOR * cell).astype(np.min_scalar_type(cell * FACTOR))
        return arrays


def _encode(header: SectionHeader, arrays: dict[str, Array]) -> bytes:
    offsets: dict[bytes, int] = {}  # groups often have equal times, which are stored once
    size = 0
    for name, array in arrays.items():
        data = array.tobytes() + bytes(-array.nbytes % _ALIGN)
        if data not in offsets:
            offsets[data], size = size, size + len(data)
        header.arrays[name] = offsets[data], array.dtype.str, array.shape
    text = msgspec.msgpack.encode(header)
    parts = [text, bytes(-(_PREAMBLE.size + len(text)) % _ALIGN), *offsets]
    checksum = functools.reduce(lambda crc, part: zlib.crc32(part, crc), parts, 0)
    return b"".join([_PREAMBLE.pack(_MAGIC, VERSION, checksum, len(text)), *parts])


def decode_section(content: Array) -> tuple[SectionHeader, int] | None:
    """Return a section's header and the offset of its arrays. None: it is damaged, or of another version."""
    if len(content) < _PREAMBLE.size:
        return None
    magic, version, checksum, size = _PREAMBLE.unpack_from(content.data)
    if (magic, version) != (_MAGIC, VERSION) or zlib.crc32(content[_PREAMBLE.size :].data) != checksum:
        return None
    stop = _PREAMBLE.size + size
    with suppress(msgspec.DecodeError):
        return msgspec.msgpack.decode(
            content[_PREAMBLE.size : stop].data, type=SectionHeader
        ), stop + -stop % _ALIGN
