"""Sizing and appending to a signal's archive, so that stored pairs give way only when they must."""

import math
from collections.abc import Callable

from ...bus.settings import HistorySettings
from ...formats.history.shist import CHUNK_PAIRS, MAX_FIELD
from ...signals.arrays import Floats
from .incidents import format_time
from .notes_file import NotesFile
from .sizing import RESIZE_RATIO, ArchiveSize, archive_size, cell_samples
from .thinning import OldestThinned
from .tier import Tier
from .trend import Trend

_SPAN_TOLERANCE = 0.999  # an archive that covers this much of the span is large enough
_GROWTH = 1.25
_THINNED_FILL = 7 / 8  # of a full archive, after its oldest samples have made room


class ArchiveWriter:
    """The trend is brought up to date before any pair is thinned or overwritten."""

    def __init__(
        self,
        tier: Tier,
        trend: Trend,
        notes_file: NotesFile,
        settings: HistorySettings,
        report_room_taken: Callable[[str], None],
    ) -> None:
        self.span_samples: float | None = None  # in the span to keep; None until the source sends
        self.target = ArchiveSize(0, 1)
        self.limit = MAX_FIELD  # on the capacity
        self._tier, self._trend, self._notes_file = tier, trend, notes_file
        self._report_room_taken = report_room_taken
        self._span_s = settings.span_s
        self._decimation = settings.decimation
        self._budget_was_lowered = self._is_over_budget = self._reported_overwrite = False

    @property
    def bucket(self) -> int:
        return max(self.target.decimation // self._decimation, 1)

    @property
    def demand(self) -> float:
        """How many pairs the archive would hold with no limit."""
        if self.span_samples is None:
            return self._tier.header.capacity
        return max(self.span_samples / self._decimation, len(self._tier))

    def adopt_size(self) -> None:
        """Take the archive's size as its target, unless the source's rate has already given one."""
        if self.span_samples is None:
            self.target = ArchiveSize(self._tier.header.capacity, self._tier.header.decimation)

    def fit(self, share: int, budget: int, span_s: float, *, lowered: bool) -> None:
        """Choose the target size. A smaller `share` shrinks nothing, and leaves an archive at full rate.

        Stored pairs give way to the budget only if it was `lowered`, not if it was lower from the start.
        """
        header, self._span_s = self._tier.header, span_s
        self._budget_was_lowered |= lowered
        self._is_over_budget = header.length > budget and not self._budget_was_lowered
        if self._is_over_budget:
            self._set_limit(header.capacity)
        elif header.length and header.decimation <= self._decimation:
            self._set_limit(budget)
        else:
            self._set_limit(max(share, min(header.capacity, budget)))

    def _set_limit(self, limit: int) -> None:
        header, self.limit = self._tier.header, limit
        self.target = ArchiveSize(min(header.capacity, limit), header.decimation)
        if self.span_samples is not None:
            wanted = archive_size(self.span_samples, limit, self._decimation)
            # If it is only a little too small, it grows when it is full.
            can_wait = (
                wanted.decimation == header.decimation and wanted.capacity <= RESIZE_RATIO * header.capacity
            )
            capacity = self.target.capacity if can_wait else max(wanted.capacity, self.target.capacity)
            self.target = ArchiveSize(capacity, wanted.decimation)

    def give_up(self, pairs: float, floor: int) -> int:
        """Lower the target size, down to `floor`, to free that many pairs. Return how many are freed."""
        stored = min(len(self._tier), self.target.capacity)
        if (kept := max(stored - math.ceil(pairs), floor)) >= stored:
            return 0
        self._set_limit(kept)
        return stored - kept

    @property
    def needs_resize(self) -> bool:
        return self._tier.header.capacity not in (0, self.target.capacity)

    def resize(self, max_pairs: int) -> None:
        """Give the archive its target capacity, and thin its oldest pairs if it has over `max_pairs`."""
        if len(self._tier) <= max_pairs:
            self._tier.resize(self.target.capacity)
            return
        self._trend.catch_up()
        with self._tier.open() as ring:
            thinned, header = OldestThinned(ring, max_pairs), ring.header
            is_idle = self.span_samples is None
            decimation = (
                header.thinned(thinned.cell) if is_idle else max(header.decimation, self.target.decimation)
            )
            self._notes_file.note_envelope(header, header.newest_s, thinned_s=thinned.until_s)
            self._tier.replace(self.target.capacity, decimation, thinned.chunks(), sync=True)
        self.adopt_size()
        self._report_room_taken(
            f"its oldest {thinned.count} points, up to {format_time(thinned.until_s)},"
            f" were thinned to an envelope to fit in {self.target.capacity} points"
        )

    def ends_between(self, written_s: float, next_s: float) -> bool:
        """Return whether the archive has the samples up to `written_s`, and none from `next_s` on."""
        header = self._tier.header
        interval_s = self._span_s / (self.span_samples or math.inf)
        # An envelope's last pair can be early in its cell, and the cell after it had not been finished.
        slack_s = interval_s * (
            2 * cell_samples(header.decimation, self._decimation) if header.decimation > 1 else 0.5
        )
        return written_s - slack_s <= header.newest_s < next_s

    def append(self, pairs: Floats, decimation: int) -> None:
        header = self._tier.header
        if header.length and (decimation == 1) != (header.decimation <= 1):
            self._notes_file.note_envelope(
                header, max(header.newest_s, math.nextafter(pairs[0, 0], -math.inf))
            )
        step = max(min(header.capacity // 8, self.target.capacity // 8, CHUNK_PAIRS), 1)
        for first in range(0, len(pairs), step):
            if self._trend.backlog >= step:
                self._trend.catch_up()
            part = pairs[first : first + step]
            if len(self._tier) + len(part) > self._tier.header.capacity:
                self._make_room(part, decimation)
            self._tier.append(part, decimation)
            self._trend.backlog += len(part)
        self._tier.summarise()

    def _make_room(self, part: Floats, decimation: int) -> None:
        """Keep `part` from overwriting pairs that are still within the span, as far as the limit allows."""
        if self.needs_resize:
            self.resize(self.target.capacity)
        header = self._tier.header
        if (excess := header.length + len(part) - header.capacity) <= 0:
            return
        with self._tier.open() as ring:
            if ring.time(excess - 1) <= part[-1, 0] - self._span_s * _SPAN_TOLERANCE:
                return
        if header.capacity < self.limit:
            self.target = self.target._replace(capacity=min(math.ceil(header.capacity * _GROWTH), self.limit))
            self._make_room(part, decimation)
        elif decimation > 1 and not self._is_over_budget and self._notes_file.notes.exact_ranges(header):
            self.resize(int(header.capacity * _THINNED_FILL))
        elif not self._reported_overwrite:
            self._reported_overwrite = True
            self._report_room_taken(
                f"its {header.capacity} points are full, so the oldest are overwritten early"
            )
