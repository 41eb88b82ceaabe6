"""Sending prepared datagrams at their times, for any number of sources, from one thread."""

import heapq
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from ..signals.arrays import Floats
from .batch_sender import BatchSender, Burst, cut_bursts
from .datagrams import DatagramTable

_TICK_S = 0.001  # no datagram waits longer than this to share a burst
_MIN_SLEEP_S = 0.0005  # waking more often would cost more than sending
_MAX_SLEEP_S = 0.05
_CATCH_UP = 2.0  # the speed-up after a stall; sending the whole backlog at once would overflow a hub's socket
_BACKLOG_S = 0.001  # but this much of it goes at once


class ScheduledDatagrams(NamedTuple):
    """A chunk to send. It is sent in full before the next is requested, so its memory can be reused."""

    datagrams: DatagramTable
    due_s: Floats  # of each datagram, from the start of play; never decreases


Stream = tuple[BatchSender, Iterable[ScheduledDatagrams]]


def play(streams: Sequence[Stream], stop: threading.Event | None = None) -> float:
    """Send until the streams end or `stop` is set. Returns how many seconds late the last burst was."""
    stop = stop or threading.Event()
    start_s = time.monotonic()
    now_s = planned_s = last_due_s = 0.0
    for due_s, sender, burst in heapq.merge(*map(_bursts, streams), key=itemgetter(0)):
        now_s = time.monotonic() - start_s
        planned_s = max(due_s, planned_s + (due_s - last_due_s) / _CATCH_UP, now_s - _BACKLOG_S)
        last_due_s = due_s
        while now_s < planned_s and not stop.is_set():
            time.sleep(min(max(planned_s - now_s, _MIN_SLEEP_S), _MAX_SLEEP_S))
            now_s = time.monotonic() - start_s
        if stop.is_set():
            break
        sender.send_burst(*burst)
    return now_s - last_due_s


def _bursts(stream: Stream) -> Iterator[tuple[float, BatchSender, Burst]]:
    sender, chunks = stream
    for datagrams, due_s in chunks:
        bursts, lasts = cut_bursts(datagrams, (due_s / _TICK_S + 0.5).astype(int))
        for at_s, burst in zip(due_s[lasts].tolist(), bursts, strict=True):
            yield at_s, sender, burst
