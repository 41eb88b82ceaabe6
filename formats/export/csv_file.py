"""Tables as CSV: one table as a column for each signal, or any number as `key,t,v` lines."""

import csv
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from ...signals.arrays import Array, Ints
from .spreadsheet import as_text, seconds_text, values_text
from .tables import Column, Table, cause_name

_CELLS = 1 << 16  # the most cells that are held as Python objects at a time

Lines = Iterator[Sequence[object]]


def write_csv(path: Path, tables: Sequence[Table], advance: Callable[[int], None], *, long: bool) -> None:
    """Write one table wide unless `long`, and several long. `advance` gets each count of rows written."""
    has_gaps = any(table.gaps for table in tables)
    wide = len(tables) == 1 and not long
    names = [table.columns[index].name for table in tables for index in table.signals]
    sources = [] if wide else [table.source for table in tables]
    # Excel needs a byte-order mark to read UTF-8. Plain ASCII gets none, since the mark trips some readers.
    encoding = "utf-8" if all(map(str.isascii, names + sources)) else "utf-8-sig"
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.writer(file)
        writer.writerow(_wide_header(tables[0]) if wide else ["key", "t", "v", *["gap"] * has_gaps])
        for table in tables:
            notes = _gap_notes(table)
            for first, arrays in _slices(table):
                gaps = [notes.get(first + row, "") for row in range(len(arrays[0]))] if has_gaps else None
                writer.writerows((_wide_lines if wide else _long_lines)(table, arrays, gaps))
                advance(len(arrays[0]))


def _slices(table: Table) -> Iterator[tuple[int, list[Array]]]:
    """A few rows at a time: the first one's number, and each column as `rows × elements`."""
    step = max(_CELLS // sum(math.prod(column.shape) for column in table.columns), 1)
    first = 0
    for part in table.parts():
        arrays = dict(part.read())
        for start in range(0, part.rows, step):
            some = (arrays[index][start : start + step] for index in range(len(arrays)))
            yield first + start, [array.reshape(len(array), -1) for array in some]
        first += part.rows


def _wide_header(table: Table) -> list[str]:
    """Scalar signals keep their names. Any other column that would repeat a name gets an underscore."""
    signals = [table.columns[index] for index in table.signals]
    taken = {column.name for column in signals if not column.shape}

    def claim(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    header = [claim("row" if table.notes["clock"] == "none" else "t")]
    for column in signals:
        elements = range(math.prod(column.shape))
        header += [claim(f"{column.name}[{i}]") for i in elements] if column.shape else [column.name]
    return [as_text(name) for name in header + ([claim("gap")] if table.gaps else [])]


def _wide_lines(table: Table, arrays: list[Array], gaps: list[str] | None) -> Lines:
    rows = len(arrays[0])
    texts = (values_text(arrays[index].T.ravel()) for index in table.signals)
    cells = [text[first : first + rows] for text in texts for first in range(0, len(text), rows)]
    return zip(_time_cells(table, arrays[0].ravel()), *cells, *[gaps] if gaps else [], strict=True)


def _long_lines(table: Table, arrays: list[Array], gaps: list[str] | None) -> Lines:
    for index in table.signals:
        column, values = table.columns[index], arrays[index]
        times_ns = np.broadcast_to(_sample_times(column, arrays), values.shape)
        key = f"{table.source}:{column.name}"
        keys = [f"{key}[{i}]" for i in range(values.shape[1])] if column.channels else [key]
        cells: list[Iterable[object]] = [islice(cycle(map(as_text, keys)), values.size)]
        cells += [_time_cells(table, times_ns.ravel()), values_text(values.ravel())]
        if gaps:
            cells.append([cell for note in gaps for cell in (note, *[""] * (values.shape[1] - 1))])
        yield from zip(*cells, strict=True)


def _sample_times(column: Column, arrays: list[Array]) -> Ints:
    times_ns, *span_ns = (arrays[index] for index in column.times or ())
    elements = math.prod(column.shape)
    return times_ns + np.arange(elements) * span_ns[0] // elements if span_ns else times_ns


def _time_cells(table: Table, times_ns: Ints) -> Sequence[object]:
    return times_ns.tolist() if table.notes["clock"] == "none" else seconds_text(times_ns)


def _gap_notes(table: Table) -> dict[int, str]:
    """What is missing before each row. A gap at the very end is noted on the last row."""
    notes: dict[int, list[str]] = {}
    for gap in table.gaps:
        size = f" {gap.rows} rows" if gap.rows else f" {gap.messages} messages" if gap.messages else ""
        where = "" if gap.row < table.rows else " after this row"
        notes.setdefault(min(gap.row, table.rows - 1), []).append(cause_name(table, gap) + size + where)
    return {row: "; ".join(words) for row, words in notes.items()}
