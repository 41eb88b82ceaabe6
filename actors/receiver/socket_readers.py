"""Reading datagrams from a socket into a buffer: `recvmmsg` on Linux, a plain loop elsewhere."""

import contextlib
import errno
import math
import os
import socket
import struct
import sys
from ctypes import CDLL, c_int, c_uint, c_void_p, get_errno
from typing import NamedTuple, Protocol

import numpy as np

from ...bus.clock import HostClock
from ...signals.arrays import Ints
from ...signals.timeaxis import SECOND_NS
from .datagram_buffer import MAX_DATAGRAM_BYTES, DatagramBuffer
from .sender_addresses import WORDS, pack_sender

_SLOTS = 256
_READ_BYTES = 512 << 10

# Linux's numbers, which the socket module lacks.
_SO_TIMESTAMPNS = 35
_SO_MEMINFO = 55
_UDP_GRO = 104
_MEMINFO = struct.Struct("9I")  # the last is SK_MEMINFO_DROPS

# struct mmsghdr, two struct iovec, and the two control messages, each as 64-bit words.
_NAME, _NAME_BYTES, _IOV, _IOV_COUNT, _CONTROL, _CONTROL_BYTES, _RECEIVED = 0, 1, 2, 3, 4, 5, 7
_SLOT_BASE, _SLOT_BYTES, _SPILL_BASE, _SPILL_BYTES = range(4)
_SECONDS, _NANOSECONDS, _SEGMENT = 2, 3, 6


class ReadResult(NamedTuple):
    datagrams: int = 0
    bytes: int = 0
    largest: int = 0
    emptied: bool = True  # the socket had no more


class SocketReader(Protocol):
    max_sleep_s: float

    def prepare(self, sock: socket.socket, *, coalesce: bool) -> None:
        """`coalesce` lets the kernel join datagrams, which then count as one if they are dropped."""

    def read(self, sock: socket.socket, buffer: DatagramBuffer, usual_bytes: int) -> ReadResult:
        """Read some datagrams without blocking. Those over `usual_bytes` may cost an extra copy."""
        ...

    def drops(self, sock: socket.socket) -> int | None:
        """How many datagrams the kernel has dropped, modulo 2**32; None if it does not say."""


class LoopReader:
    max_sleep_s = 0.001  # a datagram is timestamped when it is read, so sleeping delays its arrival time

    def __init__(self, clock: HostClock) -> None:
        self._time_ns = clock.time_ns

    def prepare(self, sock: socket.socket, *, coalesce: bool) -> None:
        pass

    def read(self, sock: socket.socket, buffer: DatagramBuffer, usual_bytes: int) -> ReadResult:
        start = cursor = buffer.reserve(_READ_BYTES)
        view, last_start = buffer.memory.data, start + _READ_BYTES - MAX_DATAGRAM_BYTES
        found, emptied = [], False
        try:
            while cursor <= last_start and len(found) < _SLOTS:
                size, address = sock.recvfrom_into(view[cursor:], MAX_DATAGRAM_BYTES)
                sender = pack_sender(*address[:2]) if buffer.keeps_senders else ()
                found.append((cursor, size, self._time_ns(), 0, *sender))
                cursor += size
        except BlockingIOError:
            emptied = True
        finally:
            if found:
                buffer.occupy(cursor - start)
                buffer.add_read(np.array(found).T)
        return ReadResult(len(found), cursor - start, 0, emptied)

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

    def read(self, sock: socket.socket, buffer: DatagramBuffer, usual_bytes: int) -> ReadResult:
        slot_bytes = (usual_bytes | 63) + 1
        slots = min(_SLOTS, _READ_BYTES // slot_bytes)
        start = buffer.reserve(slots * slot_bytes)
        offsets = np.arange(start, start + slots * slot_bytes, slot_bytes)
        np.add(offsets, buffer.address, out=self._vectors[:slots, _SLOT_BASE])
        self._vectors[:slots, _SLOT_BYTES] = slot_bytes
        if buffer.keeps_senders != self._asks_names:
            self._asks_names = buffer.keeps_senders
            self._headers[:, _NAME] = self._addresses(self._names) * self._asks_names
            self._headers[:, _NAME_BYTES] = self._names.strides[0] * self._asks_names
        count = self._recvmmsg(sock.fileno(), self._headers_address, slots, socket.MSG_DONTWAIT, None)
        if count < 0:
            if (code := get_errno()) in (errno.EAGAIN, errno.EINTR):
                return ReadResult()
            raise OSError(code, os.strerror(code))
        read = self._collect_results(offsets[:count])
        sizes = read[1].tolist()
        largest = max(sizes)
        buffer.occupy((count - 1) * slot_bytes + min(sizes[-1], slot_bytes))
        if largest > slot_bytes:
            self._join_spilled(buffer, read, slot_bytes)
        buffer.add_read(read)
        return ReadResult(count, sum(sizes), largest, count < slots)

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
            return _MEMINFO.unpack(sock.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO.size))[-1]
        except OSError:  # before Linux 4.12
            return None


def best_reader(clock: HostClock) -> SocketReader:
    """`BatchReader` where the kernel's structures have the layout that it assumes, else `LoopReader`."""
    supported = sys.platform == "linux" and sys.maxsize > 2**32 and sys.byteorder == "little"
    return BatchReader() if supported else LoopReader(clock)
