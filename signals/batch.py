"""A batch: consecutive packets of one source, decoded, timed, and with what is missing between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from .arrays import Array, Ints
from .layout import Layout, Place
from .timeaxis import TimeAxis, concat_axes

PACKET = np.dtype(
    [
        ("time_ns", "<i8"),  # the packet's published time; never decreases
        ("arrival_ns", "<i8"),  # the host's clock when it arrived
        ("counter", "<u4"),
        ("rows", "<u4"),  # 1, or numSamples in ACCUMULATE mode
        ("fragments", "<u4"),
        ("bytes", "<u4"),
    ]
)

UNKNOWN = -1

GAP = np.dtype(
    [
        ("packet", "<i8"),  # the gap lies before this packet of the batch; len(packets): after the last
        ("t0_ns", "<i8"),  # the time of the packet before it
        ("t1_ns", "<i8"),  # and of the packet after it, or of its discovery if none has come
        ("rows", "<i8"),  # how many are missing, or UNKNOWN
        ("messages", "<i8"),  # likewise
        ("cause", "<i8"),
    ]
)

NO_GAPS = np.zeros(0, GAP)


class Cause(IntEnum):
    """Why a stream has a gap. The numbers are stored in files."""

    LOST = 0  # the counter shows messages that never arrived, or were unreadable
    SILENCE = 1  # the source sent nothing for a while; no loss
    SKIPPED = 2  # a UDPSender's counter jumped: cycles not sent, or lost
    SOURCE_RESTART = 3
    OVERFLOW = 4  # the kernel dropped datagrams, and no counter tells which
    BUS = 5  # a reader fell further behind than the publisher retains
    HUB_RESTART = 6  # the publisher restarted, and nobody listened meanwhile
    DISK = 7  # received, but it could not be written
    UNKNOWN = 8  # only in reads: nothing was kept of this time, or history kept the gap without its cause


DROPS = (Cause.BUS, Cause.DISK)  # the gaps whose rows the hub had received


class Gap(NamedTuple):
    """One row of a gap table, as the Python API returns it."""

    row: int  # it lies before this row or sample
    rows: int | None  # how many rows are missing, where that is known
    messages: int | None
    t0_ns: int  # the times of the packets on either side
    t1_ns: int
    cause: Cause


def list_gaps(gaps: Array, positions: Ints) -> list[Gap]:
    """Return a `GAP` table as tuples, given the row or sample that each gap lies before."""
    return [
        Gap(row, None if rows == UNKNOWN else rows, None if sent == UNKNOWN else sent, t0, t1, Cause(cause))
        for row, (_, t0, t1, rows, sent, cause) in zip(positions.tolist(), gaps.tolist(), strict=True)
    ]


class Block(msgspec.Struct, frozen=True, eq=False):
    """One group's samples in a batch."""

    values: Array  # signals × samples, as sent; an array's elements are consecutive samples
    axis: TimeAxis
    stretch: float = 1.0  # published interval / the source's own; not 1 while the clock is slewed


@dataclass(frozen=True, eq=False)
class Batch:
    """A batch may have gaps and no packets. Its arrays are shared between actors: never write to them."""

    layout: Layout
    packets: Array  # of PACKET
    blocks: Sequence[Block]  # one for each of layout.groups
    gaps: Array  # of GAP, in packet order

    @cached_property
    def first_rows(self) -> Ints:
        """The index of each packet's first row, and then the number of rows."""
        firsts = np.zeros(len(self.packets) + 1, np.int64)
        np.cumsum(self.packets["rows"], out=firsts[1:])
        return firsts

    @property
    def rows(self) -> int:
        return int(self.first_rows[-1]) if self.layout.accumulate else len(self.packets)

    @property
    def nbytes(self) -> int:
        return self.packets.nbytes + sum(b.values.nbytes + b.axis.nbytes for b in self.blocks)

    def first_samples(self, group: int, packets: Ints) -> Ints:
        """Return the index of each packet's first sample in a group. Pass `gaps["packet"]` to place gaps."""
        elements = self.layout.groups[group].elements
        return self.first_rows[packets] if elements == 1 and self.layout.accumulate else packets * elements

    def column(self, place: Place) -> tuple[Array, TimeAxis, Ints]:
        """One signal or view: its values as sent, their times, and the sample after each of `gaps`."""
        block = self.blocks[place.group]
        if place.element is None:
            return block.values[place.row], block.axis, self.first_samples(place.group, self.gaps["packet"])
        values = block.values[place.row, place.element :: place.signal.elements]
        return values, TimeAxis(self.packets["time_ns"]), self.gaps["packet"]

    def by_element(self, group: int, rows: slice | list[int] = slice(None)) -> Block:
        """Some arrays of a group as `elements × packets`, one array after another, at the packets' times."""
        block, elements = self.blocks[group], self.layout.groups[group].elements
        values = block.values[rows]
        values = values.reshape(len(values), len(self.packets), elements).transpose(0, 2, 1)
        flat = np.ascontiguousarray(values).reshape(len(values) * elements, len(self.packets))
        return Block(flat, TimeAxis(self.packets["time_ns"].copy()), block.stretch)

    def cut(self, start: int, stop: int) -> "Batch":
        """Packets `start` up to `stop`, as views. Cutting a batch in two keeps each gap once."""
        blocks = []
        for group, block in enumerate(self.blocks):
            samples = slice(*self.first_samples(group, np.array([start, stop])))
            axis = block.axis.cut(slice(start, stop), samples)
            blocks.append(Block(block.values[:, samples], axis, block.stretch))
        at = self.gaps["packet"]
        has_end = stop == len(self.packets) and (start < stop or not stop)
        gaps = self.gaps[(at >= start) & (at < stop + has_end)]
        gaps["packet"] -= start
        return Batch(self.layout, self.packets[start:stop], blocks, gaps)


def as_arrays(block: Block, elements: int) -> Block:
    """The reverse of `Batch.by_element`. All the elements of a packet get that packet's time."""
    times_ns = block.axis.start_ns
    values = block.values.reshape(-1, elements, len(times_ns)).transpose(0, 2, 1)
    axis = TimeAxis(times_ns, np.zeros_like(times_ns), np.full(len(times_ns), elements))
    return Block(values.reshape(len(values), -1), axis, block.stretch)


def make_gap(
    cause: Cause, t0_ns: int, t1_ns: int, *, packet: int = 0, rows: int = UNKNOWN, messages: int = UNKNOWN
) -> Array:
    return np.array([(packet, t0_ns, t1_ns, rows, messages, cause)], GAP)


def empty_batch(layout: Layout, gaps: Array = NO_GAPS) -> Batch:
    axis = TimeAxis(np.zeros(0, np.int64))
    blocks = [Block(np.zeros((len(group.members), 0), group.dtype), axis) for group in layout.groups]
    return Batch(layout, np.zeros(0, PACKET), blocks, gaps)


def concat_tables(tables: Sequence[Array]) -> Array:
    """Concatenate packet or gap tables. `np.concatenate` copies field by field, ten times slower."""
    return np.frombuffer(bytearray().join([table.tobytes() for table in tables]), tables[0].dtype)


def concat_batches(batches: Sequence[Batch]) -> Batch:
    """Consecutive batches of one layout as one."""
    if len(batches) == 1:
        return batches[0]
    gaps = concat_tables([batch.gaps for batch in batches])
    if len(gaps):
        firsts = np.cumsum([0] + [len(batch.packets) for batch in batches[:-1]])
        gaps["packet"] += firsts.repeat([len(batch.gaps) for batch in batches])
    blocks = [concat_blocks(parts) for parts in zip(*(batch.blocks for batch in batches), strict=True)]
    return Batch(batches[0].layout, concat_tables([batch.packets for batch in batches]), blocks, gaps)


def concat_blocks(parts: Sequence[Block]) -> Block:
    values = np.concatenate([part.values for part in parts], axis=1)
    slew = sum((part.stretch - 1) * part.values.shape[1] for part in parts) / max(values.shape[1], 1)
    return Block(values, concat_axes([part.axis for part in parts]), 1 + slew)
