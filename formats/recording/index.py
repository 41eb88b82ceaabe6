"""A recording's index. It is made at the first read, and again whenever it is missing, damaged or stale."""

import math
import os
import shutil
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...signals.arrays import Array
from ...signals.coverage import MAX_TIME_NS, Range
from ...signals.layout import Place
from ...signals.pages import SamplesGone
from ..atomic import replace_file
from . import sidecar
from .filewriter import BadRecording, CutHeader
from .index_section import SectionHeader, Stamp, build_section, decode_section
from .names import parse_recording_name
from .recorded_file import RecordedFile, map_bytes
from .section_reader import RowGeometry, SectionReader
from .sidecar import Origin, sidecar_path

INDEX_FOLDER = ".index"
_MIN_SAVED_BYTES = 1 << 20  # of rows; fewer are indexed again faster than an index is saved
_MAX_CACHED = 64  # results that a section keeps

_geometries: weakref.WeakValueDictionary[int, RowGeometry] = weakref.WeakValueDictionary()


class Section:
    """A section of an index, in a file of its own or in memory. It keeps no descriptor."""

    def __init__(
        self, recording: "IndexedFile", header: SectionHeader, start: int, content: Array | Path
    ) -> None:
        assert recording.geometry
        self.path, self.geometry, self.origin = recording.path, recording.geometry, recording.origin
        self.header = header
        is_cut = max(axis.last_ns for axis in header.axes) < recording.last_ns or not recording.ends_whole
        self.window = (
            recording.window[0] if not header.first_row else MAX_TIME_NS,
            0 if is_cut else recording.window[1],
        )
        self.cache: dict[object, Any] = {}  # small results for the whole section, which wide zooms reuse
        self._start, self._content = start, content
        self._identity = _identity(content) if isinstance(content, Path) else None

    @property
    def nbytes(self) -> int:
        """About what it takes in memory."""
        return len(self.cache) * 2048 + (0 if isinstance(self._content, Path) else len(self._content))

    def remember(self, key: object, result: Any) -> None:
        if len(self.cache) >= _MAX_CACHED:
            self.cache = {}
        self.cache[key] = result

    def is_intact(self) -> bool:
        return not isinstance(self._content, Path) or _identity(self._content) == self._identity

    def reader(self, place: Place) -> SectionReader:
        """Raises `SamplesGone` if its file has been replaced or deleted."""
        content = self._content
        if isinstance(content, Path):
            if not self._identity or not self.is_intact():
                raise SamplesGone(content)
            content = map_bytes(content, 0, self._identity[1])
        return SectionReader(self.path, self.geometry, self.header, content[self._start :], place)


def _identity(path: Path) -> tuple[int, int, int] | None:
    with suppress(OSError):
        found = os.stat(path)  # noqa: PTH116
        return found.st_ino, found.st_size, found.st_mtime_ns


class IndexedFile:
    """One recording, which may still be growing. Any thread may use it.

    Large sections are saved in `INDEX_FOLDER` beside it, if the disk keeps `reserve_bytes` free. The others
    stay in memory. `window` is a time range of which the file is known to have every sample.
    """

    def __init__(self, path: Path, reserve_bytes: float = math.inf, window: Range = (MAX_TIME_NS, 0)) -> None:
        self.path, self.window = path, window
        self.geometry: RowGeometry | None = None  # None: it has no readable sidecar, and so no times
        self.origin = Origin()
        self.first_ns, self.last_ns = MAX_TIME_NS, 0  # of its samples; with none, the first is the later
        self.is_growing = False
        self.ends_whole = True  # otherwise its sidecar is cut, and it may have had rows after `last_ns`
        self._files = os.fspath(path), os.fspath(sidecar_path(path))
        self._reserve_bytes = reserve_bytes
        self._lock = threading.Lock()
        self._indexing = threading.Lock()
        self._stamp: Stamp | None = None
        self._sections: list[Section] = []
        self._indexed: tuple[Stamp, bool] | None = None  # the stamp and `is_growing` that those are for
        self.refresh()

    @property
    def nbytes(self) -> int:
        return sum([section.nbytes for section in self._sections])

    def refresh(self) -> None:
        """Read its description again if its files have changed."""
        with self._lock:
            try:
                data, chunks = map(os.stat, self._files)
                stamp = data.st_size, data.st_mtime_ns, chunks.st_size, chunks.st_mtime_ns
                if stamp != self._stamp or self.is_growing:
                    self._stamp = stamp
                    self._describe()
            except (OSError, BadRecording):
                self.geometry, self.first_ns, self.last_ns, self.is_growing = None, MAX_TIME_NS, 0, False
                self._stamp = None

    def untimed_range(self, following: "IndexedFile | None") -> Range | None:
        """Estimate the time range of a file without a readable sidecar. `following` is its source's next."""
        with suppress(OSError):
            name, found = parse_recording_name(self.path.name), self.path.stat()
            if not name or self.geometry:
                return None
            if self.window[0] <= self.window[1]:
                return self.window
            next_ns = following.first_ns if following else MAX_TIME_NS
            if following and following.origin.before.rows and next_ns <= following.last_ns:
                span_ns = (following.last_ns - next_ns) * found.st_size // following.path.stat().st_size
                return next_ns - span_ns - 1, next_ns - 1  # the same run goes on, at much the same rate
            return name[1] * 1000, min(max(name[1] * 1000, found.st_mtime_ns), next_ns - 1)

    def _describe(self) -> None:
        with sidecar_path(self.path).open("rb") as file:
            self.is_growing = sidecar.is_being_written(file)
            if (heading := sidecar.read_heading(file)) is None:
                raise BadRecording(f"{self.path} has no times")
            layout, self.origin = heading.layout, heading.origin
            self.geometry = _geometries.get(layout.epoch) or RowGeometry(layout)
            _geometries[layout.epoch] = self.geometry
            self.first_ns, self.last_ns, self.ends_whole = sidecar.time_range(file, layout) or (
                MAX_TIME_NS,
                0,
                True,
            )

    def sections(self, check_open: Callable[[], None] = lambda: None) -> list[Section]:
        """Return the sections of all its whole packets as of `refresh`, making those that are lacking.

        `check_open` is called before each is made and while another thread makes them, and may raise.
        Raises `BadRecording` and `OSError`.
        """
        while not self._indexing.acquire(timeout=0.05):
            check_open()
        try:
            if self._stamp is None or self.geometry is None:
                return []
            state = self._stamp, self.is_growing
            if state != self._indexed or not all(map(Section.is_intact, self._sections)):
                with suppress(CutHeader):
                    self._sections, self._indexed = self._index(*state, check_open), state
            return self._sections
        finally:
            self._indexing.release()

    def forget(self) -> None:
        """Free the memory of its sections, unless they are being made. The next read makes them again."""
        if self._indexing.acquire(blocking=False):
            self._sections, self._indexed = [], None
            self._indexing.release()

    def lost_range(self, sections: Sequence[Section]) -> Range | None:
        """Return the time after its `sections` whose rows or times have been cut off, if there is any."""
        if self.is_growing or not self.geometry or not self._stamp:
            return None
        if not sections:
            return self.first_ns, self.last_ns
        end = sections[-1].header
        if end.stamp != self._stamp:  # they were made before it last grew or was closed
            return None
        end_ns, rows = max(axis.last_ns for axis in end.axes), end.first_row + end.rows
        untimed_rows = (self._stamp[0] - self.geometry.header_bytes) // self.geometry.row_bytes - rows
        last_ns = max(self.last_ns, end_ns + untimed_rows * max((end_ns - self.first_ns) // rows, 1))
        return (end_ns + 1, last_ns) if last_ns > end_ns else None

    def _index(self, stamp: Stamp, is_growing: bool, check_open: Callable[[], None]) -> list[Section]:
        file = RecordedFile(self.path)
        sections = self._reusable(file) if is_growing else list(self._load(stamp))
        while not sections or sections[-1].header.is_full or is_growing:
            check_open()
            after = sections[-1].header if sections else None
            if (content := build_section(file, after, None if is_growing else stamp)) is None:
                break
            sections.append(self._keep(content, len(sections), file.row_bytes))
            if not sections[-1].header.is_full:
                break
        return sections

    def _reusable(self, file: RecordedFile) -> list[Section]:
        """The sections of a growing file to keep. Small ones are made again, with the new rows."""
        sections = self._sections.copy()
        new_rows = file.rows - sum(section.header.rows for section in sections)
        if new_rows < 0 or not all(each.header.stamp is None and each.is_intact() for each in sections):
            return []
        while sections and not sections[-1].header.is_full and sections[-1].header.rows <= new_rows:
            new_rows += sections.pop().header.rows
        return sections

    def _load(self, stamp: Stamp) -> Iterator[Section]:
        row = 0
        for number in range(1 << 30):
            path = self._section_path(number)
            identity = _identity(path)
            decoded = decode_section(map_bytes(path, 0, identity[1])) if identity else None
            if decoded is None or (decoded[0].stamp, decoded[0].first_row) != (stamp, row):
                return
            yield Section(self, *decoded, path)
            row += decoded[0].rows

    def _keep(self, content: bytes, number: int, row_bytes: int) -> Section:
        array = np.frombuffer(content, np.uint8)
        decoded = decode_section(array)
        assert decoded
        header = decoded[0]
        if header.is_full or (header.stamp and header.rows * row_bytes >= _MIN_SAVED_BYTES):
            with suppress(OSError):
                if shutil.disk_usage(self.path).free - len(content) >= self._reserve_bytes:
                    replace_file(self._section_path(number), content)
                    return Section(self, *decoded, self._section_path(number))
        return Section(self, *decoded, array)

    def _section_path(self, number: int) -> Path:
        return self.path.parent / INDEX_FOLDER / f"{self.path.stem}.{number}"


def delete_orphans(directory: Path) -> None:
    """Delete the index sections of recordings that are gone."""
    with suppress(OSError):
        for path in (directory / INDEX_FOLDER).iterdir():
            if not path.name.startswith(".") and not (directory / f"{path.stem}.bin").exists():
                path.unlink()
