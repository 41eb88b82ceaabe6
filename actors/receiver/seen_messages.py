"""What a sequencer remembers of the messages that it has dealt with."""

from collections import deque

import numpy as np

from ...formats.datagrams.udps import COUNTER_MODULUS
from ...signals.arrays import Array, Ints
from ...signals.timeaxis import SECOND_NS
from .fragments import Fragments, distances, occurrences

_KEPT_NS = 10 * SECOND_NS
_KEPT_MESSAGES = 1 << 20
_KEPT_FLUSHES = 16  # however old
_BEFORE_FIRST = 16  # how far before the first message received another may be late
_MAX_COUNTED = 1 << 12


class SeenMessages:
    """The `hrt` of the messages released lately, which tells a repeat from a restarted source."""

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

    def recall(self, old: Fragments) -> tuple[Array, Array]:
        """Which of these fragments are repeats, and which belong to messages that were given up."""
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
        seen, has_hrt = positions[after] == old.position, old.fragment == 0
        newer_than_all = has_hrt & (found < len(positions)) & (old.hrt > np.maximum(hrt[after], hrt[-1]))
        just_started = np.abs(old.arrival_ns - flushes[0][0]) < SECOND_NS
        in_gap = (found > 0) | (just_started & (positions[0] - old.position <= _BEFORE_FIRST))
        return seen & (~has_hrt | (hrt[after] == old.hrt)), ~seen & in_gap & ~newer_than_all


class CountedMessages:
    """Messages that are in a count already, as unreadable or incomplete, and so are no new loss later."""

    def __init__(self) -> None:
        self._counters: set[int] = set()

    def add(self, positions: Ints) -> int:
        """Return how many of them are new."""
        if len(self._counters) > _MAX_COUNTED:
            self._counters.clear()
        before = len(self._counters)
        self._counters.update((positions % COUNTER_MODULUS).tolist())
        return len(self._counters) - before

    def take(self, start: int, stop: int, released: Ints) -> int:
        """How many lie in the holes that `released` leaves from `start` up to `stop`."""
        if not self._counters:
            return 0
        counters = np.array(list(self._counters))
        positions = stop + distances(counters, stop)
        self._counters = set(counters[positions >= stop].tolist())
        return int(
            np.count_nonzero(
                (positions >= start) & (positions < stop) & (occurrences(positions, released) == 0)
            )
        )
