"""A source's sockets, joined to its protocol."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from ...bus.actor import Link
from ...bus.errors import Refused
from ...bus.messages.samples import Condition
from ...bus.sources import RowSource, UdpsSource
from ...bus.throttled_log import ThrottledLog
from ...signals.batch import Batch
from .datagram_buffer import DatagramBuffer
from .host_names import look_up, resolve
from .row_stream import RowStream
from .socket_poller import SocketPoller
from .source_stream import FlushMode, SourceStream
from .udp_sockets import Address, UdpSocket, UdpSocketFactory

RETRY_S = 1.0


class ReceiverServices(NamedTuple):
    """What the receiver lends its inlets."""

    link: Link
    ports: UdpSocketFactory
    sweeper: SocketPoller
    throttled_log: ThrottledLog
    on_input: Callable[["SourceConnection", float], None]  # it has something to flush


def warner(services: ReceiverServices, source: str) -> Callable[[str], None]:
    # A warning's first words name its kind; the rest differs from packet to packet.
    return lambda trouble: services.throttled_log.warn((source, trouble[:16]), f"source {source}: {trouble}")


def reason(error: OSError) -> str:
    return error.strerror or str(error)


class SourceConnection:
    def __init__(
        self, source: UdpsSource | RowSource, stream: SourceStream, services: ReceiverServices
    ) -> None:
        self.source = source
        self.stream = stream
        host = f"[{source.addr}]" if ":" in source.addr else source.addr
        self.place = f"{host}:{source.port}"
        self._services = services
        self._arena = DatagramBuffer()
        self._port: UdpSocket | None = None
        self._failure: str | None = None  # why there is no way to the source
        self._open_at = 0.0
        self._behind_ns: int | None = None
        self._closed = False

    @property
    def is_full(self) -> bool:
        return self._port is not None and self._port.is_full(self._arena)

    @property
    def due(self) -> float:
        """When `tick` has something to do."""
        return self._open_at

    def tick(self, now: float) -> None:
        """Open what is closed, and send what is due."""
        if now >= self._open_at:
            self._open_at = math.inf
            look_up(self._services.link, self.source.addr, self.source.port, self._on_found)

    def _on_found(self, found: Address | OSError) -> None:
        now = time.monotonic()
        if self._closed:
            return
        if isinstance(found, OSError):
            self._fail(f"cannot find the address of {self.source.addr}: {reason(found)}", now)
        else:
            try:
                self._open(found, now)
            except OSError as error:
                self._fail(self._cannot_open(error), now)
        self._services.on_input(self, now)

    def _open(self, address: Address, now: float) -> None:
        raise NotImplementedError

    def _cannot_open(self, error: OSError) -> str:
        return f"cannot reach {self.place}: {reason(error)}"

    def _fail(self, failure: str, now: float) -> None:
        if failure != self._failure:
            warner(self._services, self.source.id)(failure)
        self._failure, self._open_at = failure, now + RETRY_S

    def _use(self, port: UdpSocket) -> None:
        self._drop_port()
        self._port, self._failure = port, None
        self._services.sweeper.add(port.socket, self.drain)
        self._note_drops(port, 0)

    def _drop_port(self) -> None:
        if port := self._port:
            self._services.sweeper.remove(port.socket)
            port.socket.close()
            self._port = None

    def drain(self, now: float) -> float:
        """Read the socket. Return the share of its buffer that was in use: infinite if more is waiting."""
        if (port := self._port) is None:
            return 0.0
        started_ns = time.time_ns()
        fill = port.drain(self._arena)
        self._note_drops(port, started_ns)
        if fill:  # not only at the flush, or a stall of the hub's own would look like a silence
            self.stream.heard_at = now
        fill = math.inf if self.is_full else fill
        self._services.on_input(self, now)
        return fill

    def _note_drops(self, port: UdpSocket, at_ns: int) -> None:
        if (drops := port.new_drops()) is not None:
            self.stream.dropped(drops, at_ns)

    def flush(self, now: float, read_until_ns: int, haste: FlushMode) -> list[Batch]:
        """Decode what has been read: all that arrived by `read_until_ns`, unless the batch is full."""
        is_full = self.is_full
        datagrams = self._port.take(self._arena) if self._port else self._arena.take()
        # After a full batch more may wait in the socket, and must not be given up for lost.
        if is_full:
            read_until_ns = datagrams.arrival_ns.item(-1)
        elif self._behind_ns is not None and not len(datagrams.offsets):
            read_until_ns = self._behind_ns
        self._behind_ns = read_until_ns if is_full else None
        batches = self.stream.receive(datagrams, read_until_ns, now, haste)
        self._arena.keep(self.stream.held)
        return batches

    def condition(self, now: float) -> Condition:
        condition = self.stream.condition(now, self._silence())
        if self._failure and condition.state != "connected":
            return Condition(condition.state, self._failure)
        return condition

    def _silence(self) -> str:
        return f"no answer from {self.place}"

    def close(self) -> None:
        self._closed = True
        self._drop_port()


class RowConnection(SourceConnection):
    def __init__(self, source: RowSource, after_ns: int, services: ReceiverServices, now: float) -> None:
        super().__init__(source, RowStream(source.row, after_ns, warner(services, source.id), now), services)

    def open_or_refuse(self, now: float) -> None:
        """For start-up, which a port that cannot be had should stop."""
        try:
            self._open(resolve(self.source.addr, self.source.port), now)
        except OSError as error:
            raise Refused(f"source {self.source.id}: {self._cannot_open(error)}") from error
        self._open_at = math.inf

    def _open(self, address: Address, now: float) -> None:
        # These datagrams have no counter of their own, so the kernel's count of drops must stay exact.
        self._use(self._services.ports.listening(address, self.source.interface, coalesce=False))

    def _cannot_open(self, error: OSError) -> str:
        return f"cannot listen on UDP {self.place}: {reason(error)}"

    def _silence(self) -> str:
        return f"no datagram comes to {self.place}"
