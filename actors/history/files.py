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
from .sizing import TOLERANCE, ArchiveSize, Limits, cell_of, size_for
from .thinning import cell_to_fit, read_within, thin
from .tier import UNREADABLE, Tier
from .trend import Trend

DAY_S = 86_400

_FAR_AHEAD_S = 60.0

log = logging.getLogger(__name__)


def load_notes(path: Path) -> Notes:
    """An archive whose notes cannot be read goes aside with them: it could pass for what it is not."""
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
        self.need: float | None = None  # the samples in the span to keep; unknown until the source sends
        self.shape = ArchiveSize(
            self.archive.header.capacity, self.archive.header.decimation
        )  # as it should be
        self.continuous = False  # the next pairs follow the archive's last
        self._decimation = settings.decimation
        self._capture_limit = MAX_FIELD
        self._room: int | None = None  # set while the stored pairs are too dense for the span
        self._repeats = 0
        written_ns = path.stat().st_mtime_ns if len(self.archive) else 0
        # A date in the future shows that the host's clock has been set back since, and so tells nothing.
        self._written_ns = written_ns if written_ns <= now_ns else 0

    @property
    def reach_s(self) -> float:
        """The oldest time in any file."""
        tiers = (self.archive, self.trend.tier, self.capture)
        return min((tier.header.oldest_s for tier in tiers if len(tier)), default=-math.inf)

    # Sizes

    @property
    def bucket(self) -> int:
        return max(self.shape.decimation // self._decimation, 1)

    def wants(self, *, gone: bool) -> tuple[float, ...]:
        """What each file would hold with no limit, in the order of `Limits`."""
        if gone:
            return tuple(map(len, (self.archive, self.trend.tier, self.capture, self.gaps.tier)))
        whole = self.shape.decimation <= self._decimation
        if self.need is None:
            archive = self.shape.capacity if whole else math.inf
        else:
            archive = max(self.need / self._decimation, self.shape.capacity if whole else 0)
        return archive, math.inf, math.inf, math.inf

    def fit(self, limits: Limits, span_s: float) -> None:
        """Choose the sizes. `tidy` then brings the files to them."""
        self.trend.capacity, self._capture_limit, self.gaps.capacity = (
            limits.trend,
            limits.capture,
            limits.gaps,
        )
        old = self.shape
        if self.need is None:
            new = old._replace(capacity=min(old.capacity, limits.archive))
        else:
            new = size_for(self.need, limits.archive, self._decimation)
            stays_whole = new.decimation == old.decimation == self._decimation
            if stays_whole and new.capacity / TOLERANCE <= old.capacity <= limits.archive:
                new = old
        if new != old:
            denser = new.capacity * new.decimation > TOLERANCE * old.capacity * old.decimation
            thinner = new.decimation > old.decimation and (denser or new.capacity < old.capacity)
            room = self.archive.room_for_old(new.capacity, span_s)
            self._room = room if (thinner or self._room) and len(self.archive) > room else None
            self.shape = new

    @property
    def misfit(self) -> bool:
        return self._archive_misfit or self.trend.misfit

    @property
    def _archive_misfit(self) -> bool:
        return self._room is not None or self.archive.header.capacity not in (0, self.shape.capacity)

    @property
    def untidy(self) -> bool:
        return (
            self.misfit
            or self.capture.header.capacity > self._capture_limit
            or self.gaps.tier.header.capacity > self.gaps.capacity
            or any(tier.summary_lags for tier in (self.archive, self.trend.tier, self.capture))
        )

    def tidy(self) -> None:
        """The slow work, which can wait for a moment with nothing to write."""
        if self.trend.misfit:
            self.trend.resize()
        if self._archive_misfit:
            self._resize_archive()
        if self.capture.header.capacity > self._capture_limit:
            self._capture_from(self.capture, -math.inf, math.inf)
        if self.gaps.tier.header.capacity > self.gaps.capacity:
            self.gaps.rewrite(self.reach_s)
        for tier in (self.archive, self.trend.tier, self.capture):
            tier.summarise()

    def _resize_archive(self) -> None:
        capacity, decimation = self.shape
        room = self._room or capacity
        if len(self.archive) > room:
            self.trend.catch_up()
        self.archive.resize(capacity, room, decimation if self.need and decimation > 1 else None)
        self._room = None
        if self.need is None:
            self.shape = ArchiveSize(capacity, self.archive.header.decimation)

    # Writing

    def write(self, pairs: Floats, gaps: Floats, decimation: int, *, replay: bool) -> int:
        """Add the pairs that are not older than the newest on disk. Return how many were."""
        if not self.archive.header.capacity:
            self.archive.replace(*self.shape)
        elif self._archive_misfit and len(pairs) > self.archive.header.capacity // 16:
            self._resize_archive()  # so many would overwrite what is to be carried over
        if not self.continuous:
            gaps = np.concatenate([self._resume(pairs[0, 0], replay), gaps])
        new = self._unseen(pairs)
        if len(gaps):  # first, so that a kill never leaves samples joined across a gap
            self.gaps.add(gaps, self.reach_s)
        self.continuous = True
        if len(new):
            # Pairs that were gathered before the limits tightened are finer than the file has room for.
            cell = 2 * self.shape.decimation // max(cell_of(decimation, self._decimation), 2)
            self._append(thin(new, cell), max(decimation, self.shape.decimation))
        return len(pairs) - len(new)

    def may_have(self, stream: int) -> bool:
        """Whether the archive may end with samples of this stream, which is named by its start."""
        return stream <= self._written_ns

    def _resume(self, first_s: float, replay: bool) -> Floats:
        """The gap before pairs that may repeat what is on disk, or lie beyond it."""
        newest_s = self.archive.header.newest_s
        self._repeats = self.archive.count(newest_s, newest_s) if replay else 0
        return np.array([[newest_s, first_s]]) if len(self.archive) and first_s > newest_s else NO_PAIRS

    def _unseen(self, pairs: Floats) -> Floats:
        newest_s = self.archive.header.newest_s
        if len(self.archive) and pairs[0, 0] <= newest_s:
            # Times repeat in float64, so those at the very end are told apart by counting.
            start, stop = pairs[:, 0].searchsorted(newest_s), pairs[:, 0].searchsorted(newest_s, "right")
            repeats = min(self._repeats, int(stop - start))
            self._repeats -= repeats
            pairs = pairs[start + repeats :]
        if len(pairs):
            self._repeats = self._written_ns = 0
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
            piece = pairs[first : first + step]
            self.archive.append(piece, decimation)
            self.trend.backlog += len(piece)
        self.archive.summarise()

    def is_ahead_of(self, t_s: float) -> bool:
        """The archive ends in the future, as after a wrong clock. Nothing could be added until then."""
        return self.archive.header.newest_s > t_s + _FAR_AHEAD_S

    def set_aside(self) -> None:
        with self.lock:
            for tier in (self.archive, self.capture, self.trend.tier, self.gaps.tier):
                if tier.header.capacity:
                    set_aside(tier.path)
            self.archive.path.with_suffix(NOTES).unlink(missing_ok=True)

    # The newest capture

    def write_capture(self, t0_s: float, t1_s: float, pairs: Floats, decimation: int) -> None:
        """Keep a store's pairs for the window, or the archive's if they are the better."""
        complete = not len(pairs) or self.archive.header.newest_s >= pairs[-1, 0]
        exact = len(pairs) and decimation == 1
        if (
            not exact
            and complete
            and min(self.archive.count(t0_s, t1_s), self._capture_limit // 2) > len(pairs)
        ):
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
