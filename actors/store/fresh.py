"""Live pushes: what has come since a reader's cursors."""

from collections.abc import Iterator, Mapping

import numpy as np

from ...bus.messages.store import Cursor, Fresh, FreshPart, ReadFresh, Want
from ...signals.arrays import Floats, Ints
from ...signals.join import EMPTY
from ...signals.ring import Ring
from ...signals.selection import Selection, read_fresh
from ...signals.trace import Method
from .memory import Memory, selections


def fresh(memories: Mapping[str, Memory], request: ReadFresh, method: Method) -> Fresh:
    cursors, parts, times, values = {}, [], [EMPTY.t_ns], [EMPTY.v]
    for source, memory in memories.items():
        cursor = request.cursors.get(source) if request.cursors else None
        if (unread := _unread(memory, cursor, newest=request.cursors is None)) is None:
            continue
        number, ring = unread
        cursors[source] = Cursor(number, ring.packets, ring.rows, ring.last_ns)
        for want in () if request.cursors is None else request.wants:
            for selection in _wanted(ring, source, want):
                t_ns, v = _read(memory, number, cursor, selection, want.points, method)
                if v.size:
                    views = selection.place.element is not None
                    parts.append(
                        FreshPart(want.points, source, selection.names, views, v.shape[1], len(t_ns) == 1)
                    )
                    times.append(t_ns)
                    values.append(v)
    return Fresh(cursors, parts, np.concatenate(times, axis=None), np.concatenate(values, axis=None))


def _unread(memory: Memory, cursor: Cursor | None, *, newest: bool) -> tuple[int, Ring] | None:
    """The oldest ring with something new. A later layout's samples wait for the next push."""
    for number, ring in reversed(memory.rings.items()) if newest else memory.rings.items():
        if cursor is None or not ring.packets:
            unread = ring.packets > 0
        elif cursor.ring in memory.rings:
            unread = (number, ring.packets) > (cursor.ring, cursor.packets)
        else:
            unread = ring.last_ns > cursor.time_ns
        if unread:
            return number, ring
    return None


def _wanted(ring: Ring, source: str, want: Want) -> Iterator[Selection]:
    if want.everything:
        yield from selections(ring.layout, None)
    if names := want.names.get(source):
        named = selections(ring.layout, names)
        yield from (each for each in named if not want.everything or each.place.element is not None)


def _read(
    memory: Memory, number: int, cursor: Cursor | None, selection: Selection, points: int, method: Method
) -> tuple[Ints, Floats]:
    ring, place = memory.rings[number], selection.place
    track, start, lost_after_ns = ring.tracks[place.group], 0, None
    if cursor and cursor.ring == number:
        start = ring.sample_at(place.group, cursor.packets, cursor.rows)
    elif cursor and cursor.ring not in memory.rings:
        # The store has restarted, and has refilled itself from what the receiver retained.
        start = track.locate(cursor.time_ns + 1)
        lost_after_ns = None if start else cursor.time_ns
    if place.element is not None:
        track, start = ring.elements(place, start), start // place.signal.elements
        if cursor and start < track.raw.start:
            lost_after_ns = cursor.time_ns
        start = max(start, track.raw.start)
    if start >= track.raw.stop:
        return EMPTY.t_ns, EMPTY.v
    gaps_ns = track.gaps.before_samples(start, track.raw.stop)[:, :2]
    if lost_after_ns is not None:
        gaps_ns = np.vstack([[lost_after_ns, lost_after_ns], gaps_ns])
    return read_fresh(track, selection, start, gaps_ns, points, method)
