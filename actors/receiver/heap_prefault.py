"""Asks the kernel to map the heap's next megabytes before a batch needs them.

While the retained batches grow, every batch lands on new pages. At 120 MS/s their faults nearly double the
work of the receiver's thread, for seconds, which no queue can absorb. Here another core takes them.
"""

import ctypes
import mmap
import sys
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

_AHEAD_BYTES = 24 << 20  # below malloc's mmap threshold, which cli/process.py sets
_STEP_BYTES = 1 << 20  # small, because each call holds a lock that growing the heap needs
_INTERVAL_S = 0.02
_MADV_POPULATE_WRITE = 23  # Linux 5.14; it changes no content, and an older kernel refuses it


class HeapPrefaulter:
    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1, "receiver-prefault")
        self._job: Future[None] | None = None
        self._due = 0.0

    def prefault(self, now: float) -> None:
        if sys.platform == "linux" and now >= self._due and (self._job is None or self._job.done()):
            # The array is freed at once. Its address is where malloc goes when it has no smaller hole.
            address = np.empty(_AHEAD_BYTES, np.uint8).ctypes.data
            self._job, self._due = self._worker.submit(_populate, address), now + _INTERVAL_S

    def close(self) -> None:
        self._worker.shutdown()


def _populate(address: int) -> None:
    first = address - address % mmap.PAGESIZE
    for start in range(first, first + _AHEAD_BYTES, _STEP_BYTES):
        _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(_STEP_BYTES), _MADV_POPULATE_WRITE)


_libc = ctypes.CDLL(None)
