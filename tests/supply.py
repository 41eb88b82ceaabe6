"""A real MARTe2 application's traffic (tests/data/supply), sent again to ports of the test's own."""

import socket
import struct
import time

from harness import DATA, free_port

FOLDER = DATA / "supply"
_RECORD = struct.Struct("<QHI")  # nanoseconds since the first arrival, port, length


def captured(shot="shot1"):
    """Each datagram of a run, as (nanoseconds since the first, port, content)."""
    content, at = (FOLDER / f"{shot}.udp").read_bytes(), 0
    while at < len(content):
        t_ns, port, size = _RECORD.unpack_from(content, at)
        at += _RECORD.size + size
        yield t_ns, port, content[at - size : at]


class Supply:
    """A coil supply with two senders, `Fast` at 500 Hz and `Slow` at 50 Hz. `cfg` is its application."""

    def __init__(self, directory):
        self._ports = {44611: free_port(), 44612: free_port()}
        text = (FOLDER / "shot1.cfg").read_text()
        for original, port in self._ports.items():
            text = text.replace(f"Port = {original}", f"Port = {port}")
        self.cfg = directory / "supply.cfg"
        self.cfg.write_text(text)

    def play(self, seconds=float("inf"), shot="shot1"):
        """Send the datagrams of the first `seconds` at the pace at which the application did."""
        start = time.monotonic()
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for t_ns, port, datagram in captured(shot):
                if t_ns > seconds * 1e9:
                    return
                time.sleep(max(start + t_ns / 1e9 - time.monotonic(), 0))
                sender.sendto(datagram, ("127.0.0.1", self._ports[port]))
