"""Makes the clients that subscribe to very many points take turns, so that the others are not held up.

A push is large if it has more points than the default, and many bytes. Large pushes share a number of bytes a
second twice: in what the stores are asked for, and in what is sent. A client that is alone is not limited.
"""

import asyncio
import math
import time
import weakref
from collections.abc import Mapping

from ..bus.fair_queue import FairQueue, Ticket
from ..bus.messages.reads import ReadClient

LARGE_PUSH_BYTES = 64 << 10  # for one client, from one store
# A scope's are at most about this large. They take turns only with each other, and only to be sent, so that
# neither a costly subscription nor stalled clients can hold them up.
MODEST_PUSH_BYTES = 256 << 10
MAX_BYTES_PER_S = 150e6
MIN_BYTES_PER_S = 10e6
_RECOVERY_S = 10.0  # from the lowest rate to the highest
_BURST_TICKS = 8  # unused room is saved for this long, so that a late tick costs no frame


class SharedRate:
    """The bytes a second for large pushes. It is cut when the hub cannot keep its push rate, and recovers."""

    def __init__(self) -> None:
        self.bytes_per_s = MAX_BYTES_PER_S

    def cut(self, lost_ticks: float) -> None:
        self.bytes_per_s = max(0.7**lost_ticks * self.bytes_per_s, MIN_BYTES_PER_S)

    def recover(self, seconds: float) -> None:
        self.bytes_per_s = min(self.bytes_per_s + MAX_BYTES_PER_S * seconds / _RECOVERY_S, MAX_BYTES_PER_S)


class StoreTurns:
    """Chooses, in each tick, the numbers of points of large pushes that one store is asked for."""

    def __init__(self, rate: SharedRate, push_rate_hz: float) -> None:
        self._rate = rate
        self._push_rate_hz = push_rate_hz
        self._credit = math.inf
        self._turns = 0
        # The bytes of each client's last push from this store.
        self.sizes: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()

    def skipped(self, costs: Mapping[int, int], *, is_shared: bool) -> set[int]:
        """Return those that are left out of this tick. `costs` has the expected bytes for each.

        Those within an equal share are never left out, and the others take turns in the remaining room. One
        that exceeds the room has fewer turns, if the store `is_shared` with clients whose pushes are small.
        """
        room = self._rate.bytes_per_s / self._push_rate_hz
        self._credit = min(max(self._credit, -self._rate.bytes_per_s) + room, _BURST_TICKS * room)
        costly = sorted(points for points, cost in costs.items() if cost > room / len(costs))
        if not costly or (is_shared and self._credit <= 0):
            return set(costly)
        self._turns += 1
        _, *others = (costly[(self._turns + place) % len(costly)] for place in range(len(costly)))
        spent = sum(cost for points, cost in costs.items() if points not in others)
        skipped = set()
        for points in others:
            if spent + costs[points] > room:
                skipped.add(points)
            else:
                spent += costs[points]
        self._credit -= spent if is_shared else 0
        return skipped


class SendTurns:
    """Shares a rate fairly. A turn lasts as long as its bytes take at that rate."""

    def __init__(self, rate: SharedRate) -> None:
        self._rate = rate
        self._queue = FairQueue("large pushes", 0, slots=1)
        self._current: Ticket | None = None

    async def wait(self, client: ReadClient, nbytes: int) -> None:
        """Wait until a client may send `nbytes`. The client must be patient."""
        current, started = self._current, asyncio.Event()
        if current and current.client == client and not self._queue.keeps_others_waiting(current):
            self._queue.leave(current)

        def start(ticket: Ticket) -> None:
            self._current = ticket
            asyncio.get_running_loop().call_later(nbytes / self._rate.bytes_per_s, self._queue.leave, ticket)
            started.set()

        ticket = Ticket(client, 0, nbytes, start, lambda _: started.set())
        self._queue.enter(ticket, time.monotonic())
        try:
            await started.wait()
        finally:
            self._queue.withdraw(ticket)
