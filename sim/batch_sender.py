"""A UDP socket that sends many datagrams with one system call, where the system can."""

import logging
import socket
import struct
import sys
from collections.abc import Sequence

import numpy as np

from ..signals.arrays import Array, Ints
from .datagrams import DatagramTable

log = logging.getLogger(__name__)

Address = tuple[str, int]
Burst = tuple[memoryview, int]  # datagrams end to end, and the size of all but the last

_UDP_SEGMENT = 103  # linux/udp.h
_MAX_SEGMENTS = 64
_MAX_BURST_BYTES = 65507


def cut_bursts(datagrams: DatagramTable, ticks: Array | None = None) -> tuple[list[Burst], Ints]:
    """Group datagrams into bursts, split where `ticks` changes. Also return each one's last index."""
    count, width = datagrams.table.shape
    if not count:
        return [], np.zeros(0, np.int64)
    ends = datagrams.sizes < width
    if ticks is not None:
        ends[:-1] |= ticks[1:] != ticks[:-1]
    most = min(_MAX_SEGMENTS, _MAX_BURST_BYTES // width)
    ends[most - 1 :: most] = ends[-1] = True
    lasts = np.flatnonzero(ends)
    starts = [0, *((lasts[:-1] + 1) * width).tolist()]
    stops = (lasts * width + datagrams.sizes[lasts]).tolist()
    flat = datagrams.table.reshape(-1).data
    return [(flat[start:stop], width) for start, stop in zip(starts, stops, strict=True)], lasts


class BatchSender:
    """Sends each datagram to all `targets`. As with a real source, a failed send only loses the datagram."""

    def __init__(self, address: Address, targets: Sequence[Address] = ()) -> None:
        self.targets = tuple(targets)
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self.socket.bind(address)
            # Without this, multicast would leave by the default route even from a loopback address.
            interface = socket.inet_aton(self.socket.getsockname()[0])
            self.socket.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, interface)
        except OSError:
            self.socket.close()
            raise
        self.segments = _has_udp_segment(self.socket)
        self._last_errno: int | None = None

    def close(self) -> None:
        self.socket.close()

    def transmit(self, datagrams: DatagramTable | Sequence[bytes]) -> None:
        """Send these now. A list of bytes is sent as it is, however malformed."""
        if isinstance(datagrams, DatagramTable):
            for burst in cut_bursts(datagrams)[0]:
                self.send_burst(*burst)
        else:
            for target in self.targets:
                for datagram in datagrams:
                    self.send_to(datagram, target)

    def send_burst(self, data: memoryview, width: int) -> None:
        for target in self.targets:
            if len(data) <= width:
                self.send_to(data, target)
            elif not (self.segments and self._send_segmented(data, width, target)):
                for start in range(0, len(data), width):
                    self.send_to(data[start : start + width], target)

    def send_to(self, datagram: bytes | memoryview, target: Address) -> None:
        try:
            self.socket.sendto(datagram, target)
        except OSError as error:
            if error.errno != self._last_errno:
                log.warning("cannot send to %s:%d: %s", *target, error)
            self._last_errno = error.errno

    def _send_segmented(self, data: memoryview, width: int, target: Address) -> bool:
        try:
            self.socket.sendmsg([data], [(socket.SOL_UDP, _UDP_SEGMENT, struct.pack("H", width))], 0, target)
        except OSError:  # such as a datagram over the route's MTU, which only a plain send will split
            return False
        return True


def _has_udp_segment(udp: socket.socket) -> bool:
    """Check for `UDP_SEGMENT`. A kernel without it would ignore the option and send one long datagram."""
    if sys.platform != "linux":
        return False
    try:
        udp.getsockopt(socket.SOL_UDP, _UDP_SEGMENT)
    except OSError:
        return False
    return True
