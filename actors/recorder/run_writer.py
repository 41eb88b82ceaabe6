"""All the files of one run. Its methods block, and run one at a time on the writer thread."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from ...bus.clock import HostClock
from ...bus.messages.recorder import SourceProgress
from ...bus.messages.recording_plan import RecordingPlan
from ...bus.messages.samples import Position
from ...bus.settings import RecorderSettings
from ...signals.batch import Cause
from .directory import RecordingDirectory
from .disk import check_free_mb, describe_error
from .signal_choice import SignalChoice
from .source_writer import PositionedBatch, SourceWriter


class RunWriter:
    def __init__(
        self,
        plan: RecordingPlan,
        choice: SignalChoice,
        settings: RecorderSettings,
        clock: HostClock,
        directory: RecordingDirectory,
    ) -> None:
        self._clock = clock
        self._plan = plan
        self._choice = choice
        self._settings = settings
        self._writers: dict[str, SourceWriter] = {}
        self._directory = directory
        self._free_mb = 0.0
        self.problem: str | None = None  # once set, nothing more is written
        self.change_count = 0  # of new files and drops, which are announced promptly

    def open(self, sources: Iterable[str]) -> dict[str, Position | int]:
        """Return where to start reading each source. Sources that completed a stopped run are left out."""
        self._check_space()
        if self._settings.keep_files:  # users may have deleted or added files, which changes what to prune
            self._directory.scan()
        starts: dict[str, Position | int] = {}
        for source in sources:
            choose = partial(self._choice.names, source)
            writer = SourceWriter(source, self._plan, choose, self._settings, self._directory)
            self._writers = {**self._writers, source: writer}  # a copy, as `progress` may be iterating
            if at := writer.checkpoint:
                starts[source] = Position(at.stream, at.seq, at.row, at.time_ns)
            elif writer.path is None:
                starts[source] = min([*self._plan.continues, self._plan.since_ns])
        return starts

    def write(self, entries: Mapping[str, Sequence[PositionedBatch]], nbytes: int) -> None:
        began = self._clock.now()
        self._check_space()
        for source, batches in entries.items():
            writer = self._writers[source]
            before = writer.path, writer.totals.dropped_rows
            try:
                if self.problem:
                    writer.drop(batches)
                else:
                    writer.write(batches, direct=self._directory.write_policy.direct(began))
            except OSError as error:
                self.fail(error)
            self.change_count += before != (writer.path, writer.totals.dropped_rows)
        self._directory.write_policy.note(nbytes, began, self._clock.now())

    def _check_space(self) -> None:
        try:
            self._free_mb = check_free_mb(self._settings)
        except OSError as error:
            self.fail(error)

    def fail(self, error: OSError) -> None:
        """Stop writing, and keep the first error as `problem`. Any thread may call it."""
        self.problem = self.problem or f"recording stopped: {describe_error(error, self._settings)}"

    def note_unfetched(self, source: str, rows: int, until_ns: int) -> None:
        self._writers[source].note_missing(Cause.BUS, rows, until_ns)

    def take_unsynced(self) -> list[Path]:
        paths = [path for writer in self._writers.values() for path in writer.unsynced]
        for writer in self._writers.values():
            writer.unsynced.clear()
        return paths

    def close(self, sources: Iterable[str] | None = None, *, finished: bool) -> None:
        for source in self._writers if sources is None else sources:
            try:
                self._writers[source].close(finished=finished)
            except OSError as error:
                self.fail(error)

    def finish(self) -> None:
        """Complete the run's files, which other runs may then prune."""
        self.close(finished=True)
        self._directory.release(self._plan.run)

    def progress(self) -> dict[str, SourceProgress]:
        """Return each source's counters. Any thread may call it, so a stalled disk delays no reply."""
        free_mb = round(self._free_mb, 1)
        return {
            source: SourceProgress(
                str(writer.path or ""),
                totals.bytes,
                totals.rows,
                totals.dropped_rows,
                free_mb,
                writer.incomplete,
            )
            for source, writer in self._writers.items()
            for totals in [writer.totals]
        }
