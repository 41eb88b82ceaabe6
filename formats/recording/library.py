"""The recordings of a directory, with their indexes, in bounded memory."""

import functools
import logging
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise, zip_longest
from pathlib import Path
from weakref import WeakKeyDictionary

from ...signals.layout import names_by_source
from ...signals.range_reader import LossReader, RangeReader
from ...signals.trace import gaps_per_key
from .filewriter import BadRecording
from .index import IndexedFile, delete_orphans
from .names import recording_names
from .range_reader import RecordingReader

MAX_CACHED_BYTES = 256 << 20
MAX_READ_BYTES = 1 << 30  # of the indexes that one read has in memory
_HANDOVER_NS = 10_000_000_000  # runs further apart than this are not checked for following each other
_SETTLED_NS = 100_000_000  # two changes closer than this can leave a directory the same modification time

_warn_once = functools.lru_cache(1024)(logging.getLogger(__name__).warning)


class IndexCache:
    """Opens readers, and keeps the indexes that they last used in memory. Any thread may use it.

    `check_open` is called during long work, and may raise to end it.
    """

    def __init__(self, check_open: Callable[[], None] = lambda: None) -> None:
        self._check_open = check_open
        self._lock = threading.Lock()
        # The bytes of each, the least recently used first. A file that has been pruned drops out.
        self._used: WeakKeyDictionary[IndexedFile, int] = WeakKeyDictionary()
        self._nbytes = 0  # their sum, or more after one has dropped out

    def readers(
        self, files: Mapping[str, Iterable[IndexedFile]], keys: Sequence[str], t0_ns: int, t1_ns: int
    ) -> list[RangeReader]:
        """Return the readers of the sources of `keys`, whose `files` are in time order.

        It indexes the files that reach into the range. The samples of one that cannot be read are `GONE`.
        Raises `MemoryError` if too many of their indexes could not be saved.
        """
        readers: list[RangeReader] = []
        nbytes = 0
        max_gaps = gaps_per_key(len(keys))
        for source, names in names_by_source(keys).items():
            stored = list(files.get(source, ()))
            wanted = [_reaching(sequence, t0_ns, t1_ns) for sequence in _sequences(stored)]
            pairs = zip_longest(stored, stored[1:])
            losses = [
                ends for file, after in pairs if not file.geometry and (ends := file.untimed_range(after))
            ]
            for sequence in wanted:
                sections = []
                for file in sequence:
                    try:
                        own = file.sections(self._check_open)
                    except (BadRecording, OSError) as error:
                        own = []
                        _warn_once(f"a recording cannot be read: {error}")
                    sections += own
                    if lost := file.lost_range(own):
                        _warn_once(f"the end of {file.path} is missing or has no times, so it counts as lost")
                        losses.append(lost)
                    if (nbytes := nbytes + self._note_use(file)) > MAX_READ_BYTES:
                        raise MemoryError(
                            "there is no room on its disk for the indexes: choose a shorter range"
                        )
                readers.append(RecordingReader(source, sections, names, t0_ns, t1_ns, max_gaps))
            own_keys = [f"{source}:{name}" for name in names]
            readers += [LossReader(dict.fromkeys(own_keys, lost), t0_ns, t1_ns) for lost in losses]
        return readers

    def _note_use(self, file: IndexedFile) -> int:
        """Return the bytes that a file's index takes in memory, after making room for them."""
        with self._lock:
            self._nbytes -= self._used.pop(file, 0)
            self._used[file] = nbytes = file.nbytes + 4096
            self._nbytes += nbytes
            if self._nbytes > MAX_CACHED_BYTES:
                self._nbytes = sum(self._used.values())
            while self._nbytes > MAX_CACHED_BYTES and (oldest := next(iter(self._used), None)):
                self._nbytes -= self._used.pop(oldest)
                oldest.forget()
        return nbytes


def _sequences(files: list[IndexedFile]) -> list[list[IndexedFile]]:
    """Divide a source's files into sequences of runs that do not overlap, since a reader joins its files.

    Where runs overlap, a read then takes each stretch from one that has it, whatever the others lack.
    """
    runs: dict[int, list[IndexedFile]] = {}
    for file in files:
        if file.is_growing or file.first_ns > file.last_ns:
            file.refresh()
        # Captures have no checkpoint. Hundreds of them can overlap, so they are kept together.
        runs.setdefault(file.origin.run if file.origin.checkpoint else 0, []).append(file)
    spans = [(min([f.first_ns for f in run]), max([f.last_ns for f in run]), run) for run in runs.values()]
    sequences: list[list[IndexedFile]] = [[]]
    ends_ns = [0]
    for first_ns, last_ns, run in sorted(spans, key=lambda span: span[0]):
        at = next((at for at, end_ns in enumerate(ends_ns) if end_ns <= first_ns), len(ends_ns))
        if at == len(ends_ns):
            sequences.append([])
            ends_ns.append(0)
        sequences[at] += run
        ends_ns[at] = max(ends_ns[at], last_ns)
    return sequences


def _reaching(files: list[IndexedFile], t0_ns: int, t1_ns: int) -> list[IndexedFile]:
    """The files with samples in a range, and the two around each end of it that lies between files."""
    # The file before the range may have grown into it, as when it was still being copied.
    previous = max((file for file in files if file.first_ns <= t0_ns), key=lambda f: f.first_ns, default=None)
    for file in files:
        if file is previous or (file.first_ns <= t1_ns and t0_ns <= file.last_ns):
            file.refresh()
    files = sorted((file for file in files if file.first_ns <= file.last_ns), key=lambda file: file.first_ns)
    wanted = {file for file in files if file.first_ns <= t1_ns and t0_ns <= file.last_ns}
    if previous and previous.geometry and not previous.ends_whole and not previous.is_growing:
        wanted.add(previous)
    for before, after in pairwise(files):
        between = before.last_ns < t1_ns and t0_ns < after.first_ns
        if between and (
            before.origin.run == after.origin.run or after.first_ns - before.last_ns < _HANDOVER_NS
        ):
            for file in {before, after} - wanted:
                file.refresh()
            wanted |= {before, after}
    return [file for file in files if file in wanted]


class RecordingFolder:
    """The recordings in a directory. It is listed again whenever it has changed. Any thread may use it."""

    def __init__(self, directory: Path, reserve_bytes: float = 0) -> None:
        """No index is saved that would leave less than `reserve_bytes` free on the disk."""
        self._reserve_bytes = reserve_bytes
        self.directory = directory
        self._lock = threading.Lock()
        self._files: dict[str, list[IndexedFile]] = {}
        self._listed_mtime_ns: int | None = None

    def files(self, now_ns: int) -> dict[str, list[IndexedFile]]:
        """Return each source's files in name order. `now_ns` is the Unix time. Raises `OSError`."""
        with self._lock:
            try:
                mtime_ns = self.directory.stat().st_mtime_ns
            except FileNotFoundError:
                return {}
            if mtime_ns != self._listed_mtime_ns:
                known = {file.path.name: file for files in self._files.values() for file in files}
                self._files = {
                    source: [
                        known.pop(name, None) or IndexedFile(self.directory / name, self._reserve_bytes)
                        for name in names
                    ]
                    for source, names in recording_names(self.directory).items()
                }
                if known or self._listed_mtime_ns is None:
                    delete_orphans(self.directory)
                self._listed_mtime_ns = mtime_ns if abs(now_ns - mtime_ns) > _SETTLED_NS else 0
            return self._files
