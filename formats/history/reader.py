"""Reading history files, with or without a running hub."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...signals.arrays import Floats, Ints
from .files import CAPTURE, GAPS, TREND, gaps_between, read_notes
from .shist import CHUNK_PAIRS, NO_PAIRS, HistoryFileError, RingFile, to_nanoseconds


class Points(NamedTuple):
    t: Floats  # Unix seconds, in order
    v: Floats

    @property
    def t_ns(self) -> Ints:
        return to_nanoseconds(self.t)


@dataclass(frozen=True, eq=False)
class HistoryFile:
    """One signal's stored points at the time the file was opened. They are read on demand."""

    path: Path
    key: str  # source:signal
    count: int
    capacity: int
    decimation: int
    t0: float  # Unix seconds of the oldest and the newest point; 0 with none
    t1: float
    exact: bool  # the points are every sample; otherwise some are extremes, or were lost to damage
    gaps: Floats = field(repr=False)  # n × 2: the last sample before each gap and the first after it

    def __len__(self) -> int:
        return self.count

    @property
    def t(self) -> Floats:
        """Every time, oldest first. This loads the whole file, which `chunks` does not."""
        return self._whole.t

    @property
    def v(self) -> Floats:
        return self._whole.v

    @cached_property
    def _whole(self) -> Points:
        return self.read()

    def read(self, t0: float = -math.inf, t1: float = math.inf) -> Points:
        """The points from `t0` to `t1` in Unix seconds, both included."""
        parts = [Points(*NO_PAIRS.T), *self.chunks(t0, t1)]
        return Points(np.concatenate([part.t for part in parts]), np.concatenate([part.v for part in parts]))

    def chunks(
        self, t0: float = -math.inf, t1: float = math.inf, size: int = CHUNK_PAIRS
    ) -> Iterator[Points]:
        """Yield the same points, at most `size` at a time, except those that a running hub overwrites."""
        with RingFile(self.path) as ring:
            t1 = min(t1, self.t1)
            for pairs in ring.chunks(*ring.between(t0, t1), size):
                (overwritten,) = (pairs[:, 0] > t1).nonzero()
                kept = pairs[overwritten[-1] + 1 :] if len(overwritten) else pairs
                if len(kept):
                    yield Points(kept[:, 0], kept[:, 1])


def read_history(path: str | os.PathLike[str]) -> HistoryFile:
    """Open a `.shist`, `.trend` or `.cap` file.

    Damage raises `HistoryFileError`, a `ValueError`, here or from the read that meets it.
    """
    path = Path(path)
    with RingFile(path) as ring:
        capacity, _, count, decimation, t0, t1 = ring.header
    notes = read_notes(path)
    lost_s = [*ring.lost_s, *(each for each in notes.lost(path.suffix) if each[1] >= t0 or count < capacity)]
    exact = decimation <= 1 and path.suffix != TREND and not lost_s
    if exact and count and path.suffix != CAPTURE:
        exact = notes.is_exact(ring.header, t0, t1)
    gaps = np.unique(np.concatenate([_gaps(path, t0, t1), np.reshape(lost_s, (-1, 2))]), axis=0)
    return HistoryFile(path, notes.key, count, capacity, decimation, t0, t1, exact, gaps)


def _gaps(path: Path, t0: float, t1: float) -> Floats:
    try:
        with RingFile(path.with_suffix(GAPS)) as ring:
            if ring.lost_s:
                raise HistoryFileError(ring.path, "some of its gaps are missing")
            return gaps_between(ring, t0, t1)
    except FileNotFoundError:
        return NO_PAIRS
