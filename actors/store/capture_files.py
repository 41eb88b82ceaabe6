"""Stores captures as recordings in one directory, within a budget. Methods block, and are thread-safe."""

import itertools
import logging
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from ...bus.errors import Refused
from ...bus.messages.capture_archive import ListCaptures, StoredCapture
from ...bus.settings import MB, Settings
from ...formats.atomic import sync_file
from ...formats.recording.names import recording_name
from ...formats.recording.sidecar import Origin, sidecar_path
from ...formats.recording.writer import RecordingWriter
from ...signals.batch import Batch
from .capture_index import INDEX_NAME, CaptureIndex, delete_index, is_damage
from .capture_manifests import BLOCK_BYTES, Manifest, ManifestFolder
from .capture_queue import QueuedCapture

HEADING_BYTES = 400  # for each signal, in the two files together
RECORDING_COST_BYTES = MB  # making two files takes about as long as writing this much
FREE_MARGIN_MB = 256  # captures stop at this much more free space than the recorder does
RETRIES = 3  # of work on the index, which several stores may be making again at once

Result = TypeVar("Result")

log = logging.getLogger(__name__)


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
        self._folder = ManifestFolder(self.directory)
        self._index: CaptureIndex | None = None
        self._inode = 0  # of the file that it has open
        self._has_opened = False  # from then on, its incomplete parts are being written

    def write(self, capture: QueuedCapture, throttle: Callable[[int], None]) -> None:
        """Write and sync all of a capture, or nothing. `throttle` gets each write's size, and may wait."""
        recordings = list(self._recordings(capture))
        names: dict[str, list[str]] = {}
        for recording in recordings:
            names.setdefault(recording.source, []).append(recording.path.name)
        paths = [path for recording in recordings for path in recording.paths]
        part = Manifest(capture.window, capture.coverages, names, {path.name: 0 for path in paths})
        self._reserve(part, BLOCK_BYTES + sum(recording.max_bytes() for recording in recordings))
        try:
            for recording in recordings:
                _write(recording, capture.window.trigger_ns, throttle)
            for path in paths:
                sync_file(path)
            written = replace(part, files={path.name: path.stat().st_size for path in paths})
            self._with_index(lambda index: index.complete(self._store, written))
        finally:
            self._with_index(lambda index: index.remove_incomplete(self._store))

    def parts(self, capture: int) -> list[Manifest]:
        """Each store's manifest of a capture; none if it is not on disk."""
        return self._with_index(lambda index: index.parts(capture)) if self.directory.exists() else []

    def within(self, t0_ns: int, t1_ns: int, limit: int) -> list[Manifest]:
        """Return up to `limit` parts whose windows reach into a time range, the oldest first."""
        if not self.directory.exists():
            return []
        return self._with_index(lambda index: index.within(t0_ns, t1_ns, limit))

    def damaged_sources(self, parts: Iterable[Manifest]) -> set[str]:
        """The sources of which these parts have a file that has been cut, changed or deleted."""
        return {source for part in parts for source in self._folder.damaged_sources(part)}

    def newest(self, request: ListCaptures) -> tuple[list[StoredCapture], int]:
        """Return the requested captures, and the total number on disk. A damaged one is not exact."""
        if not self.directory.exists():
            return [], 0
        found, total = self._with_index(lambda index: (index.newest(request), index.count()))
        checked = ((label, self._folder.checked(part)) for label, part in found)
        return [
            StoredCapture(part.window, label, part.coverages, part.files) for label, part in checked
        ], total

    def label(self, capture: int, label: str) -> None:
        if self.directory.exists():
            self._with_index(lambda index: index.label(capture, label))

    def note_event(self, capture: int) -> None:
        """Note that a forced capture has an event, if this store's part of it has been written."""
        self._with_index(lambda index: index.note_event(self._store, capture))

    def close(self) -> None:
        with self._lock:
            if self._index:
                self._index.close()

    def _recordings(self, capture: QueuedCapture) -> Iterator[_CaptureFile]:
        for source, batches in capture.batches.items():
            runs = itertools.groupby((b for b in batches if len(b.packets)), lambda batch: batch.layout.epoch)
            for number, (_, run) in enumerate(runs):
                # An id is the firing's time in microseconds, so the name shows that time.
                name = recording_name(source, capture.window.id + number)
                yield _CaptureFile(source, self.directory / name, list(run))

    def _reserve(self, part: Manifest, nbytes: int) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        if (shutil.disk_usage(self.directory).free - nbytes) / MB < self._reserve_mb:
            raise Refused(f"it would leave less than {self._reserve_mb:g} MB free in {self.directory}")
        if not self._with_index(lambda index: index.begin(self._store, part, nbytes, self._budget_bytes)):
            raise Refused(
                f"its {nbytes / MB:.3g} MB do not fit in CapturesMB ({self._budget_bytes / MB:g}) "
                "beside the labelled captures"
            )

    def _with_index(self, work: Callable[[CaptureIndex], Result]) -> Result:
        """Call `work` with the index, and again if that turns out to be damaged or to have been replaced."""
        with self._lock:
            for _ in range(RETRIES):
                try:
                    return work(self._open_index())
                except Exception as error:
                    if self._is_replaced():  # as by another store that found the same damage
                        continue
                    if not is_damage(error):
                        raise
                    log.warning("making the index of %s again, as it is damaged: %s", self.directory, error)
                    delete_index(self.directory)
            return work(self._open_index())

    def _is_replaced(self) -> bool:
        try:
            return (self.directory / INDEX_NAME).stat().st_ino != self._inode
        except FileNotFoundError:
            return True

    def _open_index(self) -> CaptureIndex:
        if self._index and self._is_replaced():
            self._index.close()
            self._index = None
        if self._index is None:
            self.directory.mkdir(parents=True, exist_ok=True)
            path = self.directory / INDEX_NAME
            if not path.exists():
                path.touch(0o644)
            self._inode = path.stat().st_ino  # taken first, since it may be replaced while it is opened
            self._index = CaptureIndex(self._folder)
        if not self._has_opened:
            self._index.remove_incomplete(self._store)
            self._has_opened = True
        return self._index


def _write(recording: _CaptureFile, trigger_ns: int, throttle: Callable[[int], None]) -> None:
    throttle(RECORDING_COST_BYTES)
    origin = Origin(source=recording.source, run=trigger_ns)
    with RecordingWriter(recording.path, recording.batches[0].layout, origin) as writer:
        for batch in recording.batches:
            throttle(batch.rows * writer.row_bytes)
            writer.write(batch, direct=True)
