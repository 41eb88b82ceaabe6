"""The trend: the extremes of equal time intervals, taken from the archive before it overwrites them."""

import numpy as np

from ...formats.history.shist import NO_PAIRS
from ...signals.arrays import Floats
from .sizing import TREND_PAIRS_PER_S
from .thinning import OldestThinned, cell_starts, extremes
from .tier import Tier


class Trend:
    """It is built from the archive, so it can be written seldom and still lose nothing to a kill."""

    def __init__(self, tier: Tier, archive: Tier, span_s: float) -> None:
        self.tier = tier
        self.capacity = 0  # the target; 0 until it is known
        self.backlog = 0  # how many of the archive's newest pairs have not been added yet
        self._archive = archive
        self._span_s = span_s

    def find_backlog(self) -> None:
        seen_s = self.tier.header.newest_s if len(self.tier) else -np.inf
        self.backlog = self._archive.count(np.nextafter(seen_s, np.inf), np.inf)

    @property
    def needs_resize(self) -> bool:
        return bool(self.capacity) and self.tier.header.capacity not in (0, self.capacity)

    def resize(self) -> None:
        if len(self.tier) <= self.capacity:
            self.tier.resize(self.capacity)
            return
        with self.tier.open() as ring:
            thinned = OldestThinned(ring, self.capacity)
            self.tier.replace(self.capacity, ring.header.decimation, thinned.chunks(), sync=True)

    def catch_up(self) -> None:
        if self._span_s and self.capacity and self.backlog:
            with self._archive.open() as ring:
                for pairs in ring.chunks(max(len(ring) - self.backlog, 0), len(ring)):
                    self._add(pairs)
            self.tier.summarise()
        self.backlog = 0

    def _add(self, new: Floats) -> None:
        """Add pairs. The trend's last two are reduced again with them, as their cell may be unfinished."""
        last = NO_PAIRS
        if len(self.tier):
            new = new[new[:, 0] >= self.tier.header.newest_s]
            with self.tier.open() as ring:
                last = ring.read(max(len(ring) - 2, 0), len(ring))
        if not len(new):
            return
        pairs = np.concatenate([last, new])
        starts = cell_starts(np.floor(pairs[:, 0] * min(self.capacity / self._span_s, TREND_PAIRS_PER_S) / 2))
        kept = extremes(pairs, starts)
        decimation = self._archive.header.thinned(max(len(new) // len(starts), 3))
        if self.tier.header.capacity:
            self.tier.append(kept, decimation, retract=len(last))
        else:
            self.tier.replace(self.capacity, decimation, [kept])
