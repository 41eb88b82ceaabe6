"""Putting UDPS DATA in counter order, through reordering, duplicates, losses and restarts."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ...formats.datagrams.udps import COUNTER_MODULUS
from ...signals.arrays import Array, Ints
from ...signals.ticks import differences
from ...signals.timeaxis import SECOND_NS
from .fragments import NO_FRAGMENTS, Fragments, WholeMessages, distance, distances, occurrences
from .seen_messages import CountedMessages, SeenMessages
from .source_stream import REORDER_WAIT_NS, plausible_jump

FRAGMENT_TIMEOUT_NS = SECOND_NS
MAX_HELD_BYTES = 64 << 20
_BEFORE_LAYOUT = 1 << 16  # a first counter further than this before the CONFIG's has probably wrapped
_UNUSABLE_FLUSHES = 8


class Released(NamedTuple):
    messages: WholeMessages
    missing: Ints | None  # how many were lost before each message, and then after the last


class Sequencer:
    """Orders one run of a source's counter, up to a restart. A position is an unwrapped counter."""

    def __init__(self, totals: Counter[str], layout_counter: int | None) -> None:
        self.held = NO_FRAGMENTS  # waiting to be released; sorted, with no duplicates
        self.next: int | None = None  # the position to release next; None until the first is known
        self.highest: int | None = None  # the highest position received
        self.layout_counter = layout_counter  # DATA before this counter has an earlier layout
        self.outdated = False  # such DATA arrived, and was neither a duplicate nor late
        self.counted = CountedMessages()
        self._totals = totals
        self._seen = SeenMessages()
        self._highest_ns = 0
        self._unusable = 0  # consecutive flushes with no usable fragment
        self._unusable_since_ns = 0

    def position(self, counter: int) -> int:
        return counter if self.highest is None else self.highest + distance(counter, self.highest)

    def reaches(self, position: int, now_ns: int) -> bool:
        """Whether this run can plausibly have reached that position by `now_ns`."""
        return self.highest is None or position - self.highest <= plausible_jump(now_ns - self._highest_ns)

    def add(self, fragments: Fragments) -> Fragments:
        """Add fragments in order of arrival. If the source restarted, return those from the restart on."""
        origin = fragments.position.item(0) if self.highest is None else self.highest
        np.add(distances(fragments.position, origin), origin, out=fragments.position)
        keys = fragments.keys(origin)
        in_order = fragments.position.item(0) > origin and not np.count_nonzero(keys[1:] <= keys[:-1])
        highest, now_ns = fragments.position.item(-1), fragments.arrival_ns.item(-1)
        if in_order and self.next is not None and origin + 1 >= self.next and self.reaches(highest, now_ns):
            self.held = self.held.concat(fragments)
            self.highest, self._highest_ns, self._unusable = highest, now_ns, 0
            return NO_FRAGMENTS
        return self._add_out_of_order(fragments, origin)

    def _add_out_of_order(self, fragments: Fragments, origin: int) -> Fragments:
        repeated, late, restarted = self._classify(fragments)
        usable = (~(repeated | late | restarted)).nonzero()[0]
        merged = self.held.concat(fragments.take(usable))
        keys = merged.keys(origin)
        order = keys.argsort(kind="stable")
        duplicates = (np.diff(keys[order]) == 0).nonzero()[0]
        originals, copies = order[duplicates], order[duplicates + 1]
        differs = (merged.index[copies] == 0) & (merged.hrt[copies] != merged.hrt[originals])
        repeated[usable[copies - len(self.held)]] = True
        restarted[usable[copies[differs] - len(self.held)]] = True
        if restarted.any():
            return self._add_until(fragments, int(restarted.argmax()))
        self._count(fragments, repeated, late, origin)
        if len(usable) > len(duplicates):
            self.held = merged.take(np.delete(order, duplicates + 1))
            newest = self.held.position.item(-1)
            self.highest = newest if self.highest is None else max(self.highest, newest)
            self._highest_ns, self._unusable = fragments.arrival_ns.item(-1), 0
            if self.next is None and self.held.position.item(0) % COUNTER_MODULUS == self.layout_counter:
                self.next = self.held.position.item(0)
            return NO_FRAGMENTS
        return self._on_unusable(fragments)

    def _classify(self, fragments: Fragments) -> tuple[Array, Array, Array]:
        """Mark the fragments that this run cannot use: duplicates, late ones, and those of a new run."""
        repeated, late, restarted = self._classify_old(fragments)
        if self.highest is not None:
            elapsed_ns = fragments.arrival_ns.item(-1) - self._highest_ns
            restarted |= fragments.position > self.highest + plausible_jump(elapsed_ns)
        if restarted.any():  # a single fragment is too little evidence of a restart
            alone = occurrences(fragments.position, np.sort(fragments.position)) == 1
            late |= restarted & alone & (fragments.total > 1)
        return repeated, late, restarted & ~late

    def _classify_old(self, fragments: Fragments) -> tuple[Array, Array, Array]:
        """As `_classify`, for the fragments before the next position."""
        repeated, late, restarted = np.zeros((3, len(fragments)), bool)
        old = np.arange(len(late)) if self.next is None else np.flatnonzero(fragments.position < self.next)
        if not len(old):
            return repeated, late, restarted
        candidates = fragments.take(old)
        outdated = np.zeros(len(old), bool)
        if self.layout_counter is not None:
            ahead = distances(candidates.position, self.layout_counter)
            outdated = (ahead < 0) & ((ahead >= -_BEFORE_LAYOUT) | (self.next is not None))
        if self.next is None:
            late[old] = outdated
        else:
            repeated[old], late[old] = self._seen.classify(candidates)
            outdated &= ~(repeated[old] | late[old])
            late[old] |= outdated
            restarted[old] = ~(repeated[old] | late[old])
        self.outdated |= bool(outdated.any())
        return repeated, late, restarted

    def _add_until(self, fragments: Fragments, restart: int) -> Fragments:
        position = fragments.position[restart]
        while restart and fragments.position[restart - 1] == position and fragments.index[restart - 1]:
            restart -= 1  # a fragment that overtook the one with the hrt
        rest = self.add(fragments.cut(0, restart)) if restart else NO_FRAGMENTS
        return rest.concat(fragments.cut(restart, len(fragments)))

    def _count(self, fragments: Fragments, repeated: Array, late: Array, origin: int) -> None:
        first = fragments.index == 0
        overtaken = fragments.position < np.maximum.accumulate(np.maximum(fragments.position, origin))
        self._totals["reordered_packets"] += int(np.count_nonzero(first & overtaken & ~(repeated | late)))
        self._totals["repeated_packets"] += int(np.count_nonzero(first & repeated))
        self._totals["late_packets"] += len(set(fragments.position[late].tolist()))

    def _on_unusable(self, fragments: Fragments) -> Fragments:
        """A source that keeps sending only old messages has restarted with the same `hrt` values."""
        now_ns = fragments.arrival_ns.item(-1)
        if not self._unusable:
            self._unusable_since_ns = now_ns
        self._unusable += 1
        if self._unusable < _UNUSABLE_FLUSHES or abs(now_ns - self._unusable_since_ns) < SECOND_NS:
            return NO_FRAGMENTS
        self.layout_counter = None
        return fragments.cut(len(fragments) - 1, len(fragments))

    def forget(self) -> None:
        """Forget the released messages, so that the next counter that steps back counts as a restart."""
        self._seen = SeenMessages()

    def release(self, now_ns: int, *, force: bool = False, stop_at: int | None = None) -> Released:
        """Release the messages that are next in order, up to `stop_at`. With `force`, wait for none."""
        held = self.held
        whole = held.whole_messages()
        positions = whole.position
        if len(positions) and positions.item(0) == self.next and whole.fragments is held and stop_at is None:
            stop = positions.item(-1) + 1
            if stop - positions.item(0) == len(positions):
                self._advance(whole, NO_FRAGMENTS, stop, now_ns)
                return Released(whole, None)
        stop = stop_at if force and stop_at is not None else self._release_limit(whole, now_ns, force)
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
        self._totals["lost_packets"] += lost - self.counted.take(start, stop, whole.position)
        return Released(whole, differences(np.append(whole.position, stop), start - 1) - 1)

    def _advance(self, released: WholeMessages, rest: Fragments, stop: int, now_ns: int) -> None:
        self.held, self.next = rest, stop
        if len(released.position):
            self._seen.add(released.position, released.hrt, now_ns)

    def _release_limit(self, whole: WholeMessages, now_ns: int, force: bool) -> int | None:
        """The first position that is still worth waiting for; None while the run's start is unknown."""
        overdue = whole.position[force | (np.abs(now_ns - whole.arrival_ns) > REORDER_WAIT_NS)]
        start = overdue.item(-1) if len(overdue) else self.next
        if start is None:
            return None
        following = whole.position[whole.position.searchsorted(start) :]
        return start + int(np.count_nonzero(following - np.arange(len(following)) == start))

    def expire(self, now_ns: int, *, force: bool = False) -> None:
        """Drop the incomplete messages that are too old or exceed `MAX_HELD_BYTES`.

        The next position does not move, so that stray fragments cannot make the real messages late.
        """
        held = self.held
        if not np.count_nonzero(held.total > 1):
            return
        expired = force | (np.abs(now_ns - held.arrival_ns) > FRAGMENT_TIMEOUT_NS)
        if held.size.sum() > MAX_HELD_BYTES:
            newest_first = held.arrival_ns.argsort()[::-1]
            expired[newest_first] |= held.size[newest_first].cumsum() > MAX_HELD_BYTES
        if not expired.any():
            return
        self.held = held.take((occurrences(held.position, held.position[expired]) == 0).nonzero()[0])
        released = None if self.next is None else self.next - 1
        self.highest = self.held.position.item(-1) if len(self.held) else released
        if self.next is not None:  # otherwise the hub joined in the middle of a message
            self._totals["lost_packets"] += self.counted.add(held.position[expired])
