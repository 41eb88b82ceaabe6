"""The two kinds of connection to a UDPS source: one UDP socket, or TCP control and a multicast group."""

import contextlib
import errno
import math
import os
import socket

from ...bus.messages.samples import Condition
from ...bus.sources import UdpsSource
from ...formats.datagrams.udps import DISCONNECT, Kind, UdpsError, take_packet
from .socket_queues import SocketQueue
from .source_connections import ReceiverServices, SourceConnection, reason
from .source_stream import describe
from .udp_sockets import Address, resolve
from .udps_stream import UdpsStream

_TIMEOUT_S = 5.0  # of silence; then the name is looked up again, as the source may have moved
_DATA_GRACE_S = 3.0


def connect(source: UdpsSource, after_ns: int, services: ReceiverServices, now: float) -> SourceConnection:
    kind = MulticastConnection if source.multicast_group else UnicastConnection
    return kind(source, after_ns, services, now)


class UdpsConnection(SourceConnection):
    def __init__(self, source: UdpsSource, after_ns: int, services: ReceiverServices, now: float) -> None:
        self._udps = UdpsStream(after_ns, services.warner(source.id), now)
        self._opened_at = math.inf
        super().__init__(source, self._udps, services)

    @property
    def due(self) -> float:
        return min(self._open_at, self._udps.heartbeat.due)

    def tick(self, now: float) -> None:
        if now - max(self._opened_at, self._udps.heard_at) > _TIMEOUT_S:
            self._opened_at = math.inf
            self._on_timeout(now)
        super().tick(now)
        for packet in self._udps.outgoing(now):
            self._send(packet, now)

    def _on_timeout(self, now: float) -> None:
        self._open_at = now

    def _send(self, packet: bytes, now: float) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self._send(DISCONNECT, self._clock.now())
        super().close()


class UnicastConnection(UdpsConnection):
    _address: Address | None = None

    def _open(self, address: Address, now: float) -> None:
        if address != self._address or (self._udp and self._udp.error and not self._refused()):
            self._use_socket(self._services.sockets.connected(address))
            self._address = address
            self._udps.heartbeat.connect_now(now)
        self._opened_at, self._failure = now, None

    def _send(self, packet: bytes, now: float) -> None:
        if port := self._udp:
            port.error = None if now - self._udps.heard_at < _DATA_GRACE_S / 2 else port.error
            # Try twice: the kernel fails one send for each ICMP error that came back, whatever the packet.
            for _ in range(2):
                try:
                    port.send(packet)
                    return
                except OSError as error:
                    port.error = error

    def _refused(self) -> bool:
        return self._udp is not None and isinstance(self._udp.error, ConnectionRefusedError)

    def _silence_problem(self) -> str:
        if self._refused():
            return f"no answer from {self.endpoint}: nothing listens on that UDP port"
        error = self._udp and self._udp.error
        return f"no answer from {self.endpoint}" + (f": {reason(error)}" if error else "")


class MulticastConnection(UdpsConnection):
    """Leaves the group while the TCP connection is down, since it would miss a change of layout."""

    def __init__(self, source: UdpsSource, after_ns: int, services: ReceiverServices, now: float) -> None:
        super().__init__(source, after_ns, services, now)
        self._group = source.multicast_group or "", source.data_port or source.port
        self._interface = source.interface
        self._tcp: socket.socket | None = None
        self._established = False
        self._received = bytearray()
        self._group_socket: SocketQueue | None = None  # not read before the connection's first CONFIG

    def _open(self, address: Address, now: float) -> None:
        tcp = self._tcp = socket.socket(address.family, socket.SOCK_STREAM)
        tcp.setblocking(False)
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._opened_at = now
        if (code := tcp.connect_ex(address.sockaddr)) in (0, errno.EINPROGRESS):
            self._services.link.watch(tcp.fileno(), lambda: self._on_connected(tcp), writable=True)
        else:
            self._abort(f"no answer from {self.endpoint} over TCP: {os.strerror(code)}", now)

    def _on_connected(self, tcp: socket.socket) -> None:
        now = self._clock.now()
        if code := tcp.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self._abort(f"no answer from {self.endpoint} over TCP: {os.strerror(code)}", now)
            return
        interface = self._interface or tcp.getsockname()[0]
        try:
            group = resolve(*self._group, socket.AI_NUMERICHOST)
            self._group_socket = self._services.sockets.joined(
                group, interface, self._clock.time_ns, numbered=True, coalesce=True
            )
        except OSError as error:
            self._abort("cannot join {}:{} on {}: {}".format(*self._group, interface, reason(error)), now)
            return
        self._established, self._failure = True, None
        self._services.link.watch(tcp.fileno(), lambda: self._on_readable(tcp))
        self._udps.heartbeat.connect_now(now)
        self._services.on_input(self, now)

    def _on_readable(self, tcp: socket.socket) -> None:
        now = self._clock.now()
        try:
            if not (data := tcp.recv(1 << 20)):
                raise ConnectionError("the source closed it")
            self._received += data
            self._read_packets(now)
        except BlockingIOError:
            return
        except OSError as error:
            self._abort(f"lost the TCP connection to {self.endpoint}: {reason(error)}", now)
        except UdpsError as error:  # packet boundaries are now unknown, so the connection is unusable
            problem = f"an unreadable packet of {describe(bytes(self._received))} over TCP: {error}"
            self._udps.reject(1, problem)
            self._abort(problem, now)
        self._services.on_input(self, now)

    def _read_packets(self, now: float) -> None:
        while packet := take_packet(self._received):
            has_config = self._udps.on_control(*packet, self._buffer.memory, self._clock.time_ns(), now)
            if has_config and self._group_socket:
                self._use_socket(self._group_socket)
                self._group_socket = None
            if packet[0].kind == Kind.DISCONNECT:
                raise ConnectionError("the source sent DISCONNECT")

    def _send(self, packet: bytes, now: float) -> None:
        if self._tcp and self._established:
            with contextlib.suppress(OSError):  # reads detect a dead connection, and the timeout a stuck one
                self._tcp.send(packet)

    def _on_timeout(self, now: float) -> None:
        self._abort(f"no answer from {self.endpoint} over TCP", now)

    def _abort(self, failure: str, now: float) -> None:
        self.drain(now)  # read what the source sent before the connection ended
        self._disconnect()
        self._udps.mark_disconnected()
        self._fail(failure, now)
        self._services.on_input(self, now)

    def _disconnect(self) -> None:
        self._close_socket()
        if self._group_socket:
            self._group_socket.close()
        if self._tcp:
            self._services.link.watch(self._tcp.fileno(), None)
            self._tcp.close()
        self._tcp, self._group_socket, self._established, self._opened_at = None, None, False, math.inf
        self._received.clear()

    def condition(self, now: float) -> Condition:
        condition = super().condition(now)
        no_data = self._udps.data_at < self._opened_at < now - _DATA_GRACE_S
        if condition == Condition("connected") and no_data:
            return Condition("connected", "no DATA has come on {}:{}".format(*self._group))
        return condition

    def close(self) -> None:
        super().close()
        self._disconnect()
