"""The recordings on disk, as users list, read and download them. Call these blocking methods on workers."""

import heapq
import math
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...bus.clock import HostClock
from ...bus.errors import Refused, Unavailable
from ...bus.files import read_chunk
from ...bus.messages.files import FileChunk, ReadFile
from ...bus.messages.reads import AnyRead
from ...bus.messages.recorder import ListRuns, Recorded, RecordedSignal, StoredFile, StoredRun, StoredRuns
from ...bus.settings import MB, RecorderSettings
from ...formats.recording.index import IndexedFile
from ...formats.recording.library import IndexCache, RecordingFolder
from ...formats.recording.names import parse_recording_name
from ...formats.recording.sidecar import SUFFIX, sidecar_path
from ...signals.range_reader import RangeReader


class RunListing:
    def __init__(self, settings: RecorderSettings, clock: HostClock, check_open: Callable[[], None]) -> None:
        # An index must never take the room that a recording needs.
        self._folder = RecordingFolder(Path(settings.directory), 2 * settings.min_free_mb * MB)
        self._indexes = IndexCache(check_open)
        self._clock = clock

    @contextmanager
    def _files(self) -> Generator[dict[str, list[IndexedFile]]]:
        try:
            yield self._folder.files(self._clock.time_ns())
        except (OSError, MemoryError) as error:
            raise Unavailable(f"the recorder cannot read {self._folder.directory}: {error}") from error

    def readers(self, request: AnyRead) -> list[RangeReader]:
        with self._files() as files:
            return self._indexes.readers(files, request.keys, request.t0_ns, request.t1_ns)

    def signals(self) -> Recorded:
        found: dict[str, RecordedSignal] = {}
        with self._files() as by_source:
            for source, files in by_source.items():
                firsts = {}  # of each layout, with the newest layout last
                for file in files:
                    if file.is_growing or file.geometry is None:
                        file.refresh()
                    if file.geometry and file.first_ns <= file.last_ns:
                        firsts[file.geometry] = firsts.pop(file.geometry, file.first_ns)
                for geometry, t0_ns in firsts.items():
                    for signal in geometry.layout.listed_signals:
                        known = found.get(key := f"{source}:{signal.name}")
                        found[key] = RecordedSignal(
                            signal.type,
                            signal.shape,
                            signal.unit,
                            min(known.t0_ns, t0_ns) if known else t0_ns,
                        )
        return Recorded(found)

    def runs(self, request: ListRuns) -> StoredRuns:
        """Return one page of the runs. Only that page's files are looked at on the disk."""
        before = math.inf if request.before is None else request.before
        runs: dict[int, list[tuple[str, IndexedFile]]] = {}
        with self._files() as by_source:
            for source, files in by_source.items():
                for file in files:
                    if file.geometry is None:
                        file.refresh()
                    if (run := _run_of(file)) < before:
                        runs.setdefault(run, []).append((source, file))
        page = heapq.nlargest(request.limit, runs)
        return StoredRuns(tuple(_stored_run(run, runs[run]) for run in page), more=len(runs) > len(page))

    def read(self, request: ReadFile) -> FileChunk:
        """Only recordings are served, since the directory may hold other things."""
        if not parse_recording_name(request.name.replace(f"Z{SUFFIX}", "Z.bin")):
            raise Refused(f"there is no recording named {request.name!r}")
        return read_chunk(self._folder.directory, request)


def _run_of(file: IndexedFile) -> int:
    """A file whose sidecar is gone is a run of its own, which began at the time in its name."""
    if file.geometry:
        return file.origin.run
    _, time_us = parse_recording_name(file.path.name) or ("", 0)
    return time_us * 1000


def _stored_run(run: int, files: list[tuple[str, IndexedFile]]) -> StoredRun:
    stored, label = [], files[0][1].origin.label
    for source, file in files:
        file.refresh()
        for path in (file.path, sidecar_path(file.path)):
            with suppress(FileNotFoundError):  # it was pruned just now
                stored.append(StoredFile(path.name, source, path.stat().st_size))
    t0_ns, t1_ns = min(file.first_ns for _, file in files), max(file.last_ns for _, file in files)
    return StoredRun(run, label, tuple(stored), *((t0_ns, t1_ns) if t0_ns <= t1_ns else (None, None)))
