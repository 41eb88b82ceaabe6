"""Loaded into the hub's processes: their writes and syncs wait while the fault run locks `DISK_GATE`."""

import fcntl
import os


def _gated(call):
    def gated(*args):
        gate = os.open(os.environ["DISK_GATE"], os.O_RDONLY)
        try:
            fcntl.flock(gate, fcntl.LOCK_SH)
        finally:
            os.close(gate)
        return call(*args)

    return gated


for _name in ("pwrite", "fsync", "fdatasync"):
    if hasattr(os, _name):
        setattr(os, _name, _gated(getattr(os, _name)))
