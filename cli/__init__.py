"""The commands, the configuration, and starting and supervising actors."""

import os

# Before numpy loads: no command needs its pool of threads, which spin on the cores that we do need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# The first touch of a huge page can stall the receiver for longer than a socket's buffer lasts.
os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
