"""One source's samples in memory, live or as a capture holds them: a ring for each layout that it has had."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...bus.messages.captures import SourceCoverage
from ...bus.messages.samples import Position
from ...signals.batch import Batch
from ...signals.coverage import MAX_TIME_NS
from ...signals.descriptions import only_adds_units
from ...signals.gaplog import gaps_within
from ...signals.ring import Ring
from ...signals.ring_reader import TrackSnapshot
from ...signals.selection import select

MAX_LAYOUTS = 8
_MAX_RUNS = 64


class _RowRun(NamedTuple):
    """The start of some rows that their publisher numbered consecutively."""

    stream: int
    row: int
    rows_before: int  # how many rows the buffer had received before it


class SourceBuffer:
    def __init__(self, batches: Iterable[Batch] = (), *, missed_start: bool = False) -> None:
        self.rings: list[Ring] = []  # the oldest first; none is empty
        self.bounds_ns = (0, MAX_TIME_NS)  # a capture's window
        self.missed_start = missed_start  # whether the hub received samples before this buffer's first
        self.position = Position(0, 0, 0, 0)  # after the newest batch
        self._rows = 0
        self._runs: deque[_RowRun] = deque(maxlen=_MAX_RUNS)
        self._current: Ring | None = None
        self._advanced_at, self._pause_s = -math.inf, 0.0
        for batch in batches:
            self._append(batch)

    def take(self, batch: Batch, after: Position, now: float) -> Ring:
        """Append the next batch, and return the ring that it went to."""
        newest_ns = self.rings[-1].last_ns if self.rings else -1
        first_row, rows = after.row - batch.rows, self._rows
        if (after.stream, first_row) != (self.position.stream, self.position.row):
            self.missed_start |= not self.rings and first_row > 0
            self._runs.append(_RowRun(after.stream, first_row, rows))
        self.position, self._rows = after, rows + batch.rows
        ring = self._append(batch)
        if ring.packets and ring.last_ns > newest_ns:
            self._advanced_at, self._pause_s = now, 0.0 if newest_ns < 0 else now - self._advanced_at
        return ring

    def idle_times_s(self, now: float) -> tuple[float, float]:
        """Return how long ago the source's time last advanced, and how long it had been idle before that."""
        return now - self._advanced_at, self._pause_s

    def rows_since(self, stream: int, row: int) -> int:
        """Return how many rows it has received from a publisher's row on: all, for an unknown stream."""
        first = 0  # of the rows to count
        until = self._rows
        for run in reversed(self._runs):
            if run.stream == stream:
                first = min(run.rows_before + max(row - run.row, 0), until)
                if run.row <= row:
                    break
            until = run.rows_before
        return self._rows - first

    def _append(self, batch: Batch) -> Ring:
        ring = before = self._current
        if ring and ring.layout.epoch != batch.layout.epoch and only_adds_units(ring.layout, batch.layout):
            ring.layout = batch.layout  # a new ring for each described signal would push out the old ones
        if ring is None or ring.layout.epoch != batch.layout.epoch:
            ring = self._current = Ring(batch.layout)
            if before:
                ring.continue_gap(before)
        was_empty = not ring.packets
        ring.append(batch)
        if was_empty and ring.packets:
            self.missed_start |= len(self.rings) == MAX_LAYOUTS
            self.rings = [*self.rings[1 - MAX_LAYOUTS :], ring]
        return ring

    @property
    def newest(self) -> Ring | None:
        return self.rings[-1] if self.rings else None

    @property
    def raw_from_ns(self) -> int:
        """The time from which it has every sample that it received."""
        evicted_ns = [track.evicted_ns + 1 for ring in self.rings for track in ring.tracks]
        return max(self.rings[0].first_ns, *evicted_ns) if self.rings else MAX_TIME_NS

    @property
    def nbytes(self) -> int:
        return sum([ring.nbytes for ring in self.rings])

    def cut(self, t0_ns: int, t1_ns: int) -> "SourceBuffer":
        """Return a snapshot of a time range that shares this buffer's arrays."""
        part = SourceBuffer(missed_start=self.missed_start)
        part.rings = [ring.cut(t0_ns, t1_ns) for ring, _ in self._overlapping(t0_ns, t1_ns)]
        part.bounds_ns = t0_ns, t1_ns
        return part

    def _overlapping(self, t0_ns: int, t1_ns: int) -> Iterator[tuple[Ring, Ring | None]]:
        """Yield the rings that cover part of a range, each with the ring that follows it."""
        for ring, later in itertools.zip_longest(self.rings, self.rings[1:]):
            if ring.first_ns <= t1_ns and (not later or t0_ns < later.first_ns or t0_ns <= ring.last_ns):
                yield ring, later

    def snapshots(self, names: Sequence[str], t0_ns: int, t1_ns: int) -> list[TrackSnapshot]:
        """Return snapshots of those signals over a range, which any thread may read."""
        t0_ns, t1_ns = max(t0_ns, self.bounds_ns[0]), min(t1_ns, self.bounds_ns[1])
        found = []
        for ring, later in self._overlapping(t0_ns, t1_ns):
            for end_ns, some in (_names_by_end(later, names) if later else {t1_ns: names}).items():
                for selection in select(ring.layout, some):
                    last_ns = min(max(end_ns, ring.tracks[selection.place.group].last_ns), t1_ns)
                    if t0_ns <= last_ns:
                        found.append(TrackSnapshot(ring, selection, t0_ns, last_ns))
        return found

    def batches(self) -> list[Batch]:
        """A capture's raw packets."""
        return [batch for ring in self.rings for batch in ring.batches(*self.bounds_ns)]

    def coverage(self, *, stalled: bool) -> SourceCoverage:
        """Describe what a capture holds. The sample count is that of its largest group."""
        t0_ns, t1_ns = self.bounds_ns
        samples, times_ns = 0, []
        for ring in self.rings:
            spans = [(track, *track.span(t0_ns, t1_ns)) for track in ring.tracks]
            samples += max(stop - start for _, start, stop in spans)
            for track, start, stop in (span for span in spans if span[1] < span[2]):
                raw_start = track.raw.start
                times_ns.append(track.time_of(start) if start >= raw_start else max(t0_ns, track.first_ns))
                times_ns.append(track.time_of(stop - 1) if stop > raw_start else t1_ns)
        exact = all(track.is_raw(t0_ns, t1_ns) for ring in self.rings for track in ring.tracks)
        exact &= not any(len(gaps_within(ring.missed_ns, t0_ns, t1_ns)) for ring in self.rings)
        exact &= not (self.missed_start and (not self.rings or self.rings[0].first_ns > t0_ns))
        return SourceCoverage(samples, exact, min(times_ns, default=0), max(times_ns, default=0), stalled)


def _names_by_end(later: Ring, names: Sequence[str]) -> dict[int, list[str]]:
    """Group names by the last time before `later` has them, so that a change of layout leaves no hole."""
    found: dict[int, list[str]] = defaultdict(list)
    first_ns = later.first_ns
    for name in names:
        place = later.layout.locate(name)
        found[(later.tracks[place.group].first_ns if place else first_ns) - 1].append(name)
    return found
