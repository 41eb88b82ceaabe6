"""Replacing a file so that a crash or power cut leaves the old content or the new, never a mixture."""

import os
from collections.abc import Generator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

DRAFTS = ".*.new"  # matches the unfinished files that a killed process leaves behind


@contextmanager
def replacing(path: Path) -> Generator[Path]:
    """Yield a temporary path to write to, which is renamed to `path` unless the block raises."""
    draft = path.with_name(DRAFTS.replace("*", path.name))
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def replace_file(path: Path, content: bytes, *, mode: int = 0o666) -> None:
    """Write and sync `content` as the file `path`, making its directory if needed. Raises `OSError`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, open(draft, "wb", opener=partial(os.open, mode=mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    sync_directory(path.parent)


def sync_directory(directory: Path) -> None:
    """Make the names in a directory survive a power cut, where its file system can. It never raises.

    Some network and FUSE file systems refuse this, each with its own error, though they store files well.
    """
    with suppress(OSError):
        sync_file(directory)


def sync_file(path: Path) -> None:
    """Wait until a file is on the disk. Raises `OSError`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
