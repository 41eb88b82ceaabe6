"""Held captures. They refer to the rings' chunks, so holding one copies nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...bus.messages.captures import Share, Window
from ...signals.batch import Batch
from ...signals.ring import Ring
from .memory import Memory, spans

MAX_HELD = 16
MAX_EMPTY = 64
SPARE_BYTES = 128 << 20  # for those before the newest two


@dataclass
class Hold:
    window: Window
    rings: dict[str, list[Ring]] = field(default_factory=dict)
    stalled: dict[str, bool] = field(default_factory=dict)  # of every source that is harvested
    nbytes: int = 0

    def take(self, source: str, memory: Memory, *, stalled: bool) -> None:
        t0_ns, t1_ns = self.window.t0_ns, self.window.t1_ns
        self.rings[source] = [ring.cut(t0_ns, t1_ns) for ring, _ in spans(memory.filled, t0_ns, t1_ns)]
        self.stalled[source] = stalled
        self.nbytes += sum(ring.nbytes for ring in self.rings[source])

    def shrink(self, most_bytes: int) -> None:
        """Leave its oldest raw samples to the envelope. Not once it is held: others may be reading it."""
        rings = [ring for each in self.rings.values() for ring in each]
        while self.nbytes > most_bytes and any(r.shed() for r in sorted(rings, key=lambda r: -r.nbytes)):
            self.nbytes = sum(ring.nbytes for ring in rings)

    def batches(self, source: str) -> list[Batch]:
        rings = self.rings.get(source, ())
        return [batch for ring in rings for batch in ring.batches(self.window.t0_ns, self.window.t1_ns)]

    def share(self, source: str) -> Share:
        samples, exact, times_ns = 0, True, []
        t0_ns, t1_ns = self.window.t0_ns, self.window.t1_ns
        for ring in self.rings[source]:
            counts = [0]
            for track in ring.tracks:
                start, stop = track.span(t0_ns, t1_ns)
                if start == stop:
                    continue
                counts.append(stop - start)
                exact &= start >= track.raw.start
                times_ns.append(
                    track.time_of(start) if start >= track.raw.start else max(t0_ns, track.first_ns)
                )
                times_ns.append(track.time_of(stop - 1) if stop > track.raw.start else t1_ns)
            samples += max(counts)
        return Share(samples, exact, min(times_ns, default=0), max(times_ns, default=0), self.stalled[source])


class Holds:
    def __init__(self) -> None:
        self.held: dict[int, Hold] = {}  # the oldest first
        self.nbytes = 0
        self._empty: dict[int, Hold] = {}  # other stores may have a part of these

    def add(self, hold: Hold, *, empty: bool) -> None:
        if empty:
            self._empty[hold.window.id] = Hold(hold.window)
            if len(self._empty) > MAX_EMPTY:
                del self._empty[next(iter(self._empty))]
            return
        self.held[hold.window.id] = hold
        self.nbytes = sum(each.nbytes for each in self.held.values())
        while len(self.held) > MAX_HELD or sum(h.nbytes for h in [*self.held.values()][:-2]) > SPARE_BYTES:
            self.drop_oldest()

    def find(self, capture: int) -> Hold | None:
        return self.held.get(capture) or self._empty.get(capture)

    def drop_oldest(self) -> bool:
        """False if only the newest is left."""
        if len(self.held) < 2:
            return False
        self.nbytes -= self.held.pop(next(iter(self.held))).nbytes
        return True


def hold_of(capture: int, batches: Mapping[str, Sequence[Batch]]) -> Hold:
    """A capture that was read from disk. Its window is whatever its packets span."""
    hold = Hold(Window(capture, 0, 0, 1 << 62))
    for source, its_batches in batches.items():
        memory = Memory()
        for batch in its_batches:
            memory.append(batch, None, 0.0)
        hold.rings[source] = memory.filled
        hold.nbytes += memory.nbytes
    return hold
