"""On a hub's PYTHONPATH, this gives the kernel its threads' names, which Python does only from 3.14."""

import sys
import threading
from pathlib import Path


def _name_thread(*_):
    sys.setprofile(None)
    Path("/proc/thread-self/comm").write_text(threading.current_thread().name[:15])


threading.setprofile(_name_thread)
