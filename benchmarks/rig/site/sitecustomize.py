"""On a hub's PYTHONPATH, this gives the kernel its threads' names, which Python does only from 3.14.

With BENCHMARK_RMEM_MAX, the hub gets the socket buffers of a kernel with that `net.core.rmem_max`.
"""

import os
import runpy
import socket
import sys
import threading
from pathlib import Path


def _name_thread(*_):
    sys.setprofile(None)
    Path("/proc/thread-self/comm").write_text(threading.current_thread().name[:15])


threading.setprofile(_name_thread)
if _rmem_max := os.environ.get("BENCHMARK_RMEM_MAX"):
    _stock_kernel = runpy.run_path(str(Path(__file__).parents[3] / "tests/stock_kernel.py"))
    socket.socket.setsockopt = _stock_kernel["capped_setsockopt"](int(_rmem_max))
