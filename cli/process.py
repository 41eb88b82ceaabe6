"""Setting up a process that runs actors."""

import contextlib
import ctypes
import logging
import os
import resource
import sys

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8
_WARM_BYTES = 24 << 20


def log_to_stderr() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")


def tune(*, urgent: bool) -> None:
    """Tune scheduling, limits and malloc before any thread starts. The receiver's process is `urgent`."""
    # Batch threads get the same share of the CPU, but on waking do not interrupt a running receiver.
    if sys.platform == "linux" and os.sched_getscheduler(0) in (os.SCHED_OTHER, os.SCHED_BATCH):
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_OTHER if urgent else os.SCHED_BATCH, os.sched_param(0))
    # An actor that wants the GIL waits this long for a busy one, at each socket call. The default is 5 ms.
    sys.setswitchinterval(0.0005)
    # 256 sources and 256 clients with their files pass the usual soft limit.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8192)), hard))
    # glibc hands batch-sized blocks back to the kernel when they are freed, and faulting them in
    # again costs more than filling them.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        mallopt(_M_TOP_PAD, 16 << 20)
        # Use one heap for all threads, and fault some of it in before the first packet comes.
        mallopt(_M_ARENA_MAX, 1)
        _ = b"\1" * _WARM_BYTES
