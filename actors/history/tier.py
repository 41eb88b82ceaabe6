"""One ring file of a signal, with summaries so that a wide read costs only the points that it returns.

A summary is a ring file too, of the extremes of each 64 pairs, and a large one has a summary of its own.
It may lag or be missing: a read takes from the finer file what the summary does not have.
"""

import threading
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ...formats.atomic import replacing, sync_file
from ...formats.history.files import SUMMARY, set_aside
from ...formats.history.shist import CHUNK_PAIRS, NO_PAIRS, HistoryFileError, RingFile, RingHeader, TimeRange
from ...signals.arrays import Floats
from .sizing import SUMMARY_RATIO
from .sync import UnsyncedFiles
from .thinning import read_within, thin_chunks

UNREADABLE = (HistoryFileError, PermissionError, IsADirectoryError)

_CELL = 64
_MIN_SUMMARISED = 1 << 15  # a smaller file is quick to read whole
_MAX_BACKLOG = 1 << 13


class Tier:
    """One thread writes, and takes `lock` for each change. Other threads hold it while they read.

    The file is open only during a call, so the descriptor limit does not cap the number of signals.
    """

    def __init__(self, path: Path, lock: threading.Lock, unsynced: UnsyncedFiles | None) -> None:
        """Changes are noted in `unsynced`. A summary has none, since it can be made again."""
        self._unsynced = unsynced
        self.path = path
        self.header = RingHeader(capacity=0)  # until there is a file
        self._lock = lock
        self._summary: Tier | None = None
        self._backlog = 0  # how many of the newest pairs the summary lacks

    def __len__(self) -> int:
        return self.header.length

    def open(self) -> RingFile:
        return RingFile(self.path, self.header)

    def load(self) -> list[TimeRange]:
        """Read the header, if the file exists, and return what is missing at the ends of the ring.

        Raises one of `UNREADABLE` if the file needs repair.
        """
        try:
            with RingFile(self.path) as ring:
                self._load_summary(ring)
                self.header = ring.header
                return ring.lost_s
        except FileNotFoundError:
            return []

    def verify(self) -> None:
        """Read every pair, and raise `HistoryFileError` on damage. A damaged summary is made again."""
        if len(self):
            with self.open() as ring:
                if ring.find_intact()[1]:
                    raise HistoryFileError(self.path, "some of its pairs are missing or overwritten")
        try:
            if self._summary is not None:
                self._summary.verify()
        except (HistoryFileError, FileNotFoundError):
            with self._lock:
                self._summary, self._backlog = None, len(self)

    def _load_summary(self, ring: RingFile) -> None:
        self._backlog = len(ring)
        if ring.header.capacity < _MIN_SUMMARISED:
            return
        summary = self._new_summary()
        try:
            summary.load()
        except UNREADABLE:
            return
        if len(summary):
            with summary.open() as coarse:
                (last,) = coarse.read(len(coarse) - 1, len(coarse))
            start, stop = ring.between(last[0], last[0])
            # If the summary's last pair is not in the file, it belongs to a file that has been replaced.
            if any(np.isclose(pairs[:, 1], last[1], 0, 0, True).any() for pairs in ring.chunks(start, stop)):
                self._summary, self._backlog = summary, len(ring) - stop

    def _new_summary(self) -> "Tier":
        return Tier(self.path.with_name(self.path.name + SUMMARY), self._lock, None)

    # Writing

    def replace(
        self, capacity: int, decimation: int, chunks: Iterable[Floats] = (), *, sync: bool = False
    ) -> None:
        """Replace the file with a new one that holds `chunks`. Until then, readers use the old one.

        Pass `sync` if it takes over stored pairs, which a power cut must not lose along with the old file.
        """
        self._replace(capacity, decimation, chunks, sync=sync, keep_old=False)

    def replace_damaged(self, capacity: int, decimation: int, chunks: Iterable[Floats]) -> None:
        """As `replace`, but the old file is set aside."""
        self._replace(capacity, decimation, chunks, sync=True, keep_old=True)

    def _replace(
        self, capacity: int, decimation: int, chunks: Iterable[Floats], *, sync: bool, keep_old: bool
    ) -> None:
        with ExitStack() as locked:
            with replacing(self.path) as draft:
                header = RingFile.create(draft, capacity, decimation, chunks)
                if sync:
                    sync_file(draft)
                locked.enter_context(self._lock)  # the file and its header change together
                self._drop_summaries()
                if keep_old:
                    set_aside(self.path)
            self.header, self._backlog = header, header.length
        if self._unsynced is not None:
            self._unsynced.add_new(self.path)

    def delete(self) -> None:
        with self._lock:
            self._drop_summaries()
            self.path.unlink(missing_ok=True)
            self.header, self._backlog = RingHeader(capacity=0), 0

    def _drop_summaries(self) -> None:
        self._summary = None
        summary = self._new_summary()
        if summary.path.exists():
            summary._drop_summaries()
            summary.path.unlink()

    def resize(self, capacity: int) -> None:
        """Copy the pairs to a new file, which must have room for them all."""
        with self.open() as ring:
            self.replace(capacity, ring.header.decimation, ring.chunks(0, len(ring)), sync=True)

    def append(self, pairs: Floats, decimation: int, *, retract: int = 0) -> None:
        with self._lock, RingFile(self.path, self.header, writable=True) as ring:
            try:
                if retract:
                    ring.retract(retract)
                ring.append(pairs, decimation)
            finally:
                self.header = ring.header
        self._backlog += len(pairs) - retract
        if self._unsynced is not None:
            self._unsynced.add(self.path)

    @property
    def summary_lags(self) -> bool:
        return self._backlog >= _MAX_BACKLOG and self.header.capacity >= _MIN_SUMMARISED

    def summarise(self) -> None:
        if not self.summary_lags:
            return
        summary, decimation = self._summary, self.header.thinned(_CELL)
        if summary is None:
            summary = self._new_summary()
            summary.replace(self.header.capacity // SUMMARY_RATIO, decimation)
        with self.open() as ring:
            for pairs in thin_chunks(ring, max(len(ring) - self._backlog, 0), len(ring), _CELL):
                new = pairs[pairs[:, 0] >= summary.header.newest_s] if len(summary) else pairs
                summary.append(new, decimation)
        self._summary, self._backlog = summary, 0
        summary.summarise()

    # Reading

    def count(self, t0_s: float, t1_s: float) -> int:
        if not len(self):
            return 0
        with self.open() as ring:
            start, stop = ring.between(t0_s, t1_s)
        return stop - start

    def outline(self, t0_s: float, t1_s: float, points: int) -> Floats:
        """The pairs in a range, or, if they far outnumber `points`, fewer with the same extremes."""
        if not len(self):
            return NO_PAIRS
        max_pairs = max(2 * CHUNK_PAIRS, 4 * points)
        with self.open() as ring:
            start, stop = ring.between(t0_s, t1_s)
            summary = self._summary if stop - start > points * _CELL else None
            if summary is None or (inner := summary._whole_cells(t0_s, t1_s)) is None:
                return read_within(ring, start, stop, max_pairs)
            head = read_within(ring, start, ring.search(inner[0], "right"), max_pairs)
            tail = read_within(ring, ring.search(inner[1]), stop, max_pairs)
        return np.concatenate([head, summary.outline(*inner, points), tail])

    def _whole_cells(self, t0_s: float, t1_s: float) -> tuple[float, float] | None:
        """Return the part of a range that this summary covers, less the end cells, which may overhang."""
        with self.open() as ring:
            start, stop = ring.between(t0_s, t1_s)
            if stop - start < 6:
                return None
            first_s, last_s = ring.time(start + 2), ring.time(stop - 3)
        return (first_s, last_s) if first_s < last_s else None
