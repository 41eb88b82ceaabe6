"""Finding and ordering a `UDPSender`'s rows among its datagrams, which have no header."""

from collections import Counter, deque

import numpy as np

from ...signals.arrays import Array, Ints
from ...signals.batch import NO_GAPS, UNKNOWN, Cause
from ...signals.counters import CounterStep, CounterWraps
from ...signals.ticks import as_int64, differences, ticks_to_ns
from ...signals.timeaxis import SECOND_NS
from .datagram_buffer import NO_INTS
from .source_stream import REORDER_WAIT_NS, FlushMode, plausible_jump
from .timeline import gaps_at, merge_gaps

_LEARN_WAIT_NS = SECOND_NS // 4  # the first rows wait this long for enough steps to learn from
_CYCLES_COMPARED = 4
_MOST_OVERTAKEN = 64  # rows; in a batch with a restart, a step further back is that restart
_PAUSE_RATIO = 4  # the pause between cycles must be this many times any pause within them


def as_integers(values: Array) -> Ints:
    return ticks_to_ns(values, SECOND_NS)


class CycleFinder:
    """Picks each cycle's row. Every writing GAM sends the datagram, and only the last has no stale value."""

    def __init__(self, datagrams_per_row: int, stamp_datagram: int) -> None:
        self._size = datagrams_per_row
        self._row_position = datagrams_per_row - 1 - stamp_datagram  # among the datagrams that share a stamp
        self._position = (self._row_position + 1) % self._size  # of the next datagram
        self._stamp: Array | None = None
        self._arrival_ns = NO_INTS

    def by_stamps(self, stamps: Array) -> Array:
        """Mark the rows, counting datagrams from each change of the stamp: the counter or time signal."""
        stamps = stamps.view(f"u{stamps.itemsize}")  # NaN would differ from itself
        changed = stamps != np.append(stamps[:1] if self._stamp is None else self._stamp, stamps[:-1])
        if self._stamp is None and changed.any():  # the hub may have started in the middle of a cycle
            self._position = -int(changed.argmax()) % self._size
        self._stamp = stamps[-1:]
        indices = np.arange(len(stamps))
        return self._rows(indices - np.maximum.accumulate(np.where(changed, indices, -self._position)))

    def by_pauses(self, arrival_ns: Ints) -> Array:
        """Mark the rows without a stamp: count datagrams, and realign on a regular pause between cycles."""
        compared = _CYCLES_COMPARED * self._size
        recent = self._arrival_ns = np.append(self._arrival_ns, arrival_ns)[-compared - 1 :]
        if len(recent) > compared:
            pauses = np.diff(recent).reshape(-1, self._size)
            longest = int(pauses[-1].argmax())
            if pauses[:, longest].min() > _PAUSE_RATIO * np.delete(pauses, longest, axis=1).max():
                self._position = (-longest - len(arrival_ns)) % self._size
        return self._rows(self._position + np.arange(len(arrival_ns)))

    def _rows(self, positions: Ints) -> Array:
        self._position = (int(positions[-1]) + 1) % self._size
        return positions % self._size == self._row_position


class RowOrder:
    """Puts rows in the order of their counter signal.

    The application sets that counter, and it may stand still or loop, so no row is dropped as a duplicate.
    """

    def __init__(self, totals: Counter[str], step: CounterStep, wraps: CounterWraps) -> None:
        self._totals = totals
        self._step = step
        self._wraps = wraps
        totals.update(missing_cycles=0, late_packets=0, reordered_packets=0)
        self._counter: int | None = None  # of the last row released, with its wraps undone
        self._arrival_ns = 0
        self._skipped: deque[tuple[int, int, int]] = deque(maxlen=64)  # (counter before, size, time) of gaps

    def arrange(
        self, counters: Array, readings_ns: Ints, arrival_ns: Ints, now_ns: int, mode: FlushMode
    ) -> tuple[Ints | slice, Ints, Array]:
        """Return the rows to release in order, those that must wait, and gaps.

        `readings_ns` are those of the time signal, or else the arrivals.
        """
        values, bits, is_first = as_integers(counters), 8 * counters.itemsize, self._counter is None
        before = values.item(0) if self._counter is None else as_int64(self._counter)
        steps = differences(values, before).astype(f"i{counters.itemsize}").astype(np.int64)
        known = steps[1:] if is_first else steps
        if not np.count_nonzero(known != self._step.size) and not self._wraps.may_hide_wrap(
            readings_ns, bits
        ):
            if len(known):
                self._step.confirm(len(known))
            self._wraps.released(readings_ns.item(-1), arrival_ns.item(-1), len(known) * self._step.size)
            self._counter, self._arrival_ns = before + len(known) * self._step.size, arrival_ns.item(-1)
            return slice(None), NO_INTS, NO_GAPS
        if (
            mode == FlushMode.NONE
            and abs(now_ns - arrival_ns.item(0)) < _LEARN_WAIT_NS
            and self._step.needs_more(known)
        ):
            return NO_INTS, np.arange(len(values)), NO_GAPS
        usual = self._step.size if self._step.is_known else int(known[known > 0].min(initial=2**62))
        positions = self._wraps.unwrap(steps, usual, readings_ns, arrival_ns, bits).cumsum()
        rows = self._without_late(positions, before, arrival_ns)
        positions = positions[rows]
        if is_first and len(rows) > 1 and 0 < -positions.min() < len(rows) * usual:  # the first rows swapped
            before, positions = as_int64(before + int(positions.min())), positions - positions.min()
        order = _order(positions + is_first, min(_MOST_OVERTAKEN * usual, 2**62))
        steps = differences(positions[order], 0)
        count = len(steps)
        if mode != FlushMode.ALL:
            size = int(steps[steps > 0].min(initial=usual))
            count = self._ready_count(steps, size, arrival_ns[rows[order]], now_ns)
        ready = rows[order[:count]]
        if not count:
            return ready, rows, NO_GAPS
        self._totals["reordered_packets"] += int(np.count_nonzero(ready < np.maximum.accumulate(ready)))
        gaps = self._gaps(before, steps[:count], arrival_ns[ready])
        regular = 0 if is_first or len(gaps) else int(steps[:count].sum())
        self._wraps.released(readings_ns.item(ready[-1]), arrival_ns.item(ready[-1]), regular)
        self._counter, self._arrival_ns = (
            before + positions.item(order[count - 1]),
            arrival_ns.item(ready[-1]),
        )
        return ready, np.sort(rows[order[count:]]), gaps

    def _without_late(self, positions: Ints, before: int, arrival_ns: Ints) -> Ints:
        """The indices of the rows, except those whose gap has been published already."""
        old = (positions < 0).nonzero()[0]
        if not len(old) or not self._skipped:
            return np.arange(len(positions))
        starts, sizes, when_ns = np.array(self._skipped).T[:, :, None]
        into = positions[old] + before - starts
        late = ((into > 0) & (into <= sizes) & (np.abs(arrival_ns[old] - when_ns) < SECOND_NS)).any(axis=0)
        self._totals["late_packets"] += int(np.count_nonzero(late))
        return np.delete(np.arange(len(positions)), old[late])

    def _ready_count(self, steps: Ints, size: int, arrival_ns: Ints, now_ns: int) -> int:
        """How many rows come before the first jump that a delayed row may still fill."""
        jumps = (steps > size).nonzero()[0]
        overdue = (np.abs(now_ns - arrival_ns) > REORDER_WAIT_NS).nonzero()[0]
        jumps = jumps[jumps > overdue.max(initial=-1)]
        return int(jumps[0]) if len(jumps) else len(steps)

    def _gaps(self, before: int, steps: Ints, arrival_ns: Ints) -> Array:
        most = min(plausible_jump(arrival_ns.item(-1) - self._arrival_ns) * self._step.size, 2**62)
        restarted = (steps < 0) | (steps > most)
        self._step.learn(steps[~restarted])
        size = self._step.size
        restarts, jumps = restarted.nonzero()[0], ((steps > size) & ~restarted).nonzero()[0]
        missing = (steps[jumps] - 1) // size
        self._totals["restarts"] += len(restarts)
        self._totals["missing_cycles"] += int(missing.sum())
        newest = jumps[-64:]
        skipped = np.array([(steps.cumsum() - steps)[newest] + before, steps[newest] - 1, arrival_ns[newest]])
        self._skipped.extend(map(tuple, skipped.T.tolist()))
        if len(restarts):
            self._skipped.clear()
            self._step.forget()
        return merge_gaps(
            gaps_at(jumps, Cause.SKIPPED, rows=missing, messages=missing),
            gaps_at(restarts, Cause.SOURCE_RESTART, rows=UNKNOWN, messages=UNKNOWN),
        )


def _order(positions: Ints, restart_step: int) -> Ints:
    """Sorted order, or else sorted between the steps back of over `restart_step`, or else arrival order."""
    if (order := _sorted_order(positions)) is None:
        steps = differences(positions, 0)
        order = _sorted_order(np.where(steps < -restart_step, restart_step, steps).cumsum())
    return np.arange(len(positions)) if order is None else order


def _sorted_order(positions: Ints) -> Ints | None:
    """None unless every row that steps back fills a hole."""
    order = positions.argsort(kind="stable")
    fell_back = (positions < np.maximum.accumulate(np.maximum(positions, 0)))[order]
    taken = differences(np.maximum(positions[order], 0), 0) == 0
    return None if (fell_back & taken).any() else order
