"""Reading one signal from the rows of a recording that an index section describes."""

import functools
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...signals.arrays import Array, Ints
from ...signals.batch import DROPS, GAP
from ...signals.decimation import cell_extremes
from ...signals.gaplog import gap_times
from ...signals.join import Points
from ...signals.layout import Layout, Place
from ...signals.pages import PAGE_SAMPLES, Page, paginate
from ...signals.timeaxis import TimeAxis
from .filewriter import header_bytes, row_offsets
from .index_section import FACTOR, SectionHeader, cell_samples, is_indexed_by_element
from .row_bytes import map_column, read_column

_PAGE_ROW_BYTES = 32 << 20  # the most of a file that one page reads
_WIDE_ROW_BYTES = 2048  # copying rows this wide for one signal would double a zoom's time
_END_LEVELS = 3  # the partial cells at a range's ends are read from this many levels further down


class RowGeometry:
    """Where each signal lies in the files of one layout."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        *offsets, self.row_bytes = row_offsets(layout.signals)
        self.offsets = dict(zip(layout.places, offsets, strict=True))
        self.header_bytes = header_bytes(len(layout.signals))
        self.cell_samples = functools.cache(functools.partial(cell_samples, layout))


class SectionReader:
    """One signal or `name[i]` view of a section. Its samples are numbered from the section's first.

    `arrays` are the section's bytes after its header. Methods raise `OSError` if the recording is gone.
    """

    def __init__(
        self, path: Path, geometry: RowGeometry, header: SectionHeader, arrays: Array, place: Place
    ) -> None:
        self._path, self._geometry, self._header = path, geometry, header
        self._arrays, self._place = arrays, place
        elements, is_view = place.signal.elements, place.element is not None
        self._samples_per_packet = 1 if is_view else elements  # for an array
        self._cell = geometry.cell_samples(self._samples_per_packet)
        self._has_cells = not is_view or is_indexed_by_element(geometry.layout, place.group)
        self._cells_name = f"{place.group}{'e' if is_view else ''}"
        self._cells_row = place.row * elements + (place.element or 0) if is_view else place.row
        number = len(header.axes) - 1 if is_view else place.group
        self.samples = header.axes[number].samples
        if f"{number}.count" in header.arrays:
            columns = (self._array(f"{number}.{column}") for column in ("start", "span", "count", "firsts"))
            self.axis = TimeAxis.stored(*columns)
        else:
            self.axis = TimeAxis(self._array(f"{number}.start"))

    def _array(self, name: str) -> Array:
        offset, dtype, shape = self._header.arrays[name]
        return np.ndarray(shape, dtype, self._arrays, offset)

    def span(self, t0_ns: int, t1_ns: int) -> tuple[int, int]:
        """The samples from one time to another, both included."""
        start, stop = self.axis.search(np.array([t0_ns, t1_ns + 1])).tolist()
        return start, max(start, stop)

    def gaps(self) -> Array:
        """The section's `GAP` table, with `packet` as the number of the next sample."""
        gaps = self._array("gaps").view(GAP).copy()
        if self._place.signal.elements > 1:
            gaps["packet"] *= self._samples_per_packet
        elif self._geometry.layout.accumulate:
            gaps["packet"] = self._array("first_rows")[gaps["packet"]]
        return gaps

    def gaps_ns(self, before_ns: int | None, after_ns: int | None) -> tuple[Ints, Ints]:
        """The times of all gaps, and of drops alone. It takes the times of the neighbouring samples."""
        gaps = self.gaps()
        before_ns = int(gaps["t0_ns"][0]) if before_ns is None else before_ns
        after_ns = int(gaps["t1_ns"][-1]) if after_ns is None else after_ns
        at, dropped_at = np.unique(gaps["packet"]), np.unique(gaps["packet"][np.isin(gaps["cause"], DROPS)])
        return gap_times(self.axis, at, before_ns, after_ns), gap_times(
            self.axis, dropped_at, before_ns, after_ns
        )

    def values(self, start: int, stop: int, *, for_zoom: bool = True) -> Array:
        """Those samples, copied from the rows."""
        geometry, (signal, _, _, element) = self._geometry, self._place
        if start == stop:
            return np.zeros(0, signal.dtype)
        step = self._samples_per_packet
        first, last = start // step, -(-stop // step)
        picked: Ints | slice = slice(None)
        if signal.elements > 1 and geometry.layout.accumulate:  # an array is repeated in its packet's rows
            rows = self._array("first_rows")[first:last]
            first, last, picked = int(rows[0]), int(rows[-1]) + 1, rows - rows[0]
        offset = geometry.header_bytes + (self._header.first_row + first) * geometry.row_bytes
        offset += geometry.offsets[signal.name] + (element or 0) * signal.dtype.itemsize
        read = map_column if for_zoom and geometry.row_bytes >= _WIDE_ROW_BYTES else read_column
        table = read(self._path, offset, geometry.row_bytes, (last - first, step), signal.dtype)
        return table[picked].ravel()[start % step :][: stop - start]

    @property
    def _page_samples(self) -> int:
        rows_per_sample = self._header.rows / self.samples
        return min(math.ceil(_PAGE_ROW_BYTES / self._geometry.row_bytes / rows_per_sample), PAGE_SAMPLES)

    def pages(self, t0_ns: int, t1_ns: int) -> Iterator[Page]:
        def read(start: int, stop: int) -> Page:
            axis, offset = self.axis.around(start, stop)
            return Page(
                self._place.signal,
                self.values(start, stop, for_zoom=False),
                axis.copy(),
                offset,
                self._stretch(start, stop),
            )

        return paginate(read, range(*self.span(t0_ns, t1_ns), self._page_samples), self.gaps(), t0_ns, t1_ns)

    def _stretch(self, start: int, stop: int) -> float:
        name = f"{self._place.group}.unstretched"
        if name not in self._header.arrays or start == stop:
            return 1.0
        ends = np.array([start, stop]) * (self._place.signal.elements // self._samples_per_packet)
        return float(np.diff(ends)[0] / np.diff(np.interp(ends, *self._array(name)))[0])

    def outline(self, start: int, stop: int, size: int) -> Points:
        """Some samples, or with `size` above 3 the extremes of cells of about that many of them."""
        parts = list(self._extremes(start, stop, size))
        at, values = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        return self.axis.at(at), values

    def _extremes(self, start: int, stop: int, size: int) -> Iterator[tuple[Ints, Array]]:
        """Yield sample numbers and values in order: whole cells, and finer ones or rows at both ends."""
        level = (max(min(size, FACTOR * self.samples) // self._cell, 1).bit_length() - 1) // 2
        name = f"{self._cells_name}.{level}"
        while level and f"{name}.values" not in self._header.arrays:
            level, name = level - 1, f"{self._cells_name}.{level - 1}"
        cell = self._cell * FACTOR**level
        first, last = -(-start // cell), -(-stop // cell) if stop == self.samples else stop // cell
        # Cells of up to twice the size still give all the points that were asked for. Where every sample is
        # on a memory page of its own, reading rows is so slow that half of those points will do.
        largest_cell = (4 if self._geometry.row_bytes >= 4096 * self._samples_per_packet else 2) * size
        if not self._has_cells or cell > largest_cell or (first >= last and not level):
            yield from self._raw_extremes(start, stop, size)
        elif first >= last:
            yield from self._extremes(start, stop, cell // FACTOR)
        else:
            finer = cell // FACTOR**_END_LEVELS
            if start < first * cell:
                yield from self._extremes(start, first * cell, max(finer, min(size, self._cell // 4)))
            kept = self._cells_row, slice(2 * first, 2 * last)
            firsts = np.arange(2 * first, 2 * last) // 2 * cell
            yield firsts + self._array(f"{name}.offsets")[kept], np.array(self._array(f"{name}.values")[kept])
            if last * cell < stop:
                yield from self._extremes(last * cell, stop, max(finer, min(size, self._cell // 4)))

    def _raw_extremes(self, start: int, stop: int, size: int) -> Iterator[tuple[Ints, Array]]:
        step = self._page_samples
        for first in range(start, stop, step) or [start]:
            values = self.values(first, min(first + step, stop))
            if size < 4:
                yield np.arange(first, first + len(values)), values
            else:
                at, found = cell_extremes(values[None], size)
                yield at[0] + first, found[0]
