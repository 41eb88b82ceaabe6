"""A selection over a time range, in a snapshot that any thread may read."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from .arrays import Array, Floats, Ints
from .decimation import decimate
from .join import GONE, THINNED
from .layout import Signal
from .pyramid import CellRange
from .ring import Ring
from .selection import Selection
from .series import Series
from .timeaxis import SECOND_NS
from .trace import Method, Trace
from .track import Excerpt, Rows, Track

_POINTS_AT_ONCE = 1 << 17
_PACKET_NS = 2 * SECOND_NS  # how far a view's time, which is its packet's, may be from its sample's


class Reading(NamedTuple):
    track: Track
    selection: Selection
    t0_ns: int  # both ends are included
    t1_ns: int

    @classmethod
    def of(cls, ring: Ring, selection: Selection, t0_ns: int, t1_ns: int) -> "Reading":
        place = selection.place
        if place.element is None:
            track = ring.tracks[place.group].cut(t0_ns, t1_ns)
        else:
            track = ring.cut(t0_ns - _PACKET_NS, t1_ns + _PACKET_NS).elements(place)
        return cls(track, selection, t0_ns, t1_ns)

    @property
    def is_raw(self) -> bool:
        return self.track.is_raw(self.t0_ns, self.t1_ns)

    def gaps_ns(self) -> Ints:
        return self.track.gaps.between(self.t0_ns, self.t1_ns)

    def traces(self, points: int, method: Method, gaps_ns: Ints) -> Iterator[Trace]:
        """One for each of the selection's names. A trace costs its points, and not its samples."""
        track, selection = self.track, self.selection
        start, stop = track.span(self.t0_ns, self.t1_ns)
        split = min(max(start, track.raw.start), stop)
        size = (stop - start) // (2 * points if method == "lttb" else points)
        envelope = track.pyramid.cover(start, split, size, track.raw.start)
        raw_size = size if stop - split > points else 0
        raw = track.pyramid.cover(split, stop, raw_size, track.raw.start)
        coverage = self._coverage(envelope, THINNED if stop - split > points else 0)
        thinned = np.maximum(coverage, (0, 0, THINNED))
        step = max(_POINTS_AT_ONCE // points, 1)
        for first in range(0, len(selection.names), step):
            signals = selection.signals[first : first + step]
            rows = selection.index if len(selection.names) <= step else selection.rows[first : first + step]
            found = self._rows(rows, len(signals), envelope, raw, raw_size)
            for signal, (t_ns, sent) in zip(signals, found, strict=True):
                covered = thinned if len(t_ns) > points else coverage
                t_ns, sent = decimate(t_ns, sent, points, method)
                yield Trace(t_ns, signal.physical(sent), not covered[:, 2].any(), gaps_ns, covered)

    def _rows(
        self, rows: Rows, count: int, envelope: list[CellRange], raw: list[CellRange], raw_size: int
    ) -> Iterator[tuple[Ints, Array]]:
        track = self.track
        nothing = np.zeros((1, 0), np.int64), np.zeros((count, 0), self.selection.signals[0].wire_dtype)
        t_ns, sent = track.points(rows, raw, raw_size) if raw else nothing
        recent = zip(np.broadcast_to(t_ns, sent.shape), sent, strict=True)
        if not envelope:
            yield from recent
            return
        # The cells at the two ends reach past the range, and into the raw samples.
        bounds_ns = self.t0_ns, min(self.t1_ns, track.evicted_ns) + 1
        for old_t_ns, old, (t_ns, sent) in zip(*track.points(rows, envelope, 0), recent, strict=True):
            kept = slice(*old_t_ns.searchsorted(bounds_ns))
            yield np.concatenate([old_t_ns[kept], t_ns]), np.concatenate([old[kept], sent])

    def _coverage(self, envelope: list[CellRange], raw_width: int) -> Ints:
        track = self.track
        raw_ns = max(track.evicted_ns + 1, track.first_ns)
        edges = [track.pyramid.edges_ns(stretch) for stretch in envelope]
        widths = [max(int(each[-1, 1] - each[0, 0]) // len(each), THINNED + 1) for each in edges]
        # Without cells, either nothing is left of the evicted samples or the range lies between two cells.
        widths = widths or [THINNED + 1 if track.pyramid.levels else GONE]
        starts = [track.first_ns, *(int(each[0, 0]) for each in edges[1:]), raw_ns]
        stops = [*(min(start, raw_ns) - 1 for start in starts[1:]), self.t1_ns]
        rows = zip(starts, stops, [*widths, raw_width], strict=True)
        clipped = ((max(start, self.t0_ns), min(stop, self.t1_ns), width) for start, stop, width in rows)
        return np.array([row for row in clipped if row[0] <= row[1]], np.int64).reshape(-1, 3)

    def series(self) -> Iterator[Series]:
        """Each name's raw samples."""
        track = self.track
        start, stop = (max(end, track.raw.start) for end in track.span(self.t0_ns, self.t1_ns))
        breaks = track.gaps.before_samples(start + 1, stop)[:, 2] - start

        def read(row: int, signal: Signal, first: int, last: int) -> tuple[Floats, Excerpt]:
            excerpt = track.excerpt(slice(row, row + 1), start + first, start + last)
            return signal.physical(excerpt.values[0]), excerpt

        for row, signal in zip(self.selection.rows.tolist(), self.selection.signals, strict=True):
            yield Series(stop - start, breaks, partial(read, row, signal))
