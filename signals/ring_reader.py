"""Reading one track of a ring over a time range, from a snapshot that any thread may use."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from .arrays import Array, Ints
from .coverage import MAX_TIME_NS, Coverage, Detail, Stretch, clipped, with_losses
from .decimation import decimate
from .gaplog import coalesce
from .pages import PAGE_SAMPLES, Page, paginate
from .pyramid import CellRange
from .ring import Ring
from .selection import Selection
from .timeaxis import SECOND_NS, TimeAxis
from .trace import Method, Trace
from .track import Rows

_POINTS_AT_ONCE = 1 << 17
_PACKET_NS = 2 * SECOND_NS  # how far the time of a `name[i]` view, its packet's, may be from its sample's


class TrackSnapshot:
    """The selected signals from `t0_ns` to `t1_ns`, both included. Make it on the ring's own thread."""

    def __init__(self, ring: Ring, selection: Selection, t0_ns: int, t1_ns: int) -> None:
        self.selection, self.t0_ns, self.t1_ns = selection, t0_ns, t1_ns
        place = selection.place
        if not selection.are_views:
            self._track = raw = ring.tracks[place.group].cut(t0_ns, t1_ns)
        else:
            ring = ring.cut(t0_ns - _PACKET_NS, t1_ns + _PACKET_NS)
            self._track, raw = ring.elements(place), ring.tracks[place.group]
        self._gap_table = ring.gap_table(place, raw.raw.start, raw.raw.stop)
        self._missed_ns = ring.missed_ns

    @property
    def is_raw(self) -> bool:
        return self._track.is_raw(self.t0_ns, self.t1_ns)

    @cached_property
    def gaps_ns(self) -> Ints:
        return self._track.gaps.between(self.t0_ns, self.t1_ns)

    def coverage(self, envelope: list[CellRange] | None = None) -> Coverage:
        """`envelope` are the cells that evicted samples are read from."""
        track = self._track
        raw_ns = max(track.evicted_ns + 1, track.first_ns)
        stretches = [Stretch(raw_ns, self.t1_ns)]
        if not self.is_raw:
            edges = [track.pyramid.edges_ns(cells) for cells in envelope or ()]
            # Without cells, nothing is known of the extremes, so any other envelope is better.
            cells_ns = [max(int(each[-1, 1] - each[0, 0]) // len(each), 1) for each in edges] or [MAX_TIME_NS]
            starts = [track.first_ns, *(min(int(each[0, 0]), raw_ns) for each in edges[1:]), raw_ns]
            rows = zip(starts, starts[1:], cells_ns, strict=False)
            stretches[:0] = [Stretch(start, stop - 1, Detail.ENVELOPE, cell) for start, stop, cell in rows]
        coverage = clipped(stretches, self.t0_ns, self.t1_ns)
        if not len(self._missed_ns) or not len(gaps := self.gaps_ns):
            return coverage
        # A track's gap is one of the ring's missed ranges if the two overlap.
        at = self._missed_ns[:, 1].searchsorted(gaps[:, 0], "right").clip(max=len(self._missed_ns) - 1)
        missed = (self._missed_ns[at, 1] > gaps[:, 0]) & (self._missed_ns[at, 0] < gaps[:, 1])
        return with_losses(coverage, gaps[missed], self.t0_ns, self.t1_ns)

    def traces(self, points: int, method: Method, max_gaps: int) -> Iterator[Trace]:
        """Yield a trace for each of the selection's names."""
        track, selection = self._track, self.selection
        start, stop = track.span(self.t0_ns, self.t1_ns)
        split = min(max(start, track.raw.start), stop)
        size = (stop - start) // (2 * points if method == "lttb" else points)
        envelope = track.pyramid.cover(start, split, size, track.raw.start)
        decimated = stop - split > points
        raw_size = size if decimated else 0
        raw = track.pyramid.cover(split, stop, raw_size, track.raw.start)
        coverage, gaps_ns = self.coverage(envelope), coalesce(self.gaps_ns, max_gaps)
        step = max(_POINTS_AT_ONCE // points, 1)
        for first in range(0, len(selection.names), step):
            signals = selection.signals[first : first + step]
            rows = selection.index if len(selection.names) <= step else selection.rows[first : first + step]
            found = self._points(rows, len(signals), envelope, raw, raw_size)
            for signal, (t_ns, sent) in zip(signals, found, strict=True):
                has_more = decimated or len(t_ns) > points
                t_ns, sent = decimate(t_ns, sent, points, method)
                yield Trace.of(t_ns, signal.physical(sent), gaps_ns, coverage, has_more)

    def _points(
        self, rows: Rows, count: int, envelope: list[CellRange], raw: list[CellRange], raw_size: int
    ) -> Iterator[tuple[Ints, Array]]:
        track = self._track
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

    def pages(self, name: int, t0_ns: int, t1_ns: int) -> Iterator[Page]:
        """Yield the raw samples of the selection's `name`th signal."""
        track, signal, row = self._track, self.selection.signals[name], int(self.selection.rows[name])

        def read(start: int, stop: int) -> Page:
            if start == stop:
                return Page(signal, np.zeros(0, signal.wire_dtype), TimeAxis(np.zeros(0, np.int64)))
            values, axis, offset, stretch = track.excerpt(slice(row, row + 1), start, stop)
            return Page(signal, values[0], axis, offset, stretch)

        start, stop = (max(end, track.raw.start) for end in track.span(t0_ns, t1_ns))
        return paginate(read, range(start, stop, PAGE_SAMPLES), self._gap_table(), t0_ns, t1_ns)
