"""The base classes that join a source's sockets to the stream that decodes its datagrams."""

import ipaddress
import math
from collections import deque
from collections.abc import Callable, MutableMapping
from typing import NamedTuple

import numpy as np

from ...bus.actor import Link
from ...bus.messages.samples import Condition
from ...bus.protocols.base import NetworkSource
from ...bus.throttled_log import ThrottledLog
from ...signals.batch import Batch
from ...signals.clock import Timer
from .datagram_buffer import DatagramBuffer
from .socket_poller import SocketPoller
from .socket_queues import SocketQueue
from .source_stream import FlushMode, SourceStream
from .udp_sockets import Address, UdpSocketFactory, look_up

RETRY_S = 1.0


class ReceiverServices(NamedTuple):
    """What the receiver shares with its connections."""

    link: Link
    sockets: UdpSocketFactory
    poller: SocketPoller
    throttled_log: ThrottledLog
    on_input: Callable[["SourceConnection", float], None]  # a connection calls it when it needs a flush
    timers: MutableMapping[str, Timer]  # those that sources share, by name

    def warner(self, source: str) -> Callable[[str], None]:
        """A function that logs a source's warnings. Those that begin alike are throttled together."""
        return lambda problem: self.throttled_log.warn((source, problem[:16]), f"source {source}: {problem}")


def reason(error: OSError) -> str:
    return error.strerror or str(error)


class SourceConnection:
    """A protocol's receiver module returns one from `connect(source, after_ns, services, now)`."""

    def __init__(self, source: NetworkSource, stream: SourceStream, services: ReceiverServices) -> None:
        self.source = source
        self.stream = stream
        host = f"[{source.addr}]" if ":" in source.addr else source.addr
        self.endpoint = f"{host}:{source.port}"
        self._services, self._clock = services, services.link.clock
        self._buffer = DatagramBuffer(keeps_senders=stream.needs_senders)
        self._udp: SocketQueue | None = None
        self._failure: str | None = None  # why the source cannot be reached
        self._open_at = 0.0
        self._backlog_ns: int | None = None
        self._drops: deque[tuple[int, int]] = deque()  # the kernel's, as (count, time)
        self._closed = False
        services.sockets.users.add(self)

    @property
    def is_full(self) -> bool:
        return self._udp is not None and self._udp.is_full

    @property
    def due(self) -> float:
        """When `tick` has something to do."""
        return self._open_at

    def tick(self, now: float) -> None:
        """Open the connection if it is closed, and send what is due."""
        if now >= self._open_at:
            self._open_at = math.inf
            look_up(self._services.link, self.source.addr, self.source.port, self._on_resolved)

    def _on_resolved(self, resolved: Address | OSError) -> None:
        now = self._clock.now()
        if self._closed:
            return
        if isinstance(resolved, OSError):
            self._fail(f"cannot find the address of {self.source.addr}: {reason(resolved)}", now)
        else:
            try:
                self._open(resolved, now)
            except OSError as error:
                self._fail(self._cannot_open(error), now)
        self._services.on_input(self, now)

    def _open(self, address: Address, now: float) -> None:
        raise NotImplementedError

    def _cannot_open(self, error: OSError) -> str:
        return f"cannot reach {self.endpoint}: {reason(error)}"

    def _fail(self, failure: str, now: float) -> None:
        if failure != self._failure:
            self._services.warner(self.source.id)(failure)
        self._failure, self._open_at = failure, now + RETRY_S

    def _use_socket(self, port: SocketQueue) -> None:
        self._close_socket()
        self._udp, self._failure = port, None
        self._services.poller.add(port, self.drain)
        self._count_drops(port, 0)

    def _close_socket(self) -> None:
        if port := self._udp:
            self._services.poller.remove(port)
            port.close()
            self._udp = None

    def drain(self, now: float) -> float:
        """Read the socket. Return the fraction of its buffer that was in use, or infinity if more waits."""
        if (port := self._udp) is None:
            return 0.0
        started_ns = self._clock.time_ns()
        fill = port.drain(self._buffer, self._clock.time_ns)
        if len(port.held):
            self._services.poller.drain_again(port)
        self._count_drops(port, started_ns)
        if fill:  # set here too, or a stall of the hub itself would look like a silent source
            self.stream.heard_at = now
        fill = math.inf if self.is_full else fill
        self._services.on_input(self, now)
        return fill

    def _count_drops(self, port: SocketQueue, at_ns: int) -> None:
        if (drops := port.new_drops(at_ns)) and drops[0]:
            self._drops.append(drops)
        elif drops:
            self.stream.dropped(*drops)  # it learns that drops are counted

    def _report_drops(self, until_ns: float) -> None:
        """Tell the stream of drops only once it has the backlog before them, so their gap comes after it."""
        while self._drops and self._drops[0][1] <= until_ns:
            self.stream.dropped(*self._drops.popleft())

    def flush(self, now: float, read_until_ns: int, mode: FlushMode) -> list[Batch]:
        """Decode the datagrams read so far, which are all that arrived by `read_until_ns`."""
        is_full = self.is_full
        datagrams = self._udp.take(self._buffer) if self._udp else self._buffer.take()
        # After a full batch more datagrams may wait in the socket, and must not time out as lost.
        if is_full:
            read_until_ns = datagrams.arrival_ns.item(-1)
        elif self._backlog_ns is not None and not len(datagrams.offsets):
            read_until_ns = self._backlog_ns
        self._backlog_ns = read_until_ns if is_full else None
        self._report_drops(read_until_ns if is_full and mode != FlushMode.ALL else math.inf)
        batches = self.stream.receive(datagrams, read_until_ns, now, mode)
        held = self.stream.held
        self._buffer.keep(np.append(held, self._udp.held) if self._udp and len(self._udp.held) else held)
        return batches

    def condition(self, now: float) -> Condition:
        condition = self.stream.condition(now, self._silence_problem())
        if self._failure and condition.state != "connected":
            return Condition(condition.state, self._failure)
        return condition

    def _silence_problem(self) -> str:
        return f"no answer from {self.endpoint}"

    def close(self) -> None:
        self._closed = True
        self._services.sockets.users.discard(self)
        self._close_socket()


class ListeningConnection(SourceConnection):
    """Binds the source's address and port, and joins the address on `interface` if it is a group.

    `numbered` says whether the content of the datagrams shows where some are missing.
    """

    def __init__(
        self,
        source: NetworkSource,
        stream: SourceStream,
        services: ReceiverServices,
        interface: str | None,
        *,
        datagram_bytes: int,
        numbered: bool,
    ) -> None:
        super().__init__(source, stream, services)
        self._interface, self._datagram_bytes, self._numbered = interface, datagram_bytes, numbered

    def _open(self, address: Address, now: float) -> None:
        sockets, numbered = self._services.sockets, self._numbered
        if ipaddress.ip_address(address.sockaddr[0]).is_multicast:
            queue = sockets.joined(
                address, self._interface, self._clock.time_ns, numbered=numbered, coalesce=False
            )
        else:
            queue = sockets.listening(address, self._datagram_bytes, numbered=numbered)
        self._use_socket(queue)

    def _cannot_open(self, error: OSError) -> str:
        return f"cannot listen on UDP {self.endpoint}: {reason(error)}"

    def _silence_problem(self) -> str:
        return f"no datagram comes to {self.endpoint}"
