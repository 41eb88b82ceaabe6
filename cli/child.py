"""Running a service of `streamhub up` in a child process: both the parent's side and the child's.

The parent writes the job as one line and keeps the pipe open. The child stops when the pipe closes, so it
never outlives its parent. It answers with one line: `ready`, or the kind of error that kept it from
starting and its message.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable

import msgspec
import zmq

from ..bus.errors import HubError, Refused, Unavailable
from ..bus.settings import Settings
from ..bus.sockets import Bus
from .process import log_to_stderr, tune
from .services import actor_service, demo_service
from .start_failures import passing_failures_as_unavailable
from .supervisor import ServiceSpec, Supervisor

STOP_S = 1.2

_READY = b"ready\n"


class ActorJob(msgspec.Struct, tag=True):
    name: str
    bus: str
    settings: Settings


class DemoJob(msgspec.Struct, tag=True):
    ports: list[int]
    name: str = "demo"


def child_service(job: ActorJob | DemoJob) -> ServiceSpec:
    return ServiceSpec(job.name, lambda: _Child(job))


class _Child:
    def __init__(self, job: ActorJob | DemoJob) -> None:
        command = [sys.executable, "-P", "-m", __name__, job.name]  # the name is for `ps`
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._job = job
        self._stopping = False

    def run(self, on_ready: Callable[[], None]) -> None:
        with self._process as process:
            assert process.stdin and process.stdout
            with contextlib.suppress(BrokenPipeError, ValueError):  # it died, or was stopped
                process.stdin.write(msgspec.json.encode(self._job) + b"\n")
                process.stdin.flush()
            answer = process.stdout.readline()
            if answer == _READY:
                on_ready()
            elif answer:
                kind, _, reason = answer.decode().strip().partition(" ")
                raise (Refused if kind == Refused.__name__ else Unavailable)(reason)
            status = process.wait()
        if not self._stopping:
            raise Unavailable(f"the {self._job.name}'s process ended with status {status}")

    def stop(self) -> None:
        self._stopping = True
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()
        killer = threading.Timer(STOP_S, self._process.kill)
        killer.daemon = True
        killer.start()


def _main() -> None:
    log_to_stderr()
    tune(urgent=True)
    if not (line := sys.stdin.buffer.readline()):
        return
    job = msgspec.json.decode(line, type=ActorJob | DemoJob)
    is_demo = isinstance(job, DemoJob)
    spec = demo_service(job.ports) if is_demo else actor_service(job.name, Bus(job.bus), job.settings)
    supervisor = Supervisor([spec])

    def stop_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        supervisor.stop()

    threading.Thread(target=stop_with_parent, daemon=True).start()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    try:
        with passing_failures_as_unavailable():
            supervisor.run(lambda: _answer(_READY))
    except HubError as error:
        _answer(f"{type(error).__name__} {error}\n".encode())
    zmq.Context.instance().term()  # waits until the last batches have left


def _answer(line: bytes) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), line)


if __name__ == "__main__":
    _main()
