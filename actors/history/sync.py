"""Syncing written files to the disk, on threads of their own so that writes need not wait."""

import errno
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ...formats.atomic import sync_directory, sync_file

_THREADS = 8  # a file system commits concurrent syncs together


class UnsyncedFiles:
    """The files that have changed since they were last synced. Any thread may call any method."""

    def __init__(self) -> None:
        self._files: set[Path] = set()
        self._directories: set[Path] = set()

    def __bool__(self) -> bool:
        return bool(self._files or self._directories)

    def add(self, path: Path) -> None:
        self._files.add(path)

    def add_new(self, path: Path) -> None:
        """Add a file that was created or renamed in a source's folder, which may itself be new."""
        self._files.add(path)
        self._directories.update(path.parents[:2])

    def sync(self) -> str | None:
        """Sync them all. Return why a file could not be synced, or None."""
        files, directories = _drain(self._files), _drain(self._directories)
        with ThreadPoolExecutor(_THREADS, "history-sync") as pool:
            problems = list(pool.map(_sync_each, (files[n::_THREADS] for n in range(_THREADS))))
        for directory in directories:
            sync_directory(directory)
        return next(filter(None, problems), None)


def _drain(paths: set[Path]) -> list[Path]:
    return [paths.pop() for _ in range(len(paths))]


def _sync_each(paths: list[Path]) -> str | None:
    problem = None
    for path in paths:
        try:
            sync_file(path)
        except OSError as error:
            if error.errno != errno.ENOENT:
                problem = f"{path} cannot be synced, so a power cut could lose it: {error.strerror}"
    return problem
