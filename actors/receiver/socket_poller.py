"""When to read the data sockets. They are polled at intervals, as waking for each packet costs the most."""

import math
import selectors
from collections.abc import Callable

from ...bus.actor import Link
from .socket_queues import SocketQueue

_MIN_SLEEP_S = 0.001  # the loop's timers are no finer
_SLEEP_PER_SOURCE_S = 0.0005  # keeps the fixed cost of reading the sockets to a few percent of a core
_MAX_STRETCH = 8  # many sources lengthen a sleep by at most this factor
_BURST_BYTES_PER_S = 5e9  # how fast a socket's buffer may start to fill with no warning
_SAFE_FILL = 0.25


class SocketPoller:
    """Polls while data comes. Otherwise it waits on the sockets, so an idle receiver does not wake."""

    def __init__(self, link: Link, max_sleep_s: float) -> None:
        self._link = link
        self._selector = selectors.DefaultSelector()
        self._max_sleep_s = max_sleep_s
        self._buffer_bytes = math.inf
        self._polled_at = 0.0
        self._unfinished: set[int] = set()  # the descriptors of queues to drain even if nothing more comes
        self._wait_for_data()

    def add(self, queue: SocketQueue, drain: Callable[[float], float]) -> None:
        """`drain(now)` reads the queue, and returns the fraction of it that was in use."""
        self._selector.register(queue.fileno(), selectors.EVENT_READ, drain)
        self._buffer_bytes = min(self._buffer_bytes, queue.buffer_bytes)

    def remove(self, queue: SocketQueue) -> None:
        self._selector.unregister(queue.fileno())
        self._unfinished.discard(queue.fileno())

    def drain_again(self, queue: SocketQueue) -> None:
        """Have the next poll drain this queue, even if the kernel has nothing for it."""
        self._unfinished.add(queue.fileno())
        self._start_polling()

    def poll(self, now: float, max_sleep_s: float) -> None:
        ready = {key.fd: key.data for key, _ in self._selector.select(0)}
        while self._unfinished:
            key = self._selector.get_key(self._unfinished.pop())
            ready[key.fd] = key.data
        elapsed_s, self._polled_at = now - self._polled_at, now
        if not ready:
            self._wait_for_data()
            return
        self._start_polling()
        fill = max(drain(now) for drain in ready.values())
        sleep_s = max(self._buffer_bytes / _BURST_BYTES_PER_S, _MIN_SLEEP_S)
        sleep_s = min(max(sleep_s, len(ready) * _SLEEP_PER_SOURCE_S), _MAX_STRETCH * sleep_s)
        sleep_s = min(sleep_s, max_sleep_s, self._max_sleep_s, elapsed_s * _SAFE_FILL / max(fill, 1e-9))
        self.due = now + sleep_s if sleep_s >= _MIN_SLEEP_S else now

    def _wait_for_data(self) -> None:
        self.due = math.inf
        self._link.watch(self._selector.fileno(), self._start_polling)

    def _start_polling(self) -> None:
        if self.due == math.inf:
            self.due = 0.0
            self._link.watch(self._selector.fileno(), None)

    def close(self) -> None:
        self._start_polling()
        self._selector.close()
