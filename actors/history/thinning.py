"""Reduces (time, value) pairs to fewer pairs with the same extremes."""

from collections.abc import Iterator

import numpy as np

from ...formats.history.shist import CHUNK_PAIRS, NO_PAIRS, RingFile
from ...signals.arrays import Floats, Ints
from ...signals.decimation import stretch_extremes

# A cell ends early at a silence as long as this many average cells, so a short pulse keeps its extremes.
# Fewer than one cell in this many can end that way.
_SILENCE_CELLS = 8
_MIN_THINNED_CELL = 16  # narrower cells would spoil many samples to free little room


def extremes(pairs: Floats, starts: Ints) -> Floats:
    return pairs[stretch_extremes(np.ascontiguousarray(pairs[:, 1]), starts)]


def thin(pairs: Floats, cell: int) -> Floats:
    """The two extremes of each `cell` pairs."""
    if cell <= 2 or len(pairs) <= 2:
        return pairs
    times = pairs[:, 0]
    silence_s = (times[-1] - times[0]) / len(pairs) * cell * _SILENCE_CELLS
    (silences,) = (np.diff(times) > max(silence_s, 0)).nonzero()
    starts = np.arange(0, len(pairs), cell)
    return extremes(pairs, np.union1d(starts, silences + 1) if len(silences) else starts)


def cell_to_fit(count: int, max_pairs: int) -> int:
    """The narrowest cell with which `thin` makes `count` pairs fit in `max_pairs`."""
    return 1 if count <= max_pairs else int(2 * (1 + 1 / _SILENCE_CELLS) * count / (max_pairs - 2)) + 1


def thin_chunks(ring: RingFile, start: int, stop: int, cell: int) -> Iterator[Floats]:
    return (thin(pairs, cell) for pairs in ring.chunks(start, stop, max(CHUNK_PAIRS // cell, 1) * cell))


def cell_starts(cells: Floats) -> Ints:
    """Return the index of each cell's first pair, given the cell of each pair."""
    return np.append(0, np.flatnonzero(cells[1:] != cells[:-1]) + 1)


class OldestThinned:
    """A ring's pairs, with just enough of the oldest reduced to extremes that all fit in `max_pairs`."""

    def __init__(self, ring: RingFile, max_pairs: int) -> None:
        self._ring = ring
        covered_s = max(ring.header.newest_s - ring.header.oldest_s, 1e-9)
        # Thinned throughout, the pairs would take at most half of the room, so the newest are always spared.
        self.cell = max(_MIN_THINNED_CELL, -(-4 * len(ring) // max_pairs))  # pairs, on average
        self._cell_s = covered_s * self.cell / len(ring)
        self.count = self._count_to_free(len(ring) - max_pairs)
        self.until_s = ring.time(self.count - 1)

    def _cells(self, pairs: Floats) -> Floats:
        return np.floor((pairs[:, 0] - self._ring.header.oldest_s) / self._cell_s)

    def _count_to_free(self, excess: int) -> int:
        """Every pair of a cell after its second frees one slot."""
        cells, stop = np.full(2, np.nan), 0
        for pairs in self._ring.chunks(0, len(self._ring)):
            cells = np.append(cells[-2:], self._cells(pairs))
            (frees,) = ((cells[2:] == cells[1:-1]) & (cells[2:] == cells[:-2])).nonzero()
            if len(frees) >= excess:
                return stop + int(frees[excess - 1]) + 1
            excess, stop = excess - len(frees), stop + len(pairs)
        return stop

    def chunks(self) -> Iterator[Floats]:
        kept = NO_PAIRS
        for chunk in self._ring.chunks(0, self.count):
            pairs = np.concatenate([kept[-2:], chunk])  # the last cell may go on in this chunk
            kept = extremes(pairs, cell_starts(self._cells(pairs)))
            yield kept[:-2]
        yield kept[-2:]
        yield from self._ring.chunks(self.count, len(self._ring))


def read_within(ring: RingFile, start: int, stop: int, max_pairs: int) -> Floats:
    """Read the pairs from `start` up to `stop`, thinned if there are more than `max_pairs`."""
    if stop - start <= max_pairs:
        return ring.read(start, stop)
    return np.concatenate([NO_PAIRS, *thin_chunks(ring, start, stop, cell_to_fit(stop - start, max_pairs))])
