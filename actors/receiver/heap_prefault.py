"""Has the kernel back the heap's next megabytes before a batch needs them.

The first touch of a batch's pages can take a virtual machine longer than a socket's buffer lasts.
"""

import ctypes
import mmap
import sys
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

_AHEAD_BYTES = 24 << 20  # below the size from which malloc maps a block apart: see cli/process.py
_STEP_BYTES = 1 << 20  # each holds a lock that growing the heap needs
_EVERY_S = 0.02
_MADV_POPULATE_WRITE = 23  # Linux 5.14; it changes no content, and an older kernel refuses it


class HeapPrefaulter:
    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1, "receiver-headroom")
        self._job: Future[None] | None = None
        self._due = 0.0

    def prefault(self, now: float) -> None:
        if sys.platform == "linux" and now >= self._due and (self._job is None or self._job.done()):
            # It is freed at once, and so shows where malloc will go when it runs out of smaller holes.
            address = np.empty(_AHEAD_BYTES, np.uint8).ctypes.data
            self._job, self._due = self._worker.submit(_populate, address), now + _EVERY_S

    def close(self) -> None:
        self._worker.shutdown()


def _populate(address: int) -> None:
    first = address - address % mmap.PAGESIZE
    for start in range(first, first + _AHEAD_BYTES, _STEP_BYTES):
        _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(_STEP_BYTES), _MADV_POPULATE_WRITE)


_libc = ctypes.CDLL(None)
