"""The trend: the extremes of equal stretches of time, taken from the archive before it wraps over them."""

import numpy as np

from ...formats.shist import NO_PAIRS
from ...signals.arrays import Floats
from .thinning import extremes
from .tier import Tier


class Trend:
    """As it is made from the archive, it is written seldom and still loses nothing to a kill."""

    def __init__(self, tier: Tier, archive: Tier, span_s: float) -> None:
        self.tier = tier
        self.capacity = 0  # as it should be; 0: nothing is added
        self.backlog = 0  # the archive's newest pairs, which have yet to be seen
        self._archive = archive
        self._span_s = span_s
        self._open_cell: Floats = NO_PAIRS

    def load(self) -> None:
        self.tier.load()
        seen_s = self.tier.header.newest_s if len(self.tier) else -np.inf
        self.backlog = self._archive.count(np.nextafter(seen_s, np.inf), np.inf)

    @property
    def misfit(self) -> bool:
        return bool(self.capacity) and self.tier.header.capacity not in (0, self.capacity)

    def resize(self) -> None:
        grows = self.capacity > self.tier.header.capacity
        room = self.capacity if grows else self.tier.room_for_old(self.capacity, self._span_s)
        self.tier.resize(self.capacity, room)

    def catch_up(self) -> None:
        if self.capacity and self.backlog:
            with self._archive.open() as ring:
                for pairs in ring.chunks(max(len(ring) - self.backlog, 0), len(ring)):
                    self._add(pairs)
            self.tier.summarise()
        self.backlog = 0

    def _add(self, new: Floats) -> None:
        pairs = np.concatenate([self._open_cell, new])
        cell_s = 2 * self._span_s / self.capacity
        cells = np.floor(pairs[:, 0] / cell_s)
        starts = np.append(0, np.flatnonzero(cells[1:] != cells[:-1]) + 1)
        kept = extremes(pairs, starts)
        is_open = kept[:, 0] >= pairs[starts[-1], 0]
        self._open_cell = kept[is_open]
        self._append(kept[~is_open], self._archive.header.thinned(max(len(new) // len(starts), 3)))

    def close(self) -> None:
        """The next start makes the open cell again, if the archive still has it."""
        if len(self._open_cell) and self._open_cell[0, 0] < self._archive.header.oldest_s:
            self._append(self._open_cell, max(self.tier.header.decimation, 3))

    def _append(self, pairs: Floats, decimation: int) -> None:
        if len(self.tier):
            pairs = pairs[pairs[:, 0] >= self.tier.header.newest_s]
        if not len(pairs):
            return
        if self.tier.header.capacity:
            self.tier.append(pairs, decimation)
        else:
            self.tier.replace(self.capacity, decimation, [pairs])
