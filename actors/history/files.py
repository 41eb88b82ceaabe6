"""The files of one signal, and writing to them."""

import math
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...bus.clock import HostClock
from ...bus.settings import HistorySettings
from ...formats.history.files import ARCHIVE, CAPTURE, GAPS, TREND, Notes, set_aside
from ...formats.history.shist import MAX_FIELD, NO_PAIRS
from ...signals.arrays import Floats
from .archive_writer import ArchiveWriter
from .gaps import GapFile
from .incidents import Incidents
from .notes_file import NotesFile
from .sizing import (
    FILE_OVERHEAD,
    MIN_SIDE_CAPACITY,
    Limits,
    cell_samples,
)
from .sync import UnsyncedFiles
from .thinning import cell_to_fit, read_within, thin
from .tier import Tier
from .trend import Trend

DAY_S = 86_400

_FAR_AHEAD_S = 60.0


class Shared(NamedTuple):
    """What the files of all signals have in common."""

    settings: HistorySettings
    clock: HostClock
    unsynced: UnsyncedFiles
    incidents: Incidents


class SignalFiles:
    """One thread writes. Other threads hold `lock` while they read. `repair.load_files` opens the files."""

    def __init__(self, path: Path, notes: Notes, shared: Shared) -> None:
        settings, self.clock, unsynced, self.incidents = shared
        self.lock = threading.Lock()
        self.notes_file = NotesFile(path, notes, unsynced)
        self.tiers = [
            Tier(path.with_suffix(each), self.lock, unsynced) for each in (ARCHIVE, TREND, CAPTURE, GAPS)
        ]
        self.archive, trend, self.capture, gaps = self.tiers
        self.trend = Trend(trend, self.archive, settings.trend_days * DAY_S)
        self.gaps = GapFile(gaps)
        self._data_tiers = self.archive, trend, self.capture
        self.writer = ArchiveWriter(
            self.archive, self.trend, self.notes_file, settings, self._report_room_taken
        )
        self.was_interrupted = False  # samples have been left out since the last write
        self.has_ends = False  # `find_ends` has succeeded
        self.is_verified = False  # every pair has been read since the files were opened or a read failed
        self.has_resumed = False  # a write has come since the files were opened
        self.has_grown = False  # and one has added pairs
        self._decimation = settings.decimation
        self._capture_limit = MAX_FIELD
        self._stored_at_newest = 0

    def find_ends(self) -> None:
        """Find where each file is to be continued, after they were opened or repaired."""
        self.trend.find_backlog()
        self.gaps.find_end()
        self.writer.adopt_size()
        self.has_ends = True

    @property
    def notes(self) -> Notes:
        return self.notes_file.notes

    @property
    def oldest_kept_s(self) -> float:
        """The oldest time in any file."""
        return min((tier.header.oldest_s for tier in self._data_tiers if len(tier)), default=-math.inf)

    # Sizes

    @property
    def size(self) -> int:
        """How many pairs' worth of disk the files take, once they have their target sizes."""
        targets = self.writer.target.capacity, self.trend.capacity, self._capture_limit, self.gaps.capacity
        headers = (tier.header for tier in self.tiers)
        sizes = zip(headers, targets, strict=True)
        return sum(
            min(header.length, target or MAX_FIELD) + FILE_OVERHEAD
            for header, target in sizes
            if header.capacity
        )

    def fit(self, share: Limits, budget: int, span_s: float, *, lowered: bool) -> None:
        """Choose the files' target sizes, which `upkeep` gives them later. None shrinks for its `share`."""
        trend_capacity = self.trend.tier.header.capacity
        is_idle = self.writer.span_samples is None
        self.trend.capacity = (
            trend_capacity if is_idle and trend_capacity else max(share.trend, trend_capacity)
        )
        self._capture_limit = max(share.capture, len(self.capture))
        self.gaps.capacity = max(share.gaps, self.gaps.tier.header.capacity)
        self.writer.fit(share.archive, budget, span_s, lowered=lowered)

    def give_up(self, pairs: float, share: Limits) -> int:
        """Lower the target sizes, down to `share`, to free that many pairs. Return how many are freed."""
        before = self.size
        self.writer.give_up(pairs, share.archive)

        def reduced(tier: Tier, target: int, floor: int) -> int:
            target = target or tier.header.capacity
            stored = min(len(tier), target)
            kept = max(stored - math.ceil(pairs - before + self.size), floor, MIN_SIDE_CAPACITY)
            return kept if kept < stored else target

        self.trend.capacity = reduced(self.trend.tier, self.trend.capacity, share.trend)
        self._capture_limit = reduced(self.capture, self._capture_limit, share.capture)
        self.gaps.capacity = reduced(self.gaps.tier, self.gaps.capacity, share.gaps)
        return before - self.size

    @property
    def needs_resize(self) -> bool:
        return self.writer.needs_resize or self.trend.needs_resize

    @property
    def needs_upkeep(self) -> bool:
        return (
            self.needs_resize
            or not self.is_verified
            or self.capture.header.length > self._capture_limit
            or self.gaps.tier.header.capacity > self.gaps.capacity
            or any(tier.summary_lags for tier in self._data_tiers)
        )

    def upkeep(self) -> None:
        """Resize and summarise the files. This is slow, and can wait until there is nothing to write."""
        if self.trend.needs_resize:
            if len(self.trend.tier) > self.trend.capacity:
                self._report_room_taken("the oldest part of its trend was made coarser")
            self.trend.resize()
        if self.writer.needs_resize:
            self.writer.resize(self.writer.target.capacity)
        if self.capture.header.length > self._capture_limit:
            self._capture_from(self.capture, -math.inf, math.inf)
            self._report_room_taken("its copy of the newest capture was thinned")
        if self.gaps.tier.header.capacity > self.gaps.capacity:
            self.gaps.rewrite(self.oldest_kept_s)
        for tier in self._data_tiers:
            tier.summarise()

    def _report_room_taken(self, what: str) -> None:
        self.incidents.report_room_taken(f"history needed room from {self.notes.key}: {what}")

    # Writing

    def write(self, pairs: Floats, gaps: Floats, decimation: int, *, continued: bool, replay: bool) -> int:
        """Append pairs and gaps. Return how many pairs were skipped as not newer than those on disk.

        `continued` means that no gap precedes them. With `replay`, the archive may already have some of them.
        """
        if not self.archive.header.capacity:
            self.archive.replace(*self.writer.target)
        if self.was_interrupted or not continued:
            gaps = np.concatenate([self._resume(float(pairs[0, 0]), replay), gaps])
        new = self._skip_stored(pairs)
        if len(gaps):  # written first, so that a kill never leaves samples joined across a gap
            self.gaps.add(gaps, self.oldest_kept_s)
        self.was_interrupted, self.has_resumed = False, True
        if len(new):
            # Pairs that were buffered before the limits shrank are finer than the file has room for.
            cell = 2 * self.writer.target.decimation // max(cell_samples(decimation, self._decimation), 2)
            self.writer.append(thin(new, cell), max(decimation, self.writer.target.decimation))
        return len(pairs) - len(new)

    def _resume(self, first_s: float, replay: bool) -> Floats:
        """Prepare to write after an interruption. Return the gap up to `first_s`, if there is one."""
        newest_s = self.archive.header.newest_s
        self._stored_at_newest = self.archive.count(newest_s, newest_s) if replay else 0
        if lost_s := self.notes.lost(ARCHIVE):  # what was lost at the end may now be written again
            until_s = first_s if first_s > newest_s else -math.inf
            ends = ((t0_s, min(t1_s, until_s) if t1_s > newest_s else t1_s) for t0_s, t1_s in lost_s)
            self.notes_file.set_lost(ARCHIVE, ends)
        return np.array([[newest_s, first_s]]) if len(self.archive) and first_s > newest_s else NO_PAIRS

    def _skip_stored(self, pairs: Floats) -> Floats:
        newest_s = self.archive.header.newest_s
        if len(self.archive) and pairs[0, 0] <= newest_s:
            # Timestamps can repeat in float64, so pairs at the newest time are told apart by counting.
            start, stop = pairs[:, 0].searchsorted(newest_s), pairs[:, 0].searchsorted(newest_s, "right")
            repeats = min(self._stored_at_newest, int(stop - start))
            self._stored_at_newest -= repeats
            pairs = pairs[start + repeats :]
        if len(pairs):
            self._stored_at_newest, self.has_grown = 0, True
        return pairs

    def is_ahead_of(self, t_s: float) -> bool:
        """Whether the archive ends well after `t_s`, as after a wrong clock, which blocks all writes."""
        return self.archive.header.newest_s > t_s + _FAR_AHEAD_S

    def set_aside(self) -> None:
        with self.lock:
            for tier in self.tiers:
                if tier.header.capacity:
                    set_aside(tier.path)
            self.notes_file.path.unlink(missing_ok=True)

    def delete(self) -> None:
        """Delete the files to make room, and their folder if nothing else is in it."""
        for tier in reversed(self.tiers):
            tier.delete()
        self.notes_file.path.unlink(missing_ok=True)
        with suppress(OSError):
            self.archive.path.parent.rmdir()
        self._report_room_taken("its source had been removed, and its files were deleted")

    # The newest capture

    def write_capture(self, t0_s: float, t1_s: float, pairs: Floats, decimation: int) -> None:
        """Replace the capture file with a store's pairs, or with the archive's if those are finer."""
        complete = not len(pairs) or self.archive.header.newest_s >= pairs[-1, 0]
        exact = len(pairs) and decimation == 1
        max_pairs = self._capture_limit // 2
        if not exact and complete and min(self.archive.count(t0_s, t1_s), max_pairs) > len(pairs):
            self._capture_from(self.archive, t0_s, t1_s)
        elif len(pairs):
            self.capture.replace(len(pairs), decimation, [pairs])
        else:
            return
        self.notes_file.set_lost(CAPTURE, [])
        self.capture.summarise()

    def _capture_from(self, tier: Tier, t0_s: float, t1_s: float) -> None:
        with tier.open() as ring:
            start, stop = ring.between(t0_s, t1_s)
            pairs = read_within(ring, start, stop, self._capture_limit)
        decimation = tier.header.thinned(cell_to_fit(stop - start, self._capture_limit))
        mixed = tier is self.archive and not self.notes.is_exact(tier.header, pairs[0, 0], pairs[-1, 0])
        self.capture.replace(len(pairs), max(decimation, 1 + mixed), [pairs])
