"""Keeping a second writer out of a directory."""

import fcntl
import os
from pathlib import Path


class LockFile:
    """An exclusive lock, held until it is closed or its process ends, so a kill leaves nothing to clean up.

    Raises `BlockingIOError` if another holder has it.
    """

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        os.close(self._fd)
