"""The bus's address, and the ZeroMQ sockets that connect to it."""

import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from urllib.parse import urlsplit

import zmq

from .codec import Frames
from .errors import Refused
from .security import secure_client

# ZeroMQ limits a queue by its number of messages. This is enough for one flush of 256 sources, and limits the
# memory that a stalled subscriber holds. Readers fetch dropped batches again.
QUEUE_MESSAGES = 320
QUEUE_REQUESTS = 2048
# Subscriptions travel the other way. All of them are sent at once to a peer that connects, and one that is
# dropped is never sent again.
QUEUE_SUBSCRIPTIONS = 1 << 16
MAX_FRAME_BYTES = 256 << 20

Options = Mapping[zmq.SocketOption, int | bytes]

# Plain ints: each operation on pyzmq's enums costs a microsecond.
_NOBLOCK = int(zmq.NOBLOCK)
_NOBLOCK_MORE = int(zmq.NOBLOCK | zmq.SNDMORE)


class Port(IntEnum):
    """The broker's three ports, as offsets from the port in the bus's URL."""

    REQUESTS = 0
    SUBSCRIBE = 1
    PUBLISH = 2


@dataclass(frozen=True)
class Bus:
    """`tcp://HOST:PORT`, `ipc://PATH` or `inproc://NAME`, and the key directory that it needs, if any."""

    url: str
    keys: str = ""
    context: zmq.Context = field(default_factory=zmq.Context.instance)

    def __post_init__(self) -> None:
        if self.url.startswith(("ipc://", "inproc://")):
            return
        host, _ = self.host_port
        if not self.keys and not is_loopback(host):
            raise Refused(
                f"the bus {self.url} is not on loopback, so it needs keys: "
                "make them with `streamhub keys DIR` and pass --keys DIR"
            )

    @property
    def is_tcp(self) -> bool:
        return self.url.startswith("tcp://")

    @property
    def host_port(self) -> tuple[str, int]:
        try:
            parts = urlsplit(self.url)
            if self.is_tcp and parts.hostname and parts.port and parts.port + max(Port) <= 65535:
                return parts.hostname, parts.port
        except ValueError:
            pass
        raise Refused(f"the bus must be written tcp://HOST:PORT, with a port up to 65533, not {self.url!r}")

    def endpoint(self, port: Port, host: str | None = None) -> str:
        if not self.is_tcp:
            return f"{self.url}.{port.value}"
        own_host, first = self.host_port
        host = host or own_host
        return f"tcp://[{host}]:{first + port}" if ":" in host else f"tcp://{host}:{first + port}"

    def connect(self, kind: int, port: Port, options: Options | None = None) -> zmq.Socket:
        """Return a new socket of ZeroMQ type `kind`. Raises `Refused` if the keys cannot be read."""
        socket = open_socket(self.context, kind, port, options)
        try:
            if self.is_tcp:
                socket.ipv6 = ":" in self.host_port[0]
                if self.keys:
                    secure_client(socket, Path(self.keys))
            socket.connect(self.endpoint(port))
        except BaseException:
            socket.close()
            raise
        return socket


def open_socket(context: zmq.Context, kind: int, port: Port, options: Options | None = None) -> zmq.Socket:
    socket = context.socket(kind)
    socket.linger = 0
    socket.hwm = QUEUE_REQUESTS if port is Port.REQUESTS else QUEUE_MESSAGES
    if kind in (zmq.SUB, zmq.XSUB):
        socket.sndhwm = QUEUE_SUBSCRIPTIONS
    elif kind in (zmq.PUB, zmq.XPUB):
        socket.rcvhwm = QUEUE_SUBSCRIPTIONS
    socket.maxmsgsize = MAX_FRAME_BYTES
    socket.reconnect_ivl, socket.reconnect_ivl_max = 20, 250
    socket.connect_timeout = 1000
    # A broken link raises no error by itself, and TCP retries for minutes. Keep-alives and a timeout on
    # unacknowledged data run in the kernel, so unlike ZeroMQ's heartbeats they do not wait behind a busy
    # reader's queue.
    socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 1, 1
    socket.tcp_maxrt = 3000
    for option, value in (options or {}).items():
        socket.setsockopt(option, value)
    return socket


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def send(socket: zmq.Socket, frames: Frames) -> bool:
    """Queue a message without blocking. Return False if there is no peer or its queue is full."""
    try:
        for frame in frames[:-1]:
            socket.send(frame, _NOBLOCK_MORE, copy=type(frame) is bytes)
        socket.send(frames[-1], _NOBLOCK, copy=type(frames[-1]) is bytes)
    except zmq.Again:
        return False
    return True


def receive(socket: zmq.Socket) -> list[zmq.Frame] | None:
    """Return the frames of the next message without blocking, or None if there is none."""
    try:
        frames = [socket.recv(_NOBLOCK, copy=False)]
    except zmq.Again:
        return None
    while frames[-1].more:
        frames.append(socket.recv(_NOBLOCK, copy=False))
    return frames


def split_envelope(frames: list[zmq.Frame]) -> tuple[list[bytes], list[zmq.Frame]]:
    """Split into the return route, which ends with an empty frame, and the body (empty if there is none)."""
    end = next((index for index, frame in enumerate(frames) if not len(frame)), len(frames)) + 1
    return [frame.bytes for frame in frames[:end]], frames[end:]
