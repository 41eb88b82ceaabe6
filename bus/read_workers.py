"""Runs an actor's reads on worker threads, in fair queues that share the actor's part of `ReadMB`."""

import math
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from .awaited_reads import fail
from .errors import Unavailable
from .fair_queue import MAX_WAITING, FairQueue, Ticket
from .messages.base import Message
from .messages.reads import ReadClient

QUICK_S = 0.25  # a read that takes longer leaves a lane for quick ones
_SLICE_S = 0.01  # of CPU time, after which a read pauses for those of other clients


class Lane(NamedTuple):
    """A kind of read that has its own queue and workers, so that it never waits for another kind."""

    name: str
    share: float  # of the actor's memory for reads
    workers: int
    max_waiting: int
    slower: "Lane | None" = None  # where a read goes after `QUICK_S`


# Only analyses wait for another actor, and only for pages, which are large reads. So none waits in a circle.
INDEXING = Lane("reads of unindexed recordings", 0.04, 2, 256)
SMALL = Lane("small reads", 0.04, 2, MAX_WAITING, INDEXING)
LARGE = Lane("large reads", 0.44, 2, 64)
LONG_ANALYSES = Lane("long analyses", 0.32, 2, 16)
ANALYSES = Lane("analyses", 0.16, 1, 256, LONG_ANALYSES)
_LANES = INDEXING, SMALL, LARGE, LONG_ANALYSES, ANALYSES


class _TooSlow(Exception):
    """A read must leave its lane, and the slower one has no room. It starts again there in its turn."""


@dataclass(eq=False)
class _Job:
    answer: Callable[[], Message]
    reply: Future[Message]
    lane: Lane
    ticket: Ticket = field(init=False)  # while it runs
    quick_until: float = math.inf
    cpu_s: float = 0.0  # its thread's CPU time at its last pause


class ReadWorkers:
    def __init__(self, role: str, budget_bytes: int) -> None:
        self._role = role
        self._queues = {
            lane: FairQueue(lane.name, lane.share * budget_bytes, lane.workers, lane.max_waiting)
            for lane in _LANES
        }
        self._pool = ThreadPoolExecutor(sum(lane.workers for lane in _LANES), f"{role}-read")
        self._thread = threading.local()
        self._long: dict[_Job, ReadClient] = {}  # the running reads that have used up a slice
        self._closed = False

    def submit(
        self, answer: Callable[[], Message], lane: Lane, client: ReadClient, nbytes: int, work: float
    ) -> Future[Message]:
        """Call `answer` on a worker in its turn. `nbytes` and `work` are as in `Ticket`.

        The future fails with `Busy` if the read is refused. Whoever completes it early drops the read.
        """
        job = _Job(answer, Future(), lane)
        self._enqueue(job, client, nbytes, work)
        return job.reply

    def _enqueue(self, job: _Job, client: ReadClient, nbytes: int, work: float) -> None:
        queue = self._queues[job.lane]
        ticket = Ticket(client, nbytes, work, partial(self._start, job), partial(fail, job.reply))
        queue.enter(ticket, time.monotonic())
        weak = weakref.ref(ticket)  # a cycle would keep the reply in memory until the next collection
        job.reply.add_done_callback(lambda _: (waiting := weak()) and queue.withdraw(waiting))

    def _start(self, job: _Job, ticket: Ticket) -> None:
        job.ticket = ticket
        with suppress(RuntimeError):  # the pool has been shut down
            self._pool.submit(self._run, job)

    def _run(self, job: _Job) -> None:
        self._thread.job, job.quick_until = job, time.monotonic() + QUICK_S
        job.cpu_s = time.thread_time()
        if job.lane is ANALYSES and job.ticket.work >= self._queues[LONG_ANALYSES].typical_waiting_work() / 2:
            job.quick_until = -math.inf  # it is like those that were too slow, so trying would waste time
        try:
            self.check()
            reply = job.answer()
            with suppress(InvalidStateError):
                job.reply.set_result(reply)
        except _TooSlow:
            pass
        except Exception as error:
            fail(job.reply, error)
        self._long.pop(job, None)
        ticket, self._thread.job = job.ticket, None
        self._queues[job.lane].leave(ticket)
        del job.ticket  # it refers to the job
        if not job.reply.done() and job.lane.slower:
            job.lane = job.lane.slower
            self._enqueue(job, ticket.client, ticket.nbytes, ticket.work)

    def check(self) -> None:
        """Raise if the calling thread's read must end here. Long work calls it often."""
        if self._closed:
            raise Unavailable(f"the {self._role} stopped before it had answered")
        job: _Job | None = getattr(self._thread, "job", None)
        if job is None:
            return
        if job.reply.done():
            raise Unavailable("nobody waits for this read any more")
        now, queue, slower = time.monotonic(), self._queues[job.lane], job.lane.slower
        queue.expire(now)
        if slower and now > job.quick_until:
            moved = replace(job.ticket, start=_do_nothing, refuse=_do_nothing)
            if not self._queues[slower].start_at_once(moved):
                raise _TooSlow
            queue.leave(job.ticket)
            job.lane, job.ticket = slower, moved
        if not job.lane.slower:
            self._share_cpu(job)

    def _share_cpu(self, job: _Job) -> None:
        """Keep several clients' long reads to one core in all, so that the actors' threads get the GIL."""
        if (used_s := time.thread_time() - job.cpu_s) > _SLICE_S:
            self._long[job] = job.ticket.client
            clients = list(self._long.values())
            if len(set(clients)) > 1:
                time.sleep(used_s * (len(clients) - 1))
            job.cpu_s = time.thread_time()

    def close(self) -> None:
        self._closed = True
        self._pool.shutdown(wait=False, cancel_futures=True)


def _do_nothing(*_: object) -> None:
    pass
