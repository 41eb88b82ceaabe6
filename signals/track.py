"""One group's samples in memory: the newest raw, and all of them in a min/max pyramid."""

from typing import NamedTuple

import numpy as np

from .arrays import Array, Ints
from .batch import Block, concat_blocks
from .chunks import Chunks
from .decimation import cell_extremes
from .gaplog import GapLog
from .pyramid import CELL, RAW, CellRange, Cells, Pyramid
from .rate import RateMeter
from .timeaxis import TimeAxis, concat_axes

Rows = slice | Ints
ALL = slice(None)

_SEAL_SAMPLES = 4096
_FOLD_SAMPLES = 8 * CELL
_STEP_VALUES = 1 << 19  # read at a time: enough to amortise the numpy calls, yet it fits the CPU cache
_MIN_THIN_SAMPLES = 4  # per cell; smaller cells are read raw


class Excerpt(NamedTuple):
    """Consecutive raw samples, whichever chunks they were in."""

    values: Array  # rows × samples
    axis: TimeAxis  # of those chunks
    offset: int  # of the first sample on that axis
    stretch: float

    def times_at(self, at: Ints) -> Ints:
        return self.axis.at(at + self.offset)


class Track:
    """Samples are numbered from the first that was appended."""

    def __init__(self, signals: int) -> None:
        self.signals = signals
        self.raw: Chunks[Block] = Chunks(concat_blocks, _SEAL_SAMPLES)
        self.pyramid = Pyramid(signals)
        self.gaps = GapLog()
        self.rate = RateMeter()
        self.first_ns = 0  # of the first sample that it was given
        self.evicted_ns = -1  # of the newest sample that is no longer raw
        self._is_cut = False

    @property
    def last_ns(self) -> int:
        return self.raw.items[-1].axis.last_ns

    @property
    def nbytes(self) -> int:
        return self.raw.nbytes + self.pyramid.nbytes + self.gaps.nbytes

    def append(self, block: Block, gaps_ns: Ints) -> None:
        """`gaps_ns` are the gaps that the block's samples have closed."""
        raw, first_ns = self.raw, block.axis.first_ns
        self.rate.add(block.axis, self.last_ns if raw.items else None, gaps_ns)
        if not raw.items:
            self.first_ns = first_ns
        raw.append(block, block.values.shape[1], first_ns, block.values.nbytes + block.axis.nbytes)
        if raw.stop - self.pyramid.folded >= _FOLD_SAMPLES:
            self._fold()

    def _fold(self) -> None:
        for start, stop in _steps(self.pyramid.folded, self.raw.stop // CELL * CELL, self.signals, CELL):
            excerpt = self.excerpt(ALL, start, stop)
            at, found = cell_extremes(excerpt.values, CELL)
            edges = np.arange(0, stop - start, CELL)[:, None] + (0, CELL - 1)
            self.pyramid.append(Cells(excerpt.times_at(at), found, excerpt.times_at(edges)))

    def evict(self, *, fine: bool) -> bool:
        """Evict the oldest raw chunk if possible. `fine` keeps more cells, as the window still shows it."""
        # A cut's pyramid has only parts of its levels, so nothing can be appended to it.
        if self.raw.firsts[1] > self.pyramid.folded and not self._is_cut:
            self._fold()
        oldest = self.raw.items[0]
        if not self.raw.evict(self.pyramid.folded):
            return False
        self.evicted_ns = oldest.axis.last_ns
        # The pyramid's size is proportional to the raw samples', so the same limits bound both.
        held = len(self.raw)
        self.pyramid.trim(self.raw.start, max(held // 2048, min(4096 if fine else 512, held // 32)))
        return True

    def cut(self, t0_ns: int, t1_ns: int) -> "Track":
        """Return a snapshot of a time range that shares this track's arrays."""
        part = Track(self.signals)
        part.raw, part.pyramid = self.raw.cut(t0_ns, t1_ns), self.pyramid.cut(t0_ns, t1_ns)
        part.gaps, part.first_ns = self.gaps.cut(t0_ns, t1_ns), self.first_ns
        part.evicted_ns, part._is_cut = self.evicted_ns, True
        return part

    def is_raw(self, t0_ns: int, t1_ns: int) -> bool:
        """Whether no sample in a time range has been evicted."""
        return t0_ns > self.evicted_ns or t1_ns < self.first_ns

    def locate(self, t_ns: int, *, round_up: bool = False) -> int:
        """The first sample at or after a time. Where that is evicted, it is rounded to a cell's edge."""
        raw = self.raw
        if t_ns <= self.evicted_ns and self.pyramid.levels:
            return min(self.pyramid.locate(t_ns, round_up=round_up), raw.start)
        at = raw.chunk_before(t_ns)
        axis = raw.items[at].axis
        if t_ns <= raw.times_ns[at]:
            return raw.firsts[at]
        return raw.firsts[at + 1] if t_ns > axis.last_ns else raw.firsts[at] + int(axis.search(t_ns))

    def span(self, t0_ns: int, t1_ns: int) -> tuple[int, int]:
        """Return the start and stop number of the samples from `t0_ns` to `t1_ns`, both included."""
        start = self.locate(t0_ns)
        return start, max(start, self.locate(t1_ns + 1, round_up=True))

    def time_of(self, sample: int) -> int:
        ((block, at, _),) = self.raw.slices(sample, sample + 1)
        return int(block.axis.at(np.array(at)))

    def excerpt(self, rows: Rows, start: int, stop: int) -> Excerpt:
        slices = self.raw.slices(start, stop)
        if len(slices) == 1:
            block, a, b = slices[0]
            return Excerpt(block.values[rows, a:b], block.axis, a, block.stretch)
        values = np.concatenate([block.values[rows, a:b] for block, a, b in slices], axis=1)
        stretch = (stop - start) / sum([(b - a) / block.stretch for block, a, b in slices])
        return Excerpt(values, concat_axes([block.axis for block, _, _ in slices]), slices[0][1], stretch)

    def points(self, rows: Rows, ranges: list[CellRange], size: int) -> tuple[Ints, Array]:
        """Read what `Pyramid.cover` names, as `rows × points`. The times may be one row for all.

        Raw samples are thinned to the extremes of cells of `size`, if that is worth it.
        """
        parts: list[tuple[Ints, Array]] = []
        for stretch in ranges:
            if stretch.level != RAW:
                parts += self.pyramid.points(rows, stretch)
            elif size < _MIN_THIN_SAMPLES:
                slices = self.raw.slices(stretch.start, stretch.stop)
                parts += [(block.axis.times(a, b)[None], block.values[rows, a:b]) for block, a, b in slices]
            else:
                parts += self._thinned(rows, stretch, min(size, CELL))
        if len(parts) == 1:
            return parts[0]
        times, values = zip(*parts, strict=True)
        if size < _MIN_THIN_SAMPLES and ranges[0].level != RAW:
            times = [np.broadcast_to(t, v.shape) for t, v in parts]
        return np.concatenate(times, axis=1), np.concatenate(values, axis=1)

    def _thinned(self, rows: Rows, stretch: CellRange, size: int) -> list[tuple[Ints, Array]]:
        count = len(range(self.signals)[rows] if isinstance(rows, slice) else rows)
        parts = []
        for start, stop in _steps(stretch.start, stretch.stop, count, size):
            excerpt = self.excerpt(rows, start, stop)
            at, found = cell_extremes(excerpt.values, size)
            parts.append((excerpt.times_at(at), found))
        return parts


def _steps(start: int, stop: int, rows: int, size: int) -> list[tuple[int, int]]:
    step = max(_STEP_VALUES // (rows * size), 1) * size
    return [(first, min(first + step, stop)) for first in range(start, stop, step)]
