"""All the files of one run. Its methods block, and run in turn on the writing thread."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from ...bus.clock import HostClock
from ...bus.messages.recorder import SourceProgress
from ...bus.messages.recording_plan import RecordingPlan
from ...bus.messages.samples import Position
from ...bus.settings import RecorderSettings
from ...formats.recording.names import recordings_by_source
from ...signals.batch import Cause
from .disk import DirectWritePolicy, check_free_mb, explain
from .signal_choice import SignalChoice
from .source_writer import PositionedBatch, SourceWriter


class RunWriter:
    def __init__(
        self, order: RecordingPlan, choice: SignalChoice, settings: RecorderSettings, clock: HostClock
    ) -> None:
        self._clock = clock
        self._order = order
        self._choice = choice
        self._settings = settings
        self._writers: dict[str, SourceWriter] = {}
        self._write_policy = DirectWritePolicy()
        self._free_mb = 0.0
        self.problem: str | None = None  # once set, nothing more is written
        self.milestones = 0  # counts new files and drops: what clients hear of at once

    def open(self, sources: Iterable[str]) -> dict[str, Position | int]:
        """Return where to read each source from. One whose part of a stopped run is complete is left out."""
        self._guard()
        stored = recordings_by_source(Path(self._settings.directory))
        starts: dict[str, Position | int] = {}
        for source in sources:
            choose = partial(self._choice.names, source)
            source_writer = SourceWriter(
                source, self._order, choose, self._settings, stored.get(source, []), self._clock
            )
            self._writers = {
                **self._writers,
                source: source_writer,
            }  # the actor's thread may be reading the old one
            if at := source_writer.checkpoint:
                starts[source] = Position(at.stream, at.seq, at.row, at.time_ns)
            elif source_writer.path is None:
                starts[source] = self._order.follows or self._order.since_ns
        return starts

    def write(self, entries: Mapping[str, Sequence[PositionedBatch]], nbytes: int) -> None:
        began = self._clock.now()
        self._guard()
        for source, some in entries.items():
            source_writer = self._writers[source]
            before = source_writer.path, source_writer.totals.dropped_rows
            try:
                if self.problem:
                    source_writer.drop(some)
                else:
                    source_writer.write(some, direct=self._write_policy.direct(began))
            except OSError as error:
                self.fail(error)
            self.milestones += before != (source_writer.path, source_writer.totals.dropped_rows)
        self._write_policy.note(nbytes, began, self._clock.now())

    def _guard(self) -> None:
        try:
            self._free_mb = check_free_mb(self._settings)
        except OSError as error:
            self.fail(error)

    def fail(self, error: OSError) -> None:
        """From any thread."""
        self.problem = self.problem or f"recording stopped: {explain(error, self._settings)}"

    def note_unfetched(self, source: str, rows: int, until_ns: int) -> None:
        self._writers[source].note_missing(Cause.BUS, rows, until_ns)

    def take_unsynced(self) -> list[Path]:
        paths = [path for source_writer in self._writers.values() for path in source_writer.unsynced]
        for source_writer in self._writers.values():
            source_writer.unsynced.clear()
        return paths

    def close(self, sources: Iterable[str] | None = None, *, finished: bool) -> None:
        for source in self._writers if sources is None else sources:
            try:
                self._writers[source].close(finished=finished)
            except OSError as error:
                self.fail(error)

    def progress(self) -> dict[str, SourceProgress]:
        """From any thread, so that a stalled disk delays no answer."""
        free_mb = round(self._free_mb, 1)
        return {
            source: SourceProgress(
                str(source_writer.path or ""), totals.bytes, totals.rows, totals.dropped_rows, free_mb
            )
            for source, source_writer in self._writers.items()
            for totals in [source_writer.totals]
        }
