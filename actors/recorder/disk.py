"""The recordings' directory: its free space, its speed, and making files durable."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ...bus.settings import MB, RecorderSettings
from ...formats.atomic import sync_directory
from ...formats.recording.sidecar import sidecar_path

_WINDOW_S = 1.0
_BUSY_SHARE = 0.7
_SLOW_BYTES_PER_S = 400 * MB
_CACHED_S = 10.0


class LowSpace(OSError):
    """The disk has less free space than `MinDiskFreeMB`."""


def check_free_mb(settings: RecorderSettings) -> float:
    """Return the free space in MB. Raises `LowSpace` if it is too little, or another `OSError`."""
    free_mb = shutil.disk_usage(settings.directory).free / MB
    if free_mb < settings.min_free_mb:
        raise LowSpace(f"the disk has {free_mb:.0f} MB free, and MinDiskFreeMB is {settings.min_free_mb:.0f}")
    return free_mb


def describe_error(error: OSError, settings: RecorderSettings) -> str:
    return f"cannot write to {settings.directory}: {error.strerror or error}"


def sync_recordings(paths: Iterable[Path]) -> None:
    """Sync files by path, so that the writer thread can meanwhile write, close and prune them."""
    files = [file for path in paths for file in (sidecar_path(path), path)]
    for file in files:
        with suppress(FileNotFoundError):
            descriptor = os.open(file, os.O_RDONLY)
            try:
                getattr(os, "fdatasync", os.fsync)(descriptor)
            finally:
                os.close(descriptor)
    for directory in {file.parent for file in files}:
        sync_directory(directory)


class DirectWritePolicy:
    """Direct writes save CPU but wait for the disk, so a disk that falls behind gets cached writes."""

    def __init__(self) -> None:
        self._window_at = self._direct_from = self._busy_s = 0.0
        self._bytes = 0

    def direct(self, now: float) -> bool:
        return now >= self._direct_from

    def note(self, nbytes: int, began: float, ended: float) -> None:
        """Count a write, with the monotonic seconds at which it began and ended."""
        self._busy_s += ended - began
        self._bytes += nbytes
        if ended - self._window_at >= _WINDOW_S:
            busy = self._busy_s > _BUSY_SHARE * (ended - self._window_at)
            if busy and self._bytes < _SLOW_BYTES_PER_S * self._busy_s and self.direct(began):
                self._direct_from = ended + _CACHED_S
            self._window_at, self._busy_s, self._bytes = ended, 0.0, 0
