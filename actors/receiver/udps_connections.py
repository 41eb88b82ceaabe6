"""The two ways to a UDPS source: one UDP socket, or a TCP connection and a multicast group."""

import contextlib
import errno
import math
import os
import socket
import time

from ...bus.messages.samples import Condition
from ...bus.sources import UdpsSource
from ...formats.datagrams.udps import DISCONNECT, Kind, UdpsError, take_packet
from .host_names import resolve
from .source_connections import ReceiverServices, SourceConnection, reason, warner
from .source_stream import describe
from .udp_sockets import Address, UdpSocket
from .udps_stream import UdpsStream

_GIVE_UP_S = 5.0  # of silence; then the name is looked up again, as the source may have moved
_DATA_GRACE_S = 3.0


class UdpsConnection(SourceConnection):
    def __init__(self, source: UdpsSource, after_ns: int, services: ReceiverServices, now: float) -> None:
        self._udps = UdpsStream(after_ns, warner(services, source.id), now)
        self._opened_at = math.inf
        super().__init__(source, self._udps, services)

    @property
    def due(self) -> float:
        return min(self._open_at, self._udps.heartbeat.due)

    def tick(self, now: float) -> None:
        if now - max(self._opened_at, self._udps.heard_at) > _GIVE_UP_S:
            self._opened_at = math.inf
            self._give_up(now)
        super().tick(now)
        for packet in self._udps.outgoing(now):
            self._send(packet, now)

    def _give_up(self, now: float) -> None:
        self._open_at = now

    def _send(self, packet: bytes, now: float) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self._send(DISCONNECT, time.monotonic())
        super().close()


class UnicastConnection(UdpsConnection):
    _address: Address | None = None

    def _open(self, address: Address, now: float) -> None:
        if address != self._address or (self._port and self._port.error and not self._refused()):
            self._use(self._services.ports.connected(address))
            self._address = address
            self._udps.heartbeat.greet(now)
        self._opened_at, self._failure = now, None

    def _send(self, packet: bytes, now: float) -> None:
        if port := self._port:
            port.error = None if now - self._udps.heard_at < _DATA_GRACE_S / 2 else port.error
            # The kernel fails one send for each error that came back, whatever the packet.
            for _ in range(2):
                try:
                    port.socket.send(packet)
                    return
                except OSError as error:
                    port.error = error

    def _refused(self) -> bool:
        return self._port is not None and isinstance(self._port.error, ConnectionRefusedError)

    def _silence(self) -> str:
        if self._refused():
            return f"no answer from {self.place}: nothing listens on that UDP port"
        error = self._port and self._port.error
        return f"no answer from {self.place}" + (f": {reason(error)}" if error else "")


class MulticastConnection(UdpsConnection):
    """The group is left while the connection is down, as a change of layout would go unseen."""

    def __init__(self, source: UdpsSource, after_ns: int, services: ReceiverServices, now: float) -> None:
        super().__init__(source, after_ns, services, now)
        self._group = source.multicast_group or "", source.data_port or source.port
        self._connection: socket.socket | None = None
        self._established = False
        self._received = bytearray()
        self._joined: UdpSocket | None = None  # not read before the connection's first CONFIG

    def _open(self, address: Address, now: float) -> None:
        connection = self._connection = socket.socket(address.family, socket.SOCK_STREAM)
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._opened_at = now
        if (code := connection.connect_ex(address.sockaddr)) in (0, errno.EINPROGRESS):
            self._services.link.watch(
                connection.fileno(), lambda: self._on_connected(connection), writable=True
            )
        else:
            self._hang_up(f"no answer from {self.place} over TCP: {os.strerror(code)}", now)

    def _on_connected(self, connection: socket.socket) -> None:
        now = time.monotonic()
        if code := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self._hang_up(f"no answer from {self.place} over TCP: {os.strerror(code)}", now)
            return
        interface = self.source.interface or connection.getsockname()[0]
        try:
            group = resolve(*self._group, socket.AI_NUMERICHOST)
            self._joined = self._services.ports.listening(group, interface, coalesce=True)
        except OSError as error:
            self._hang_up("cannot join {}:{} on {}: {}".format(*self._group, interface, reason(error)), now)
            return
        self._established, self._failure = True, None
        self._services.link.watch(connection.fileno(), lambda: self._on_readable(connection))
        self._udps.heartbeat.greet(now)
        self._services.on_input(self, now)

    def _on_readable(self, connection: socket.socket) -> None:
        now = time.monotonic()
        try:
            if not (data := connection.recv(1 << 20)):
                raise ConnectionError("the source closed it")
            self._received += data
            self._read_packets(now)
        except BlockingIOError:
            return
        except OSError as error:
            self._hang_up(f"lost the TCP connection to {self.place}: {reason(error)}", now)
        except UdpsError as error:  # with no packet's end known, the rest of the stream cannot be read
            trouble = f"an unreadable packet of {describe(bytes(self._received))} over TCP: {error}"
            self._udps.reject(1, trouble)
            self._hang_up(trouble, now)
        self._services.on_input(self, now)

    def _read_packets(self, now: float) -> None:
        while packet := take_packet(self._received):
            understood = self._udps.on_control(*packet, self._arena.buffer, time.time_ns(), now)
            if understood and self._joined:
                self._use(self._joined)
                self._joined = None
            if packet[0].kind == Kind.DISCONNECT:
                raise ConnectionError("the source said goodbye")

    def _send(self, packet: bytes, now: float) -> None:
        if self._connection and self._established:
            with contextlib.suppress(OSError):  # reading shows a dead connection, and silence a stuck one
                self._connection.send(packet)

    def _give_up(self, now: float) -> None:
        self._hang_up(f"no answer from {self.place} over TCP", now)

    def _hang_up(self, failure: str, now: float) -> None:
        self.drain(now)  # the source's last words
        self._disconnect()
        self._udps.hang_up()
        self._fail(failure, now)
        self._services.on_input(self, now)

    def _disconnect(self) -> None:
        self._drop_port()
        if self._joined:
            self._joined.socket.close()
        if self._connection:
            self._services.link.watch(self._connection.fileno(), None)
            self._connection.close()
        self._connection, self._joined, self._established, self._opened_at = None, None, False, math.inf
        self._received.clear()

    def condition(self, now: float) -> Condition:
        condition = super().condition(now)
        unheard = self._udps.data_at < self._opened_at < now - _DATA_GRACE_S
        if condition == Condition("connected") and unheard:
            return Condition("connected", "no DATA has come on {}:{}".format(*self._group))
        return condition

    def close(self) -> None:
        super().close()
        self._disconnect()
