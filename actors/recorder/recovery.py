"""Repairs the files that a killed recorder left, and finds where to resume."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...formats.recording import sidecar
from ...formats.recording.filewriter import BadRecording, CutHeader, encode_header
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
    """Remove partial last rows, on which FileReader fails. Files in use or with no sidecar are skipped."""
    for path in paths:
        with suppress(OSError, BadRecording), sidecar_path(path).open("rb") as lock:
            if sidecar.is_being_written(lock):
                continue
            try:
                file = RecordedFile(path)
            except CutHeader:
                # The sidecar's heading is written first. If that is cut too, the files are kept as evidence.
                if sidecar.read_heading(lock):
                    path.unlink()
                    sidecar_path(path).unlink()
            else:
                if file.partial_row_bytes:
                    os.truncate(path, file.header_bytes + file.rows * file.row_bytes)
                elif path.stat().st_size < file.header_bytes:  # its sidecar still tells of the lost rows
                    path.write_bytes(encode_header(file.layout.signals))


def find_resume_point(paths: Iterable[Path]) -> ResumePoint | None:
    """Return where some files of a source, given newest first, end. None: none of them can be read."""
    for path in paths:
        with suppress(OSError, BadRecording):
            if (file := RecordedFile(path)).clock == "unix":
                return _resume(file)
    return None


def lacks_start(path: Path) -> bool:
    """Whether a run's oldest file shows that its first rows were pruned, or were never written."""
    with suppress(OSError, BadRecording), sidecar_path(path).open("rb") as file:
        heading, first = sidecar.read_heading(file), next(sidecar.read_chunks(file), None)
        gaps = np.frombuffer(first.gaps if first else b"", GAP)
        return bool((heading and heading.origin.before.rows) or np.isin(gaps["cause"], DROPS).any())
    return False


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
    """Return the rows up to the last whole packet, the checkpoint there, and whether the run ended."""
    rows, checkpoint, finished = 0, file.origin.checkpoint, False
    with sidecar.open_chunks(file.path) as chunks:
        for chunk in sidecar.read_chunks(chunks):
            if rows + chunk.rows <= file.rows:
                rows, finished = rows + chunk.rows, chunk.checkpoint is None
                # The rows of the gaps that end a run lie after its last checkpoint.
                dropped = dropped_rows(np.frombuffer(chunk.gaps, GAP)) if finished else 0
                checkpoint = chunk.checkpoint or _advanced(checkpoint, dropped)
                continue
            timing = sidecar.decode_timing(chunk, file.layout)
            packets = int(timing.first_rows.searchsorted(file.rows - rows, "right")) - 1
            whole = int(timing.first_rows[packets])
            if packets and (end := chunk.checkpoint):
                seq = checkpoint.seq if checkpoint and checkpoint.stream == end.stream else 0
                time_ns = int(timing.packets["time_ns"][packets - 1])
                checkpoint = Checkpoint(end.stream, seq, end.row - chunk.rows + whole, time_ns)
            return rows + whole, checkpoint, False
    # Only a power cut leaves rows that are missing from the sidecar.
    return file.rows, _advanced(checkpoint, file.rows - rows), finished


def _advanced(checkpoint: Checkpoint | None, rows: int) -> Checkpoint | None:
    return checkpoint and replace(checkpoint, row=checkpoint.row + rows)
