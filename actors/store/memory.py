"""What a store keeps of one source, and how names and a time range become readings of it."""

import functools
import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence

from ...bus.messages.captures import Reach
from ...signals.batch import Batch
from ...signals.layout import Layout
from ...signals.ring import Quota, Ring
from ...signals.selection import Reading, Selection, select

MAX_LAYOUTS = 8

_ring_numbers = itertools.count(time.time_ns())
_selections = functools.lru_cache(2048)(lambda key, names: select(key.layout, names))


class Memory:
    """A ring for each of the source's recent layouts, so that a CONFIG change blanks no plot."""

    def __init__(self) -> None:
        self.rings: dict[int, Ring] = {}  # by number, the oldest first; only the newest can be empty
        self.nbytes = 0
        self.whole = True
        self.advanced_at = -math.inf  # when a batch last moved its clock
        self.clock_ns = 0  # that of the group which is furthest behind
        self._ring: Ring | None = None

    @property
    def filled(self) -> list[Ring]:
        return [ring for ring in self.rings.values() if ring.packets]

    def append(self, batch: Batch, quota: Quota | None, now: float) -> None:
        ring = self._ring
        if ring is None or ring.layout.epoch != batch.layout.epoch:
            self.rings = {number: each for number, each in self.rings.items() if each.packets}
            ring = self._ring = self.rings[next(_ring_numbers)] = Ring(batch.layout)
        ring.append(batch)
        if len(batch.packets):
            clock_ns = min([track.last_ns for track in ring.tracks])
            if clock_ns != self.clock_ns:
                self.clock_ns, self.advanced_at = clock_ns, now
            if quota:
                self._trim(ring, quota)
        self._count()

    def _trim(self, ring: Ring, quota: Quota) -> None:
        ring.trim(quota)
        if len(self.rings) > 1:
            stale = next(iter(self.rings.values())).last_ns < self.clock_ns - quota.span_ns
            if stale or len(self.rings) > MAX_LAYOUTS:
                self._forget_oldest(whole=stale)

    def _forget_oldest(self, *, whole: bool) -> None:
        del self.rings[next(iter(self.rings))]
        self.whole = whole

    def shed(self) -> bool:
        """Give some memory back, the oldest raw samples first. False if there is none to give."""
        if not any(ring.shed() for ring in self.rings.values()):
            if len(self.rings) < 2:
                return False
            self._forget_oldest(whole=False)
        self._count()
        return True

    def _count(self) -> None:
        self.nbytes = sum([ring.nbytes for ring in self.rings.values()])

    def reach(self, exact_s: float | None) -> Reach:
        rings = self.filled
        return Reach(rings[0].first_ns, rings[-1].last_ns, self.whole, exact_s)


class _ByEpoch:
    """Makes a layout a cheap key: hashing it would visit every signal."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def __hash__(self) -> int:
        return self.layout.epoch

    def __eq__(self, other: object) -> bool:
        return hash(self) == hash(other)


def selections(layout: Layout, names: tuple[str, ...] | None) -> list[Selection]:
    return _selections(_ByEpoch(layout), names)


def spans(rings: Sequence[Ring], t0_ns: int, t1_ns: int) -> Iterator[tuple[Ring, int]]:
    """The rings that a range reaches into, each with the end of its part: where the next one begins."""
    for ring, later in itertools.zip_longest(rings, rings[1:]):
        end_ns = min(t1_ns, max(ring.last_ns, later.first_ns - 1)) if later else t1_ns
        if end_ns >= t0_ns:
            yield ring, end_ns


def readings(rings: Sequence[Ring], names: Iterable[str], t0_ns: int, t1_ns: int) -> Iterator[Reading]:
    for ring, end_ns in spans(rings, t0_ns, t1_ns):
        for selection in selections(ring.layout, tuple(names)):
            place = selection.place
            if place.element is None:
                track = ring.tracks[place.group].cut(t0_ns, end_ns)
            else:
                track = ring.cut(t0_ns, end_ns).elements(place)
            yield Reading(track, selection, t0_ns, end_ns)
