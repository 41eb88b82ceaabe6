"""Live pushes: each source's samples since a cursor."""

import functools
from collections.abc import Iterator, Mapping

from ...bus.messages.store import Cursor, Fresh, FreshRows, FreshSource, GetFresh
from ...signals.layout import Layout
from ...signals.ring import Ring
from ...signals.selection import Selection, read_fresh, select
from ...signals.trace import Method
from .memory import Memory

_START = Cursor(0, 0, 0, -1)


class Pusher:
    def __init__(self, method: Method) -> None:
        self._method: Method = method
        self._selections: dict[tuple[int, bool, tuple[str, ...]], list[Selection]] = {}

    def read(self, memories: Mapping[str, Memory], request: GetFresh) -> Fresh:
        fresh = Fresh({}, [])
        for source, memory in memories.items():
            cursor = (request.cursors or {}).get(source, _START)
            for number, ring in memory.rings.items():
                if number == cursor.ring and ring.packets == cursor.packets:
                    continue
                if cursor.ring in memory.rings and number < cursor.ring:
                    continue
                fresh.cursors[source] = Cursor(number, ring.packets, ring.rows, ring.last_ns)
                for want in request.wants if request.cursors is not None else ():
                    selections = self._select(ring.layout, want.everything, want.names.get(source, ()))
                    read = functools.partial(self._rows, ring, cursor, number == cursor.ring, want.points)
                    if rows := [found for selection in selections for found in read(selection)]:
                        fresh.sources.append(FreshSource(source, want.points, rows))
        return fresh

    def _select(self, layout: Layout, everything: bool, names: tuple[str, ...]) -> list[Selection]:
        key = layout.epoch, everything, names
        if (found := self._selections.get(key)) is None:
            if len(self._selections) > 4096:
                self._selections.clear()
            found = self._selections[key] = select(layout, [*layout.places, *names] if everything else names)
        return found

    def _rows(
        self, ring: Ring, cursor: Cursor, is_its_ring: bool, points: int, selection: Selection
    ) -> Iterator[FreshRows]:
        place = selection.place
        track = ring.tracks[place.group]
        if is_its_ring:
            start = ring.sample_at(place.group, cursor.packets, cursor.rows)
        else:
            start = track.locate(cursor.time_ns + 1, round_up=True)
        if start >= track.raw.stop:
            return
        if place.element is not None:
            track = ring.elements(place, start)
            start = track.raw.start
        gaps_ns = track.gaps.before_samples(start, track.raw.stop)[:, :2]
        t_ns, v = read_fresh(track, selection, start, gaps_ns, points, self._method)
        yield FreshRows(selection.names, t_ns, v, place.element is not None)
