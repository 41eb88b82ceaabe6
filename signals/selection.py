"""Some signals of one track, and the traces that are read from it."""

from collections.abc import Iterable

import numpy as np

from .arrays import Array, Floats, Ints
from .decimation import decimate_with_breaks
from .layout import Layout, Place, Signal
from .pyramid import CELL, RAW, CellRange, cell_size
from .trace import Method
from .track import Rows, Track


class Selection:
    """Names that are rows of one track: a group's signals or channels, or views of one array."""

    def __init__(self, places: dict[str, Place], *, are_views: bool) -> None:
        self.are_views = are_views  # their track is made for each read, by `Ring.elements`
        self.names = tuple(places)
        self.signals = [place.signal for place in places.values()]
        self.place = next(iter(places.values()))
        self.rows = np.array([p.element if are_views else _row_of(p) for p in places.values()])
        # A slice is a view, where an index array would copy.
        self.index: Rows = (
            slice(self.rows[0], self.rows[-1] + 1) if (np.diff(self.rows) == 1).all() else self.rows
        )
        self._quantised = np.flatnonzero([bool(signal.quant) for signal in self.signals])
        ranges = [(self.signals[row].range_min, self.signals[row].range_max) for row in self._quantised]
        self._ranges = np.array(ranges).reshape(-1, 2)

    def physical(self, sent: Array) -> Floats:
        """`Signal.physical` for all of the rows at once."""
        values = sent.astype(np.float64)
        if len(self._quantised):
            unit_range = Signal("", quant=self.signals[self._quantised[0]].quant, range_max=1.0)
            low, high = self._ranges[:, :1], self._ranges[:, 1:]
            values[self._quantised] = low + unit_range.physical(sent[self._quantised]) * (high - low)
        return values


def _row_of(place: Place) -> int:
    return place.row if place.element is None else place.row * place.signal.elements + place.element


def select(layout: Layout, names: Iterable[str]) -> list[Selection]:
    """Sort names by their tracks, leaving out those that the layout lacks and whole arrays of channels."""
    tracks: dict[tuple[int, int | None], dict[str, Place]] = {}
    for name in names:
        if (place := layout.locate(name)) and not (place.element is None and place.signal.has_channels):
            is_view = place.element is not None and not layout.groups[place.group].channels
            tracks.setdefault((place.group, place.row if is_view else None), {})[name] = place
    return [Selection(places, are_views=array is not None) for (_, array), places in tracks.items()]


def read_live(
    track: Track, selection: Selection, start: int, gaps_ns: Ints, points: int, method: Method
) -> tuple[Ints, Floats]:
    """The samples from `start` on as at most `points` for each row, with a NaN in each gap."""
    count = track.raw.stop - start
    cells = 2 * points if method == "lttb" else max((points - len(gaps_ns)) // 2, 1)
    # Use cells of one size only, because the decimation below divides the points by count.
    size = 1 if count <= points else min(-(-count // cells), CELL)
    if size < CELL and start >= track.raw.start:
        ranges = [CellRange(RAW, start, track.raw.stop)]
    else:
        ranges = track.pyramid.cover(start, track.raw.stop, size, track.raw.start)
    t_ns, sent = track.points(selection.index, ranges, size)
    level, first, _ = ranges[0]
    if level != RAW and first * cell_size(level) < start:
        # The last push ended inside this cell. Its extremes go at its end, so that time does not step back.
        t_ns = np.maximum(t_ns, track.pyramid.edges_ns(CellRange(level, first, first + 1))[0, 1])
    return decimate_with_breaks(t_ns, selection.physical(sent), gaps_ns, points, method)
