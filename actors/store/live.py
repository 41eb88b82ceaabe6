"""Live pushes: each source's samples since a cursor."""

from collections.abc import Iterator, Mapping, Sequence

from ...bus.messages.live import Cursor, GetLiveSamples, LiveRows, LiveSamples, LiveSelection, LiveSource
from ...signals.layout import Layout
from ...signals.ring import Ring
from ...signals.selection import Selection, read_live, select
from ...signals.trace import Method
from .source_buffer import SourceBuffer

_START = Cursor(0, 0)
_MAX_SELECTIONS = 4096  # for sources whose layouts keep changing


class LiveReader:
    def __init__(self, method: Method) -> None:
        self._method: Method = method
        self._wants: Sequence[LiveSelection] = ()
        self._selections: dict[tuple[int, bool, tuple[str, ...]], list[Selection]] = {}
        self._earlier = self._selections  # those from before the subscriptions last changed

    def read(self, buffers: Mapping[str, SourceBuffer], request: GetLiveSamples) -> LiveSamples:
        """Return new cursors and, if the request has cursors, the samples after them."""
        if request.wants != self._wants:
            self._wants = request.wants
            self._earlier, self._selections = self._selections, {}
        live, cursors = LiveSamples({}, []), request.cursors or {}
        for source, buffer in buffers.items():
            cursor, at = cursors.get(source, _START), buffer.position
            # A store that has just started may be behind the one that moved the cursor.
            if not at.stream or (at.stream == cursor.stream and at.row <= cursor.row):
                continue
            live.cursors[source] = Cursor(at.stream, at.row)
            if request.cursors is None:
                continue
            for ring, row in _rings_after(buffer, cursor):
                for want in request.wants:
                    selections = self._select(ring.layout, want.everything, tuple(want.names.get(source, ())))
                    if rows := [self._rows(ring, row, selection, want.points) for selection in selections]:
                        live.sources.append(LiveSource(source, want.points, rows))
        return live

    def _select(self, layout: Layout, everything: bool, names: tuple[str, ...]) -> list[Selection]:
        key = layout.epoch, everything, names
        if (found := self._selections.get(key)) is None:
            if len(self._selections) > _MAX_SELECTIONS:
                self._selections.clear()
            if (found := self._earlier.get(key)) is None:
                found = select(layout, layout.expand([*layout.places, *names] if everything else names))
            self._selections[key] = found
        return found

    def _rows(self, ring: Ring, row: int, selection: Selection, points: int) -> LiveRows:
        place = selection.place
        track = ring.tracks[place.group]
        start = ring.sample_at(place.group, ring.packet_at(row), row) if place.signal.shape else row
        if selection.are_views:
            track = ring.elements(place, start)
            start = track.raw.start
        gaps_ns = track.gaps.before_samples(start, track.raw.stop)[:, :2]
        t_ns, v = read_live(track, selection, start, gaps_ns, points, self._method)
        return LiveRows(selection.names, t_ns, v, selection.are_views and not place.signal.has_channels)


def _rings_after(buffer: SourceBuffer, cursor: Cursor) -> Iterator[tuple[Ring, int]]:
    """Yield each ring that has rows after a cursor, the oldest first, with the first such row."""
    skipped = sum([ring.rows for ring in buffer.rings]) - buffer.rows_since(cursor.stream, cursor.row)
    for ring in buffer.rings:
        if skipped < ring.rows:
            yield ring, max(skipped, 0)
        skipped -= ring.rows
