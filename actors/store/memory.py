"""One source's samples in memory, live or as a capture holds them: a ring for each layout that it has had."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence

from ...bus.messages.captures import Share
from ...signals.batch import Batch
from ...signals.reading import Reading
from ...signals.ring import Ring
from ...signals.selection import select

MAX_LAYOUTS = 8

_ring_numbers = itertools.count(time.time_ns())


class Memory:
    def __init__(self, batches: Iterable[Batch] = ()) -> None:
        self.rings: dict[int, Ring] = {}  # the oldest first; none is empty
        self.bounds_ns = (0, math.inf)  # what a capture speaks for
        self._filling: Ring | None = None
        for batch in batches:
            self.append(batch)

    def append(self, batch: Batch) -> Ring:
        ring = self._filling
        if ring is None or ring.layout.epoch != batch.layout.epoch:
            ring = self._filling = Ring(batch.layout)
        was_empty = not ring.packets
        ring.append(batch)
        if was_empty and ring.packets:
            self.rings[next(_ring_numbers)] = ring
            if len(self.rings) > MAX_LAYOUTS:
                del self.rings[next(iter(self.rings))]
        return ring

    @property
    def newest(self) -> Ring | None:
        return next(reversed(self.rings.values()), None)

    @property
    def nbytes(self) -> int:
        return sum([ring.nbytes for ring in self.rings.values()])

    def shed(self) -> bool:
        """Leave some of the oldest raw samples to the envelope. False if there are none to spare."""
        return any(ring.shed() for ring in self.rings.values())

    def cut(self, t0_ns: int, t1_ns: int) -> "Memory":
        """A snapshot by reference."""
        part = Memory()
        part.rings = {number: ring.cut(t0_ns, t1_ns) for number, ring, _ in self._reaching(t0_ns, t1_ns)}
        part.bounds_ns = t0_ns, t1_ns
        return part

    def _reaching(self, t0_ns: int, t1_ns: int) -> Iterator[tuple[int, Ring, int]]:
        """The rings that speak for some of a range, each up to when the next takes over."""
        ends_ns = [*(ring.first_ns - 1 for ring in itertools.islice(self.rings.values(), 1, None)), t1_ns]
        for (number, ring), end_ns in zip(self.rings.items(), ends_ns, strict=False):
            end_ns = min(max(end_ns, ring.last_ns), t1_ns)
            if ring.first_ns <= t1_ns and t0_ns <= end_ns:
                yield number, ring, end_ns

    def readings(self, names: Sequence[str], t0_ns: int, t1_ns: int) -> list[Reading]:
        t0_ns, t1_ns = max(t0_ns, self.bounds_ns[0]), int(min(t1_ns, self.bounds_ns[1]))
        return [
            Reading.of(ring, selection, t0_ns, end_ns)
            for _, ring, end_ns in self._reaching(t0_ns, t1_ns)
            for selection in select(ring.layout, names)
        ]

    def batches(self) -> list[Batch]:
        """A capture's raw packets."""
        t0_ns, t1_ns = self.bounds_ns[0], int(min(self.bounds_ns[1], 1 << 62))
        return [batch for ring in self.rings.values() for batch in ring.batches(t0_ns, t1_ns)]

    def share(self, *, stalled: bool) -> Share:
        """What a capture has, going by the group with the most samples."""
        t0_ns, t1_ns = self.bounds_ns[0], int(self.bounds_ns[1])
        samples, exact, times_ns = 0, True, []
        for ring in self.rings.values():
            spans = [(track, *track.span(t0_ns, t1_ns)) for track in ring.tracks]
            exact &= all(start >= track.raw.start for track, start, stop in spans if start < stop)
            track, start, stop = max(spans, key=lambda span: span[2] - span[1])
            if start < stop:
                samples += stop - start
                times_ns.append(
                    track.time_of(start) if start >= track.raw.start else max(t0_ns, track.first_ns)
                )
                times_ns.append(track.time_of(stop - 1) if stop > track.raw.start else t1_ns)
        return Share(samples, exact, min(times_ns, default=0), max(times_ns, default=0), stalled)
