"""Writing one recording: a pure FileWriter file, and its sidecar."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from ...signals.batch import Batch
from ...signals.layout import Layout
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
        """The size of the FileWriter file in bytes."""
        return self._data.size

    def write(self, batch: Batch, checkpoint: Checkpoint | None = None, *, direct: bool = False) -> None:
        self.write_all([(batch, checkpoint)], direct=direct)

    def write_all(self, entries: Sequence[tuple[Batch, Checkpoint | None]], *, direct: bool = False) -> None:
        """Append all of the batches, or none and raise `OSError`. `direct` is slower but saves CPU."""
        sizes = self._sidecar.size, self._data.size
        groups = self._interleaver.timed_by
        try:
            # The sidecar goes first, so that whenever the process dies, each row has its time.
            self._sidecar.append(b"".join([encode_chunk(batch, groups, at) for batch, at in entries]))
            for rows in self._interleave([batch for batch, _ in entries]):
                (self._data.append_direct if direct else self._data.append)(rows)
        except OSError:
            self._data.truncate(sizes[1])
            self._sidecar.truncate(sizes[0])
            raise
        self.rows += (self._data.size - sizes[1]) // self.row_bytes

    def _interleave(self, batches: Sequence[Batch]) -> Iterator[memoryview]:
        """Yield the rows in a reused buffer, which must be appended before the next is requested."""
        step = max(_FILL_BYTES // self.row_bytes, 1)
        buffer, used = None, 0
        for batch in batches:
            for start in range(0, batch.rows, step):
                if buffer is None:
                    buffer, used = self._data.buffer(_WRITE_BYTES + step * self.row_bytes), 0
                size = min(step, batch.rows - start) * self.row_bytes
                self._interleaver.fill(buffer[used : used + size], batch, start)
                used += size
                if used >= _WRITE_BYTES:
                    yield buffer[:used].data
                    buffer = None
        if buffer is not None:
            yield buffer[:used].data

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
