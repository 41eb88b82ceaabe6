"""Real hubs for tests and benchmarks: `streamhub` processes, and a WebSocket client."""

import contextlib
import itertools
import json
import os
import queue
import random
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from collections import deque
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from websockets.sync.client import connect

DATA = Path(__file__).with_name("data")
STREAMHUB = [sys.executable, "-m", "streamhub"]
PATIENCE_S = 30.0

# Otherwise each of the many processes that are started here compiles every module again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

_random = random.SystemRandom()
# A port is free for a while after it is chosen, so test processes that run side by side share none.
_FIRST_PORT = 10_000 + 2750 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 8)
_PORTS = range(_FIRST_PORT, _FIRST_PORT + 2740)
_chosen = deque(maxlen=1000)


def wait_until(condition, timeout_s=PATIENCE_S, what=None):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {what or condition}")
        time.sleep(0.02)
    return value


def free_port(count=1):
    """The first of `count` ports in a row that are free for TCP and UDP, below the ephemeral range."""
    while True:
        first = _random.choice(_PORTS)
        if not set(_chosen).isdisjoint(range(first, first + count)):
            continue
        _chosen.extend(range(first, first + count))
        with contextlib.suppress(OSError), contextlib.ExitStack() as probes:
            for port, kind in itertools.product(
                range(first, first + count), (socket.SOCK_STREAM, socket.SOCK_DGRAM)
            ):
                probes.enter_context(socket.socket(type=kind)).bind(("127.0.0.1", port))
            return first


def free_bus():
    return f"tcp://127.0.0.1:{free_port(3)}"


def streamhub(*args, **options):
    """Run a command to its end."""
    command = [*STREAMHUB, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False, **options)


class Process:
    """A `streamhub` command in the background. `prefix` goes before it, as in `ip netns exec NAME`."""

    def __init__(self, *args, env=None, prefix=(), cwd=None):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._lines = queue.SimpleQueue()
        self.popen = subprocess.Popen(
            [*prefix, *STREAMHUB, *map(str, args)],
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=os.environ | (env or {}),
            cwd=cwd,
        )
        self.pid = self.popen.pid
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.popen.stdout as lines:
            for line in lines:
                self._lines.put(line.rstrip("\n"))
        self._lines.put(None)

    @property
    def log(self):
        """Its standard error so far."""
        return os.pread(self._log.fileno(), 1 << 24, 0).decode(errors="replace")

    def line(self, timeout_s=PATIENCE_S):
        """Its next line of output. The first of `up` and `run` says that it is ready."""
        with contextlib.suppress(queue.Empty):
            if (line := self._lines.get(timeout=timeout_s)) is not None:
                return line
        raise RuntimeError(f"{self.popen.args} printed no line:\n{self.log}")

    def family(self):
        """It and its children, as psutil processes."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.popen.poll() is None:
                return [psutil.Process(self.pid), *psutil.Process(self.pid).children(recursive=True)]
        return []

    def stop(self):
        """SIGTERM. Returns its exit status."""
        self.popen.terminate()
        try:
            return self.popen.wait(15)
        finally:
            self.kill()

    def kill(self):
        """SIGKILL, for its children too."""
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.popen.wait()


class Plant:
    """A bus, a data directory, and the processes on them. The `plant` fixture cleans it up.

    plant.up("--source", f"127.0.0.1:{port}", config="PushRate = 30"); ws = plant.connect()
    """

    def __init__(self, directory):
        self.directory = Path(directory)
        self.data_dir = self.directory / "data"
        self.bus = free_bus()
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        self.processes = []
        self._clients = []
        self._config = []

    def start(self, *args, config=None, **options):
        """Start `up` or `run` without waiting. `config` is a file's text, and holds for later starts too."""
        if config is not None:
            (self.directory / "hub.cfg").write_text(config)
            self._config = ["--config", self.directory / "hub.cfg"]
        shared = ["--bus", self.bus, "--data-dir", self.data_dir, "--port", self.port, *self._config]
        self.processes.append(Process(args[0], *shared, *args[1:], **options))
        return self.processes[-1]

    def up(self, *args, **options):
        process = self.start("up", *args, **options)
        process.line()
        return process

    def run(self, *args, **options):
        """`streamhub run`, once it is ready, which it is only when a broker and a registry run."""
        process = self.start("run", *args, **options)
        process.line()
        return process

    def connect(self, query="", **options):
        self._clients.append(WsClient(f"ws://127.0.0.1:{self.port}/ws{query}", **options))
        return self._clients[-1]

    def get(self, path, headers=None):
        """The status and body of an HTTP request."""
        request = urllib.request.Request(self.url + path.lstrip("/"), headers=headers or {})
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=30
            ) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    @property
    def log(self):
        return "".join(process.log for process in self.processes)

    def close(self):
        for process in self.processes:
            process.kill()
        for client in self._clients:
            client.close()


class Frame(NamedTuple):
    version: int
    traces: dict  # name or key: (t, v)
    source: str | None = None  # version 1
    window: tuple | None = None  # version 2: trigTime, preSec, postSec


def parse_frame(data):
    if data[0] == 1:
        at = 2 + data[1]
        frame = Frame(1, {}, source=data[2:at].decode())
    else:
        at = 25
        frame = Frame(data[0], {}, window=struct.unpack_from("<3d", data, 1))
    (count,) = struct.unpack_from("<I", data, at)
    at += 4
    for _ in range(count):
        end = at + 2 + struct.unpack_from("<H", data, at)[0]
        (n,) = struct.unpack_from("<I", data, end)
        frame.traces[data[at + 2 : end].decode()] = tuple(
            np.frombuffer(data, "<f8", 2 * n, end + 4).reshape(2, n)
        )
        at = end + 4 + 16 * n
    assert at == len(data)
    return frame


class WsClient:
    """It reads only while it is asked to, and keeps what it passes over for later questions."""

    def __init__(self, url, reply_timeout_s=PATIENCE_S, **options):
        self._reply_timeout_s = reply_timeout_s
        self._closing = contextlib.ExitStack()
        options = {
            "max_size": None,
            "proxy": None,
            "close_timeout": 0.2,
            "open_timeout": PATIENCE_S,
        } | options
        self.socket = self._closing.enter_context(connect(url, **options))
        self.messages = deque(maxlen=10_000)  # JSON that nothing has taken yet
        self.frames = deque(maxlen=10_000)  # likewise, binary and unparsed
        self.latest = {}  # the newest message of each type
        self._ids = itertools.count(1)

    def read(self, timeout_s=PATIENCE_S):
        data = self.socket.recv(max(timeout_s, 0))
        if isinstance(data, bytes):
            self.frames.append(data)
        else:
            self.messages.append(message := json.loads(data))
            self.latest[message["type"]] = message

    def _until(self, find, timeout_s):
        deadline = time.monotonic() + timeout_s
        while (found := find()) is None:
            if time.monotonic() > deadline:
                raise TimeoutError(f"it never came; the latest messages: {str(self.latest)[:4000]}")
            with contextlib.suppress(TimeoutError):
                self.read(deadline - time.monotonic())
        return found

    def _take(self, matches, timeout_s):
        def find():
            if (found := next(filter(matches, self.messages), None)) is not None:
                self.messages.remove(found)
            return found

        return self._until(find, timeout_s)

    def ask(self, type_, **fields):
        """Send a command and return its reply, which may be an error."""
        req_id = next(self._ids)
        self.socket.send(json.dumps({"type": type_, "reqId": req_id, **fields}))
        return self._take(lambda message: message.get("reqId") == req_id, self._reply_timeout_s)

    def reply(self):
        """Take the next reply to any command that was sent with a `reqId`."""
        return self._take(lambda message: "reqId" in message, self._reply_timeout_s)

    def call(self, type_, **fields):
        """Send a command that must succeed."""
        reply = self.ask(type_, **fields)
        assert reply["type"] != "error", reply
        return reply

    def message(self, type_, where=lambda message: True, timeout_s=PATIENCE_S):
        """Take the oldest message of this type that passes the test, or wait for one."""
        return self._take(lambda message: message["type"] == type_ and where(message), timeout_s)

    def state(self, type_, where=lambda message: True, timeout_s=PATIENCE_S):
        """Wait until the newest message of this type passes the test."""
        return self._until(lambda: m if (m := self.latest.get(type_)) and where(m) else None, timeout_s)

    def frame(self, where=lambda frame: True, timeout_s=PATIENCE_S):
        """The next binary frame that passes the test. Those before it are discarded."""

        def find():
            while self.frames:
                if where(frame := parse_frame(self.frames.popleft())):
                    return frame
            return None

        return self._until(find, timeout_s)

    def connected(self, count=1):
        """Wait until that many sources are connected and have signals, and return them by id."""

        def live(message):
            return {s["id"]: s for s in message["sources"] if s["state"] == "connected" and s["signals"]}

        return live(self.state("sources", lambda message: len(live(message)) >= count))

    def close(self):
        self._closing.close()
