"""A new append-only file, which can bypass the page cache for large writes."""

import contextlib
import errno
import fcntl
import mmap
import os
import threading
from pathlib import Path

import numpy as np

from ...signals.arrays import Array

_PAGE = max(mmap.PAGESIZE, 4096)
_DIRECT_BYTES = 1 << 18  # below this, waiting for the disk costs more than copying

_scratch = threading.local()


class AppendFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        self._direct_fd: int | None = None
        self._may_go_direct = hasattr(os, "O_DIRECT")

    def buffer(self, size: int) -> Array:
        """Return this thread's reused buffer for the next append, page-aligned like the file's end."""
        if len(getattr(_scratch, "buffer", ())) < size + _PAGE:
            pages = mmap.mmap(-1, 1 << (size + _PAGE).bit_length(), mmap.MAP_PRIVATE)
            if hasattr(mmap, "MADV_HUGEPAGE"):  # a direct write pins each page, so fewer are quicker
                with contextlib.suppress(OSError):
                    pages.madvise(mmap.MADV_HUGEPAGE)
            _scratch.buffer = np.frombuffer(pages, np.uint8)
        start = self.size % _PAGE
        return _scratch.buffer[start : start + size]

    def append(self, data: bytes | memoryview) -> None:
        while data:
            written = os.pwrite(self._fd, data, self.size)
            self.size += written
            data = data[written:]

    def append_direct(self, buffer: memoryview) -> None:
        """Append a filled `buffer`, writing its whole pages straight to the disk and waiting for it.

        That takes a fraction of the CPU of a copy into the page cache, and leaves the cache to others.
        """
        if len(buffer) >= _DIRECT_BYTES and self._may_go_direct:
            head = -self.size % _PAGE
            self.append(buffer[:head])
            pages = buffer[head : len(buffer) - (len(buffer) - head) % _PAGE]
            buffer = buffer[head + self._write_direct(pages) :]
        self.append(buffer)

    def _write_direct(self, pages: memoryview) -> int:
        try:
            if self._direct_fd is None:
                self._direct_fd = os.open(self.path, os.O_WRONLY | os.O_DIRECT)
            written = os.pwrite(self._direct_fd, pages, self.size)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOENT):
                raise
            self._may_go_direct = False  # the file system does not support it, or the file was moved
            return 0
        self.size += written
        return written

    def lock(self) -> None:
        """Mark the file as being written, until it is closed or this process dies."""
        fcntl.flock(self._fd, fcntl.LOCK_EX)

    def truncate(self, size: int) -> None:
        os.ftruncate(self._fd, size)
        self.size = size

    def close(self) -> None:
        if self._direct_fd is not None:
            os.close(self._direct_fd)
        os.close(self._fd)
