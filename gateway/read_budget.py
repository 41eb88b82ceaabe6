"""The gateway's part of `ReadMB`: the replies that it is making, and those that clients have yet to take."""

import asyncio
import math
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

from msgspec.structs import replace
from websockets.asyncio.server import ServerConnection

from ..bus.errors import Busy
from ..bus.fair_queue import MAX_WAITING, FairQueue, Ticket
from ..bus.memory import read_share_bytes
from ..bus.messages.reads import SMALL_READ_POINTS, ReadClient
from ..bus.settings import Settings
from .large_pushes import MODEST_PUSH_BYTES, SendTurns, SharedRate

POINT_BYTES = 96  # the traces of three actors, their join and its JSON
LISTED_BYTES = 8192  # for each capture or run in a list
MAX_LARGE_WAITING = 16
MAX_ANALYSES = 32  # more than an actor keeps of long ones, so that there is room for short ones
STALL_S = 5.0  # a client that keeps others waiting is disconnected if it takes no data for this long
MAX_SEND_S = 30.0  # or if it is not done after this long, and such clients crowd the queue
_CHECK_S = 0.25

# Analyses and downloads can take long, so they have queues of their own.
ReadKind = Literal["read", "analysis", "download"]


def read_client(socket: ServerConnection) -> ReadClient:
    """Return who a connection is to the fair queues."""
    return ReadClient((socket.remote_address or ["unknown"])[0], socket.id.hex, patient=False)


@dataclass
class _Reservation:
    socket: ServerConnection
    queue: FairQueue
    ticket: Ticket
    moved_at: float = math.inf  # when the socket last took data; infinity until the read has started
    unsent_bytes: int = 0
    send_by: float = math.inf
    linger_s: float = 0.0


class ReadBudget:
    def __init__(self, settings: Settings) -> None:
        nbytes = read_share_bytes(settings)
        self._queues = {
            "read": FairQueue("small reads", 0.1 * nbytes, MAX_WAITING),
            "analysis": FairQueue("analyses", 0.05 * nbytes, MAX_ANALYSES),
            "download": FairQueue("downloads", 0.1 * nbytes, MAX_WAITING),
            "large": FairQueue("large reads", 0.55 * nbytes, MAX_WAITING, MAX_LARGE_WAITING),
            "push": FairQueue("large pushes", 0.1 * nbytes, MAX_WAITING),
        }
        self.push_rate = SharedRate()
        self._push_turns, self._modest_turns = SendTurns(self.push_rate), SendTurns(self.push_rate)
        self.old_captures_bytes = 0.1 * nbytes  # for those that slow clients are still being pushed
        self._reservations: dict[asyncio.Task[Any] | None, _Reservation] = {}

    async def reserve(self, socket: ServerConnection, nbytes: int, kind: ReadKind, work: float = 0) -> None:
        """Wait for memory, which the calling task holds until it ends. Raises `Busy`.

        `work` orders the analyses, as in `Ticket`. Other reads are ordered by their memory.
        """
        name = kind if nbytes <= SMALL_READ_POINTS * POINT_BYTES else "large"
        work = work if name == "analysis" else nbytes
        await self._reserve(socket, read_client(socket), self._queues[name], nbytes, work)

    async def reserve_push(self, socket: ServerConnection, nbytes: int) -> None:
        """Wait for the turn and the memory to send a large push, as `reserve` does. It never refuses."""
        client = replace(read_client(socket), patient=True)
        if nbytes <= MODEST_PUSH_BYTES:
            return await self._modest_turns.wait(client, nbytes)
        await self._push_turns.wait(client, nbytes)
        await self._reserve(socket, client, self._queues["push"], nbytes, nbytes)

    async def _reserve(
        self, socket: ServerConnection, client: ReadClient, queue: FairQueue, nbytes: int, work: float
    ) -> None:
        task, outcome = asyncio.current_task(), asyncio.Future[Busy | None]()
        if task is None or task in self._reservations:
            raise RuntimeError("a task reserves memory once")

        def decide(refusal: Busy | None) -> None:
            if not outcome.done():
                outcome.set_result(refusal)

        ticket = Ticket(client, nbytes, work, lambda _: decide(None), decide)
        reservation = self._reservations[task] = _Reservation(socket, queue, ticket)
        task.add_done_callback(self._release)
        queue.enter(ticket, time.monotonic())
        if refusal := await outcome:
            raise refusal
        reservation.moved_at = time.monotonic()

    def _release(self, task: asyncio.Task[Any]) -> None:
        ended = self._reservations.pop(task)
        if ended.linger_s:
            task.get_loop().call_later(ended.linger_s, ended.queue.leave, ended.ticket)
        else:
            ended.queue.leave(ended.ticket)

    def linger(self, seconds: float) -> None:
        """Keep the calling task's place for a while after it ends, so that an actor gets fewer reads."""
        if reservation := self._reservations.get(asyncio.current_task()):
            reservation.linger_s = seconds

    def begin_sending(self, nbytes: int) -> None:
        """Keep only `nbytes` of what the calling task has reserved, if anything, since its reply is made."""
        if reservation := self._reservations.get(asyncio.current_task()):
            reservation.send_by = time.monotonic() + MAX_SEND_S
            reservation.queue.shrink(reservation.ticket, nbytes)

    async def run(self) -> None:
        """Refuse the reads that have waited too long, and disconnect the clients that hold them up."""
        while True:
            await asyncio.sleep(_CHECK_S)
            now = time.monotonic()
            for queue in self._queues.values():
                queue.expire(now)
            slow: dict[FairQueue, list[Ticket]] = defaultdict(list)
            for each in self._reservations.values():
                if now > each.send_by:
                    slow[each.queue].append(each.ticket)
            crowded = {queue for queue, tickets in slow.items() if queue.is_crowded_by(tickets)}
            for each in self._reservations.values():
                transport = each.socket.transport
                if each.moved_at > now or transport.is_closing():
                    continue
                unsent_bytes = transport.get_write_buffer_size()
                if not unsent_bytes or unsent_bytes != each.unsent_bytes:
                    each.moved_at, each.unsent_bytes = now, unsent_bytes
                is_late = now > each.moved_at + STALL_S or (now > each.send_by and each.queue in crowded)
                if is_late and each.queue.keeps_others_waiting(each.ticket):
                    transport.abort()
