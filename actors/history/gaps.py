"""A signal's gaps on disk. When there are too many, the closest are joined, so that none is hidden."""

import numpy as np

from ...formats.history.files import gaps_between
from ...formats.history.shist import NO_PAIRS, to_nanoseconds, to_seconds
from ...signals.arrays import Floats
from ...signals.gaplog import coalesce
from .tier import Tier


class GapFile:
    def __init__(self, tier: Tier) -> None:
        self.tier = tier
        self.capacity = 0  # the target, which the file gets when it is next rewritten
        self._until_s = -np.inf

    def find_end(self) -> None:
        self._until_s = -np.inf
        if len(last := self.between(self.tier.header.newest_s - 1, np.inf)):
            self._until_s = last[-1, 1]

    def between(self, t0_s: float, t1_s: float) -> Floats:
        if not len(self.tier):
            return NO_PAIRS
        with self.tier.open() as ring:
            return gaps_between(ring, t0_s, t1_s)

    def add(self, gaps: Floats, oldest_kept_s: float) -> None:
        """Append the gaps that are not stored yet. Those before `oldest_kept_s` may be dropped."""
        gaps = np.maximum(gaps[gaps[:, 1] > self._until_s], self._until_s)
        if not len(gaps):
            return
        if len(self.tier) + len(gaps) <= self.tier.header.capacity:
            self.tier.append(gaps, 1)
        else:
            self.rewrite(oldest_kept_s, gaps)
        self._until_s = gaps[-1, 1]

    def rewrite(self, oldest_kept_s: float, new: Floats = NO_PAIRS) -> None:
        gaps = np.concatenate([self.between(oldest_kept_s, np.inf), new])
        self.store(gaps)

    def store(self, gaps: Floats) -> None:
        """Replace all gaps with these, which are in order."""
        joined_ns = coalesce(to_nanoseconds(gaps), self.capacity * 3 // 4)
        self.tier.replace(self.capacity, 1, [to_seconds(joined_ns)], sync=bool(len(self.tier)))
