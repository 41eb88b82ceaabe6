"""UDPS datagrams and DATA payloads, decoded many at a time."""

import numpy as np

from ...signals.arrays import Array, Ints
from ...signals.layout import Layout
from .gather import gather_columns, gather_ragged, gather_runs, windows
from .udps import HEADER, HEADER_BYTES, MAGIC, MAX_MESSAGE_BYTES, DataFormat, Kind

_HEADER_RUN = np.dtype((np.void, HEADER_BYTES))
# Numbers compare much faster than strings do.
_NUMERIC_HEADER = np.dtype([("magic", "<u4"), *HEADER.descr[1:]])
_MAGIC_NUMBER = int.from_bytes(MAGIC, "little")
_HRT_BITS = np.dtype("<i8")


def read_headers(buffer: Array, offsets: Ints, sizes: Ints) -> tuple[Array, Array]:
    """The datagrams' headers, and which are well-formed DATA. `buffer` must extend past the last one."""
    headers = windows(buffer, _HEADER_RUN)[offsets].view(_NUMERIC_HEADER)
    is_data = headers["magic"] == _MAGIC_NUMBER
    is_data &= headers["kind"] == Kind.DATA.value
    is_data &= headers["size"] == sizes - HEADER_BYTES
    is_data &= headers["fragment"] < headers["fragments"]
    return headers, is_data


def read_hrt(buffer: Array, payloads: Ints) -> Ints:
    """Each payload's `hrt`, reinterpreted as int64."""
    return windows(buffer, _HRT_BITS)[payloads]


class DataDecoder:
    """Decodes DATA payloads of one layout, given their offsets in a buffer that extends past them."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._format = DataFormat(layout)
        fixed = np.array(self._format.offsets(0))
        per_row = np.array(self._format.offsets(1)) - fixed
        members = [list(group.members) for group in layout.groups]
        self._offsets = [(fixed[indices], per_row[indices]) for indices in members]

    @property
    def expected_size(self) -> str:
        fixed, row = self._format.fixed_bytes, self._format.row_bytes
        return f"{fixed} and {row} for each of numSamples" if row else str(fixed)

    def rows(self, buffer: Array, payloads: Ints, sizes: Ints) -> Ints:
        """The number of rows in each payload; 0 where it has the wrong size."""
        fixed_bytes, row_bytes = self._format.fixed_bytes, self._format.row_bytes
        if not self.layout.accumulate:
            return (sizes == fixed_bytes).astype(np.int64)
        rows = windows(buffer, DataFormat.ROWS)[payloads + DataFormat.HRT.itemsize].astype(np.int64)
        most = (MAX_MESSAGE_BYTES - fixed_bytes) // row_bytes if row_bytes else 1
        rows *= (sizes == fixed_bytes + rows * row_bytes) & (rows <= most)
        return rows

    def values(self, buffer: Array, payloads: Ints, rows: Ints) -> list[Array]:
        """One `signals × samples` array for each group."""
        first = int(rows[0])
        even = not self.layout.accumulate or not np.count_nonzero(rows != first)
        blocks = []
        for group, (fixed, per_row) in zip(self.layout.groups, self._offsets, strict=True):
            accumulated = group.elements == 1
            if even:
                count = first if accumulated else group.elements
                blocks.append(gather_columns(buffer, payloads, fixed + first * per_row, group.dtype, count))
                continue
            starts = payloads + fixed[:, None] + per_row[:, None] * rows
            if accumulated:
                blocks.append(gather_ragged(buffer, starts, group.dtype, rows))
            else:
                blocks.append(gather_runs(buffer, starts, group.dtype, group.elements))
        return blocks
