"""Reading parts of a recording's rows.

The hub copies them where it can, instead of mapping the file. If a mapped file is cut or its disk fails,
touching the memory ends the whole process with SIGBUS, where a read only raises `OSError`.
"""

import os
from pathlib import Path

import numpy as np

from ...signals.arrays import Array

_CHUNK_BYTES = 1 << 20  # small enough to stay in the processor's cache
_SKIP_BYTES = 64 << 10  # copying this much takes longer than another system call


def read_bytes(path: Path, offset: int, size: int) -> Array:
    """Return a part of a file. Raises `OSError`, also if the file is shorter."""
    content = np.empty(size, np.uint8)
    with path.open("rb", buffering=0) as file:
        _fill(content, path, file.fileno(), offset)
    return content


def read_column(path: Path, offset: int, row_bytes: int, shape: tuple[int, int], dtype: np.dtype) -> Array:
    """Return `shape[1]` adjacent values of each of `shape[0]` rows, the first of which is at `offset`.

    Raises `OSError`, also if the file is shorter.
    """
    values, width = np.empty(shape, dtype), shape[1] * dtype.itemsize
    step = 1 if row_bytes - width >= _SKIP_BYTES else max(_CHUNK_BYTES // row_bytes, 1)
    buffer = np.empty(min(step, shape[0]) * row_bytes, np.uint8)
    with path.open("rb", buffering=0) as file:
        for row in range(0, shape[0], step):
            part = values[row : row + step]
            size = (len(part) - 1) * row_bytes + width
            _fill(buffer[:size], path, file.fileno(), offset + row * row_bytes)
            part[:] = np.ndarray(part.shape, dtype, buffer, 0, (row_bytes, dtype.itemsize))
    return values


def map_column(path: Path, offset: int, row_bytes: int, shape: tuple[int, int], dtype: np.dtype) -> Array:
    """As `read_column`, but touch only the values. The file is mapped meanwhile, so keep it short."""
    size = (shape[0] - 1) * row_bytes + shape[1] * dtype.itemsize
    try:
        content = np.memmap(os.fspath(path), np.uint8, "r", offset, size)
    except ValueError as error:
        raise FileNotFoundError(f"{path} has been cut short") from error
    return np.ndarray(shape, dtype, content, 0, (row_bytes, dtype.itemsize)).copy()


def _fill(buffer: Array, path: Path, descriptor: int, offset: int) -> None:
    while len(buffer):
        if not (size := os.preadv(descriptor, [buffer.data], offset)):
            raise FileNotFoundError(f"{path} has been cut short")
        buffer, offset = buffer[size:], offset + size
