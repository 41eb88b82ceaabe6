"""The min/max pyramid above a group's raw samples. Its top level reaches back to the first of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .arrays import Array, Ints
from .chunks import Chunks
from .decimation import cell_extremes, pick

CELL = 512  # samples in a cell of level 0
FACTOR = 4  # cells in a cell of the next level
RAW = -1  # the level below the pyramid

_SEAL_CELLS = 1024
_SEAL_BYTES = 256 << 10


class Cells(NamedTuple):
    """Consecutive cells of one level. A cell is two points: its extremes, in time order."""

    t_ns: Ints  # signals × 2·cells
    v: Array  # likewise, as sent
    edges_ns: Ints  # cells × 2: the times of each cell's first and last sample


class CellRange(NamedTuple):
    """Some cells of a level, or some raw samples."""

    level: int
    start: int
    stop: int


def cell_size(level: int) -> int:
    return CELL * FACTOR**level


class Pyramid:
    """Cell `c` of a level holds the extremes of samples `c·size` up to `(c + 1)·size`."""

    def __init__(self, signals: int) -> None:
        self.levels: list[Chunks[Cells]] = []
        self.nbytes = 0
        self._signals = signals
        # A level is folded into the next one lazily, when there is enough to be worth the numpy calls.
        self._fold_cells = min(max(2048 // signals, 2 * FACTOR), 256)

    @property
    def folded(self) -> int:
        """How many raw samples level 0 covers."""
        return self.levels[0].stop * CELL if self.levels else 0

    def append(self, cells: Cells, level: int = 0) -> None:
        if level == len(self.levels):
            self.levels.append(Chunks(_join, _SEAL_CELLS, _SEAL_BYTES))
        chunks = self.levels[level]
        self.nbytes -= chunks.nbytes
        chunks.append(cells, len(cells.edges_ns), int(cells.edges_ns[0, 0]), sum(a.nbytes for a in cells))
        self.nbytes += chunks.nbytes
        start = self._folded_cells(level)
        if chunks.stop - start >= self._fold_cells:
            t_ns, v, edges_ns = self._cells(CellRange(level, start, chunks.stop // FACTOR * FACTOR))
            at, found = cell_extremes(v, 2 * FACTOR)
            edges_ns = edges_ns.reshape(-1, 2 * FACTOR)[:, [0, -1]]
            self.append(Cells(pick(t_ns, at), found, edges_ns), level + 1)

    def _folded_cells(self, level: int) -> int:
        return self.levels[level + 1].stop * FACTOR if level + 1 < len(self.levels) else 0

    def _cells(self, cell_range: CellRange) -> Cells:
        t_ns, v = zip(*self.points(slice(None), cell_range), strict=True)
        return Cells(np.concatenate(t_ns, axis=1), np.concatenate(v, axis=1), self.edges_ns(cell_range))

    def trim(self, raw_start: int, keep_cells: int) -> None:
        """Evict old cells. Each level keeps `keep_cells`, and reaches as far back as the one below it."""
        finer_start = raw_start // CELL
        for level, chunks in enumerate(self.levels):
            keep_from = min(finer_start, chunks.stop - keep_cells, self._folded_cells(level))
            while chunks.evict(keep_from):
                pass
            finer_start = chunks.start // FACTOR
        self.nbytes = sum(chunks.nbytes for chunks in self.levels)

    def cut(self, t0_ns: int, t1_ns: int) -> "Pyramid":
        part = Pyramid(self._signals)
        part.levels = [chunks.cut(t0_ns, t1_ns) for chunks in self.levels]
        part.nbytes = sum([chunks.nbytes for chunks in part.levels])
        return part

    def locate(self, t_ns: int, *, round_up: bool) -> int:
        """Return the first sample at or after a time, rounded to a cell of the finest level that has it."""
        top = len(self.levels) - 1
        level = next((k for k, chunks in enumerate(self.levels) if chunks.times_ns[0] < t_ns), top)
        chunks = self.levels[level]
        at = chunks.chunk_before(t_ns)
        cell = chunks.items[at].edges_ns[:, 0 if round_up else 1].searchsorted(t_ns)
        return (chunks.firsts[at] + int(cell)) * cell_size(level)

    def cover(self, start: int, stop: int, size: int, raw_start: int) -> list[CellRange]:
        """Return the ranges to read for some samples: cells of up to `size`, and finer data at both ends.

        Where those have been evicted, the finest remaining cells are used, and may extend past the ends.
        """
        ranges: list[CellRange] = []

        def descend(start: int, stop: int, level: int) -> None:
            if level == RAW:
                ranges.append(CellRange(RAW, start, stop))
                return
            width = cell_size(level)
            finer_start = self.levels[level - 1].start * (width // FACTOR) if level else raw_start
            first = -(-start // width)
            last = min(stop // width, self.levels[level].stop) if width <= size else 0
            if start < finer_start:
                first, last = start // width, max(last, -(-min(stop, finer_start) // width))
            if first >= last:
                descend(start, stop, level - 1)
                return
            if start < first * width:
                descend(start, first * width, level - 1)
            ranges.append(CellRange(level, first, last))
            if last * width < stop:
                descend(last * width, stop, level - 1)

        if start < stop:
            descend(start, stop, len(self.levels) - 1)
        return ranges

    def points(self, rows: slice | Ints, cell_range: CellRange) -> list[tuple[Ints, Array]]:
        slices = self.levels[cell_range.level].slices(cell_range.start, cell_range.stop)
        return [(c.t_ns[rows, 2 * a : 2 * b], c.v[rows, 2 * a : 2 * b]) for c, a, b in slices]

    def edges_ns(self, cell_range: CellRange) -> Ints:
        slices = self.levels[cell_range.level].slices(cell_range.start, cell_range.stop)
        return np.concatenate([cells.edges_ns[a:b] for cells, a, b in slices])


def _join(parts: Sequence[Cells]) -> Cells:
    t_ns, v, edges_ns = zip(*parts, strict=True)
    return Cells(np.concatenate(t_ns, axis=1), np.concatenate(v, axis=1), np.concatenate(edges_ns))
