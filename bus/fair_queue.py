"""Admits reads within a memory budget, in an order that is fair between hosts and their connections."""

import math
import statistics
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from operator import attrgetter

from .errors import Busy
from .messages.reads import ReadClient

MAX_WAITING = 1024  # reads in one queue, patient or not
MAX_WAIT_S = 10.0  # for a read that is not patient, while other clients use the queue


@dataclass(eq=False)
class Ticket:
    """One read's place in a queue. Either `start` or `refuse` is called, on any thread. Neither may block."""

    client: ReadClient
    nbytes: int  # the most memory that it needs
    work: float  # how long it takes compared with the others in its queue, in any unit
    start: Callable[["Ticket"], object]
    refuse: Callable[[Busy], object]
    due: float = field(default=0.0, init=False)  # its virtual finish time
    entered_at: float = field(default=0.0, init=False)


_DUE = attrgetter("due")


class FairQueue:
    """A weighted fair queue. Any thread may use it.

    Hosts get equal shares of the work, and a host's connections share its part. So a small read overtakes
    large ones, but none waits for ever. A read that needs more than the whole budget runs alone. Nothing is
    remembered of a client that has no read here.
    """

    def __init__(self, name: str, budget_bytes: float, slots: int, max_waiting: int = MAX_WAITING) -> None:
        """At most `slots` reads run at once. `max_waiting` applies to those that are not patient."""
        self._name = name
        self._budget_bytes = budget_bytes
        self._slots = slots
        self._max_waiting = max_waiting
        self._lock = threading.RLock()
        self._waiting: list[Ticket] = []
        self._running: list[Ticket] = []
        self._virtual_time = 0.0

    def enter(self, ticket: Ticket, now: float) -> None:
        """Start a read or queue it. If the queue is then too long, refuse the read that would come last."""
        with self._lock:
            if self.start_at_once(ticket):
                return
            client = ticket.client
            peers = [each for each in self._running + self._waiting if each.client.host == client.host]
            own = (each.due for each in peers if each.client == client)
            connections = len({client, *(each.client for each in peers)})
            earliest = min([self._virtual_time, *map(_DUE, self._waiting)])
            ticket.due = max([earliest, *own]) + ticket.work * connections
            ticket.entered_at = now
            self._waiting.append(ticket)
            self._start_those_that_fit()
            if len(self._waiting) > MAX_WAITING:
                self._refuse(max(self._waiting, key=_DUE))
            elif len(impatient := self._refusable()) > self._max_waiting:
                self._refuse(max(impatient, key=_DUE))

    def start_at_once(self, ticket: Ticket) -> bool:
        """Start a read only if it fits and none is waiting. Return whether it has started."""
        with self._lock:
            if self._waiting or not self._fits(ticket):
                return False
            ticket.due = self._virtual_time + ticket.work
            self._start(ticket)
            return True

    def shrink(self, ticket: Ticket, nbytes: int) -> None:
        """Give back all but `nbytes` of a running read's memory."""
        with self._lock:
            ticket.nbytes = min(ticket.nbytes, nbytes)
            self._start_those_that_fit()

    def withdraw(self, ticket: Ticket) -> None:
        """Remove a read if it is still waiting."""
        with self._lock:
            if ticket in self._waiting:
                self.leave(ticket)

    def leave(self, ticket: Ticket) -> None:
        """Remove a read, whether it is waiting, running or has been refused."""
        with self._lock:
            for tickets in (self._waiting, self._running):
                if ticket in tickets:
                    tickets.remove(ticket)
            self._start_those_that_fit()

    def expire(self, now: float) -> None:
        """Refuse the reads that have waited too long. Call it a few times a second while any is running."""
        with self._lock:
            if self._waiting and self._waiting[0].entered_at < now - MAX_WAIT_S:
                for ticket in self._refusable():
                    if ticket.entered_at < now - MAX_WAIT_S and ticket in self._waiting:
                        self._refuse(ticket)

    def keeps_others_waiting(self, ticket: Ticket) -> bool:
        """Whether another client's read is waiting."""
        with self._lock:
            return any(each.client != ticket.client for each in self._waiting)

    def is_crowded_by(self, tickets: Collection[Ticket]) -> bool:
        """Whether these running reads take over half of the queue, or leave too little for a waiting one."""
        with self._lock:
            needed = max([self._budget_bytes / 2, *(each.nbytes for each in self._waiting)])
            held = sum(each.nbytes for each in tickets)
            return held + needed > self._budget_bytes or len(tickets) > self._slots / 2

    def typical_waiting_work(self) -> float:
        """The median work of the waiting reads, or infinity if there are none."""
        with self._lock:
            return statistics.median([each.work for each in self._waiting] or [math.inf])

    def _refusable(self) -> list[Ticket]:
        """The waiting reads that are not patient. A client that is alone here is never refused."""
        is_shared = len({each.client for each in self._running + self._waiting}) > 1
        return [each for each in self._waiting if is_shared and not each.client.patient]

    def _fits(self, ticket: Ticket) -> bool:
        nbytes = ticket.nbytes + sum(each.nbytes for each in self._running)
        return not self._running or (len(self._running) < self._slots and nbytes <= self._budget_bytes)

    def _start_those_that_fit(self) -> None:
        while self._waiting and self._fits(ticket := min(self._waiting, key=_DUE)):
            self._waiting.remove(ticket)
            self._start(ticket)

    def _start(self, ticket: Ticket) -> None:
        self._running.append(ticket)
        self._virtual_time += ticket.work / len({each.client.host for each in self._running + self._waiting})
        ticket.start(ticket)

    def _refuse(self, ticket: Ticket) -> None:
        self.leave(ticket)
        ticket.refuse(Busy(f"the hub is busy: too many {self._name} are waiting; ask again in a moment"))
