"""Stores captures as recordings in one directory, within a budget. Methods block, and are thread-safe."""

import contextlib
import itertools
import os
import shutil
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ...bus.errors import Refused
from ...bus.messages.capture_archive import ListCaptures, StoredCapture
from ...bus.settings import MB, Settings
from ...formats.recording.names import recording_name
from ...formats.recording.sidecar import Origin, sidecar_path
from ...formats.recording.writer import RecordingWriter
from ...signals.batch import Batch
from .capture_index import INDEX_NAME, CaptureIndex, IndexEntry
from .capture_queue import QueuedCapture

BLOCK_BYTES = 4096  # a file takes whole blocks, which matters to many small captures
HEADING_BYTES = 400  # for each signal, in the two files together
RECORDING_COST_BYTES = MB  # making two files takes about as long as writing this much
FREE_MARGIN_MB = 256  # captures stop at this much more free space than the recorder does


class _CaptureFile(NamedTuple):
    source: str
    path: Path
    batches: Sequence[Batch]  # of one layout

    @property
    def paths(self) -> tuple[Path, Path]:
        return self.path, sidecar_path(self.path)

    def max_bytes(self) -> int:
        signals = self.batches[0].layout.signals
        row_bytes = sum(signal.elements * signal.dtype.itemsize for signal in signals)
        values = sum(batch.rows for batch in self.batches) * row_bytes
        times = sum(b.packets.nbytes + sum(block.axis.nbytes for block in b.blocks) for b in self.batches)
        return values + times + HEADING_BYTES * len(signals) + 2 * BLOCK_BYTES


class CaptureFiles:
    def __init__(self, store: str, settings: Settings) -> None:
        self.directory = settings.captures_dir
        self._store = store
        self._budget_bytes = int(settings.captures_mb * MB)
        self._reserve_mb = settings.recorder.min_free_mb and settings.recorder.min_free_mb + FREE_MARGIN_MB
        self._lock = threading.Lock()
        self._index: CaptureIndex | None = None

    def write(self, capture: QueuedCapture, throttle: Callable[[int], None]) -> None:
        """Write all of a capture or nothing. `throttle` gets each write's size first, and may wait."""
        recordings = list(self._recordings(capture))
        names: dict[str, list[str]] = {}
        for recording in recordings:
            names.setdefault(recording.source, []).append(recording.path.name)
        paths = [path for recording in recordings for path in recording.paths]
        entry = IndexEntry(capture.window, capture.coverages, names, {path.name: 0 for path in paths})
        self._reserve(entry, BLOCK_BYTES + sum(recording.max_bytes() for recording in recordings))
        try:
            for recording in recordings:
                _write(recording, capture.window.trigger_ns, throttle)
            sizes = {path.name: path.stat().st_size for path in paths}
            blocks = max(sum(-(-size // BLOCK_BYTES) for size in sizes.values()), 1)
            with self._open_index() as index:
                index.complete(self._store, replace(entry, files=sizes), blocks * BLOCK_BYTES)
        finally:
            with self._open_index() as index:
                index.remove_incomplete(self._store)

    def entries(self, capture: int) -> list[IndexEntry]:
        """Each store's entry for a capture; none if it is not on disk."""
        if not self._exists:
            return []
        with self._open_index() as index:
            return index.parts(capture)

    def within(self, t0_ns: int, t1_ns: int, limit: int) -> list[IndexEntry]:
        """Return up to `limit` entries whose windows reach into a time range, the oldest first."""
        if not self._exists:
            return []
        with self._open_index() as index:
            return index.within(t0_ns, t1_ns, limit)

    def newest(self, request: ListCaptures) -> tuple[list[StoredCapture], int]:
        """Return the requested captures, and the total number on disk."""
        if not self._exists:
            return [], 0
        with self._open_index() as index:
            return index.newest(request), index.count()

    def label(self, capture: int, label: str) -> None:
        """Label a capture. It is then meant to last, so its files are also synced to the disk."""
        if entries := self.entries(capture):
            with self._open_index() as index:
                index.label(capture, label)
            for name in (name for entry in entries for name in entry.files):
                with (self.directory / name).open("rb") as file:
                    os.fsync(file.fileno())

    def close(self) -> None:
        with self._lock:
            if self._index:
                self._index.close()

    @property
    def _exists(self) -> bool:
        return (self.directory / INDEX_NAME).exists()

    def _recordings(self, capture: QueuedCapture) -> Iterator[_CaptureFile]:
        for source, batches in capture.batches.items():
            runs = itertools.groupby((b for b in batches if len(b.packets)), lambda batch: batch.layout.epoch)
            for number, (_, run) in enumerate(runs):
                # An id is the firing's time in microseconds, so the name shows that time.
                name = recording_name(source, capture.window.id + number)
                yield _CaptureFile(source, self.directory / name, list(run))

    def _reserve(self, entry: IndexEntry, nbytes: int) -> None:
        with self._open_index() as index:
            free_mb = (shutil.disk_usage(self.directory).free - nbytes) / MB
            if free_mb < self._reserve_mb:
                raise Refused(f"it would leave less than {self._reserve_mb:g} MB free in {self.directory}")
            if not index.begin(self._store, entry, nbytes, self._budget_bytes):
                raise Refused(
                    f"its {nbytes / MB:.3g} MB do not fit in CapturesMB ({self._budget_bytes / MB:g}) "
                    "beside the labelled captures"
                )

    @contextlib.contextmanager
    def _open_index(self) -> Generator[CaptureIndex]:
        with self._lock:
            if self._index and not self._exists:  # somebody has emptied the directory
                self._index.close()
                self._index = None
            if self._index is None:
                self.directory.mkdir(parents=True, exist_ok=True)
                self._index = CaptureIndex(self.directory)
                self._index.remove_incomplete(self._store)
            yield self._index


def _write(recording: _CaptureFile, trigger_ns: int, throttle: Callable[[int], None]) -> None:
    throttle(RECORDING_COST_BYTES)
    origin = Origin(source=recording.source, run=trigger_ns)
    with RecordingWriter(recording.path, recording.batches[0].layout, origin) as writer:
        for batch in recording.batches:
            throttle(batch.rows * writer.row_bytes)
            writer.write(batch, direct=True)
