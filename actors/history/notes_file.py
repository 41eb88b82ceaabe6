"""Keeps a signal's notes true. Each note is saved before the change of the files that it describes."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ...formats.history.files import NOTES, Notes, write_notes
from ...formats.history.shist import MAX_TIME_S, RingHeader, TimeRange, to_nanoseconds, to_seconds
from ...signals.gaplog import coalesce
from .sync import UnsyncedFiles

_MAX_RANGES = 256


class NotesFile:
    def __init__(self, archive_path: Path, notes: Notes, unsynced: UnsyncedFiles) -> None:
        self.path = archive_path.with_suffix(NOTES)
        self.notes = notes
        self._unsynced = unsynced

    def save(self, notes: Notes) -> None:
        if notes != self.notes:
            write_notes(self.path, notes)
            self._unsynced.add_new(self.path)
            self.notes = notes

    def note_envelope(self, archive: RingHeader, until_s: float, *, thinned_s: float = -math.inf) -> None:
        """Note that the header's `decimation` will speak only for pairs after `until_s`.

        Earlier pairs stay as exact as they are, except those up to `thinned_s`.
        """
        from_s = math.nextafter(thinned_s, math.inf)
        ranges = ((max(t0_s, from_s), min(t1_s, until_s)) for t0_s, t1_s in self.notes.exact_ranges(archive))
        exact_s = tuple((t0_s, t1_s) for t0_s, t1_s in ranges if t0_s <= t1_s)[-_MAX_RANGES:]
        self.save(replace(self.notes, envelope_until_s=until_s, exact_s=exact_s))

    def set_lost(self, suffix: str, ranges: Iterable[TimeRange]) -> None:
        """Set the times between which a file has lost pairs. If there are many, the closest are joined."""
        lost_s = sorted({each for each in ranges if each[0] <= each[1]})
        if len(lost_s) > _MAX_RANGES:
            joined_ns = coalesce(to_nanoseconds(np.clip(lost_s, 0, MAX_TIME_S)), _MAX_RANGES)
            lost_s = [(t0_s, t1_s) for t0_s, t1_s in to_seconds(joined_ns).tolist()]
        by_suffix = self.notes.lost_s | {suffix: tuple(lost_s)}
        self.save(replace(self.notes, lost_s={suffix: each for suffix, each in by_suffix.items() if each}))
