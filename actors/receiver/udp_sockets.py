"""Resolving addresses, and opening the UDP sockets that make up a source's queue.

Linux caps each socket's buffer at `net.core.rmem_max`, unless the process has CAP_NET_ADMIN. Where that is
less than was asked for, several sockets on one port share the datagrams.
"""

import contextlib
import logging
import resource
import socket
import struct
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakSet

from ...bus.actor import Link
from .socket_queues import MulticastGroup, SocketGroup, SocketQueue
from .socket_readers import MAX_SOCKETS, SocketReader
from .steering import RUN_BYTES, accept_nothing, accept_share, steer_unicast

# The kernel offers each multicast datagram to every socket, which takes time. These hold 4 MB or more.
MULTICAST_SOCKETS = 20
MAX_DESCRIPTORS = 8192  # or the process's limit; the queues take at most three quarters of it
_IP_RECVERR, _IPV6_RECVERR = 11, 25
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


class UdpSocketFactory:
    """Opens queues as deep as the settings ask for. Its methods raise `OSError`."""

    def __init__(self, reader: SocketReader, buffer_bytes: int) -> None:
        self.users: WeakSet[object] = WeakSet()  # all who have or will open a queue, and so share descriptors
        self._reader = reader
        self._buffer_bytes = min(buffer_bytes, 2**30 - 1)
        self._queues: WeakSet[SocketQueue] = WeakSet()
        self._warned = False

    def connected(self, source: Address) -> SocketQueue:
        """A queue that receives datagrams from `source` only, and sends to it."""
        with contextlib.ExitStack() as opened:
            first = self._socket(opened, source.family, coalesce=True)
            first.connect(source.sockaddr)
            if (count := self._sockets_needed(first)) == 1:
                return self._finish(opened, SocketQueue(first, self._reader))
            # The kernel does not steer to connected sockets. This one only showed the two addresses.
            (host, _, *scope), peer = first.getsockname(), first.getpeername()
            first.close()
            spare, *sockets = (self._socket(opened, source.family, coalesce=True) for _ in range(count + 1))
            accept_nothing(spare)
            for sock in (spare, *sockets):  # any of them may be told that nothing listens
                sock.setsockopt(socket.IPPROTO_IP, _IP_RECVERR, 1)
                if source.family == socket.AF_INET6:
                    sock.setsockopt(socket.IPPROTO_IPV6, _IPV6_RECVERR, 1)
            _bind_together([spare, *sockets], (host, 0, *scope))
            steer_unicast(spare, count, RUN_BYTES, peer)
            return self._finish(opened, SocketGroup(sockets, spare, self._reader, numbered=True, peer=peer))

    def listening(self, local: Address, datagram_bytes: int, *, numbered: bool) -> SocketQueue:
        """A queue for datagrams of about that size, on a port that nobody else may bind.

        `numbered` says that their content shows where some are missing. The kernel does not join them, so
        its count of drops is exact.
        """
        with contextlib.ExitStack() as opened:
            first = self._socket(opened, local.family, coalesce=False)
            first.bind(local.sockaddr)  # so that an attempt that fails costs only one socket
            if (count := self._sockets_needed(first)) == 1:
                return self._finish(opened, SocketQueue(first, self._reader))
            guard, *sockets = (self._socket(opened, local.family, coalesce=False) for _ in range(count + 1))
            first.close()
            _bind_together(sockets, local.sockaddr)
            # What is longer is a burst from this host, which the kernel splits only after steering it.
            steer_unicast(sockets[0], count, min(datagram_bytes, RUN_BYTES), None)
            _close_port(sockets, guard)
            return self._finish(opened, SocketGroup(sockets, guard, self._reader, numbered=numbered))

    def joined(
        self,
        group: Address,
        interface: str | None,
        time_ns: Callable[[], int],
        *,
        numbered: bool,
        coalesce: bool,
    ) -> SocketQueue:
        """A queue for a multicast group, joined on `interface`, an address or name. Its port is shared."""
        with contextlib.ExitStack() as opened:
            first = self._socket(opened, group.family, coalesce=coalesce)
            _join(first, group, interface)
            if (count := self._sockets_needed(first, MULTICAST_SOCKETS)) == 1:
                return self._finish(opened, SocketQueue(first, self._reader))
            # A burst has one timestamp, so it must stay joined to stay in order.
            spare, *sockets = (self._socket(opened, group.family, coalesce=True) for _ in range(count + 1))
            for index, sock in enumerate(sockets):
                accept_share(sock, index, count)
                _join(sock, group, interface)
            first.close()
            joined_ns = time_ns()
            accept_nothing(spare)
            _join(spare, group, interface)
            queue = MulticastGroup(sockets, spare, self._reader, numbered=numbered, joined_ns=joined_ns)
            return self._finish(opened, queue)

    def _socket(self, opened: contextlib.ExitStack, family: int, *, coalesce: bool) -> socket.socket:
        sock = opened.enter_context(socket.socket(family, socket.SOCK_DGRAM))
        sock.setblocking(False)
        for option in [_SO_RCVBUFFORCE] * _LINUX + [socket.SO_RCVBUF]:  # the first needs CAP_NET_ADMIN
            with contextlib.suppress(OSError):
                sock.setsockopt(socket.SOL_SOCKET, option, self._buffer_bytes)
                break
        self._reader.prepare(sock, coalesce=coalesce)
        return sock

    def _sockets_needed(self, sock: socket.socket, most: int = MAX_SOCKETS) -> int:
        """How many like this one hold what was asked for, within a source's share of the descriptors."""
        granted = sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // (2 if _LINUX else 1)
        needed = -(-self._buffer_bytes // granted)
        limit = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], MAX_DESCRIPTORS)
        left = limit * 3 // 4 - sum(queue.descriptors for queue in self._queues)
        # Sources that are added later get less and less, but never find the descriptors used up.
        share = min(limit // 2 // max(len(self.users), 1), left // 16) - 2
        # Where drops are not counted, the kernel's timestamps or its steering are missing too.
        count = 1 if self._reader.drops(sock) is None else max(min(needed, share, most), 1)
        if count < needed and not self._warned:
            self._warned = True
            log.warning(
                "a source's UDP queue holds %d KB where %d KB were asked for, so a fast source may "
                "lose data; to allow more: sudo sysctl -w %s=%d",
                count * granted >> 10,
                self._buffer_bytes >> 10,
                "net.core.rmem_max" if _LINUX else "kern.ipc.maxsockbuf",
                self._buffer_bytes * (1 if _LINUX else 2),
            )
        return count

    def _finish(self, opened: contextlib.ExitStack, queue: SocketQueue) -> SocketQueue:
        opened.pop_all()
        self._queues.add(queue)
        return queue


def _bind_together(sockets: list[socket.socket], sockaddr: tuple[Any, ...]) -> None:
    """The first is bound before it allows sharing, so this fails if anybody else has the port."""
    first, *others = sockets
    first.bind(sockaddr)
    for sock in sockets:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    for sock in others:
        sock.bind(first.getsockname())


def _close_port(sockets: list[socket.socket], guard: socket.socket) -> None:
    """Keep out this user's other programs, which `SO_REUSEPORT` would let in.

    Linux asks the socket that was bound last whether the port may be shared, and `guard` says no. It is
    connected to itself, so it receives nothing.
    """
    for sock in (*sockets, guard):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    guard.bind(sockets[0].getsockname())
    guard.connect(guard.getsockname())
    for sock in (*sockets, guard):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)


def _join(sock: socket.socket, group: Address, interface: str | None) -> None:
    if group.family != socket.AF_INET:
        raise OSError("only IPv4 multicast groups can be joined")
    try:
        where = socket.inet_aton(interface or "0.0.0.0") + struct.pack("i", 0)
    except OSError:
        where = struct.pack("4xi", socket.if_nametoindex(interface or ""))
    if _LINUX:  # otherwise it also gets what other sockets joined, on any interface
        sock.setsockopt(socket.IPPROTO_IP, _IP_MULTICAST_ALL, 0)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.bind(group.sockaddr)  # binding the group's address keeps out other groups on its port
    sock.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton(group.sockaddr[0]) + where)
