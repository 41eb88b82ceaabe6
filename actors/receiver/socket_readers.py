"""Reading datagrams from sockets into a buffer: `recvmmsg` on Linux, a plain loop elsewhere."""

import contextlib
import errno
import math
import os
import socket
import struct
import sys
from collections.abc import Sequence
from ctypes import CDLL, c_int, c_uint, c_void_p, get_errno
from typing import NamedTuple, Protocol

import numpy as np

from ...bus.clock import HostClock
from ...signals.arrays import Ints
from ...signals.timeaxis import SECOND_NS
from .datagram_buffer import ARRIVAL, MAX_DATAGRAM_BYTES, SEGMENT, SIZE, DatagramBuffer
from .sender_addresses import WORDS, pack_sender

MAX_SOCKETS = 256  # in one read
_SOCKET_SLOTS, _SOCKET_BYTES = 256, 512 << 10  # the most that one read takes from a socket
_SLOTS, _READ_BYTES = 1024, 1 << 20  # and from all of them, but each may give one datagram

# Linux's numbers, which the socket module lacks.
_SO_TIMESTAMPNS = 35
_SO_MEMINFO = 55
_UDP_GRO = 104
_MEMINFO = struct.Struct("9I")

# struct mmsghdr, two struct iovec, and the two control messages, each as 64-bit words.
_NAME, _NAME_BYTES, _IOV, _IOV_COUNT, _CONTROL, _CONTROL_BYTES, _RECEIVED = 0, 1, 2, 3, 4, 5, 7
_SLOT_BASE, _SLOT_BYTES, _SPILL_BASE, _SPILL_BYTES = range(4)
_SECONDS, _NANOSECONDS, _SEGMENT = 2, 3, 6
_HEADER_BYTES = 64
_DONT_WAIT = int(socket.MSG_DONTWAIT)


class ReadResult(NamedTuple):
    table: Ints  # in the form of `DatagramBuffer.add_read`, one socket after another
    largest: int
    unfinished: list[int]  # for each socket that may have more, the arrival of the last that was read
    error: OSError | None


class SocketMemory(NamedTuple):
    used: int
    limit: int
    drops: int  # modulo 2**32


def socket_memory(sock: socket.socket) -> SocketMemory:
    """The state of a socket's receive buffer. Raises `OSError` before Linux 4.12."""
    fields = _MEMINFO.unpack(sock.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO.size))
    return SocketMemory(fields[0], fields[1], fields[-1])


def _rows(buffer: DatagramBuffer) -> int:
    return SEGMENT + 1 + WORDS * buffer.keeps_senders


class SocketReader(Protocol):
    max_sleep_s: float

    def prepare(self, sock: socket.socket, *, coalesce: bool) -> None:
        """`coalesce` lets the kernel join datagrams, which then count as one if they are dropped."""

    def read(self, sockets: Sequence[socket.socket], buffer: DatagramBuffer, usual_bytes: int) -> ReadResult:
        """Read some datagrams from each without blocking. Those over `usual_bytes` may cost an extra copy."""
        ...

    def drops(self, sock: socket.socket) -> int | None:
        """How many datagrams the kernel has dropped, modulo 2**32; None if it does not say."""


class LoopReader:
    max_sleep_s = 0.001  # a datagram is timestamped when it is read, so sleeping delays its arrival time

    def __init__(self, clock: HostClock) -> None:
        self._time_ns = clock.time_ns

    def prepare(self, sock: socket.socket, *, coalesce: bool) -> None:
        pass

    def read(self, sockets: Sequence[socket.socket], buffer: DatagramBuffer, usual_bytes: int) -> ReadResult:
        (sock,) = sockets
        start = cursor = buffer.reserve(_SOCKET_BYTES)
        view, last_start = buffer.memory.data, start + _SOCKET_BYTES - MAX_DATAGRAM_BYTES
        found, unfinished, error = [], [], None
        try:
            while cursor <= last_start and len(found) < _SOCKET_SLOTS:
                size, address = sock.recvfrom_into(view[cursor:], MAX_DATAGRAM_BYTES)
                sender = pack_sender(*address[:2]) if buffer.keeps_senders else ()
                found.append((cursor, size, self._time_ns(), 0, *sender))
                cursor += size
            unfinished = [found[-1][ARRIVAL]]
        except BlockingIOError:
            pass
        except OSError as failure:
            error = failure
        buffer.occupy(cursor - start)
        return ReadResult(np.array(found, np.int64).reshape(-1, _rows(buffer)).T, 0, unfinished, error)

    def drops(self, sock: socket.socket) -> int | None:
        return None


class BatchReader:
    """Reads many datagrams in one system call, with the kernel's timestamps.

    Each gets a slot of the usual size, so that they lie close together. The rest of a larger one goes to a
    spill area, and the two parts are then joined.
    """

    max_sleep_s = math.inf

    def __init__(self) -> None:
        self._recvmmsg = CDLL(None, use_errno=True).recvmmsg
        self._recvmmsg.argtypes = [c_int, c_void_p, c_uint, c_int, c_void_p]
        self._slots = np.arange(_SLOTS)
        self._spill = np.empty((_SLOTS, MAX_DATAGRAM_BYTES), np.uint8)
        self._control = np.zeros((_SLOTS, 8), np.int64)
        self._vectors = np.zeros((_SLOTS, 4), np.int64)
        self._vectors[:, _SPILL_BASE] = self._addresses(self._spill)
        self._vectors[:, _SPILL_BYTES] = MAX_DATAGRAM_BYTES
        self._headers = np.zeros((_SLOTS, 8), np.int64)
        self._headers[:, _IOV] = self._addresses(self._vectors)
        self._headers[:, _IOV_COUNT] = 2
        self._headers[:, _CONTROL] = self._addresses(self._control)
        self._headers[:, _CONTROL_BYTES] = self._control.strides[0]
        self._headers_address = self._headers.ctypes.data
        self._names = np.zeros((_SLOTS, WORDS), np.int64)
        self._asks_names = False

    def _addresses(self, table: np.ndarray) -> Ints:
        return table.ctypes.data + self._slots * table.strides[0]

    def prepare(self, sock: socket.socket, *, coalesce: bool) -> None:
        sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        if coalesce:
            with contextlib.suppress(OSError):  # before Linux 5.0
                sock.setsockopt(socket.IPPROTO_UDP, _UDP_GRO, 1)

    def read(self, sockets: Sequence[socket.socket], buffer: DatagramBuffer, usual_bytes: int) -> ReadResult:
        slot_bytes = (usual_bytes | 63) + 1
        most = min(_SOCKET_SLOTS, _SOCKET_BYTES // slot_bytes)
        each = max(min(most, min(_SLOTS, _READ_BYTES // slot_bytes) // len(sockets)), 1)
        slots = each * len(sockets)
        start = buffer.reserve(slots * slot_bytes)
        offsets = np.arange(start, start + slots * slot_bytes, slot_bytes)
        np.add(offsets, buffer.address, out=self._vectors[:slots, _SLOT_BASE])
        self._vectors[:slots, _SLOT_BYTES] = slot_bytes
        if buffer.keeps_senders != self._asks_names:
            self._asks_names = buffer.keeps_senders
            self._headers[:, _NAME] = self._addresses(self._names) * self._asks_names
            self._headers[:, _NAME_BYTES] = self._names.strides[0] * self._asks_names
        count, last_slots, error = 0, [], None
        for sock in sockets:
            headers = self._headers_address + count * _HEADER_BYTES
            if (found := self._recvmmsg(sock.fileno(), headers, each, _DONT_WAIT, None)) >= 0:
                count += found
                if found == each:
                    last_slots.append(count - 1)
            elif (code := get_errno()) not in (errno.EAGAIN, errno.EINTR):
                error = OSError(code, os.strerror(code))
        if not count:
            return ReadResult(np.zeros((_rows(buffer), 0), np.int64), 0, [], error)
        read = self._collect_results(offsets[:count])
        largest = int(read[SIZE].max())
        buffer.occupy((count - 1) * slot_bytes + min(read.item(SIZE, -1), slot_bytes))
        if largest > slot_bytes:
            self._join_spilled(buffer, read, slot_bytes)
        return ReadResult(read, largest, [read.item(ARRIVAL, slot) for slot in last_slots], error)

    def _collect_results(self, offsets: Ints) -> Ints:
        """The kernel's results in the form of `DatagramBuffer.add_read`. Resets the slots that were used."""
        headers, control = self._headers[: len(offsets)], self._control[: len(offsets)]
        arrival_ns = control[:, _SECONDS] * SECOND_NS + control[:, _NANOSECONDS]
        read = np.array([offsets, headers[:, _RECEIVED], arrival_ns, control[:, _SEGMENT]])
        control.fill(0)
        headers[:, _CONTROL_BYTES] = control.strides[0]
        if self._asks_names:
            names = self._names[: len(offsets)]
            read = np.concatenate([read, names.T])
            names.fill(0)
            headers[:, _NAME_BYTES] = names.strides[0]
        return read

    def _join_spilled(self, buffer: DatagramBuffer, read: Ints, slot_bytes: int) -> None:
        for slot in (read[1] > slot_bytes).nonzero()[0].tolist():
            head, size = read.item(0, slot), read.item(1, slot)
            start = read[0, slot] = buffer.reserve(size)
            buffer.memory[start : start + slot_bytes] = buffer.memory[head : head + slot_bytes]
            buffer.memory[start + slot_bytes : start + size] = self._spill[slot, : size - slot_bytes]
            buffer.occupy(size)

    def drops(self, sock: socket.socket) -> int | None:
        # SO_RXQ_OVFL comes only with a later datagram, so it hides an overflow that silence follows.
        try:
            return socket_memory(sock).drops
        except OSError:  # before Linux 4.12
            return None


def best_reader(clock: HostClock) -> SocketReader:
    """`BatchReader` where the kernel's structures have the layout that it assumes, else `LoopReader`."""
    supported = sys.platform == "linux" and sys.maxsize > 2**32 and sys.byteorder == "little"
    return BatchReader() if supported else LoopReader(clock)
