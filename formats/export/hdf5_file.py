"""Tables as HDF5: a group for each table, and a dataset for each column."""

import functools
import os
import re
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...signals.batch import UNKNOWN
from ...signals.layout import distinct_names
from .tables import Column, Table, TablePart, cause_name

_h5: Any = h5py  # its low-level modules have no types
_THREADS = min(os.cpu_count() or 1, 4)
_GAP = np.dtype([(key, "<i8") for key in ("row", "rows", "messages", "t0_ns", "t1_ns")] + [("cause", "S16")])
_UNSAFE = re.compile(r"[%/\x00]|^\.$")


def write_hdf5(path: Path, tables: Sequence[Table], advance: Callable[[int], None]) -> None:
    """Write the tables, calling `advance` with each count of rows written.

    h5py creates the datasets. Threads then write straight to the file, since h5py's lock would serialise
    them.
    """
    placed = []
    with h5py.File(path, "w") as file:
        groups = distinct_names([_escape(_group_name(table)) for table in tables])
        for table, name in zip(tables, groups, strict=True):
            datasets = _create_datasets(file.create_group(name), table)
            if table.history:
                _fill_history(datasets, table, advance)
            elif table.rows:
                placed.append((table, [dataset.id.get_offset() for dataset in datasets]))
    with path.open("r+b") as output, ThreadPoolExecutor(_THREADS) as pool:
        if hasattr(os, "posix_fallocate"):  # the writes are cheaper, and a full disk shows at once
            os.posix_fallocate(output.fileno(), 0, path.stat().st_size)
        running: deque[Future[int]] = deque()
        for table, offsets in placed:
            row = 0
            for part in table.parts():
                running.append(pool.submit(_fill, output.fileno(), offsets, row, part))
                row += part.rows
                if len(running) > 2 * _THREADS:
                    advance(running.popleft().result())
        for job in running:
            advance(job.result())


def _group_name(table: Table) -> str:
    return f"{table.source}:{table.columns[1].name}" if table.history else table.source


def _create_datasets(group: h5py.Group, table: Table) -> list[h5py.Dataset]:
    notes = {"source": table.source, **table.notes}
    group.attrs.update({key: _attribute(note) for key, note in notes.items()})
    # Signals are named first, so that one called `time_ns` or `gaps` keeps its name.
    order = sorted(range(len(table.columns)), key=lambda index: table.columns[index].times is None)
    *chosen, gaps_name = distinct_names([*(_escape(table.columns[index].name) for index in order), "gaps"])
    names = [name for _, name in sorted(zip(order, chosen, strict=True))]
    gaps = [
        (gap.row, _size(gap.rows), _size(gap.messages), gap.t0_ns, gap.t1_ns, cause_name(table, gap))
        for gap in table.gaps
    ]
    group[gaps_name] = np.array(gaps, _GAP)
    group.attrs["time"] = names[0]
    datasets = []
    for name, column in zip(names, table.columns, strict=True):
        dataset = _create(group, name, column, table)
        if column.times and (attributes := _signal_attributes(column, name, names)):
            dataset.attrs.update(attributes)
        datasets.append(dataset)
    return datasets


def _signal_attributes(column: Column, dataset: str, datasets: Sequence[str]) -> dict[str, str | bool]:
    """The attributes that differ from the default. Each takes as long to write as 100 KB of samples."""
    times = column.times or ()
    roles = ["time"] if len(times) == 1 else ["start", "span"]
    found = {role: datasets[index] for role, index in zip(roles, times, strict=True) if index}
    found |= {"unit": column.unit, "name": "" if column.name == dataset else column.name}
    return {key: _attribute(value) for key, value in found.items() if value}


def _create(group: h5py.Group, name: str, column: Column, table: Table) -> h5py.Dataset:
    shape = (table.rows, *column.shape)
    if table.history:
        chunks = (min(table.rows + 1, 1 << 16),)
        return group.create_dataset(name, shape, column.dtype, maxshape=(None,), chunks=chunks)
    # The low-level call, as the usual one takes longer than filling a slow signal's dataset does.
    made = _h5.h5d.create(group.id, name.encode(), *_dataset_spec(column.dtype, shape), lcpl=_utf8_names())
    return h5py.Dataset(made)


@functools.lru_cache(64)
def _dataset_spec(dtype: np.dtype, shape: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """A dataset's type, space and properties: it is allocated in the file at once, and not filled."""
    properties = _h5.h5p.create(_h5.h5p.DATASET_CREATE)
    properties.set_alloc_time(_h5.h5d.ALLOC_TIME_EARLY)
    properties.set_fill_time(_h5.h5d.FILL_TIME_NEVER)
    properties.set_obj_track_times(False)
    return _h5.h5t.py_create(dtype), _h5.h5s.create_simple(shape), properties


@functools.cache
def _utf8_names() -> Any:
    properties = _h5.h5p.create(_h5.h5p.LINK_CREATE)
    properties.set_char_encoding(_h5.h5t.CSET_UTF8)
    return properties


def _fill_history(datasets: Sequence[h5py.Dataset], table: Table, advance: Callable[[int], None]) -> None:
    row = 0
    for part in table.parts():
        for column, values in part.read():
            datasets[column].resize(row + part.rows, 0)
            datasets[column][row:] = values
        row += part.rows
        advance(part.rows)
    for dataset in datasets:
        dataset.resize(row, 0)


def _fill(descriptor: int, offsets: Sequence[int], row: int, part: TablePart) -> int:
    for column, values in part.read():
        data = np.ascontiguousarray(values).data.cast("B")
        offset = offsets[column] + row * (len(data) // part.rows)
        while data:
            written = os.pwrite(descriptor, data, offset)
            data, offset = data[written:], offset + written
    return part.rows


def _size(size: int | None) -> int:
    return UNKNOWN if size is None else size


def _attribute(value: str | bool) -> str | bool:
    return value.replace("\0", "\ufffd") if isinstance(value, str) else value


def _escape(name: str) -> str:
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)
