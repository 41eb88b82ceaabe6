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
from ...formats.history.shist import CHUNK_PAIRS, MAX_FIELD, NO_PAIRS
from ...signals.arrays import Floats
from .gaps import GapFile
from .incidents import Incidents, format_time
from .notes_file import NotesFile
from .sizing import (
    FILE_OVERHEAD,
    MIN_SIDE_CAPACITY,
    RESIZE_RATIO,
    ArchiveSize,
    Limits,
    archive_size,
    cell_samples,
)
from .sync import UnsyncedFiles
from .thinning import OldestThinned, cell_to_fit, read_within, thin
from .tier import Tier
from .trend import Trend

DAY_S = 86_400

_FAR_AHEAD_S = 60.0
_SPAN_TOLERANCE = 0.999  # an archive that covers this much of the span is large enough
_GROWTH = 1.25
_THINNED_FILL = 7 / 8  # of a full archive, after its oldest samples have made room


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
        self.span_samples: float | None = None  # in the span to keep; None until the source sends
        self.target = ArchiveSize(0, 1)
        self.limit = MAX_FIELD  # on the archive's capacity
        self.was_interrupted = False  # samples have been left out since the last write
        self.has_ends = False
        self.is_verified = False  # every pair has been read since the files were opened or a read failed
        self.has_resumed = self.has_grown = (
            False  # since the files were opened: a write came; one added pairs
        )
        self._span_s = settings.span_s
        self._decimation = settings.decimation
        self._capture_limit = MAX_FIELD
        self._budget_was_lowered = self._is_over_budget = self._reported_overwrite = False
        self._stored_at_newest = 0

    def find_ends(self) -> None:
        """Find where each file is to be continued, after they were opened or repaired."""
        self.trend.find_backlog()
        self.gaps.find_end()
        self.adopt_sizes()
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
    def bucket(self) -> int:
        return max(self.target.decimation // self._decimation, 1)

    @property
    def demand(self) -> float:
        """How many pairs the archive would hold with no limit."""
        if self.span_samples is None:
            return self.archive.header.capacity
        return max(self.span_samples / self._decimation, len(self.archive))

    @property
    def size(self) -> int:
        """How many pairs' worth of disk the files take, once they have their target sizes."""
        targets = self.target.capacity, self.trend.capacity, self._capture_limit, self.gaps.capacity
        headers = (tier.header for tier in self.tiers)
        sizes = zip(headers, targets, strict=True)
        return sum(
            min(header.length, target or MAX_FIELD) + FILE_OVERHEAD
            for header, target in sizes
            if header.capacity
        )

    def adopt_sizes(self) -> None:
        """Take the archive's size as its target, unless the source's rate has already given one."""
        if self.span_samples is None:
            self.target = ArchiveSize(self.archive.header.capacity, self.archive.header.decimation)

    def fit(self, share: Limits, budget: int, span_s: float, *, lowered: bool) -> None:
        """Choose the files' target sizes, which `upkeep` gives them later.

        A smaller share shrinks nothing, and leaves an archive at full rate. Stored pairs give way to the
        budget only if it was `lowered` just now, and not merely found lower than the file.
        """
        self._span_s = span_s
        self._budget_was_lowered |= lowered
        header, trend_capacity = self.archive.header, self.trend.tier.header.capacity
        is_idle = self.span_samples is None
        self.trend.capacity = (
            trend_capacity if is_idle and trend_capacity else max(share.trend, trend_capacity)
        )
        self._capture_limit = max(share.capture, len(self.capture))
        self.gaps.capacity = max(share.gaps, self.gaps.tier.header.capacity)
        self._is_over_budget = header.length > budget and not self._budget_was_lowered
        if self._is_over_budget:
            self._set_limit(header.capacity)
        elif header.length and header.decimation <= self._decimation:
            self._set_limit(budget)
        else:
            self._set_limit(max(share.archive, min(header.capacity, budget)))

    def _set_limit(self, limit: int) -> None:
        header, self.limit = self.archive.header, limit
        self.target = ArchiveSize(min(header.capacity, limit), header.decimation)
        if self.span_samples is not None:
            wanted = archive_size(self.span_samples, limit, self._decimation)
            # If it is only a little too small, it grows when it is full.
            can_wait = (
                wanted.decimation == header.decimation and wanted.capacity <= RESIZE_RATIO * header.capacity
            )
            capacity = self.target.capacity if can_wait else max(wanted.capacity, self.target.capacity)
            self.target = ArchiveSize(capacity, wanted.decimation)

    def give_up(self, pairs: float, share: Limits) -> int:
        """Lower the target sizes, down to `share`, to free that many pairs. Return how many are freed."""
        before = self.size
        self.give_up_archive(pairs, share.archive)

        def reduced(tier: Tier, target: int, floor: int) -> int:
            target = target or tier.header.capacity
            stored = min(len(tier), target)
            kept = max(stored - math.ceil(pairs - before + self.size), floor, MIN_SIDE_CAPACITY)
            return kept if kept < stored else target

        self.trend.capacity = reduced(self.trend.tier, self.trend.capacity, share.trend)
        self._capture_limit = reduced(self.capture, self._capture_limit, share.capture)
        self.gaps.capacity = reduced(self.gaps.tier, self.gaps.capacity, share.gaps)
        return before - self.size

    def give_up_archive(self, pairs: float, floor: int) -> int:
        """As `give_up`, for the archive alone."""
        stored = min(len(self.archive), self.target.capacity)
        if (kept := max(stored - math.ceil(pairs), floor)) >= stored:
            return 0
        self._set_limit(kept)
        return stored - kept

    @property
    def needs_resize(self) -> bool:
        return self._archive_needs_resize or self.trend.needs_resize

    @property
    def _archive_needs_resize(self) -> bool:
        return self.archive.header.capacity not in (0, self.target.capacity)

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
        if self._archive_needs_resize:
            self._resize_archive(self.target.capacity)
        if self.capture.header.length > self._capture_limit:
            self._capture_from(self.capture, -math.inf, math.inf)
            self._report_room_taken("its copy of the newest capture was thinned")
        if self.gaps.tier.header.capacity > self.gaps.capacity:
            self.gaps.rewrite(self.oldest_kept_s)
        for tier in self._data_tiers:
            tier.summarise()

    def _resize_archive(self, max_pairs: int) -> None:
        """Give the archive its target capacity, and thin its oldest pairs if it has over `max_pairs`."""
        if len(self.archive) <= max_pairs:
            self.archive.resize(self.target.capacity)
            return
        self.trend.catch_up()
        with self.archive.open() as ring:
            thinned, header = OldestThinned(ring, max_pairs), ring.header
            is_idle = self.span_samples is None
            decimation = (
                header.thinned(thinned.cell) if is_idle else max(header.decimation, self.target.decimation)
            )
            self.notes_file.note_envelope(header, header.newest_s, thinned_s=thinned.until_s)
            self.archive.replace(self.target.capacity, decimation, thinned.chunks(), sync=True)
        self.adopt_sizes()
        self._report_room_taken(
            f"its oldest {thinned.count} points, up to {format_time(thinned.until_s)},"
            f" were thinned to an envelope to fit in {self.target.capacity} points"
        )

    def _report_room_taken(self, what: str) -> None:
        self.incidents.report_room_taken(f"history needed room from {self.notes.key}: {what}")

    # Writing

    def write(self, pairs: Floats, gaps: Floats, decimation: int, *, continued: bool, replay: bool) -> int:
        """Append pairs and gaps. Return how many pairs were skipped as not newer than those on disk.

        `continued` means that no gap precedes them. With `replay`, the archive may already have some of them.
        """
        if not self.archive.header.capacity:
            self.archive.replace(*self.target)
        if self.was_interrupted or not continued:
            gaps = np.concatenate([self._resume(float(pairs[0, 0]), replay), gaps])
        new = self._skip_stored(pairs)
        if len(gaps):  # written first, so that a kill never leaves samples joined across a gap
            self.gaps.add(gaps, self.oldest_kept_s)
        self.was_interrupted, self.has_resumed = False, True
        if len(new):
            # Pairs that were buffered before the limits shrank are finer than the file has room for.
            cell = 2 * self.target.decimation // max(cell_samples(decimation, self._decimation), 2)
            self._append(thin(new, cell), max(decimation, self.target.decimation))
        return len(pairs) - len(new)

    def ends_between(self, written_s: float, next_s: float) -> bool:
        """Return whether the archive has the samples up to `written_s`, and none from `next_s` on."""
        header = self.archive.header
        interval_s = self._span_s / (self.span_samples or math.inf)
        # An envelope's last pair can be early in its cell, and the cell after it had not been finished.
        slack_s = interval_s * (
            2 * cell_samples(header.decimation, self._decimation) if header.decimation > 1 else 0.5
        )
        return written_s - slack_s <= header.newest_s < next_s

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

    def _append(self, pairs: Floats, decimation: int) -> None:
        header = self.archive.header
        if header.length and (decimation == 1) != (header.decimation <= 1):
            self.notes_file.note_envelope(
                header, max(header.newest_s, math.nextafter(pairs[0, 0], -math.inf))
            )
        step = max(min(header.capacity // 8, self.target.capacity // 8, CHUNK_PAIRS), 1)
        for first in range(0, len(pairs), step):
            if self.trend.backlog >= step:
                self.trend.catch_up()
            part = pairs[first : first + step]
            if len(self.archive) + len(part) > self.archive.header.capacity:
                self._make_room(part, decimation)
            self.archive.append(part, decimation)
            self.trend.backlog += len(part)
        self.archive.summarise()

    def _make_room(self, part: Floats, decimation: int) -> None:
        """Keep `part` from overwriting pairs that are still within the span, as far as the limit allows."""
        if self._archive_needs_resize:
            self._resize_archive(self.target.capacity)
        header = self.archive.header
        if (excess := header.length + len(part) - header.capacity) <= 0:
            return
        with self.archive.open() as ring:
            if ring.time(excess - 1) <= part[-1, 0] - self._span_s * _SPAN_TOLERANCE:
                return
        if header.capacity < self.limit:
            self.target = self.target._replace(capacity=min(math.ceil(header.capacity * _GROWTH), self.limit))
            self._make_room(part, decimation)
        elif decimation > 1 and not self._is_over_budget and self.notes.exact_ranges(header):
            self._resize_archive(int(header.capacity * _THINNED_FILL))
        elif not self._reported_overwrite:
            self._reported_overwrite = True
            self._report_room_taken(
                f"its {header.capacity} points are full, so the oldest are overwritten early"
            )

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
