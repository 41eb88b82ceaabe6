"""The store's captures on disk. Nothing here blocks the store's thread."""

import functools
import logging
import sqlite3
import threading
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from ...bus.actor import Link
from ...bus.errors import Refused
from ...bus.files import read_chunk
from ...bus.messages.base import Message, Ok, Request
from ...bus.messages.capture_archive import (
    LABEL_WAIT_S,
    CaptureKeys,
    GetCaptureKeys,
    LabelCapture,
    ListCaptures,
    StoredCaptures,
)
from ...bus.messages.captures import SourceCoverage, Window
from ...bus.messages.files import ReadFile
from ...bus.messages.reads import AnyRead, Zoom
from ...bus.settings import Settings
from ...bus.throttled_log import ThrottledLog
from ...formats.recording.filewriter import BadRecording, read_header
from ...formats.recording.index import IndexedFile
from ...formats.recording.library import IndexCache
from ...formats.recording.sidecar import read_heading, sidecar_path
from ...signals.batch import Batch
from ...signals.coverage import MAX_TIME_NS
from ...signals.layout import Layout, split_key
from ...signals.range_reader import FinestReader, LossReader, RangeReader
from .buffer_reader import buffer_readers
from .capture_files import CaptureFiles
from .capture_queue import DEFAULT_LIMIT, CaptureQueue, QueuedCapture, WriteRateLimit
from .source_buffer import SourceBuffer

LIST_WAIT_S = 1.0  # so that the list includes a capture that a client was just told about
CLOSE_WAIT_S = 1.0
READERS = 4
MAX_OPEN = 64  # captures whose indexes are kept in memory, and that one read of a time range opens
MAX_ZOOMED = 8  # captures that one zoom of a time range opens

_DISK_ERRORS = (OSError, ValueError, sqlite3.Error)

Result = TypeVar("Result")


class CaptureArchive:
    def __init__(self, link: Link, settings: Settings, limit: WriteRateLimit = DEFAULT_LIMIT) -> None:
        self._indexes = IndexCache()
        self._files_of = functools.lru_cache(MAX_OPEN)(self._open_files)
        self._enabled = settings.captures_mb > 0
        self._disk = CaptureFiles(link.name, settings)
        self._queue = CaptureQueue(link.clock, limit)
        self._problem: str | None = None
        self._throttled_log = ThrottledLog(logging.getLogger(__name__))
        self._readers = ThreadPoolExecutor(READERS, "capture-reader")
        self._writer = threading.Thread(target=self._write_all, name="capture-writer", daemon=True)
        self._writer.start()

    def put(
        self, window: Window, coverages: Mapping[str, SourceCoverage], batches: Mapping[str, Sequence[Batch]]
    ) -> None:
        """Queue a capture's packets for writing. Call it before `Collected` is published."""
        if self._enabled:
            nbytes = sum(batch.nbytes for each in batches.values() for batch in each)
            self._queue.add(QueuedCapture(window, dict(coverages), batches, nbytes))

    def note_event(self, capture: int) -> None:
        """Keep a forced capture like a real one, whether it is still to come, queued or on disk."""
        if self._enabled:
            self._queue.note_event(capture)
            self._submit(self._disk.note_event, capture)

    def readers(self, capture: int, request: AnyRead) -> list[RangeReader]:
        """Open a capture that is on disk or queued for it. This blocks. Raises `Refused` if there is none."""
        with self._disk_errors():
            if queued := self._queue.find(capture):
                window, coverages, damaged = queued.window, queued.coverages, set()
            elif entries := self._disk.parts(capture):
                window, damaged = entries[0].window, self._disk.damaged_sources(entries)
                coverages = {source: each for entry in entries for source, each in entry.coverages.items()}
            else:
                raise Refused(f"there is no capture {capture}: it was pruned or skipped, or never taken")
            query = request.keys, max(request.t0_ns, window.t0_ns), min(request.t1_ns, window.t1_ns)
            if queued:
                buffers = {source: SourceBuffer(batches) for source, batches in queued.batches.items()}
                reader = FinestReader(buffer_readers([buffers], *query))
            else:
                reader = FinestReader(
                    self._indexes.readers(self._files_of(capture, frozenset(damaged)), *query)
                )
        # Samples that memory held only as an envelope were not written.
        inexact = {source for source, coverage in coverages.items() if not coverage.exact}
        lost = [key for key in request.keys if split_key(key)[0] in inexact]
        kept = reader.coverage() if lost else {}
        ends = {key: kept[key][0].t0_ns - 1 if key in kept else query[2] for key in lost}
        ends |= {key: query[2] for key in request.keys if split_key(key)[0] in damaged}
        return [reader, LossReader({key: (0, end_ns) for key, end_ns in ends.items()}, *query[1:])]

    def readers_before(self, request: AnyRead, until_ns: int) -> list[RangeReader]:
        """Open the captures on disk that reach into a request's range by `until_ns`. This blocks.

        If there are too many to read, their time counts as lost. Unreadable captures are logged and left out.
        """
        limit, keys = MAX_ZOOMED if isinstance(request, Zoom) else MAX_OPEN, request.keys
        try:
            with self._disk_errors():
                entries = self._disk.within(request.t0_ns, until_ns, limit + 1)
                if len(entries) > limit:
                    lost = dict.fromkeys(keys, (entries[0].window.t0_ns, until_ns))
                    return [LossReader(lost, request.t0_ns, request.t1_ns)]
                files: dict[str, list[IndexedFile]] = {}
                losses: list[RangeReader] = []
                for capture, window in {entry.window.id: entry.window for entry in entries}.items():
                    damaged = self._disk.damaged_sources(each for each in entries if each.window == window)
                    for source, own in self._files_of(capture, frozenset(damaged)).items():
                        files.setdefault(source, []).extend(own)
                    lost = {key: (window.t0_ns, window.t1_ns) for key in keys if split_key(key)[0] in damaged}
                    losses += [LossReader(lost, request.t0_ns, request.t1_ns)] if lost else []
                return (
                    self._indexes.readers(files, keys, request.t0_ns, request.t1_ns) + losses if files else []
                )
        except Refused as error:
            self._throttled_log.warn("read", str(error))
            return []

    def _open_files(self, capture: int, damaged: Collection[str]) -> dict[str, list[IndexedFile]]:
        files: dict[str, list[IndexedFile]] = {}
        for entry in self._disk.parts(capture):
            for source, names in entry.recordings.items():
                own = entry.coverages[source]
                is_whole = own.exact and source not in damaged
                t0_ns = entry.window.t0_ns if is_whole else MAX_TIME_NS
                t1_ns = entry.window.t1_ns if is_whole and not own.stalled else 0
                files[source] = [
                    IndexedFile(self._disk.directory / name, window=(t0_ns, t1_ns)) for name in names
                ]
        return files

    def on_request(self, request: Request[Any]) -> Message | Future[Any] | None:
        """Answer a request about stored captures. Return None for any other request."""
        if isinstance(request, ListCaptures):
            return self._submit(self._list, request)
        if isinstance(request, LabelCapture):
            self._queue.prioritise(request.id)
            return self._submit(self._label, request)
        if isinstance(request, GetCaptureKeys):
            return self._submit(self._keys, request.id)
        if isinstance(request, ReadFile):
            return self._submit(read_chunk, self._disk.directory, request)
        return None

    def close(self) -> None:
        self._queue.close(CLOSE_WAIT_S)
        self._writer.join(CLOSE_WAIT_S)
        self._readers.shutdown(cancel_futures=True)
        if not self._writer.is_alive():
            self._disk.close()

    def _write_all(self) -> None:
        while capture := self._queue.take():
            try:
                self._disk.write(capture, self._queue.throttle)
                if self._queue.has_event(capture.window.id):
                    self._disk.note_event(capture.window.id)
                self._problem = None
            except Exception as error:  # the writer must outlive one capture's failure
                self._problem = f"a capture was not written: {error}"
                is_bug = not isinstance(error, (Refused, *_DISK_ERRORS))
                self._throttled_log.warn("write", self._problem, exc_info=is_bug)
            self._queue.finish(capture, written=self._problem is None)
            del capture  # free its samples while waiting for the next

    @contextmanager
    def _disk_errors(self) -> Generator[None]:
        try:
            yield
        except _DISK_ERRORS as error:
            raise Refused(f"cannot use the captures in {self._disk.directory}: {error}") from error

    def _submit(self, work: Callable[..., Result], *arguments: object) -> Future[Result]:
        return self._readers.submit(self._disk_errors()(work), *arguments)

    def _keys(self, capture: int) -> CaptureKeys:
        if queued := self._queue.find(capture):
            layouts = [(source, batch.layout) for source, each in queued.batches.items() for batch in each]
        else:
            recordings = (each for part in self._disk.parts(capture) for each in part.recordings.items())
            paths = [(source, self._disk.directory / name) for source, names in recordings for name in names]
            layouts = [(source, layout) for source, path in paths if (layout := _layout_of(path))]
        distinct = {(source, layout.epoch): layout for source, layout in layouts}.items()
        return CaptureKeys([f"{source}:{name}" for (source, _), layout in distinct for name in layout.listed])

    def _list(self, request: ListCaptures) -> StoredCaptures:
        self._queue.await_written(request.first_id, request.last_id, LIST_WAIT_S)
        queued = len(self._queue)
        captures, total = self._disk.newest(request)
        return StoredCaptures(tuple(captures), total, self._queue.skipped, queued, self._problem)

    def _label(self, request: LabelCapture) -> Ok:
        self._queue.await_written(request.id, request.id, LABEL_WAIT_S)
        self._disk.label(request.id, request.label)
        return Ok()


def _layout_of(path: Path) -> Layout | None:
    """A recording's signals, which either of its two files can name if the other is damaged."""
    with suppress(OSError, BadRecording), sidecar_path(path).open("rb") as file:
        if heading := read_heading(file):
            return heading.layout
    with suppress(OSError, BadRecording), path.open("rb") as file:
        return Layout(read_header(file))
