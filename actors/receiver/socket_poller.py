"""When to read the data sockets: in sweeps with naps between them, as a wake for each packet costs most."""

import math
import selectors
import socket
from collections.abc import Callable

from ...bus.actor import Link

_SHORTEST_NAP_S = 0.001  # the loop's timers are no finer
_NAP_PER_SOURCE_S = 0.0005  # keeps the fixed cost of draining to a few percent of a core
_MOST_STRETCH = 8  # of a nap, for the sake of many sources
_BURST_BYTES_PER_S = 5e9  # how fast a socket's buffer may start to fill with no warning
_SAFE_FILL = 0.25


class SocketPoller:
    """It sleeps on the sockets while nothing comes, so an idle receiver does not wake."""

    def __init__(self, link: Link, max_sleep_s: float) -> None:
        self._link = link
        self._selector = selectors.DefaultSelector()
        self._longest_nap_s = max_sleep_s
        self._buffer_bytes = math.inf
        self._swept_at = 0.0
        self._sleep()

    def add(self, sock: socket.socket, drain: Callable[[float], float]) -> None:
        """`drain(now)` returns the share of the socket's buffer that was in use."""
        self._selector.register(sock, selectors.EVENT_READ, drain)
        self._buffer_bytes = min(self._buffer_bytes, sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF))

    def remove(self, sock: socket.socket) -> None:
        if sock in self._selector.get_map():
            self._selector.unregister(sock)

    def poll(self, now: float, max_sleep_s: float) -> None:
        ready = self._selector.select(0)
        elapsed_s, self._swept_at = now - self._swept_at, now
        if not ready:
            self._sleep()
            return
        self._wake()
        fill = max(key.data(now) for key, _ in ready)
        nap_s = max(self._buffer_bytes / _BURST_BYTES_PER_S, _SHORTEST_NAP_S)
        nap_s = min(max(nap_s, len(ready) * _NAP_PER_SOURCE_S), _MOST_STRETCH * nap_s)
        nap_s = min(nap_s, max_sleep_s, self._longest_nap_s, elapsed_s * _SAFE_FILL / max(fill, 1e-9))
        self.due = now + nap_s if nap_s >= _SHORTEST_NAP_S else now

    def _sleep(self) -> None:
        self.due = math.inf
        self._link.watch(self._selector.fileno(), self._wake)

    def _wake(self) -> None:
        if self.due == math.inf:
            self.due = 0.0
            self._link.watch(self._selector.fileno(), None)

    def close(self) -> None:
        self._wake()
        self._selector.close()
