"""The machine: a private network, scratch space, the disk's speed, and what processes use."""

import contextlib
import os
import platform
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import psutil

MB = 2**20


def isolate():
    """Run this script again in a network namespace that has only loopback, unless it is in one."""
    if [name for _, name in socket.if_nameindex()] != ["lo"] or "STREAMHUB_ISOLATED" not in os.environ:
        if subprocess.run(["unshare", "-rn", "true"], check=False).returncode:
            sys.exit("the benchmarks need `unshare -rn`, so that no peer's discovery reaches the network")
        setup = 'ip link set lo up multicast on && ip route add 224.0.0.0/4 dev lo && exec "$@"'
        command = ["unshare", "-rn", "sh", "-c", setup, "sh", sys.executable, *sys.argv]
        os.execvpe("unshare", command, os.environ | {"STREAMHUB_ISOLATED": "1"})
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # 256 simulated sources need over 1024


@contextlib.contextmanager
def scratch():
    """A directory under TMPDIR. Afterwards nothing of it is left to write back during the next trial."""
    with tempfile.TemporaryDirectory(prefix="streamhub-bench-") as directory:
        yield Path(directory)
    os.sync()


def disk_mb_per_s(total_mb=1024):
    """Plain writes of 1 MB, and one fsync."""
    block = os.urandom(MB)
    with scratch() as directory, (directory / "probe").open("wb", buffering=0) as file:
        start_s = time.monotonic()
        for _ in range(total_mb):
            file.write(block)
        os.fsync(file.fileno())
        return total_mb / (time.monotonic() - start_s)


def describe():
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line]
    return {
        "cpu": models[0].partition(": ")[2] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_mb": psutil.virtual_memory().total // MB,
        "kernel": platform.release(),
        "python": platform.python_version(),
        "numpy": version("numpy"),
        "rmem_max": int(Path("/proc/sys/net/core/rmem_max").read_text()),
        "load_average": os.getloadavg()[0],
    }


class Meter:
    """The CPU and memory that some psutil processes, given by name, use from now on."""

    def __init__(self, processes):
        self.processes = processes
        self._start_s = time.monotonic()
        self._cpu_s, self._thread_s = self._read_cpu_s(), self._read_thread_s()

    def _read_cpu_s(self):
        return Counter({name: sum(process.cpu_times()[:2]) for name, process in self.processes.items()})

    def _read_thread_s(self):
        used = Counter()
        for name, process in self.processes.items():
            for thread in process.threads():
                with contextlib.suppress(OSError):
                    label = Path(f"/proc/{process.pid}/task/{thread.id}/comm").read_text().strip()
                    used[f"{name} / {label}"] += thread.user_time + thread.system_time
        return used

    def cpu_s(self):
        return {name: used - self._cpu_s[name] for name, used in self._read_cpu_s().items()}

    def thread_cpu_s(self):
        return dict(self._read_thread_s() - self._thread_s)

    def cores(self):
        return sum(self.cpu_s().values()) / (time.monotonic() - self._start_s)

    def rss_mb(self, names=None):
        return {
            name: round(self.processes[name].memory_info().rss / MB, 1) for name in names or self.processes
        }
