"""The hub's processes, which can be killed, stopped and paused one at a time or all together."""

import contextlib
import re
import threading
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import psutil
from faults.injected_faults import FaultKind, record_period
from harness import wait_until

from streamhub.bus.messages.members import ROLES

ACTORS = ("broker", *ROLES)
SHAPES = {"split": {actor: ("run", actor) for actor in ACTORS}, "up": {"hub": ("up",)}}
HEALTHY_S = 60
READY_S = 120  # an actor is ready only after the outages of the broker and the registry
# The share of a pause for which the target is then left alone. Under `up`, a kill that has waited for the end
# of the pause would otherwise always lose the whole backlog.
CATCH_UP_SHARE = 0.1
OUTAGES = {
    "broker": FaultKind.BROKER_OUT,
    "registry": FaultKind.REGISTRY_OUT,
    "recorder": FaultKind.RECORDER_OUT,
    "history": FaultKind.HISTORY_OUT,
    "store": FaultKind.STORE_OUT,
}


class Usage(NamedTuple):
    memory_mb: float
    threads: int
    descriptors: int
    processes: int


class Deployment:
    """The hub's processes.

    A fault's target is an actor's name, or "hub" for all of them. Under `up`, any actor other than the
    receiver means the main process.
    """

    def __init__(self, plant, shape, config, **options):
        self._plant, self._commands, self._config, self._options = plant, SHAPES[shape], config, options
        self._locks = {name: threading.Lock() for name in self._commands}
        self._running = {}
        self._seen = set()
        self.problems = []
        self.injected_faults = []

    def start(self):
        self._start(self._commands)
        self.await_health()

    def _start(self, names):
        for name in names:
            config, self._config = self._config, None  # the plant keeps the file
            self._running[name] = self._plant.start(*self._commands[name], config=config, **self._options)
        for name in names:
            self._running[name].line(READY_S)

    def await_health(self):
        def healthy():
            with contextlib.suppress(OSError):
                return self._plant.get("/healthz")[0] == 200

        wait_until(healthy, HEALTHY_S, "a healthy hub")

    @contextlib.contextmanager
    def _lock_target(self, target):
        """Lock the target against other faults, and yield the names of its commands and its processes."""
        names = [target] if target in self._commands else list(self._commands)
        with contextlib.ExitStack() as held:
            for name in names:
                held.enter_context(self._locks[name])
                if (status := self._running[name].popen.poll()) is not None:
                    self.problems.append(f"{name} exited unexpectedly, with status {status}")
            family = [process for name in names for process in self._running[name].family()]
            self._seen.update(family)
            if target != "hub" and target not in self._commands:
                names, family = ([], family[1:]) if target == "receiver" else (names, family[:1])
            yield names, family

    def runs_alone(self, actor):
        """Whether an actor has a command of its own."""
        return actor != "hub" and actor in self._commands

    def _outages(self, target):
        """Return the kinds of fault for the actors other than the receiver that stop with a target."""
        if target == "receiver" or self.runs_alone(target):
            return [OUTAGES.get(target, FaultKind.OTHER_OUT)]
        return list(OUTAGES.values())

    def end(self, target, signal, down_s, meanwhile=lambda: None):
        """End the target with a signal, restart it unless `up` does so, and wait until it is ready."""
        kinds = self._outages(target)
        if target == "receiver" or not self.runs_alone(target):
            kinds.append(FaultKind.RECEIVER_DOWN)
        with self._lock_target(target) as (names, processes), record_period(self.injected_faults, *kinds):
            _each(processes, lambda process: process.send_signal(signal))
            if not names:
                wait_until(lambda: self._has_new_receiver(processes), HEALTHY_S, "a new receiver")
                return
            for name in names:
                self._running[name].popen.wait(30)
            meanwhile()
            time.sleep(down_s)
            self._start(names)

    def _has_new_receiver(self, old):
        with contextlib.suppress(psutil.NoSuchProcess):
            return any(
                one.net_connections("udp") for one in self._running["hub"].family()[1:] if one not in old
            )

    def pause(self, target, seconds):
        with self._lock_target(target) as (_, processes):
            kinds = self._outages(target) + [FaultKind.RECEIVER_PAUSED] * (target in ("receiver", "hub"))
            with record_period(self.injected_faults, *kinds):
                _each(processes, psutil.Process.suspend)
                time.sleep(seconds)
                _each(processes, psutil.Process.resume)
            time.sleep(seconds * CATCH_UP_SHARE)

    def usage(self):
        """Return the resource usage of each command."""
        return {name: _usage(process.family()) for name, process in self._running.items()}

    def descriptors(self, name):
        """Count a command's open descriptors by what they refer to, to help identify a leak."""
        folders = [Path(f"/proc/{process.pid}/fd") for process in self._running[name].family()]
        targets = (str(link.readlink()) for folder in folders for link in folder.glob("*") if link.exists())
        return dict(Counter(re.sub(r":\[\d+\]", "", target) for target in targets))

    def cpu_s(self):
        return sum(sum(one.cpu_times()[:2]) for process in self._running.values() for one in process.family())

    def stop(self):
        """Send SIGTERM, and check that every process that the hub ever started has exited."""
        with self._lock_target("hub"):
            _each([process.popen for process in self._running.values()], lambda popen: popen.terminate())
            for name, process in self._running.items():
                if status := process.popen.wait(30):
                    self.problems.append(f"{name} exited on SIGTERM with status {status}")
        for process in psutil.wait_procs(self._seen, 3)[1]:
            if process.status() != psutil.STATUS_ZOMBIE:
                self.problems.append(f"{process.cmdline()} outlived the hub")
                process.kill()


def _each(processes, act):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            act(process)


def _usage(family):
    return Usage(
        sum(process.memory_info().rss for process in family) / 2**20,
        sum(process.num_threads() for process in family),
        sum(process.num_fds() for process in family),
        len(family),
    )
