"""UDPS DATA in counter order: reordering, repeats, losses, missing fragments and restarts."""

from collections import Counter, deque
from typing import NamedTuple

import numpy as np

from ...formats.udps import COUNTER_MODULUS
from ...signals.arrays import Array, Ints
from ...signals.clock import differences
from ...signals.timeaxis import SECOND_NS
from .arena import NOTHING
from .pieces import NO_PIECES, Messages, Pieces
from .stream import REORDER_WAIT_NS, plausible_jump

PARTIAL_LIFE_NS = SECOND_NS
MAX_HELD_BYTES = 64 << 20
_MEMORY_NS = 10 * SECOND_NS
_MEMORY_MESSAGES = 1 << 20
_MEMORY_FLUSHES = 16  # are remembered however old
_BEFORE_FIRST = 16  # how far before the first message received another may be late
_BEFORE_LAYOUT = 1 << 16


def distance(counter: int, origin: int) -> int:
    """From `origin` to `counter`, the shorter way round."""
    return (counter - origin + COUNTER_MODULUS // 2) % COUNTER_MODULUS - COUNTER_MODULUS // 2


def distances(counters: Ints, origin: int) -> Ints:
    return (counters - origin).astype(np.int32).astype(np.int64)


class Released(NamedTuple):
    messages: Messages
    missing: Ints | None  # how many were given up before each message, and then after the last


class _Memory:
    """The `hrt` of the messages released lately, which tells a repeat from a restarted source."""

    def __init__(self) -> None:
        self._flushes: deque[tuple[int, Ints, Ints]] = deque()
        self._count = 0

    def add(self, positions: Ints, hrt: Ints, now_ns: int) -> None:
        flushes = self._flushes
        flushes.append((now_ns, positions.copy(), hrt.copy()))
        self._count += len(positions)
        while len(flushes) > _MEMORY_FLUSHES and (
            self._count > _MEMORY_MESSAGES or abs(now_ns - flushes[0][0]) > _MEMORY_NS
        ):
            self._count -= len(flushes.popleft()[1])

    def recall(self, old: Pieces) -> tuple[Array, Array]:
        """Which of these fragments are repeats, and which belong to messages that were given up."""
        earliest, flushes = int(old.position.min()), []
        for flush in reversed(self._flushes):
            flushes.insert(0, flush)
            if flush[1][0] <= earliest:
                break
        if not flushes:
            return np.zeros(len(old), bool), np.ones(len(old), bool)
        positions, hrt = (np.concatenate([flush[column] for flush in flushes]) for column in (1, 2))
        found = positions.searchsorted(old.position)
        after = np.minimum(found, len(positions) - 1)
        seen, has_hrt = positions[after] == old.position, old.fragment == 0
        newer_than_all = has_hrt & (found < len(positions)) & (old.hrt > np.maximum(hrt[after], hrt[-1]))
        just_started = np.abs(old.arrival_ns - flushes[0][0]) < SECOND_NS
        in_gap = (found > 0) | (just_started & (positions[0] - old.position <= _BEFORE_FIRST))
        return seen & (~has_hrt | (hrt[after] == old.hrt)), ~seen & in_gap & ~newer_than_all


class Sequencer:
    """One run of a source's counter. A position is a counter with its wraps undone."""

    def __init__(self, tally: Counter[str], layout_counter: int | None) -> None:
        self.held = NO_PIECES  # in order, and each once
        self.next: int | None = None  # the position to release next; None until the first is known
        self.top: int | None = None  # the highest position that came
        self.layout_counter = layout_counter  # DATA from before this is of another layout
        self.outdated = False  # such DATA came, and nothing else explains it
        self._tally = tally
        self._memory = _Memory()
        self._top_ns = 0
        self._refused = 0  # in a row
        self._refusing_since_ns = 0

    def position(self, counter: int) -> int:
        return counter if self.top is None else self.top + distance(counter, self.top)

    def reaches(self, position: int, now_ns: int) -> bool:
        """Whether this run can have got that far."""
        return self.top is None or position - self.top <= plausible_jump(now_ns - self._top_ns)

    def add(self, pieces: Pieces) -> Pieces:
        """Take fragments in order of arrival. Those from a restart of the source on are handed back."""
        origin = pieces.position.item(0) if self.top is None else self.top
        np.add(distances(pieces.position, origin), origin, out=pieces.position)
        keys = pieces.keys(origin)
        in_order = pieces.position.item(0) > origin and not np.count_nonzero(keys[1:] <= keys[:-1])
        top, now_ns = pieces.position.item(-1), pieces.arrival_ns.item(-1)
        if in_order and self.next is not None and origin + 1 >= self.next and self.reaches(top, now_ns):
            self.held = self.held.then(pieces)
            self.top, self._top_ns, self._refused = top, now_ns, 0
            return NO_PIECES
        return self._add_disordered(pieces, origin)

    def _add_disordered(self, pieces: Pieces, origin: int) -> Pieces:
        repeated, late, restarted = self._judge_old(pieces)
        if self.top is not None:
            restarted |= pieces.position > origin + plausible_jump(pieces.arrival_ns.item(-1) - self._top_ns)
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
            self.top = max(
                self.held.position.item(-1), self.held.position.item(0) if self.top is None else origin
            )
            self._top_ns, self._refused = pieces.arrival_ns.item(-1), 0
            if self.next is None and self.held.position.item(0) % COUNTER_MODULUS == self.layout_counter:
                self.next = self.held.position.item(0)
            return NO_PIECES
        return self._refuse(pieces)

    def _judge_old(self, pieces: Pieces) -> tuple[Array, Array, Array]:
        """Of fragments from before the next position: the repeated, the late, and those of a new run."""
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
            repeated[old], late[old] = self._memory.recall(suspects)
            outdated &= ~(repeated[old] | late[old])
            late[old] |= outdated
            restarted[old] = ~(repeated[old] | late[old])
        self.outdated |= bool(outdated.any())
        return repeated, late, restarted

    def _add_until(self, pieces: Pieces, restart: int) -> Pieces:
        while (
            restart
            and pieces.position[restart - 1] == pieces.position[restart]
            and pieces.fragment[restart - 1]
        ):
            restart -= 1  # a fragment that overtook the one with the hrt
        rest = self.add(pieces.cut(0, restart)) if restart else NO_PIECES
        return rest.then(pieces.cut(restart, len(pieces)))

    def _count(self, pieces: Pieces, repeated: Array, late: Array, origin: int) -> None:
        first = pieces.fragment == 0
        overtaken = pieces.position < np.maximum.accumulate(np.maximum(pieces.position, origin))
        self._tally["reordered_packets"] += int(np.count_nonzero(first & overtaken & ~(repeated | late)))
        self._tally["repeated_packets"] += int(np.count_nonzero(first & repeated))
        self._tally["late_packets"] += len(set(pieces.position[late].tolist()))

    def _refuse(self, pieces: Pieces) -> Pieces:
        """A source that sends nothing but the past, on and on, has restarted with the same `hrt`."""
        now_ns = pieces.arrival_ns.item(-1)
        if not self._refused:
            self._refusing_since_ns = now_ns
        self._refused += 1
        if self._refused < 8 or abs(now_ns - self._refusing_since_ns) < SECOND_NS:
            return NO_PIECES
        self.layout_counter = None
        return pieces.cut(len(pieces) - 1, len(pieces))

    def forget(self) -> None:
        """Take the next counter that falls back for a restart."""
        self._memory = _Memory()
        if self.next is not None:
            self._memory.add(np.array([self.next]), np.zeros(1, np.int64), 0)

    def release(self, now_ns: int, *, skip_to: int | None = None, stop_at: int | None = None) -> Released:
        """The messages whose turn it is, up to `stop_at`. None before `skip_to` is waited for."""
        held = self.held
        whole = held.whole_messages()
        positions = whole.position
        if len(positions) and positions.item(0) == self.next and whole.pieces is held and stop_at is None:
            stop = positions.item(-1) + 1
            if stop - positions.item(0) == len(positions):
                self._advance(whole, NO_PIECES, stop, now_ns)
                return Released(whole, None)
        stop = self._stop(whole, now_ns, skip_to)
        if stop is None:
            return Released(NO_PIECES.whole_messages(), None)
        stop = stop if stop_at is None else min(stop, stop_at)
        whole = whole.first(int(positions.searchsorted(stop)))
        rest = held.cut(int(held.position.searchsorted(stop)), len(held))
        if self.next is None and not len(whole.position):  # the hub joined in the middle of a message
            self.held = rest
            return Released(whole, None)
        start = whole.position.item(0) if self.next is None else self.next
        stop = max(stop, start)
        missing = differences(np.append(whole.position, stop), start - 1) - 1
        self._advance(whole, rest, stop, now_ns)
        return Released(whole, missing if missing.any() else None)

    def _advance(self, released: Messages, rest: Pieces, stop: int, now_ns: int) -> None:
        self.held, self.next = rest, stop
        if len(released.position):
            self._memory.add(released.position, released.hrt, now_ns)

    def _stop(self, whole: Messages, now_ns: int, skip_to: int | None) -> int | None:
        """The first position that is still worth waiting for; None while the run's start is."""
        held = self.held
        overdue = whole.position[np.abs(now_ns - whole.arrival_ns) > REORDER_WAIT_NS]
        expired = NOTHING
        if whole.pieces is not held:
            too_much = held.size[::-1].cumsum()[::-1] > MAX_HELD_BYTES
            expired = held.position[too_much | (np.abs(now_ns - held.arrival_ns) > PARTIAL_LIFE_NS)]
        bounds = [bound for bound in (self.next, skip_to) if bound is not None]
        bounds += overdue[-1:].tolist() + (expired[-1:] + 1).tolist()
        if not bounds:
            return None
        start = max(bounds)
        following = whole.position[whole.position.searchsorted(start) :]
        return start + int(np.count_nonzero(following - np.arange(len(following)) == start))
