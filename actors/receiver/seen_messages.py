"""What a sequencer remembers of the messages that it has dealt with."""

from collections import deque

import numpy as np

from ...formats.datagrams.udps import COUNTER_MODULUS
from ...signals.arrays import Array, Ints
from ...signals.timeaxis import SECOND_NS
from .fragments import Fragments, distances, occurrences

_KEPT_NS = 10 * SECOND_NS
_KEPT_MESSAGES = 1 << 20
_KEPT_FLUSHES = 16  # at least this many are kept, however old
_BEFORE_FIRST = 16  # a message up to this far before the first one received counts as late
_MAX_COUNTED = 1 << 12


class SeenMessages:
    """The `hrt` of recently released messages, which tells a duplicate from a restarted source."""

    def __init__(self) -> None:
        self._flushes: deque[tuple[int, Ints, Ints]] = deque()
        self._count = 0

    def add(self, positions: Ints, hrt: Ints, now_ns: int) -> None:
        flushes = self._flushes
        flushes.append((now_ns, positions.copy(), hrt.copy()))
        self._count += len(positions)
        while len(flushes) > _KEPT_FLUSHES and (
            self._count > _KEPT_MESSAGES or abs(now_ns - flushes[0][0]) > _KEPT_NS
        ):
            self._count -= len(flushes.popleft()[1])

    def classify(self, old: Fragments) -> tuple[Array, Array]:
        """Mark which of these old fragments are duplicates, and which belong to messages declared lost."""
        earliest, flushes = int(old.position.min()), deque()
        for flush in reversed(self._flushes):
            flushes.appendleft(flush)
            if flush[1][0] <= earliest:
                break
        if not flushes:
            return np.zeros(len(old), bool), np.zeros(len(old), bool)
        positions, hrt = (np.concatenate([flush[column] for flush in flushes]) for column in (1, 2))
        found = positions.searchsorted(old.position)
        after = np.minimum(found, len(positions) - 1)
        seen, has_hrt = positions[after] == old.position, old.index == 0
        newer_than_all = has_hrt & (found < len(positions)) & (old.hrt > np.maximum(hrt[after], hrt[-1]))
        just_started = np.abs(old.arrival_ns - flushes[0][0]) < SECOND_NS
        in_gap = (found > 0) | (just_started & (positions[0] - old.position <= _BEFORE_FIRST))
        return seen & (~has_hrt | (hrt[after] == old.hrt)), ~seen & in_gap & ~newer_than_all


class CountedMessages:
    """Messages already counted as unreadable or incomplete, which must not be counted again as lost."""

    def __init__(self) -> None:
        self._counters: set[int] = set()

    def add(self, positions: Ints) -> int:
        """Remember these messages, and return how many of them are new."""
        if len(self._counters) > _MAX_COUNTED:
            self._counters.clear()
        before = len(self._counters)
        self._counters.update((positions % COUNTER_MODULUS).tolist())
        return len(self._counters) - before

    def take(self, start: int, stop: int, released: Ints) -> int:
        """Count those in [start, stop) that are not in `released`, and forget all before `stop`."""
        if not self._counters:
            return 0
        counters = np.array(list(self._counters))
        positions = stop + distances(counters, stop)
        self._counters = set(counters[positions >= stop].tolist())
        in_range = positions[(positions >= start) & (positions < stop)]
        return int(np.count_nonzero(occurrences(in_range, released) == 0))
