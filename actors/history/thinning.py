"""Reduces (time, value) pairs to fewer pairs with the same extremes."""

from collections.abc import Iterator

import numpy as np

from ...formats.history.shist import CHUNK_PAIRS, NO_PAIRS, RingFile
from ...signals.arrays import Floats, Ints
from ...signals.decimation import stretch_extremes

# A cell ends early at a silence as long as this many average cells, so a short pulse keeps its extremes.
# Fewer than one cell in this many can end that way.
_SILENCE_CELLS = 8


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


def read_within(ring: RingFile, start: int, stop: int, max_pairs: int) -> Floats:
    """Read the pairs from `start` up to `stop`, thinned if there are more than `max_pairs`."""
    if stop - start <= max_pairs:
        return ring.read(start, stop)
    return np.concatenate([NO_PAIRS, *thin_chunks(ring, start, stop, cell_to_fit(stop - start, max_pairs))])
