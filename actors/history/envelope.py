"""Gathers a group's blocks, and reduces all of its signals at once to the extremes of each cell."""

from collections import deque
from typing import NamedTuple

import numpy as np

from ...signals.arrays import Array, Ints
from ...signals.batch import Block
from ...signals.decimation import cell_extremes, pick
from ...signals.timeaxis import TimeAxis, concat_axes

STEP_BYTES = 2 << 20  # reduced at once: much for each numpy call, and little enough for the cache

_BLOCK_OVERHEAD_BYTES = 2048  # the objects around a block's samples, which are all there is to a slow source


class Columns(NamedTuple):
    t_ns: Ints  # signals × points, or one row that they share
    values: Array  # signals × points, as sent

    def part(self, points: slice) -> "Columns":
        return Columns(self.t_ns[:, points], self.values[:, points])


class ScratchBuffer:
    """One buffer for every group, since a fresh one would cost page faults each time."""

    def __init__(self) -> None:
        self._bytes = np.empty(STEP_BYTES, np.uint8)

    def gather(self, parts: list[Array], samples: int) -> Array:
        out = np.ndarray((len(parts[0]), samples), parts[0].dtype, self._bytes)
        return np.concatenate(parts, axis=1, out=out)


class EnvelopeBuilder:
    """With a cell of 1 it passes every sample on.

    A cell too long to hold in memory is reduced in two stages: by parts, and then the parts' extremes.
    """

    def __init__(self, sample_bytes: int, scratch: ScratchBuffer) -> None:
        self._step = max(STEP_BYTES // sample_bytes, 1)
        self._sample_bytes = sample_bytes
        self._scratch = scratch
        self._part = self._parts = 1
        self._blocks: deque[Block] = deque()
        self._skip = 0  # samples of the first block that are done
        self._held = 0
        self._cuts: deque[int] = deque()  # counted from the first held sample
        self._extremes: list[Columns] = []  # of parts
        self._done: list[Columns] = []
        self.done_bytes = 0

    @property
    def held_bytes(self) -> int:
        return self._held * self._sample_bytes + len(self._blocks) * _BLOCK_OVERHEAD_BYTES

    @property
    def empty(self) -> bool:
        return not (self._held or self._extremes or self._done)

    def set_cell(self, samples: int) -> None:
        """It holds for the samples that have yet to be reduced."""
        self._finish_cells(close=True)
        self._parts = -(-samples // self._step)
        self._part = -(-samples // self._parts)

    def add(self, block: Block, cuts: list[int]) -> None:
        """A cell ends before each of `cuts`, so that none spans a silence."""
        if cuts:
            self._cuts.extend(self._held + cut for cut in cuts)
        self._blocks.append(block)
        self._held += block.values.shape[1]

    def reduce(self, *, close: bool = False) -> None:
        """Reduce the whole cells, and with `close` the last one too, however short."""
        done = 0
        while self._cuts:
            cut = self._cuts.popleft()
            if self._part > 1:
                self._reduce(cut - done, close=True)
                done = cut
        self._reduce(self._held if close else self._held // self._part * self._part, close=close)

    def take(self) -> Columns | None:
        """What has been reduced. Take it after each `set_cell`, which may change the shape of the times."""
        done, self._done, self.done_bytes = self._done, [], 0
        return _concat(done) if done else None

    def _reduce(self, samples: int, *, close: bool) -> None:
        if self._part == 1 and samples:
            parts, axis, skip = self._pop(samples)
            self._keep(Columns(axis.times(skip, skip + samples)[None], np.concatenate(parts, axis=1)))
            return
        step = self._step // self._part * self._part
        for first in range(0, samples, step):
            count = min(step, samples - first)
            parts, axis, skip = self._pop(count)
            at, values = cell_extremes(self._scratch.gather(parts, count), self._part)
            t_ns = axis.at(at + skip) if at.size * 4 < count else axis.times(skip, skip + count)[at]
            self._extremes.append(Columns(t_ns, values))
        self._finish_cells(close=close)

    def _finish_cells(self, *, close: bool) -> None:
        if not self._extremes:
            return
        extremes, self._extremes = _concat(self._extremes), []
        if self._parts > 1:
            size, count = 2 * self._parts, extremes.values.shape[1]
            whole = count if close else count // size * size
            if whole < count:
                self._extremes.append(extremes.part(slice(whole, None)))
            if not whole:
                return
            at, values = cell_extremes(extremes.values[:, :whole], size)
            extremes = Columns(pick(extremes.t_ns, at), values)
        self._keep(extremes)

    def _keep(self, columns: Columns) -> None:
        self._done.append(columns)
        self.done_bytes += columns.t_ns.nbytes + columns.values.nbytes

    def _pop(self, samples: int) -> tuple[list[Array], TimeAxis, int]:
        """The next samples' values, an axis that holds their times, and where they start on it."""
        parts: list[Array] = []
        axes: list[TimeAxis] = []
        skip = self._skip
        self._held -= samples
        while samples:
            block = self._blocks[0]
            parts.append(block.values[:, self._skip : self._skip + samples])
            axes.append(block.axis)
            samples -= parts[-1].shape[1]
            self._skip += parts[-1].shape[1]
            if self._skip == block.values.shape[1]:
                self._blocks.popleft()
                self._skip = 0
        return parts, axes[0] if len(axes) == 1 else concat_axes(axes), skip


def _concat(columns: list[Columns]) -> Columns:
    if len(columns) == 1:
        return columns[0]
    times, values = zip(*columns, strict=True)
    return Columns(np.concatenate(times, axis=1), np.concatenate(values, axis=1))
