"""Loaded into the hub's processes: their writes and syncs wait while the fault run locks `DISK_LOCK`."""

import fcntl
import os


def _wait_for_lock(call):
    def wrapper(*args):
        lock = os.open(os.environ["DISK_LOCK"], os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_SH)
        finally:
            os.close(lock)
        return call(*args)

    return wrapper


for _name in ("pwrite", "fsync", "fdatasync"):
    if hasattr(os, _name):
        setattr(os, _name, _wait_for_lock(getattr(os, _name)))
