"""A data directory that can be made slow or full."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import threading
from pathlib import Path

from faults.injected_faults import FaultKind, record_period
from namespaces import Host

SIZE = "4g"


class Disk:
    """A tmpfs in a mount namespace. Without namespaces it is a plain directory, which cannot be filled."""

    def __init__(self, data_dir):
        data_dir.mkdir(parents=True)
        self._data_dir = self.path = data_dir  # `path` is where this process finds the files
        self._lock_file = data_dir.with_name("disk-lock")
        self._lock_file.touch()
        self.injected_faults = []
        self._filling = threading.Lock()
        search = [str(Path(__file__).with_name("site")), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.env = {"DISK_LOCK": str(self._lock_file), "PYTHONPATH": os.pathsep.join(search)}
        self.prefix, self._host = [], None
        with contextlib.suppress(OSError):
            self._host = Host("unshare", "--user", "--map-root-user", "--mount")
        if self._host:
            self.prefix = self._host.prefix = [word for word in self._host.prefix if word != "--net"]
            self._host.shell(f"mount -t tmpfs -o size={SIZE} data '{data_dir}'")
            self.path = Path(f"/proc/{self._host.pid}/root{data_dir}")

    @property
    def can_fill(self):
        return self._host is not None

    @contextlib.contextmanager
    def stalled(self):
        with record_period(self.injected_faults, FaultKind.STALLED_DISK), self._lock_file.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextlib.contextmanager
    def full(self):
        """Every write that needs a new page fails with ENOSPC."""
        with self._filling, record_period(self.injected_faults, FaultKind.FULL_DISK):
            while not self._resize(shutil.disk_usage(self.path).used + (1 << 17)):
                pass  # the files grew past that size meanwhile
            filler = self.path / "filler"
            with contextlib.suppress(OSError):
                filler.write_bytes(bytes(1 << 20))
            try:
                yield
            finally:
                filler.unlink(missing_ok=True)
                assert self._resize(SIZE)

    def _resize(self, size):
        options = ["--options-mode=ignore", "-o", f"remount,size={size}"]
        remount = [*self.prefix, "mount", *options, self._data_dir]
        return subprocess.run(remount, capture_output=True, check=False).returncode == 0

    def save_files(self):
        """Copy the files out of the namespace, to the path at which the hub saw them."""
        if self._host:
            subprocess.run(["cp", "-a", f"{self.path}/.", self._data_dir], check=True)

    def close(self):
        if self._host:
            self._host.close()
