"""The files of one signal, and writing to them."""

import logging
import math
import threading
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ...bus.settings import HistorySettings
from ...formats.history.files import CAPTURE, GAPS, NOTES, TREND, Notes, read_notes, set_aside, write_notes
from ...formats.history.shist import CHUNK_PAIRS, MAX_FIELD, NO_PAIRS
from ...signals.arrays import Floats
from .gaps import GapFile
from .sizing import RESIZE_RATIO, ArchiveSize, Limits, archive_size, cell_samples
from .thinning import cell_to_fit, read_within, thin
from .tier import UNREADABLE, Tier
from .trend import Trend

DAY_S = 86_400

_FAR_AHEAD_S = 60.0

log = logging.getLogger(__name__)


def load_notes(path: Path) -> Notes:
    """Read an archive's notes. If they are unreadable, set both aside, since the archive could mislead."""
    try:
        return read_notes(path)
    except UNREADABLE as error:
        log.warning("%s; it is kept as %s", error, set_aside(path.with_suffix(NOTES)).name)
        if path.exists():
            set_aside(path)
        return read_notes(path)


class SignalFiles:
    """One thread writes. Other threads hold `lock` while they read."""

    def __init__(self, path: Path, notes: Notes, settings: HistorySettings, now_ns: int) -> None:
        self.lock = threading.Lock()
        self.notes = notes
        self.archive = Tier(path, self.lock)
        self.capture = Tier(path.with_suffix(CAPTURE), self.lock)
        self.trend = Trend(
            Tier(path.with_suffix(TREND), self.lock), self.archive, settings.trend_days * DAY_S
        )
        self.gaps = GapFile(Tier(path.with_suffix(GAPS), self.lock))
        for part in (self.archive, self.capture, self.trend, self.gaps):
            part.load()
        self._data_tiers = self.archive, self.trend.tier, self.capture
        self.span_samples: float | None = None  # in the span to keep; None until the source sends
        self.target = ArchiveSize(self.archive.header.capacity, self.archive.header.decimation)
        self.continuous = False  # whether the next pairs follow the archive's last without a gap
        self._decimation = settings.decimation
        self._capture_limit = MAX_FIELD
        self._thin_to: int | None = None  # set while the stored pairs are too dense for the span
        self._stored_at_newest = 0
        written_ns = path.stat().st_mtime_ns if len(self.archive) else 0
        # A modification time in the future means that the host's clock was set back, so it is ignored.
        self._written_ns = written_ns if written_ns <= now_ns else 0

    @property
    def oldest_kept_s(self) -> float:
        """The oldest time in any file."""
        return min((tier.header.oldest_s for tier in self._data_tiers if len(tier)), default=-math.inf)

    # Sizes

    @property
    def bucket(self) -> int:
        return max(self.target.decimation // self._decimation, 1)

    def demand(self, *, removed: bool) -> tuple[float, ...]:
        """Return how many pairs each file would hold with no limit, in the order of `Limits`."""
        if removed:
            return tuple(map(len, (*self._data_tiers, self.gaps.tier)))
        is_full_rate = self.target.decimation <= self._decimation
        if self.span_samples is None:
            archive = self.target.capacity if is_full_rate else math.inf
        else:
            archive = max(self.span_samples / self._decimation, self.target.capacity if is_full_rate else 0)
        return archive, math.inf, math.inf, math.inf

    def fit(self, limits: Limits, span_s: float) -> None:
        """Choose the files' target sizes. `upkeep` resizes them later."""
        _, self.trend.capacity, self._capture_limit, self.gaps.capacity = limits
        old = self.target
        if self.span_samples is None:
            new = old._replace(capacity=min(old.capacity, limits.archive))
        else:
            new = archive_size(self.span_samples, limits.archive, self._decimation)
            stays_full_rate = new.decimation == old.decimation == self._decimation
            if stays_full_rate and new.capacity / RESIZE_RATIO <= old.capacity <= limits.archive:
                new = old
        if new != old:
            denser = new.capacity * new.decimation > RESIZE_RATIO * old.capacity * old.decimation
            thinner = new.decimation > old.decimation and (denser or new.capacity < old.capacity)
            max_pairs = self.archive.pairs_to_keep(new.capacity, span_s)
            must_thin = (thinner or self._thin_to) and len(self.archive) > max_pairs
            self._thin_to = max_pairs if must_thin else None
            self.target = new

    @property
    def needs_resize(self) -> bool:
        return self._archive_needs_resize or self.trend.needs_resize

    @property
    def _archive_needs_resize(self) -> bool:
        return self._thin_to is not None or self.archive.header.capacity not in (0, self.target.capacity)

    @property
    def needs_upkeep(self) -> bool:
        return (
            self.needs_resize
            or self.capture.header.capacity > self._capture_limit
            or self.gaps.tier.header.capacity > self.gaps.capacity
            or any(tier.summary_lags for tier in self._data_tiers)
        )

    def upkeep(self) -> None:
        """Resize and summarise the files. This is slow, and can wait until there is nothing to write."""
        if self.trend.needs_resize:
            self.trend.resize()
        if self._archive_needs_resize:
            self._resize_archive()
        if self.capture.header.capacity > self._capture_limit:
            self._capture_from(self.capture, -math.inf, math.inf)
        if self.gaps.tier.header.capacity > self.gaps.capacity:
            self.gaps.rewrite(self.oldest_kept_s)
        for tier in self._data_tiers:
            tier.summarise()

    def _resize_archive(self) -> None:
        capacity, decimation = self.target
        max_pairs = self._thin_to or capacity
        if len(self.archive) > max_pairs:
            self.trend.catch_up()
        self.archive.resize(capacity, max_pairs, decimation if self.span_samples and decimation > 1 else None)
        self._thin_to = None
        if self.span_samples is None:
            self.target = ArchiveSize(capacity, self.archive.header.decimation)

    # Writing

    def write(self, pairs: Floats, gaps: Floats, decimation: int, *, replay: bool) -> int:
        """Append pairs and gaps. Return how many pairs were skipped as not newer than those on disk."""
        if not self.archive.header.capacity:
            self.archive.replace(*self.target)
        elif self._archive_needs_resize and len(pairs) > self.archive.header.capacity // 16:
            self._resize_archive()  # now, or this write would overwrite pairs that the resize should keep
        if not self.continuous:
            gaps = np.concatenate([self._resume(pairs[0, 0], replay), gaps])
        new = self._skip_stored(pairs)
        if len(gaps):  # written first, so that a kill never leaves samples joined across a gap
            self.gaps.add(gaps, self.oldest_kept_s)
        self.continuous = True
        if len(new):
            # Pairs that were buffered before the limits shrank are finer than the file has room for.
            cell = 2 * self.target.decimation // max(cell_samples(decimation, self._decimation), 2)
            self._append(thin(new, cell), max(decimation, self.target.decimation))
        return len(pairs) - len(new)

    def may_have(self, stream: int) -> bool:
        """Whether the archive may already have samples of a stream, whose id is its start time."""
        return stream <= self._written_ns

    def _resume(self, first_s: float, replay: bool) -> Floats:
        """Prepare to write after an interruption. Return the gap up to `first_s`, if there is one."""
        newest_s = self.archive.header.newest_s
        self._stored_at_newest = self.archive.count(newest_s, newest_s) if replay else 0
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
            self._stored_at_newest = self._written_ns = 0
        return pairs

    def _append(self, pairs: Floats, decimation: int) -> None:
        header = self.archive.header
        if decimation == 1 < header.decimation and header.length:
            until_s = max(header.newest_s, math.nextafter(pairs[0, 0], -math.inf))
            self.notes = replace(self.notes, envelope_until_s=until_s)
            write_notes(self.archive.path, self.notes)
        step = max(min(header.capacity // 4, CHUNK_PAIRS), 1)
        for first in range(0, len(pairs), step):
            if self.trend.backlog >= step:
                self.trend.catch_up()
            part = pairs[first : first + step]
            self.archive.append(part, decimation)
            self.trend.backlog += len(part)
        self.archive.summarise()

    def is_ahead_of(self, t_s: float) -> bool:
        """Whether the archive ends well after `t_s`, as after a wrong clock, which blocks all writes."""
        return self.archive.header.newest_s > t_s + _FAR_AHEAD_S

    def set_aside(self) -> None:
        with self.lock:
            for tier in (*self._data_tiers, self.gaps.tier):
                if tier.header.capacity:
                    set_aside(tier.path)
            self.archive.path.with_suffix(NOTES).unlink(missing_ok=True)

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
        self.capture.summarise()

    def _capture_from(self, tier: Tier, t0_s: float, t1_s: float) -> None:
        with tier.open() as ring:
            start, stop = ring.between(t0_s, t1_s)
            pairs = read_within(ring, start, stop, self._capture_limit)
        decimation = tier.header.thinned(cell_to_fit(stop - start, self._capture_limit))
        mixed = tier is self.archive and pairs[0, 0] <= (self.notes.envelope_until_s or -math.inf)
        self.capture.replace(len(pairs), max(decimation, 1 + mixed), [pairs])
