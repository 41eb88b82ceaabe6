"""A source's queue in the kernel, which is one socket or several, and reading it in order of arrival."""

import errno
import math
import select
import socket
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...signals.arrays import Ints
from .datagram_buffer import ARRIVAL, NO_INTS, OFFSET, SEGMENT, SIZE, DatagramBuffer, Datagrams
from .socket_readers import ReadResult, SocketReader, socket_memory

FLUSH_BYTES = 4 << 20
FLUSH_DATAGRAMS = 16384
_KERNEL_OVERHEAD_BYTES = 768  # what a queued datagram takes of the socket's buffer, beyond twice its size
_NEARLY_FULL = 0.75


class SocketQueue:
    """One socket, and counters of what has been read from it since the last flush."""

    def __init__(self, sock: socket.socket, reader: SocketReader) -> None:
        self.buffer_bytes = sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
        self.error: OSError | None = None  # such as that nothing listens at the peer's port
        self.has_joined_datagrams = False  # then one drop may be several datagrams
        self._socket = sock
        self._reader = reader
        self._datagrams = self._bytes = 0
        self._largest = self._largest_before = 1500
        self._drops = 0

    def fileno(self) -> int:
        """A descriptor that is readable while the kernel has something."""
        return self._socket.fileno()

    @property
    def descriptors(self) -> int:
        return 1

    @property
    def is_full(self) -> bool:
        """Whether a batch's worth has been read."""
        return self._bytes >= FLUSH_BYTES or self._datagrams >= FLUSH_DATAGRAMS

    @property
    def held(self) -> Ints:
        """The offsets of datagrams that are in the buffer, and that only a later `drain` hands on."""
        return NO_INTS

    @property
    def _slot_bytes(self) -> int:
        """What the reader sets aside for each datagram."""
        return max(self._largest, self._largest_before)

    def send(self, packet: bytes) -> None:
        self._socket.send(packet)

    def drain(self, buffer: DatagramBuffer, time_ns: Callable[[], int]) -> float:
        """Read until the queue is empty or a batch is full. Return the fraction of the queue freed."""
        queued_bytes = 0
        while not self.is_full:
            read = self._read([self._socket], buffer)
            queued_bytes += self._hand_on(read.table, buffer)
            if not read.unfinished:
                break
        return queued_bytes / self.buffer_bytes

    def _read(self, sockets: Sequence[socket.socket], buffer: DatagramBuffer) -> ReadResult:
        read = self._reader.read(sockets, buffer, self._slot_bytes)
        self._largest = max(self._largest, read.largest)
        self.error = read.error or self.error
        return read

    def _hand_on(self, table: Ints, buffer: DatagramBuffer) -> int:
        """Add these datagrams to the next batch. Return about how much of the queue they took."""
        if not (count := table.shape[1]):
            return 0
        buffer.add_read(table)
        size = int(table[SIZE].sum())
        self._datagrams += count
        self._bytes += max(size, count * self._slot_bytes)
        return 2 * size + _KERNEL_OVERHEAD_BYTES * count

    def take(self, buffer: DatagramBuffer) -> Datagrams:
        if self._datagrams:
            self._datagrams, self._bytes, self._largest_before, self._largest = 0, 0, self._largest, 0
        return buffer.take()

    def new_drops(self, drained_ns: int) -> tuple[int, int] | None:
        """The drops since the last call, and the time up to which the datagrams came before them.

        `drained_ns` is when the last `drain` began. Returns None if the kernel does not count drops.
        """
        if (drops := self._reader.drops(self._socket)) is None:
            return None
        count, self._drops = (drops - self._drops) % 2**32, drops
        return count, drained_ns

    def close(self) -> None:
        self._socket.close()


class SocketGroup(SocketQueue):
    """Sockets that share a source's datagrams, which the kernel's timestamps put in order again.

    A datagram may reach one socket just after that was read, and a later one another just before. So a
    datagram is held until all the sockets have been looked at again.

    The sockets fill up at different moments, which leaves several holes near the end of an overflow. A source
    that is not `numbered` cannot show where they are, so what came after the first is dropped too.
    """

    def __init__(
        self,
        sockets: Sequence[socket.socket],
        spare: socket.socket,
        reader: SocketReader,
        *,
        numbered: bool,
        peer: tuple[Any, ...] | None = None,
    ) -> None:
        """`spare` queues nothing. It sends to `peer`, and is closed with the others."""
        super().__init__(sockets[0], reader)
        self.buffer_bytes *= len(sockets)
        self._sockets = {sock.fileno(): sock for sock in sockets}
        self._spare, self._peer, self._numbered = spare, peer, numbered
        self._epoll = select.epoll()
        for sock in (*sockets, spare):
            self._epoll.register(sock, select.EPOLLIN)
        self._waiting: Ints = np.zeros((SEGMENT + 1, 0), np.int64)  # read and not handed on, oldest first
        self._complete_ns = -math.inf  # every datagram up to this time has been read
        self._drops_seen = dict.fromkeys(sockets, 0)
        self._new_drops = 0
        self._overflow_ns: int | None = None

    def fileno(self) -> int:
        return self._epoll.fileno()

    @property
    def descriptors(self) -> int:
        return len(self._sockets) + 2

    @property
    def held(self) -> Ints:
        return self._waiting[OFFSET]

    def send(self, packet: bytes) -> None:
        assert self._peer, "only a queue with a peer sends"
        self._spare.sendto(packet, self._peer)

    def drain(self, buffer: DatagramBuffer, time_ns: Callable[[], int]) -> float:
        queued_bytes, emptied = self._release(buffer), 0
        while emptied < 2 and not self.is_full:
            self._before_reading(time_ns)
            ready = self._ready()
            if self._numbered or not self._read_if_overflowing(ready, buffer, time_ns):
                emptied += self._read_round(ready, buffer, time_ns)
            queued_bytes += self._release(buffer)
            if not ready:
                break
        return queued_bytes / self.buffer_bytes

    def _before_reading(self, time_ns: Callable[[], int]) -> None:
        pass

    def _ready(self) -> list[socket.socket]:
        ready = []
        for fd, events in self._epoll.poll(0, len(self._sockets) + 1):
            if events & select.EPOLLERR:
                self._read_error(self._sockets.get(fd, self._spare))
            if events & select.EPOLLIN and fd in self._sockets:
                ready.append(self._sockets[fd])
        return ready

    def _read_error(self, sock: socket.socket) -> None:
        """Take an ICMP error off the socket. As with a connected socket, a lost route is no error."""
        try:
            ((_, _, report),) = sock.recvmsg(0, 256, socket.MSG_ERRQUEUE)[1][-1:]
            (code,) = struct.unpack_from("I", report)
        except BlockingIOError:  # the socket had no room for the report
            code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code == errno.ECONNREFUSED:
            self.error = ConnectionRefusedError(code, "Connection refused")

    def _read_round(
        self, ready: list[socket.socket], buffer: DatagramBuffer, time_ns: Callable[[], int]
    ) -> bool:
        """Read some datagrams from each of the sockets that have any. Return whether that was all of them."""
        newest_ns = self._waiting.item(ARRIVAL, -1) if self._waiting.size else -math.inf
        unfinished_ns = self._read_and_sort(ready, buffer) if ready else math.inf
        self._complete_ns = min(newest_ns, unfinished_ns)
        self._count_drops(ready, unfinished_ns, time_ns)
        return unfinished_ns == math.inf

    def _read_and_sort(self, sockets: list[socket.socket], buffer: DatagramBuffer) -> float:
        """Return the time after which these sockets may have more."""
        read = self._read(sockets, buffer)
        self._keep(read.table)
        return min(read.unfinished, default=math.inf)

    def _keep(self, table: Ints) -> None:
        if self._waiting.size:
            table = np.concatenate([self._waiting, table], axis=1)
        self._waiting = table.take(table[ARRIVAL].argsort(kind="stable"), axis=1)

    def _count_drops(self, read: list[socket.socket], unread_ns: float, time_ns: Callable[[], int]) -> None:
        for sock in read:  # a socket that overflowed was not empty
            drops = socket_memory(sock).drops
            self._new_drops += (drops - self._drops_seen[sock]) % 2**32
            self._drops_seen[sock] = drops

    def _read_if_overflowing(
        self, ready: list[socket.socket], buffer: DatagramBuffer, time_ns: Callable[[], int]
    ) -> bool:
        """If a socket is nearly full, empty them all, cut at the first possible hole, and return True."""
        memories = zip(ready, map(socket_memory, ready), strict=True)
        if not (full := [sock for sock, memory in memories if memory.used > _NEARLY_FULL * memory.limit]):
            return False
        started_ns, drops_before = time_ns(), self._new_drops
        tables, intact_ns = [], started_ns
        for sock in full:
            last_ns = 0
            while True:
                read = self._read([sock], buffer)
                tables.append(read.table)
                arrival_ns = read.table[ARRIVAL]
                last_ns = int(arrival_ns.max(initial=last_ns, where=arrival_ns <= started_ns))
                if not read.unfinished or read.unfinished[0] > started_ns:
                    break
            intact_ns = min(intact_ns, last_ns or started_ns)
        self._keep(np.concatenate(tables, axis=1))
        self._count_drops(full, -math.inf, time_ns)
        for _ in range(self.buffer_bytes >> 18):  # enough to empty them, and a flood cannot hold the receiver
            self._before_reading(time_ns)
            if self._read_round(self._ready(), buffer, time_ns):
                break
        if self._new_drops > drops_before:
            self._read_round(self._ready(), buffer, time_ns)
            first, end = self._waiting[ARRIVAL].searchsorted([intact_ns, self._complete_ns], "right").tolist()
            self._new_drops += max(end - first, 0)
            self._waiting = np.delete(self._waiting, slice(first, end), axis=1)
            self._overflow_ns = min(intact_ns, self._overflow_ns or intact_ns)
        return True

    def _release(self, buffer: DatagramBuffer) -> int:
        """Hand on the datagrams that no other can precede, up to a full batch."""
        waiting = self._waiting
        if self.is_full or not waiting.size or waiting.item(ARRIVAL, 0) > self._complete_ns:
            return 0
        room = min(FLUSH_DATAGRAMS, (FLUSH_BYTES - self._bytes) // max(self._slot_bytes, 1) + 1)
        count = min(int(waiting[ARRIVAL].searchsorted(int(self._complete_ns), "right")), room)
        self._waiting = waiting[:, count:]
        return self._hand_on(waiting[:, :count], buffer)

    def new_drops(self, drained_ns: int) -> tuple[int, int]:
        found = self._new_drops, self._overflow_ns or drained_ns
        self._new_drops, self._overflow_ns = 0, None
        return found

    def close(self) -> None:
        self._epoll.close()
        for sock in (*self._sockets.values(), self._spare):
            sock.close()


class MulticastGroup(SocketGroup):
    """Sockets that each get a copy of every datagram, and filter out all but their share.

    The kernel counts what a filter rejects as dropped. So the real drops are the datagrams that the spare
    socket has rejected, which is all of them, less those that were read. The spare socket must be bound last:
    Linux then serves it last, so it counts no datagram that is still on its way to another.
    """

    def __init__(
        self,
        sockets: Sequence[socket.socket],
        spare: socket.socket,
        reader: SocketReader,
        *,
        numbered: bool,
        joined_ns: int,
    ) -> None:
        """What came before `joined_ns`, when only some of the sockets had joined, is ignored."""
        super().__init__(sockets, spare, reader, numbered=numbered)
        self._joined_ns = joined_ns
        self._accounted = 0  # the datagrams that were read, or counted as dropped
        self._offered: tuple[int, int] | None = None  # the spare socket's count, and when it was taken

    def _before_reading(self, time_ns: Callable[[], int]) -> None:
        self._offered = self._offered or (socket_memory(self._spare).drops, time_ns())

    def _keep(self, table: Ints) -> None:
        if self._joined_ns:
            table = table[:, table[ARRIVAL] >= self._joined_ns]
        self._accounted += table.shape[1]
        self.has_joined_datagrams = self.has_joined_datagrams or bool(np.count_nonzero(table[SEGMENT]))
        super()._keep(table)

    def _count_drops(self, read: list[socket.socket], unread_ns: float, time_ns: Callable[[], int]) -> None:
        if self._offered is None or unread_ns <= self._offered[1]:
            return
        (offered, at_ns), self._offered = self._offered, None
        self._joined_ns = 0  # all of those have been read, and the host's clock may yet be set back
        first, end = self._waiting[ARRIVAL].searchsorted([at_ns, time_ns()], "right").tolist()
        if (missing := (offered - self._accounted + max(end - first, 0)) % 2**32) < 2**31:
            self._accounted += missing
            self._new_drops += missing
