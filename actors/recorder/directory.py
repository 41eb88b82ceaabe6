"""The files in the recordings' directory, which all runs share. Used on the writer thread."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from ...bus.clock import HostClock
from ...bus.settings import RecorderSettings
from ...formats.recording.filewriter import BadRecording
from ...formats.recording.names import parse_recording_name, recording_name, recording_names
from ...formats.recording.sidecar import read_heading, sidecar_path
from .disk import DirectWritePolicy
from .recovery import cut_to_whole_rows

_CLOCK_SKEW_NS = 10_000_000_000  # a run's id is from the registry's clock, and file names from this host's


class RecordingDirectory:
    """Names, finds and prunes files. It keeps its listing, so that a large directory delays no start."""

    def __init__(self, settings: RecorderSettings, clock: HostClock) -> None:
        self.write_policy = DirectWritePolicy()
        self._path = Path(settings.directory)
        self._keep_files = settings.keep_files
        self._clock = clock
        self._names: dict[str, list[str]] = {}  # by source, the oldest first
        self._in_use: dict[str, int] = {}  # the run of each file, while that run goes on

    def scan(self) -> None:
        """List the directory again. If it cannot be read, the next write tells why."""
        with suppress(OSError):
            self._names = recording_names(self._path)

    def repair(self) -> None:
        """Repair each source's last two files. A kill can truncate the newest, and a power cut both."""
        self.scan()
        cut_to_whole_rows(self._path / n for names in self._names.values() for n in names[-2:])

    def files_of(self, source: str, runs: Collection[int]) -> Iterator[Path]:
        """Yield a source's files that belong to one of `runs`, the newest first."""
        first_run = min(runs)
        for name in reversed(self._names.get(source, [])):
            path = self._path / name
            with suppress(OSError, BadRecording), sidecar_path(path).open("rb") as file:
                if (heading := read_heading(file)) is None:
                    continue
                if heading.origin.run in runs:
                    yield path
                elif heading.origin.run < first_run and _time_us(name) * 1000 < first_run - _CLOCK_SKEW_NS:
                    return

    def next_path(self, source: str) -> Path:
        """Return a path for a new file, whose name sorts after all of the source's others."""
        names = self._names.get(source)
        time_us = max(self._clock.time_ns() // 1000, _time_us(names[-1]) + 1 if names else 0)
        return self._path / recording_name(source, time_us)

    def add(self, source: str, path: Path, run: int) -> None:
        """Note a run's new file."""
        self._names.setdefault(source, []).append(path.name)
        self.protect(path, run)

    def protect(self, path: Path, run: int) -> None:
        """Keep other runs from pruning a file, until `release`."""
        self._in_use[path.name] = run

    def release(self, run: int) -> None:
        self._in_use = {name: other for name, other in self._in_use.items() if other != run}

    def prune(self, source: str, run: int) -> bool:
        """Delete a source's files beyond `KeepFiles`, not counting those of the other runs that go on.

        Returns whether one of `run`'s own was deleted. Raises `OSError`.
        """
        if not self._keep_files:
            return False
        prunable = [name for name in self._names[source] if self._in_use.get(name, run) == run]
        lost_own = False
        for name in prunable[: -self._keep_files]:
            (self._path / name).unlink(missing_ok=True)
            sidecar_path(self._path / name).unlink(missing_ok=True)
            self._names[source].remove(name)
            lost_own |= self._in_use.pop(name, None) == run
        return lost_own


def _time_us(name: str) -> int:
    parsed = parse_recording_name(name)
    return parsed[1] if parsed else 0
