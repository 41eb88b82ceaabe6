"""What a killed recorder left on disk: making it whole, and finding where to go on."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...formats.recording import sidecar
from ...formats.recording.filewriter import BadRecording, CutHeader
from ...formats.recording.recorded_file import RecordedFile
from ...formats.recording.sidecar import Checkpoint, RunTotals, sidecar_path
from ...signals.arrays import Array
from ...signals.batch import DROPS, GAP


class ResumePoint(NamedTuple):
    path: Path  # the run's latest file
    totals: RunTotals
    checkpoint: Checkpoint | None  # after its last row
    finished: bool


def dropped_rows(gaps: Array) -> int:
    if not len(gaps):
        return 0
    return sum(int(gaps["rows"][gaps["cause"] == cause].clip(0).sum()) for cause in DROPS)


def cut_to_whole_rows(paths: Iterable[Path]) -> None:
    """FileReader fails on a partial row. Files that a live recorder holds, or that are not ours, stay."""
    for path in paths:
        with suppress(OSError, BadRecording), sidecar_path(path).open("rb") as held:
            fcntl.flock(held, fcntl.LOCK_SH | fcntl.LOCK_NB)
            try:
                file = RecordedFile(path)
            except CutHeader:
                path.unlink()
                sidecar_path(path).unlink()
            else:
                if file.spare_bytes:
                    os.truncate(path, file.header_bytes + file.rows * file.row_bytes)


def find_resume_point(paths: list[Path], run: int) -> ResumePoint | None:
    """Where a source's part of a run ends, given all of its files in order. None: it has not begun."""
    for file in _newest_first(paths):
        with suppress(OSError, BadRecording):
            return _resume(file) if file.origin.run == run else None
    return None


def find_handover(paths: list[Path], first_run: int) -> Checkpoint | None:
    """Where a source's part of the runs from `first_run` on ends. None: they have none."""
    for file in _newest_first(paths):
        with suppress(OSError, BadRecording):
            return _resume(file).checkpoint if file.origin.run >= first_run else None
    return None


def _newest_first(paths: list[Path]) -> Iterator[RecordedFile]:
    for path in reversed(paths):
        with suppress(OSError, BadRecording):
            if (file := RecordedFile(path)).clock == "unix":
                yield file


def _resume(file: RecordedFile) -> ResumePoint:
    rows, checkpoint, finished = _last_packet(file)
    size = file.header_bytes + rows * file.row_bytes
    if rows < file.rows:
        os.truncate(file.path, size)
        file = RecordedFile(file.path)
    dropped = sum(gap.rows or 0 for gap in file.gaps if gap.cause in DROPS)
    before = file.origin.before
    totals = RunTotals(before.rows + rows, before.bytes + size, before.dropped_rows + dropped)
    return ResumePoint(file.path, totals, checkpoint, finished)


def _last_packet(file: RecordedFile) -> tuple[int, Checkpoint | None, bool]:
    """The rows up to the end of the last whole packet, the checkpoint there, and if the run ends there."""
    rows, checkpoint, finished = 0, file.origin.checkpoint, False
    with sidecar_path(file.path).open("rb") as chunks:
        sidecar.read_heading(chunks)
        for chunk in sidecar.read_chunks(chunks):
            if rows + chunk.rows <= file.rows:
                rows, finished = rows + chunk.rows, chunk.checkpoint is None
                # The gaps that end a run count rows past its last checkpoint.
                counted = dropped_rows(np.frombuffer(chunk.gaps, GAP)) if finished else 0
                checkpoint = chunk.checkpoint or _later(checkpoint, counted)
                continue
            timing = sidecar.decode_timing(chunk, file.layout)
            packets = int(timing.first_rows.searchsorted(file.rows - rows, "right")) - 1
            whole = int(timing.first_rows[packets])
            if packets and (end := chunk.checkpoint):
                seq = checkpoint.seq if checkpoint and checkpoint.stream == end.stream else 0
                time_ns = int(timing.packets["time_ns"][packets - 1])
                checkpoint = Checkpoint(end.stream, seq, end.row - chunk.rows + whole, time_ns)
            return rows + whole, checkpoint, False
    # Only a power cut leaves rows that the sidecar does not know.
    return file.rows, _later(checkpoint, file.rows - rows), finished


def _later(checkpoint: Checkpoint | None, rows: int) -> Checkpoint | None:
    return checkpoint and replace(checkpoint, row=checkpoint.row + rows)
