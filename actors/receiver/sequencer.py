"""UDPS DATA in counter order: reordering, repeats, losses, missing fragments and restarts."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ...formats.datagrams.udps import COUNTER_MODULUS
from ...signals.arrays import Array, Ints
from ...signals.clock import differences
from ...signals.timeaxis import SECOND_NS
from .fragments import NO_FRAGMENTS, Fragments, WholeMessages, distance, distances, occurrences
from .seen_messages import CountedMessages, SeenMessages
from .source_stream import REORDER_WAIT_NS, plausible_jump

PARTIAL_LIFE_NS = SECOND_NS
MAX_HELD_BYTES = 64 << 20
_BEFORE_LAYOUT = 1 << 16  # further back than this, a first counter has more likely gone all the way round
_STUBBORN_FLUSHES = 8


class Released(NamedTuple):
    messages: WholeMessages
    missing: Ints | None  # how many were given up before each message, and then after the last


class Sequencer:
    """One run of a source's counter. A position is a counter with its wraps undone."""

    def __init__(self, tally: Counter[str], layout_counter: int | None) -> None:
        self.held = NO_FRAGMENTS  # in order, and each once
        self.next: int | None = None  # the position to release next; None until the first is known
        self.top: int | None = None  # the highest position that came
        self.layout_counter = layout_counter  # DATA from before this is of another layout
        self.outdated = False  # such DATA came, and nothing else explains it
        self.counted = CountedMessages()
        self._tally = tally
        self._seen = SeenMessages()
        self._top_ns = 0
        self._refused = 0  # in a row
        self._refusing_since_ns = 0

    def position(self, counter: int) -> int:
        return counter if self.top is None else self.top + distance(counter, self.top)

    def reaches(self, position: int, now_ns: int) -> bool:
        """Whether this run can have got that far."""
        return self.top is None or position - self.top <= plausible_jump(now_ns - self._top_ns)

    def add(self, pieces: Fragments) -> Fragments:
        """Take fragments in order of arrival. Those from a restart of the source on are handed back."""
        origin = pieces.position.item(0) if self.top is None else self.top
        np.add(distances(pieces.position, origin), origin, out=pieces.position)
        keys = pieces.keys(origin)
        in_order = pieces.position.item(0) > origin and not np.count_nonzero(keys[1:] <= keys[:-1])
        top, now_ns = pieces.position.item(-1), pieces.arrival_ns.item(-1)
        if in_order and self.next is not None and origin + 1 >= self.next and self.reaches(top, now_ns):
            self.held = self.held.then(pieces)
            self.top, self._top_ns, self._refused = top, now_ns, 0
            return NO_FRAGMENTS
        return self._add_disordered(pieces, origin)

    def _add_disordered(self, pieces: Fragments, origin: int) -> Fragments:
        repeated, late, restarted = self._judge(pieces)
        usable = (~(repeated | late | restarted)).nonzero()[0]
        merged = self.held.then(pieces.take(usable))
        keys = merged.keys(origin)
        order = keys.argsort(kind="stable")
        twins = (np.diff(keys[order]) == 0).nonzero()[0]
        originals, copies = order[twins], order[twins + 1]
        differs = (merged.fragment[copies] == 0) & (merged.hrt[copies] != merged.hrt[originals])
        repeated[usable[copies - len(self.held)]] = True
        restarted[usable[copies[differs] - len(self.held)]] = True
        if restarted.any():
            return self._add_until(pieces, int(restarted.argmax()))
        self._count(pieces, repeated, late, origin)
        if len(usable) > len(twins):
            self.held = merged.take(np.delete(order, twins + 1))
            newest = self.held.position.item(-1)
            self.top = newest if self.top is None else max(self.top, newest)
            self._top_ns, self._refused = pieces.arrival_ns.item(-1), 0
            if self.next is None and self.held.position.item(0) % COUNTER_MODULUS == self.layout_counter:
                self.next = self.held.position.item(0)
            return NO_FRAGMENTS
        return self._refuse(pieces)

    def _judge(self, pieces: Fragments) -> tuple[Array, Array, Array]:
        """The fragments that are of no use to this run: the repeated, the late, and those of a new run."""
        repeated, late, restarted = self._judge_old(pieces)
        if self.top is not None:
            elapsed_ns = pieces.arrival_ns.item(-1) - self._top_ns
            restarted |= pieces.position > self.top + plausible_jump(elapsed_ns)
        if restarted.any():  # one fragment alone is too little to end a run for
            alone = occurrences(pieces.position, np.sort(pieces.position)) == 1
            late |= restarted & alone & (pieces.fragments > 1)
        return repeated, late, restarted & ~late

    def _judge_old(self, pieces: Fragments) -> tuple[Array, Array, Array]:
        """The same, among those from before the next position."""
        repeated, late, restarted = np.zeros((3, len(pieces)), bool)
        old = np.arange(len(pieces)) if self.next is None else (pieces.position < self.next).nonzero()[0]
        if not len(old):
            return repeated, late, restarted
        suspects = pieces.take(old)
        outdated = np.zeros(len(old), bool)
        if self.layout_counter is not None:
            ahead = distances(suspects.position, self.layout_counter)
            outdated = (ahead < 0) & ((ahead >= -_BEFORE_LAYOUT) | (self.next is not None))
        if self.next is None:
            late[old] = outdated
        else:
            repeated[old], late[old] = self._seen.recall(suspects)
            outdated &= ~(repeated[old] | late[old])
            late[old] |= outdated
            restarted[old] = ~(repeated[old] | late[old])
        self.outdated |= bool(outdated.any())
        return repeated, late, restarted

    def _add_until(self, pieces: Fragments, restart: int) -> Fragments:
        position = pieces.position[restart]
        while restart and pieces.position[restart - 1] == position and pieces.fragment[restart - 1]:
            restart -= 1  # a fragment that overtook the one with the hrt
        rest = self.add(pieces.cut(0, restart)) if restart else NO_FRAGMENTS
        return rest.then(pieces.cut(restart, len(pieces)))

    def _count(self, pieces: Fragments, repeated: Array, late: Array, origin: int) -> None:
        first = pieces.fragment == 0
        overtaken = pieces.position < np.maximum.accumulate(np.maximum(pieces.position, origin))
        self._tally["reordered_packets"] += int(np.count_nonzero(first & overtaken & ~(repeated | late)))
        self._tally["repeated_packets"] += int(np.count_nonzero(first & repeated))
        self._tally["late_packets"] += len(set(pieces.position[late].tolist()))

    def _refuse(self, pieces: Fragments) -> Fragments:
        """A source that sends nothing but the past, on and on, has restarted with the same `hrt`."""
        now_ns = pieces.arrival_ns.item(-1)
        if not self._refused:
            self._refusing_since_ns = now_ns
        self._refused += 1
        if self._refused < _STUBBORN_FLUSHES or abs(now_ns - self._refusing_since_ns) < SECOND_NS:
            return NO_FRAGMENTS
        self.layout_counter = None
        return pieces.cut(len(pieces) - 1, len(pieces))

    def forget(self) -> None:
        """Take the next counter that falls back for a restart."""
        self._seen = SeenMessages()

    def release(self, now_ns: int, *, hurry: bool = False, stop_at: int | None = None) -> Released:
        """The messages whose turn it is, up to `stop_at`. In a `hurry` none is waited for."""
        held = self.held
        whole = held.whole_messages()
        positions = whole.position
        if len(positions) and positions.item(0) == self.next and whole.pieces is held and stop_at is None:
            stop = positions.item(-1) + 1
            if stop - positions.item(0) == len(positions):
                self._advance(whole, NO_FRAGMENTS, stop, now_ns)
                return Released(whole, None)
        stop = stop_at if hurry and stop_at is not None else self._stop(whole, now_ns, hurry)
        if stop is None:
            return Released(whole.first(0), None)
        stop = stop if stop_at is None else min(stop, stop_at)
        whole = whole.first(int(positions.searchsorted(stop)))
        rest = held.cut(int(held.position.searchsorted(stop)), len(held))
        if self.next is None and not len(whole.position):
            self.held = rest
            return Released(whole, None)
        start = whole.position.item(0) if self.next is None else self.next
        stop = max(stop, start)
        self._advance(whole, rest, stop, now_ns)
        if not (lost := stop - start - len(whole.position)):
            return Released(whole, None)
        self._tally["lost_packets"] += lost - self.counted.take(start, stop, whole.position)
        return Released(whole, differences(np.append(whole.position, stop), start - 1) - 1)

    def _advance(self, released: WholeMessages, rest: Fragments, stop: int, now_ns: int) -> None:
        self.held, self.next = rest, stop
        if len(released.position):
            self._seen.add(released.position, released.hrt, now_ns)

    def _stop(self, whole: WholeMessages, now_ns: int, hurry: bool) -> int | None:
        """The first position that is still worth waiting for; None while the run's start is."""
        overdue = whole.position[hurry | (np.abs(now_ns - whole.arrival_ns) > REORDER_WAIT_NS)]
        start = overdue.item(-1) if len(overdue) else self.next
        if start is None:
            return None
        following = whole.position[whole.position.searchsorted(start) :]
        return start + int(np.count_nonzero(following - np.arange(len(following)) == start))

    def expire(self, now_ns: int, *, hurry: bool = False) -> None:
        """Give up the partial messages that are too old or too many.

        The next position stays, so that stray fragments cannot make the real messages late.
        """
        held = self.held
        if not np.count_nonzero(held.fragments > 1):
            return
        expired = hurry | (np.abs(now_ns - held.arrival_ns) > PARTIAL_LIFE_NS)
        if held.size.sum() > MAX_HELD_BYTES:
            newest_first = held.arrival_ns.argsort()[::-1]
            expired[newest_first] |= held.size[newest_first].cumsum() > MAX_HELD_BYTES
        if not expired.any():
            return
        self.held = held.take((occurrences(held.position, held.position[expired]) == 0).nonzero()[0])
        released = None if self.next is None else self.next - 1
        self.top = self.held.position.item(-1) if len(self.held) else released
        if self.next is not None:  # otherwise the hub joined in the middle of a message
            self._tally["lost_packets"] += self.counted.add(held.position[expired])
