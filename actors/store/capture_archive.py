"""The store's captures on disk. Nothing here blocks the store's thread."""

import logging
import sqlite3
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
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
from ...bus.settings import Settings
from ...bus.throttled_log import ThrottledLog
from ...signals.batch import Batch
from .capture_files import CaptureFiles
from .capture_queue import CaptureQueue, QueuedCapture

LIST_WAIT_S = 1.0  # so that the capture which a client was just told of is in its list
CLOSE_WAIT_S = 1.0
READERS = 4

_DISK_ERRORS = (OSError, ValueError, sqlite3.Error)

Result = TypeVar("Result")


class CaptureArchive:
    def __init__(self, link: Link, settings: Settings) -> None:
        self._enabled = settings.captures_mb > 0
        self._disk = CaptureFiles(link.name, settings)
        self._queue = CaptureQueue()
        self._problem: str | None = None
        self._throttled_log = ThrottledLog(logging.getLogger(__name__))
        self._readers = ThreadPoolExecutor(READERS, "shelf-reader")
        self._writer = threading.Thread(target=self._write_all, name="shelf-writer", daemon=True)
        self._writer.start()

    def put(
        self, window: Window, coverages: Mapping[str, SourceCoverage], batches: Mapping[str, Sequence[Batch]]
    ) -> None:
        """Call it before `Harvested` is published. `batches` are the packets in the window."""
        if self._enabled and any(coverage.samples for coverage in coverages.values()):
            nbytes = sum(batch.nbytes for each in batches.values() for batch in each)
            self._queue.add(QueuedCapture(window, dict(coverages), batches, nbytes))

    def load(self, capture_id: int, sources: Collection[str]) -> Future[dict[str, list[Batch]]]:
        """Those of `sources` that the capture has. With no such capture it raises `Refused`."""
        return self._submit(self._load, capture_id, frozenset(sources))

    def on_request(self, request: Request[Any]) -> Message | Future[Any] | None:
        """None for a request that is not about captures on disk."""
        if isinstance(request, ListCaptures):
            return self._submit(self._list, request)
        if isinstance(request, LabelCapture):
            self._queue.hurry(request.id)
            return self._submit(self._label, request)
        if isinstance(request, GetCaptureKeys):
            return self._submit(lambda: CaptureKeys(self._disk.keys(request.id)))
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
        while self._write_next():
            pass

    def _write_next(self) -> bool:
        if (capture := self._queue.take()) is None:
            return False
        try:
            self._disk.write(capture, self._queue.spend)
            self._problem = None
        except Exception as error:  # the writer must outlive one capture's failure
            self._problem = f"a capture was not written: {error}"
            self._throttled_log.warn(
                "write", self._problem, exc_info=not isinstance(error, (Refused, *_DISK_ERRORS))
            )
        self._queue.finish(capture, written=self._problem is None)
        return True

    def _submit(self, work: Callable[..., Result], *arguments: object) -> Future[Result]:
        def run() -> Result:
            try:
                return work(*arguments)
            except _DISK_ERRORS as error:
                raise Refused(f"cannot use the captures in {self._disk.directory}: {error}") from error

        return self._readers.submit(run)

    def _load(self, capture: int, sources: Collection[str]) -> dict[str, list[Batch]]:
        if waiting := self._queue.find(capture):
            return {source: list(each) for source, each in waiting.batches.items() if source in sources}
        return self._disk.read(capture, sources)

    def _list(self, request: ListCaptures) -> StoredCaptures:
        self._queue.await_written(request.first_id, request.last_id, LIST_WAIT_S)
        captures, total = self._disk.newest(request)
        return StoredCaptures(tuple(captures), total, self._queue.skipped, self._problem)

    def _label(self, request: LabelCapture) -> Ok:
        self._queue.await_written(request.id, request.id, LABEL_WAIT_S)
        self._disk.label(request.id, request.label)
        return Ok()
