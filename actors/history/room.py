"""Sharing the total between signals, and taking room when what is stored exceeds it."""

from collections.abc import Collection, Mapping

import numpy as np

from ...formats.history.shist import PAIR_BYTES
from ...signals.layout import split_key
from .files import SignalFiles
from .sizing import MIN_CAPACITY, WITH_SUMMARIES, Limits, limits_within

_REMOVED_SHARE = 1 / 2  # of the total: the most that is reserved for the files of removed sources
_SPARE_SHARE = 1 / 32  # of the total: freed beyond the need, so that files are seldom rewritten


class Room:
    """One sharing of the total. It holds until the signals, their rates or the plan change."""

    def __init__(
        self,
        signals: Mapping[str, SignalFiles],
        planned: Collection[str],
        total_bytes: float,
        budget: int,
        trend_s: float,
    ) -> None:
        """Work out each signal's share. The `planned` sources are those that may send more."""
        self._total = total_bytes / PAIR_BYTES / WITH_SUMMARIES
        self._active = {key: files for key, files in signals.items() if split_key(key)[0] in planned}
        self._removed = {key: files for key, files in signals.items() if key not in self._active}
        self._removed_pairs = sum(files.size for files in self._removed.values())
        reserved = min(self._removed_pairs, self._total * _REMOVED_SHARE)
        demand = np.array([files.writer.demand for files in self._active.values()], np.float64)
        self.limits: Limits = limits_within(
            (self._total - reserved) * WITH_SUMMARIES, demand, budget, trend_s
        )

    def excess(self) -> float:
        """Return by how many pairs the files exceed the total, once they have their target sizes."""
        return self._removed_pairs + sum(files.size for files in self._active.values()) - self._total

    def take(self) -> list[str]:
        """Lower the target sizes of files until everything fits, beginning with the oldest samples.

        A source that may still send keeps at least its share. Returns the keys whose files must be deleted:
        those of removed sources, once thinning them is not enough.
        """
        self._removed_pairs = sum(files.size for files in self._removed.values())
        if (needed := self.excess()) <= 0:
            return []
        needed += self._total * _SPARE_SHARE
        by_age = [(files.archive.header.oldest_s, key) for key, files in self._active.items()]
        by_age += [(files.archive.header.newest_s, key) for key, files in self._removed.items()]
        doomed: list[str] = []
        for _, key in sorted(by_age) * 2:  # the second round deletes what the first has thinned
            if needed <= 0:
                break
            if files := self._active.get(key):
                needed -= files.give_up(needed, self.limits)
            elif files := self._removed.get(key):
                freed = files.writer.give_up(needed, MIN_CAPACITY)
                if not freed and self._removed_pairs > self._total * _REMOVED_SHARE:
                    freed = self._removed.pop(key).size
                    doomed.append(key)
                needed, self._removed_pairs = needed - freed, self._removed_pairs - freed
        return doomed
