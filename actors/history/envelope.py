"""Buffers a group's blocks, and reduces all of its signals at once to the extremes of each cell."""

import threading
from collections import deque
from typing import NamedTuple

import numpy as np

from ...signals.arrays import Array, Ints
from ...signals.batch import Block
from ...signals.decimation import cell_extremes, pick
from ...signals.timeaxis import TimeAxis, concat_axes

STEP_BYTES = 2 << 20  # reduced at once: enough to amortise the numpy calls, yet it fits the CPU cache

_BLOCK_OVERHEAD_BYTES = 2048  # of the Python objects around a block, which dominate for a slow source


class Columns(NamedTuple):
    t_ns: Ints  # signals × points, or one row that they share
    values: Array  # signals × points, as sent

    def part(self, points: slice) -> "Columns":
        return Columns(self.t_ns[:, points], self.values[:, points])


class _Scratch(threading.local):
    """One buffer for all groups, because allocating a new one each time would cost page faults."""

    def __init__(self) -> None:
        self.buffer = np.empty(STEP_BYTES, np.uint8)


_scratch = _Scratch()


class EnvelopeBuilder:
    """Reduces samples to the minimum and maximum of each cell. With a cell of 1, it keeps every sample.

    A cell too long to hold in memory is reduced in two stages: each part, and then the parts' extremes.
    """

    def __init__(self, sample_bytes: int) -> None:
        self._step_samples = max(STEP_BYTES // sample_bytes, 1)
        self._sample_bytes = sample_bytes
        self._part_samples = self._parts_per_cell = 1
        self._blocks: deque[Block] = deque()
        self._offset = 0  # how many samples of the first block have been reduced
        self._held = 0
        self._cuts: deque[int] = deque()  # counted from the first held sample
        self._extremes: list[Columns] = []  # of the parts of unfinished cells
        self._done: list[Columns] = []
        self.done_bytes = 0

    @property
    def held_bytes(self) -> int:
        return self._held * self._sample_bytes + len(self._blocks) * _BLOCK_OVERHEAD_BYTES

    @property
    def empty(self) -> bool:
        return not (self._held or self._extremes or self._done)

    def set_cell(self, samples: int) -> None:
        """Set the cell size for the samples that have not been reduced yet."""
        self._finish_cells(close=True)
        self._parts_per_cell = -(-samples // self._step_samples)
        self._part_samples = -(-samples // self._parts_per_cell)

    def add(self, block: Block, cuts: list[int]) -> None:
        """Buffer a block. A cell ends before each sample in `cuts`, so that none spans a gap."""
        self._cuts.extend([self._held + cut for cut in cuts])
        self._blocks.append(block)
        self._held += block.values.shape[1]

    def reduce(self, *, close: bool = False) -> None:
        """Reduce the whole cells, and with `close` the last one too, however short."""
        done = 0
        while self._cuts:
            cut = self._cuts.popleft()
            if self._part_samples > 1:
                self._reduce(cut - done, close=True)
                done = cut
        partial = 0 if close else self._held % self._part_samples
        self._reduce(self._held - partial, close=close)

    def take(self) -> Columns | None:
        """Remove and return what is reduced. Call it after `set_cell`, which may change the times' shape."""
        done, self._done, self.done_bytes = self._done, [], 0
        return _concat(done) if done else None

    def _reduce(self, samples: int, *, close: bool) -> None:
        if self._part_samples == 1 and samples:
            parts, axis, offset = self._pop(samples)
            self._add_done(Columns(axis.times(offset, offset + samples)[None], np.concatenate(parts, axis=1)))
            return
        step = self._step_samples // self._part_samples * self._part_samples
        for first in range(0, samples, step):
            count = min(step, samples - first)
            parts, axis, offset = self._pop(count)
            joined = np.ndarray((len(parts[0]), count), parts[0].dtype, _scratch.buffer)
            at, values = cell_extremes(np.concatenate(parts, axis=1, out=joined), self._part_samples)
            t_ns = axis.at(at + offset) if at.size * 4 < count else axis.times(offset, offset + count)[at]
            self._extremes.append(Columns(t_ns, values))
        self._finish_cells(close=close)

    def _finish_cells(self, *, close: bool) -> None:
        if not self._extremes:
            return
        extremes, self._extremes = _concat(self._extremes), []
        if self._parts_per_cell > 1:
            size, count = 2 * self._parts_per_cell, extremes.values.shape[1]
            whole = count if close else count // size * size
            if whole < count:
                self._extremes.append(extremes.part(slice(whole, None)))
            if not whole:
                return
            at, values = cell_extremes(extremes.values[:, :whole], size)
            extremes = Columns(pick(extremes.t_ns, at), values)
        self._add_done(extremes)

    def _add_done(self, columns: Columns) -> None:
        self._done.append(columns)
        self.done_bytes += columns.t_ns.nbytes + columns.values.nbytes

    def _pop(self, samples: int) -> tuple[list[Array], TimeAxis, int]:
        """Remove samples. Return their values, an axis that includes them, and their offset on it."""
        parts: list[Array] = []
        axes: list[TimeAxis] = []
        offset = self._offset
        self._held -= samples
        while samples:
            block = self._blocks[0]
            parts.append(block.values[:, self._offset : self._offset + samples])
            axes.append(block.axis)
            samples -= parts[-1].shape[1]
            self._offset += parts[-1].shape[1]
            if self._offset == block.values.shape[1]:
                self._blocks.popleft()
                self._offset = 0
        return parts, axes[0] if len(axes) == 1 else concat_axes(axes), offset


def _concat(columns: list[Columns]) -> Columns:
    if len(columns) == 1:
        return columns[0]
    times, values = zip(*columns, strict=True)
    return Columns(np.concatenate(times, axis=1), np.concatenate(values, axis=1))
