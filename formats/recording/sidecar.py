"""The sidecar of a recording: everything that FileWriter's format has no place for.

It is the magic and the version, then records of `u32 size, u32 CRC-32, MessagePack`: one `Heading`, and a
`Chunk` for each write. It only grows, and a reader stops at the first record that is not whole.
"""

import fcntl
import itertools
import os
import struct
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, BinaryIO

import msgspec
import numpy as np

from ...signals.arrays import Array, Ints
from ...signals.batch import GAP, PACKET, Batch, Block
from ...signals.layout import Layout
from ...signals.timeaxis import TimeAxis
from .filewriter import BadRecording

SUFFIX = ".sidecar"
VERSION = 1

_MAGIC = b"SHSIDECR"
_PREAMBLE = struct.Struct(f"<{len(_MAGIC)}sI")
_FRAME = struct.Struct("<II")
_CHUNK_START = b"\x96"  # MessagePack's mark of an array of six
_MAX_RECORD_BYTES = 1 << 30

Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]

# Little-endian int64 values; a single value that all entries have; or the index of an equal, earlier column.
Column = bytes | Count


class Checkpoint(msgspec.Struct, frozen=True, array_like=True):
    """A position on the bus from which to resume. Unlike the bus's own, it may lie inside a batch."""

    stream: int
    seq: int  # of the batch that holds `row`, or of an earlier one
    row: int  # of the stream: the first that is not written
    time_ns: int  # of the packet before it


class RunTotals(msgspec.Struct, frozen=True, array_like=True):
    """One source's totals over a run."""

    rows: int = 0
    bytes: int = 0
    dropped_rows: int = 0


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    """What a file is a recording of."""

    source: str = ""
    label: str = ""
    run: int = 0  # shared by the files of one run: the Unix nanosecond of its start, or a capture's id
    before: RunTotals = RunTotals()  # the totals of the run's earlier files
    checkpoint: Checkpoint | None = None  # at the file's first row


class Heading(msgspec.Struct, frozen=True):
    layout: Layout  # of the file's rows: native types, full names, units and shapes
    origin: Origin


class Chunk(msgspec.Struct, frozen=True, array_like=True):
    """The times and gaps of the next rows. With no rows and no gaps, it only moves the checkpoint."""

    rows: Count
    packets: Count
    # The packets' times and rows, then each group's `TimeAxis`: start, and span and count or None twice.
    columns: list[Column | None]
    stretches: list[float]  # of each group
    gaps: bytes  # a `GAP` table
    checkpoint: Checkpoint | None  # after these rows; None: there is nothing to resume


_encode = msgspec.msgpack.Encoder().encode
_decode_chunk = msgspec.msgpack.Decoder(Chunk).decode


def sidecar_path(path: Path) -> Path:
    return path.with_suffix(SUFFIX)


def encode_heading(heading: Heading) -> bytes:
    return _PREAMBLE.pack(_MAGIC, VERSION) + _frame(heading)


def encode_chunk(batch: Batch, groups: Sequence[int], checkpoint: Checkpoint | None) -> bytes:
    """Return the record for a batch's gaps and packets, and the times of the given groups."""
    blocks = [batch.blocks[group] for group in groups]
    arrays: list[Array | None] = [batch.packets["time_ns"], batch.packets["rows"]]
    for block in blocks:
        arrays += block.axis.start_ns, block.axis.span_ns, block.axis.count
    columns: list[Column | None] = []
    for array in arrays:
        data = None if array is None else _pack(array)
        columns.append(columns.index(data) if data and data in columns else data)
    stretches = [float(block.stretch) for block in blocks]
    return _frame(Chunk(batch.rows, len(batch.packets), columns, stretches, batch.gaps.tobytes(), checkpoint))


def _pack(array: Array) -> bytes:
    data = array.astype("<i8", copy=False).tobytes()
    return data[:8] if data.startswith(data[8:]) else data


def _frame(record: Heading | Chunk) -> bytes:
    body = _encode(record)
    return _FRAME.pack(len(body), zlib.crc32(body)) + body


def read_heading(file: BinaryIO) -> Heading | None:
    """Read the heading at a sidecar's start. None: it is truncated. Raises `BadRecording`."""
    preamble = file.read(_PREAMBLE.size)
    if len(preamble) < _PREAMBLE.size or not any(preamble):  # a power cut can leave zeros
        return None
    magic, version = _PREAMBLE.unpack(preamble)
    if magic != _MAGIC:
        raise BadRecording("its sidecar is not one of StreamHub's")
    if version > VERSION:
        raise BadRecording(f"its sidecar has version {version}, and this StreamHub reads up to {VERSION}")
    body = _read_record(file)
    try:
        return None if body is None else msgspec.msgpack.decode(body, type=Heading)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRecording(f"its sidecar is damaged: {error}") from error


@contextmanager
def open_chunks(recording: Path, offset: int = 0) -> Generator[BinaryIO]:
    """Open a recording's sidecar at the chunk at `offset`, or by default at its first chunk."""
    with sidecar_path(recording).open("rb") as file:
        file.seek(offset) if offset else read_heading(file)
        yield file


def is_being_written(file: BinaryIO) -> bool:
    """Whether a writer holds the lock of this open sidecar."""
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def read_chunks(file: BinaryIO) -> Iterator[Chunk]:
    """Yield the whole chunks from here on, leaving `file` at the end of each. Raises `BadRecording`."""
    while body := _read_record(file):
        try:
            chunk = _decode_chunk(body)
        except msgspec.DecodeError as error:
            raise BadRecording(f"the sidecar is damaged: {error}") from error
        if len(chunk.gaps) % GAP.itemsize or chunk.packets > chunk.rows:
            raise BadRecording("the sidecar is damaged: a chunk's sizes disagree")
        yield chunk


def _read_record(file: BinaryIO) -> bytes | None:
    frame = file.read(_FRAME.size)
    if len(frame) < _FRAME.size:
        return None
    size, checksum = _FRAME.unpack(frame)
    body = file.read(size) if size <= _MAX_RECORD_BYTES else b""
    return body if body and len(body) == size and zlib.crc32(body) == checksum else None


def packet_table(times_ns: Ints, rows: Ints | int) -> Array:
    """Return a `PACKET` table. A recording keeps no arrival times, counters or sizes."""
    packets = np.zeros(len(times_ns), PACKET)
    packets["time_ns"] = packets["arrival_ns"] = times_ns
    packets["rows"] = rows
    return packets


def decode_timing(chunk: Chunk, layout: Layout) -> Batch:
    """Return a chunk's timing: a batch whose arrays are `0 × samples`. Raises `BadRecording`."""
    try:
        packets = packet_table(_unpack(chunk, 0, chunk.packets), _unpack(chunk, 1, chunk.packets))
        counts = packets["rows"]
        has_extra_rows = chunk.rows > len(counts) and not layout.accumulate
        if counts.sum() != chunk.rows or not counts.all() or has_extra_rows:
            raise ValueError("a chunk's rows disagree with its packets")
        blocks = []
        for number, (group, stretch) in enumerate(zip(layout.groups, chunk.stretches, strict=True)):
            samples = chunk.rows if group.elements == 1 else chunk.packets * group.elements
            blocks.append(Block(np.empty((0, samples)), _axis(chunk, 2 + 3 * number, samples), stretch))
    except (ValueError, IndexError) as error:
        raise BadRecording(f"the sidecar is damaged: {error}") from error
    return Batch(layout, packets, blocks, np.frombuffer(chunk.gaps, GAP))


def _axis(chunk: Chunk, first: int, samples: int) -> TimeAxis:
    if chunk.columns[first + 2] is None:
        return TimeAxis(_unpack(chunk, first, samples))
    start, span, count = (_unpack(chunk, first + part, chunk.packets) for part in range(3))
    if count.sum() != samples or (samples and not 0 < count.min() <= count.max() <= samples):
        raise ValueError("a chunk's times disagree with its rows")
    return TimeAxis(start, span, count)


def _unpack(chunk: Chunk, index: int, length: int) -> Ints:
    return np.frombuffer(_column(chunk, index, length), "<i8")


def _column(chunk: Chunk, index: int, length: int) -> bytes:
    column = chunk.columns[index]
    data = chunk.columns[column] if isinstance(column, int) else column
    if not isinstance(data, bytes) or len(data) not in (8, 8 * length):
        raise ValueError("a column has the wrong size")
    return data * length if len(data) == 8 else data


def can_merge(one: Chunk, other: Chunk) -> bool:
    """Whether two chunks have the same stretches and the same kinds of time axis."""
    kinds = ([count is None for count in chunk.columns[4::3]] for chunk in (one, other))
    return one.stretches == other.stretches and next(kinds) == next(kinds)


def merge_chunks(chunks: Sequence[Chunk], layout: Layout) -> Chunk:
    """Merge consecutive chunks for which `can_merge` holds. Raises `BadRecording`."""
    if len(chunks) == 1:
        return chunks[0]
    first, packets, rows = chunks[0], [chunk.packets for chunk in chunks], [chunk.rows for chunk in chunks]
    try:
        lengths = [packets] * len(first.columns)
        for number, group in enumerate(layout.groups):
            if first.columns[4 + 3 * number] is None:  # a time for each sample
                elements = group.elements
                lengths[2 + 3 * number] = rows if elements == 1 else [n * elements for n in packets]
        columns: list[Column | None] = [
            None
            if column is None
            else b"".join(map(_column, chunks, itertools.repeat(index), lengths[index]))
            for index, column in enumerate(first.columns)
        ]
    except (ValueError, IndexError) as error:
        raise BadRecording(f"the sidecar is damaged: {error}") from error
    gaps = np.frombuffer(bytearray().join([chunk.gaps for chunk in chunks]), GAP)
    gaps["packet"] += np.cumsum([0, *packets[:-1]]).repeat([len(c.gaps) // GAP.itemsize for c in chunks])
    checkpoint = next((chunk.checkpoint for chunk in reversed(chunks) if chunk.checkpoint), None)
    return Chunk(sum(rows), sum(packets), columns, first.stretches, gaps.tobytes(), checkpoint)


def time_range(file: BinaryIO, layout: Layout) -> tuple[int, int, bool] | None:
    """Return a sidecar's first and last time, and whether it ends with a whole chunk. None: it has no row.

    It must be open at its first chunk. Only the two ends of the file are read. Raises `BadRecording`.
    """
    if (first := next((chunk for chunk in read_chunks(file) if chunk.rows), None)) is None:
        return None
    start, end = file.tell(), file.seek(0, os.SEEK_END)
    last, offset, size = None, start, 1 << 14
    while last is None:
        offset = file.seek(max(end - size, start))
        last = _last_chunk(file.read(end - offset)) or ((first, 0) if offset == start else None)
        size *= 8
    whole_until = file.seek(offset + last[1])
    for _ in read_chunks(file):  # those without rows
        whole_until = file.tell()
    head, tail = decode_timing(first, layout), decode_timing(last[0], layout)
    first_ns = min(int(head.packets["time_ns"][0]), *(block.axis.first_ns for block in head.blocks))
    last_ns = max(int(tail.packets["time_ns"][-1]), *(block.axis.last_ns for block in tail.blocks))
    return first_ns, last_ns, whole_until == end


def _last_chunk(tail: bytes) -> tuple[Chunk, int] | None:
    """Find the last whole chunk with rows in the end of a sidecar, by its checksum, and where it stops."""
    at = len(tail)
    while (at := tail.rfind(_CHUNK_START, _FRAME.size, at)) >= 0:
        size, checksum = _FRAME.unpack_from(tail, at - _FRAME.size)
        if 0 < size <= len(tail) - at and zlib.crc32(body := tail[at : at + size]) == checksum:
            with suppress(msgspec.DecodeError):
                if (chunk := _decode_chunk(body)).rows:
                    return chunk, at + size
    return None
