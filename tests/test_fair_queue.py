"""The order, the bounds and the refusals of the read queues, and what an actor's workers do with them."""

import contextlib
import threading
from concurrent.futures import Future

import pytest
from harness import PATIENCE_S, wait_until

from streamhub.bus.awaited_reads import SILENCE_S, AwaitedReads, fail
from streamhub.bus.errors import Busy
from streamhub.bus.fair_queue import MAX_WAIT_S, MAX_WAITING, FairQueue, Ticket
from streamhub.bus.messages.base import Ok
from streamhub.bus.messages.reads import ReadClient
from streamhub.bus.read_workers import ANALYSES, LARGE, SMALL, ReadWorkers


class Reads:
    """A queue of 100 bytes. `started` and `refused` have the connections' names, in order."""

    def __init__(self, slots=1, max_waiting=MAX_WAITING):
        self.queue = FairQueue("reads", 100, slots, max_waiting)
        self.running, self.started, self.refused = [], [], []

    def add(self, name, size=10, host="lab", patient=False, now=0):
        def start(ticket):
            self.running.append(ticket)
            self.started.append(name)

        client = ReadClient(host, name, patient)
        ticket = Ticket(client, size, size, start, lambda _: self.refused.append(name))
        self.queue.enter(ticket, now)
        return ticket

    def finish(self, count=10_000):
        while self.running and (count := count - 1) >= 0:
            self.queue.leave(self.running.pop(0))


def test_running_reads_stay_within_the_budget_and_an_oversized_one_runs_alone():
    reads = Reads(slots=9)
    first = reads.add("a", 60)
    reads.add("b", 60)
    reads.add("c", 500)
    assert reads.started == ["a"]
    reads.queue.shrink(first, 40)
    reads.finish(1)
    assert reads.started == ["a", "b"]
    reads.finish(1)
    reads.add("d", 1)
    assert reads.started == ["a", "b", "c"]


def test_connections_take_turns_however_many_reads_each_has():
    reads = Reads()
    for name in "a" * 20 + "b":
        reads.add(name)
    reads.finish()
    assert reads.started.index("b") <= 3


def test_a_host_gains_nothing_from_many_connections():
    reads = Reads()
    for number in range(50):
        reads.add(f"greedy{number}")
    for _ in range(5):
        reads.add("other", host="office")
    reads.finish(12)
    assert reads.started.count("other") == 5


def test_a_small_read_overtakes_large_ones_but_does_not_starve_them():
    reads = Reads()
    for name in "abcd":
        reads.add(name, 100)
    reads.add("small", 1)
    reads.finish(1)
    assert reads.started == ["a", "small"]
    for _ in range(1000):
        reads.add("small", 1)
        reads.finish(1)
    assert set("abcd") <= set(reads.started)


def test_a_full_queue_refuses_the_read_that_would_come_last_and_never_a_patient_one():
    reads = Reads(max_waiting=2)
    for name in "abcd":
        reads.add(name, 100)
    reads.add("script", 100, patient=True)
    reads.add("small", 1)
    assert reads.refused == ["d", "c"]
    reads.queue.expire(MAX_WAIT_S + 1)
    reads.finish()
    assert (sorted(reads.refused), reads.started) == (["b", "c", "d", "small"], ["a", "script"])


def test_a_client_that_is_alone_is_not_refused():
    reads = Reads(max_waiting=2)
    for _ in range(9):
        reads.add("a", 100)
    reads.queue.expire(100 * MAX_WAIT_S)
    reads.finish()
    assert (len(reads.started), reads.refused) == (9, [])


def test_reads_are_dropped_when_their_peer_disowns_them_or_falls_silent():
    awaited, replies = AwaitedReads(), [Future() for _ in range(3)]
    for envelope, reply in zip(([b"a", b"1"], [b"a", b"2"], [b"b", b"1"]), replies, strict=True):
        awaited.add(envelope, reply, 0)
    awaited.keep_only(b"a", {b"2"}, 3)
    assert [reply.done() for reply in replies] == [True, False, False]
    awaited.expire(SILENCE_S + 1)
    assert [reply.done() for reply in replies] == [True, False, True]


@pytest.fixture
def workers():
    with contextlib.closing(ReadWorkers("store", 1000)) as workers:
        yield workers


def submit(workers, lane, name, until, began):
    """Submit a read that goes on until an event is set."""

    def answer():
        began.append(name)
        while not until.wait(0.005):
            workers.check()
        return Ok()

    return workers.submit(answer, lane, ReadClient("lab", name), 1, 100)


@pytest.mark.parametrize("lane", [SMALL, ANALYSES], ids=lambda lane: lane.name)
def test_slow_reads_give_way_to_quick_ones_and_to_pages_and_still_finish(workers, lane):
    release, began = threading.Event(), []
    slow = [submit(workers, lane, f"slow{number}", release, began) for number in range(3)]
    wait_until(lambda: len(set(began)) == 3)
    for other in (lane, LARGE):
        assert workers.submit(Ok, other, ReadClient(), 1, 1).result(PATIENCE_S) == Ok()
    assert not any(each.done() for each in slow)
    release.set()
    assert [each.result(PATIENCE_S) for each in slow] == [Ok()] * 3


def test_a_dropped_read_frees_its_worker_or_never_starts(workers):
    never, began = threading.Event(), []
    reads = [submit(workers, LARGE, name, never, began) for name in "abc"]
    wait_until(lambda: len(began) == 2)
    for read in reversed(reads):
        fail(read, Busy("dropped"))
    assert workers.submit(Ok, LARGE, ReadClient(), 1, 1).result(PATIENCE_S) == Ok()
    assert sorted(began) == ["a", "b"]


def test_a_slow_reply_crowds_a_queue_only_if_it_takes_half_or_leaves_too_little_for_a_waiting_read():
    queue = FairQueue("reads", 100, slots=10)

    def enter(name, nbytes):
        ticket = Ticket(ReadClient("host", name), nbytes, nbytes, lambda _: None, lambda _: None)
        queue.enter(ticket, 0)
        return ticket

    small, large, _ = enter("small", 10), enter("large", 60), enter("waiting", 70)
    assert not queue.is_crowded_by([small])
    assert queue.is_crowded_by([large])
    enter("largest", 95)
    assert queue.is_crowded_by([small])
