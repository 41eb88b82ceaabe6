"""The recordings on disk, as users list and download them. This blocks, so it runs on a worker."""

from contextlib import suppress
from pathlib import Path

from ...bus.errors import Refused
from ...bus.files import read_chunk
from ...bus.messages.files import FileChunk, ReadFile
from ...bus.messages.recorder import StoredFile, StoredRun, StoredRuns
from ...formats.recording.filewriter import BadRecording
from ...formats.recording.names import parse_recording_name, recordings_by_source
from ...formats.recording.sidecar import SUFFIX, read_heading, sidecar_path


class RunListing:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._known: dict[Path, tuple[int, str]] = {}  # each file's run and label, which never change

    def runs(self) -> StoredRuns:
        known, self._known = self._known, {}
        runs: dict[tuple[int, str], list[StoredFile]] = {}
        for source, paths in recordings_by_source(self._directory).items():
            for path in paths:
                run = self._known[path] = known.get(path) or _run_of(path)
                for file in (path, sidecar_path(path)):
                    with suppress(FileNotFoundError):  # pruned just now
                        stored = StoredFile(file.name, source, file.stat().st_size)
                        runs.setdefault(run, []).append(stored)
        return StoredRuns(tuple(StoredRun(run, label, tuple(files)) for (run, label), files in runs.items()))

    def read(self, request: ReadFile) -> FileChunk:
        """Only recordings are served: the directory may hold other things."""
        if not parse_recording_name(request.name.replace(f"Z{SUFFIX}", "Z.bin")):
            raise Refused(f"there is no recording named {request.name!r}")
        return read_chunk(self._directory, request)


def _run_of(path: Path) -> tuple[int, str]:
    """A file whose sidecar is gone is a run of its own, which began at the time in its name."""
    with suppress(OSError, BadRecording), sidecar_path(path).open("rb") as file:
        if heading := read_heading(file):
            return heading.origin.run, heading.origin.label
    _, time_us = parse_recording_name(path.name) or ("", 0)
    return time_us * 1000, ""
