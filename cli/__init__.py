"""The commands, the configuration, and starting and supervising actors."""

import os

# Set before numpy loads: no command needs its thread pool, whose threads spin on the cores that we need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# A fault on a huge page can stall the receiver for longer than a socket's buffer takes to fill.
os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
