"""Writing one recording: a pure FileWriter file, and its sidecar."""

from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from ..signals.batch import Batch
from ..signals.layout import Layout
from .appendfile import AppendFile
from .filewriter import encode_header
from .rows import Interleaver
from .sidecar import Checkpoint, Heading, Origin, encode_chunk, encode_heading, sidecar_path

_WRITE_BYTES = 1 << 22
_FILL_BYTES = 1 << 20  # rows are filled a signal at a time, so they must stay in the CPU's cache


class RecordingWriter:
    """Creates `path` and its sidecar, neither of which may exist. `names` chooses some of the signals."""

    def __init__(
        self, path: Path, layout: Layout, origin: Origin, names: Collection[str] | None = None
    ) -> None:
        self.path = path
        self.layout = layout
        self.rows = 0
        self._interleaver = Interleaver(layout, names)
        self.row_bytes = self._interleaver.row_bytes
        stored = self._interleaver.stored
        with ExitStack() as undo:
            self._sidecar = _create(sidecar_path(path), encode_heading(Heading(stored, origin)), undo)
            self._sidecar.lock()
            self._data = _create(path, encode_header(stored.signals), undo)
            undo.pop_all()

    @property
    def size(self) -> int:
        """Of the FileWriter file, in bytes."""
        return self._data.size

    def write(self, batch: Batch, checkpoint: Checkpoint | None = None, *, direct: bool = False) -> None:
        """Append a batch, or with an `OSError` nothing. `direct` spends time to save CPU."""
        sizes = self._sidecar.size, self._data.size
        try:
            # The sidecar goes first, so that whenever the process dies, each row has its time.
            self._sidecar.append(encode_chunk(batch, self._interleaver.timed_by, checkpoint))
            step = max(_WRITE_BYTES // self.row_bytes, 1)
            for start in range(0, batch.rows, step):
                rows = self._interleave(batch, start, min(step, batch.rows - start))
                (self._data.append_direct if direct else self._data.append)(rows)
        except OSError:
            self._data.cut(sizes[1])
            self._sidecar.cut(sizes[0])
            raise
        self.rows += batch.rows

    def _interleave(self, batch: Batch, start: int, count: int) -> memoryview:
        room = self._data.room(count * self.row_bytes)
        step = max(_FILL_BYTES // self.row_bytes, 1)
        for row in range(0, count, step):
            self._interleaver.fill(
                room[row * self.row_bytes : (row + step) * self.row_bytes], batch, start + row
            )
        return room.data

    def sync(self) -> None:
        """Wait until what was written is on the disk."""
        self._sidecar.sync()
        self._data.sync()

    def close(self) -> None:
        try:
            self._data.close()
        finally:
            self._sidecar.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _create(path: Path, content: bytes, undo: ExitStack) -> AppendFile:
    file = AppendFile(path)
    undo.callback(path.unlink)
    undo.callback(file.close)
    file.append(content)
    return file
