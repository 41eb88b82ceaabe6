"""Live pushes: each source's samples since a cursor."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...bus.messages.store import Cursor, Fresh, FreshRows, FreshSource, GetFresh
from ...signals.layout import Layout
from ...signals.ring import Ring
from ...signals.selection import Selection, read_fresh, select
from ...signals.trace import Method
from .memory import Memory

_START = Cursor(0, 0)
_MAX_SELECTIONS = 4096


class _Tail(NamedTuple):
    """A ring's rows from one on."""

    ring: Ring
    row: int


class Pusher:
    def __init__(self, method: Method) -> None:
        self._method: Method = method
        self._selections: dict[tuple[int, bool, tuple[str, ...]], list[Selection]] = {}

    def read(self, memories: Mapping[str, Memory], request: GetFresh) -> Fresh:
        fresh, cursors = Fresh({}, []), request.cursors or {}
        for source, memory in memories.items():
            cursor, at = cursors.get(source, _START), memory.position
            # A store that has just started may be behind the one that moved the cursor.
            if (at.stream, at.row) <= (cursor.stream, cursor.row):
                continue
            fresh.cursors[source] = Cursor(at.stream, at.row)
            if request.cursors is None:
                continue
            for tail in _tails(memory, cursor):
                for want in request.wants:
                    selections = self._select(tail.ring.layout, want.everything, want.names.get(source, ()))
                    if rows := [self._rows(tail, selection, want.points) for selection in selections]:
                        fresh.sources.append(FreshSource(source, want.points, rows))
        return fresh

    def _select(self, layout: Layout, everything: bool, names: tuple[str, ...]) -> list[Selection]:
        key = layout.epoch, everything, names
        if (found := self._selections.get(key)) is None:
            if len(self._selections) > _MAX_SELECTIONS:
                self._selections.clear()
            found = self._selections[key] = select(layout, [*layout.places, *names] if everything else names)
        return found

    def _rows(self, tail: _Tail, selection: Selection, points: int) -> FreshRows:
        (ring, row), place = tail, selection.place
        track, elements = ring.tracks[place.group], ring.layout.groups[place.group].elements
        start = row if elements == 1 else ring.packet_at(row) * elements
        if place.element is not None:
            track = ring.elements(place, start)
            start = track.raw.start
        gaps_ns = track.gaps.before_samples(start, track.raw.stop)[:, :2]
        t_ns, v = read_fresh(track, selection, start, gaps_ns, points, self._method)
        return FreshRows(selection.names, t_ns, v, place.element is not None)


def _tails(memory: Memory, cursor: Cursor) -> Iterator[_Tail]:
    """What follows a cursor, the oldest first."""
    skipped = sum([ring.rows for ring in memory.rings]) - memory.rows_since(cursor.stream, cursor.row)
    for ring in memory.rings:
        if skipped < ring.rows:
            yield _Tail(ring, max(skipped, 0))
        skipped -= ring.rows
