"""One source's files in one run: rotation and totals. Used on the writer thread."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ...bus.messages.recording_plan import RecordingPlan
from ...bus.settings import MB, RecorderSettings
from ...formats.recording.sidecar import Checkpoint, Origin, RunTotals
from ...formats.recording.writer import RecordingWriter
from ...signals.arrays import Array
from ...signals.batch import NO_GAPS, Batch, Cause, concat_batches, concat_tables, empty_batch, make_gap
from ...signals.layout import Layout
from .directory import RecordingDirectory
from .recovery import cut_to_whole_rows, dropped_rows, find_resume_point, lacks_start

_SMALL_BYTES = 1 << 16  # joining batches costs a copy, which pays off only below this size


class PositionedBatch(NamedTuple):
    """A batch or a part of one, and the position on the bus after it."""

    batch: Batch
    after: Checkpoint


class SourceWriter:
    def __init__(
        self,
        source: str,
        plan: RecordingPlan,
        choose: Callable[[Layout], Collection[str] | None],
        settings: RecorderSettings,
        directory: RecordingDirectory,
    ) -> None:
        """If the directory has files of this source and run, the run is resumed."""
        self._origin = Origin(source=source, label=plan.label, run=plan.run)
        self._choose = choose
        self._settings = settings
        self._directory = directory
        self._writer: RecordingWriter | None = None
        self._unwritten_gaps: list[Array] = []  # for the sidecar, when the file is closed
        self.unsynced: set[Path] = set()
        self.path: Path | None = None
        self.totals = RunTotals()
        self.checkpoint: Checkpoint | None = None  # None: the run has not begun, or is complete
        own = list(directory.files_of(source, [plan.run]))
        for path in own:
            directory.protect(path, plan.run)
        cut_to_whole_rows(own[:2])  # other runs' files may have come after them
        self.incomplete = "its first rows are not on disk" if own and lacks_start(own[-1]) else None
        if resume_point := find_resume_point(own):
            self.path, self.totals = resume_point.path, resume_point.totals
            # An active run is marked finished if its source was removed, or a full-disk stop was not saved.
            self.checkpoint = None if resume_point.finished and not plan.on else resume_point.checkpoint
        elif plan.continues:
            previous = find_resume_point(directory.files_of(source, plan.continues))
            self.checkpoint = previous.checkpoint if previous else None

    def write(self, entries: Sequence[PositionedBatch], *, direct: bool) -> None:
        """Write batches, rotating files as needed. On `OSError`, the unwritten rows count as dropped."""
        rest = deque(_join_small(entries))
        try:
            while rest:
                self._write_some(rest, direct)
        except OSError:
            self.drop(rest)
            raise

    def _write_some(self, rest: deque[PositionedBatch], direct: bool) -> None:
        """Write what the file has room for, or begin the next one."""
        writer = self._writer
        if writer is None or writer.layout.epoch != rest[0].batch.layout.epoch:
            writer = self._rotate(rest[0])
        free_rows = max(int(self._settings.max_file_mb * MB) - writer.size, 0) // writer.row_bytes
        if fitting := list(_fitting(rest, writer.layout, free_rows)):
            self._append(writer, fitting, direct)
            for _ in fitting:
                rest.popleft()
            return
        batch, after = rest[0]
        # An empty file takes one packet even if that exceeds the size limit.
        packets = max(int(batch.first_rows.searchsorted(free_rows, "right")) - 1, 0 if writer.rows else 1)
        if not packets:
            self._rotate(rest[0])
        elif packets == len(batch.packets):
            self._append(writer, [rest[0]], direct)
            rest.popleft()
        else:
            head, tail = batch.cut(0, packets), PositionedBatch(batch.cut(packets, len(batch.packets)), after)
            between = self._checkpoint_before(tail, int(head.packets["time_ns"][-1]))
            self._append(writer, [PositionedBatch(head, between)], direct)
            rest[0] = tail

    def _checkpoint_before(self, entry: PositionedBatch, time_ns: int) -> Checkpoint:
        after, last = entry.after, self.checkpoint
        seq = last.seq if last and last.stream == after.stream else 0
        return Checkpoint(after.stream, seq, after.row - entry.batch.rows, time_ns)

    def _append(self, writer: RecordingWriter, entries: Sequence[PositionedBatch], direct: bool) -> None:
        rows_before, totals = writer.rows, self.totals
        writer.write_all(entries, direct=direct)
        self.checkpoint = entries[-1].after
        self.unsynced.add(writer.path)
        rows = writer.rows - rows_before
        dropped = totals.dropped_rows + sum([dropped_rows(batch.gaps) for batch, _ in entries])
        self.totals = RunTotals(totals.rows + rows, totals.bytes + rows * writer.row_bytes, dropped)

    def _rotate(self, first: PositionedBatch) -> RecordingWriter:
        source, run = self._origin.source, self._origin.run
        path = self._directory.next_path(source)
        checkpoint = self.checkpoint or self._checkpoint_before(first, 0)
        origin = replace(self._origin, before=self.totals, checkpoint=checkpoint)
        # The old file stays open until the new one exists, so that a failure can be noted in it.
        writer = RecordingWriter(path, first.batch.layout, origin, self._choose(first.batch.layout))
        old, self._writer, self.path = self._writer, writer, path
        self.totals = replace(self.totals, bytes=self.totals.bytes + writer.size)
        self._directory.add(source, path, run)
        if old:
            old.close()
        if self._directory.prune(source, run):
            self.incomplete = f"its first files were deleted, since KeepFiles is {self._settings.keep_files}"
        return writer

    def drop(self, entries: Sequence[PositionedBatch]) -> None:
        """Count rows that cannot be written."""
        if rows := sum(batch.rows + dropped_rows(batch.gaps) for batch, _ in entries):
            self.note_missing(Cause.DISK, rows, entries[-1].after.time_ns)

    def note_missing(self, cause: Cause, rows: int, until_ns: int) -> None:
        """Count rows that are missing from the run's end. `close` writes them to the sidecar as a gap."""
        since_ns = self.checkpoint.time_ns if self.checkpoint else until_ns
        if self._unwritten_gaps and self._unwritten_gaps[-1]["cause"] == cause:
            self._unwritten_gaps[-1]["rows"] += rows
            self._unwritten_gaps[-1]["t1_ns"] = until_ns
        else:
            self._unwritten_gaps.append(make_gap(cause, since_ns, until_ns, rows=rows))
        self.totals = replace(self.totals, dropped_rows=self.totals.dropped_rows + rows)

    def close(self, *, finished: bool) -> None:
        """Close the file. Unless `finished`, a later recorder resumes from its last checkpoint."""
        writer, self._writer = self._writer, None
        if writer is None:
            return
        with writer, suppress(OSError):  # on a full disk, the status still has the count
            if finished:
                gaps = concat_tables([NO_GAPS, *self._unwritten_gaps])
                writer.write(empty_batch(writer.layout, gaps), None)
                self.unsynced.add(writer.path)


def _fitting(entries: Iterable[PositionedBatch], layout: Layout, free_rows: int) -> Iterator[PositionedBatch]:
    """Yield the leading entries that have this layout and together fit in `free_rows`."""
    for entry in entries:
        free_rows -= entry.batch.rows
        if free_rows < 0 or entry.batch.layout.epoch != layout.epoch:
            return
        yield entry


def _join_small(entries: Sequence[PositionedBatch]) -> Iterator[PositionedBatch]:
    """Join small batches that follow each other on the bus with no row missing."""
    start = 0
    for stop, entry in enumerate(entries, 1):
        if stop == len(entries) or not _joinable(entry, entries[stop]):
            yield PositionedBatch(concat_batches([each.batch for each in entries[start:stop]]), entry.after)
            start = stop


def _joinable(first: PositionedBatch, second: PositionedBatch) -> bool:
    return (
        first.batch.layout is second.batch.layout
        and (first.after.stream, first.after.row)
        == (second.after.stream, second.after.row - second.batch.rows)
        and max(first.batch.nbytes, second.batch.nbytes) < _SMALL_BYTES
    )
