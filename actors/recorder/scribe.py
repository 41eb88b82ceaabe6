"""All the files of one run. Its methods block, and run in turn on the writing thread."""

import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from ...bus.messages.recorder import SourceProgress
from ...bus.messages.recording_order import RecordingOrder
from ...bus.messages.samples import Position
from ...bus.settings import RecorderSettings
from ...formats.recording_names import recordings_by_source
from ...signals.batch import Cause
from .choice import Choice
from .disk import Pace, check_free_mb, explain
from .track import Piece, Track


class Scribe:
    def __init__(self, order: RecordingOrder, choice: Choice, settings: RecorderSettings) -> None:
        self._order = order
        self._choice = choice
        self._settings = settings
        self._tracks: dict[str, Track] = {}
        self._pace = Pace()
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
            track = Track(source, self._order, choose, self._settings, stored.get(source, []))
            self._tracks = {**self._tracks, source: track}  # the actor's thread may be reading the old one
            if at := track.checkpoint:
                starts[source] = Position(at.stream, at.seq, at.row, at.time_ns)
            elif track.path is None:
                starts[source] = self._order.follows or self._order.since_ns
        return starts

    def write(self, pieces: Mapping[str, Sequence[Piece]], nbytes: int) -> None:
        began = time.monotonic()
        self._guard()
        for source, some in pieces.items():
            track = self._tracks[source]
            before = track.path, track.tally.dropped_rows
            try:
                if self.problem:
                    track.drop(some)
                else:
                    track.write(some, direct=self._pace.direct(began))
            except OSError as error:
                self.fail(error)
            self.milestones += before != (track.path, track.tally.dropped_rows)
        self._pace.note(nbytes, began, time.monotonic())

    def _guard(self) -> None:
        try:
            self._free_mb = check_free_mb(self._settings)
        except OSError as error:
            self.fail(error)

    def fail(self, error: OSError) -> None:
        """From any thread."""
        self.problem = self.problem or f"recording stopped: {explain(error, self._settings)}"

    def note_unfetched(self, source: str, rows: int, until_ns: int) -> None:
        self._tracks[source].note_missing(Cause.BUS, rows, until_ns)

    def take_unsynced(self) -> list[Path]:
        paths = [path for track in self._tracks.values() for path in track.unsynced]
        for track in self._tracks.values():
            track.unsynced.clear()
        return paths

    def close(self, sources: Iterable[str] | None = None, *, finished: bool) -> None:
        for source in self._tracks if sources is None else sources:
            try:
                self._tracks[source].close(finished=finished)
            except OSError as error:
                self.fail(error)

    def progress(self) -> dict[str, SourceProgress]:
        """From any thread, so that a stalled disk delays no answer."""
        free_mb = round(self._free_mb, 1)
        return {
            source: SourceProgress(
                str(track.path or ""), tally.bytes, tally.rows, tally.dropped_rows, free_mb
            )
            for source, track in self._tracks.items()
            for tally in [track.tally]
        }
