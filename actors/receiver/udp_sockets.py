"""Resolving addresses, opening UDP sockets, and reading each socket into its buffer."""

import contextlib
import ipaddress
import logging
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...bus.actor import Link
from .datagram_buffer import DatagramBuffer, Datagrams
from .socket_readers import SocketReader

FLUSH_BYTES = 4 << 20
FLUSH_DATAGRAMS = 16384
_KERNEL_OVERHEAD_BYTES = 768  # what a queued datagram takes of the socket's buffer, beyond twice its size
_SO_RCVBUFFORCE = 33
_IP_MULTICAST_ALL = 49
_LINUX = sys.platform == "linux"

log = logging.getLogger(__name__)


class Address(NamedTuple):
    family: int
    sockaddr: tuple[Any, ...]


def resolve(host: str, port: int, flags: int = 0) -> Address:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM, flags=flags)
    except ValueError as error:
        raise OSError(f"invalid host name: {error}") from error
    # MARTe2 speaks IPv4, and "localhost" often gives ::1 first.
    family, *_, sockaddr = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return Address(family, sockaddr)


def look_up(link: Link, host: str, port: int, on_found: Callable[[Address | OSError], None]) -> None:
    """Resolve without blocking, and call `on_found` on the actor's thread; at once if `host` is numeric."""

    def ask() -> None:
        try:
            found = resolve(host, port)
        except OSError as error:
            found = error
        link.call_soon(lambda: on_found(found))

    try:
        address = resolve(host, port, socket.AI_NUMERICHOST)
    except OSError:
        # A daemon thread, because the process would wait for an executor's thread when it exits.
        threading.Thread(target=ask, name="resolver", daemon=True).start()
    else:
        on_found(address)


class UdpSocket:
    """A UDP socket, and counters of what has been read from it since the last flush."""

    def __init__(self, sock: socket.socket, reader: SocketReader) -> None:
        self.socket = sock
        self.buffer_bytes = sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
        self.error: OSError | None = None  # a connected socket reports here that nobody listens
        self._reader = reader
        self._datagrams = 0
        self._largest = self._largest_before = 1500
        self._drops = 0

    def is_full(self, buffer: DatagramBuffer) -> bool:
        return buffer.filled_bytes >= FLUSH_BYTES or self._datagrams >= FLUSH_DATAGRAMS

    def drain(self, buffer: DatagramBuffer) -> float:
        """Read until the socket is empty or a batch is full. Return the fraction of its buffer freed."""
        queued_bytes = 0
        while not self.is_full(buffer):
            try:
                read = self._reader.read(self.socket, buffer, max(self._largest, self._largest_before))
            except OSError as error:
                self.error = error
                break
            self._datagrams += read.datagrams
            self._largest = max(self._largest, read.largest)
            queued_bytes += 2 * read.bytes + _KERNEL_OVERHEAD_BYTES * read.datagrams
            if read.emptied:
                break
        return queued_bytes / self.buffer_bytes

    def take(self, buffer: DatagramBuffer) -> Datagrams:
        if self._datagrams:
            self._datagrams, self._largest_before, self._largest = 0, self._largest, 0
        return buffer.take()

    def new_drops(self) -> int | None:
        if (drops := self._reader.drops(self.socket)) is None:
            return None
        count, self._drops = (drops - self._drops) % 2**32, drops
        return count


class UdpSocketFactory:
    """Opens sockets with the receive buffer that the settings ask for. Its methods raise `OSError`."""

    def __init__(self, reader: SocketReader, buffer_bytes: int) -> None:
        self._reader = reader
        self._buffer_bytes = min(buffer_bytes, 2**30 - 1)
        self._warned = False

    def connected(self, source: Address) -> UdpSocket:
        """A socket that receives datagrams from `source` only."""
        with self._opening(source.family, coalesce=True) as udp:
            udp.socket.connect(source.sockaddr)
            return udp

    def listening(self, local: Address, interface: str | None, *, coalesce: bool) -> UdpSocket:
        """A bound socket. Only a group's port is shared; it is joined on `interface`, an address or name."""
        with self._opening(local.family, coalesce=coalesce) as udp:
            is_group = ipaddress.ip_address(local.sockaddr[0]).is_multicast
            if is_group:
                udp.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            udp.socket.bind(local.sockaddr)  # binding the group's address keeps out other groups on its port
            if is_group:
                _join(udp.socket, local, interface)
            return udp

    @contextlib.contextmanager
    def _opening(self, family: int, *, coalesce: bool) -> Iterator[UdpSocket]:
        with contextlib.ExitStack() as on_failure:
            sock = on_failure.enter_context(socket.socket(family, socket.SOCK_DGRAM))
            sock.setblocking(False)
            self._enlarge(sock)
            self._reader.prepare(sock, coalesce=coalesce)
            yield UdpSocket(sock, self._reader)
            on_failure.pop_all()
        self._warn_if_small(sock)

    def _enlarge(self, sock: socket.socket) -> None:
        for option in [_SO_RCVBUFFORCE] * _LINUX + [socket.SO_RCVBUF]:  # the first needs CAP_NET_ADMIN
            with contextlib.suppress(OSError):
                sock.setsockopt(socket.SOL_SOCKET, option, self._buffer_bytes)
                break

    def _warn_if_small(self, sock: socket.socket) -> None:
        granted = sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // (2 if _LINUX else 1)
        if granted < self._buffer_bytes and not self._warned:
            self._warned = True
            log.warning(
                "the kernel granted UDP buffers of %d KB where %d KB were asked for, so a fast source may "
                "lose data; to allow more: sudo sysctl -w %s=%d",
                granted >> 10,
                self._buffer_bytes >> 10,
                "net.core.rmem_max" if _LINUX else "kern.ipc.maxsockbuf",
                self._buffer_bytes * (1 if _LINUX else 2),
            )


def _join(sock: socket.socket, group: Address, interface: str | None) -> None:
    if group.family != socket.AF_INET:
        raise OSError("only IPv4 multicast groups can be joined")
    try:
        where = socket.inet_aton(interface or "0.0.0.0") + struct.pack("i", 0)
    except OSError:
        where = struct.pack("4xi", socket.if_nametoindex(interface or ""))
    if _LINUX:  # otherwise it also gets what other sockets joined, on any interface
        sock.setsockopt(socket.IPPROTO_IP, _IP_MULTICAST_ALL, 0)
    sock.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton(group.sockaddr[0]) + where)
