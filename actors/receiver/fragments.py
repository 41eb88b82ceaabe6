"""Tables of UDPS DATA fragments, and the complete messages among them."""

from typing import NamedTuple

import numpy as np

from ...formats.datagrams.gather import join_fragments
from ...formats.datagrams.udps import COUNTER_MODULUS, HEADER_BYTES, MAX_FRAGMENTS
from ...formats.datagrams.udps_data import read_hrt
from ...signals.arrays import Array, Ints
from .datagram_buffer import Datagrams


def distance(counter: int, origin: int) -> int:
    """The signed distance from `origin` to `counter`, allowing for the counter's wrap."""
    return (counter - origin + COUNTER_MODULUS // 2) % COUNTER_MODULUS - COUNTER_MODULUS // 2


def distances(counters: Ints, origin: int) -> Ints:
    return (counters - origin).astype(np.int32).astype(np.int64)


def occurrences(values: Ints, ascending: Ints) -> Ints:
    """How often each value occurs in `ascending`. `np.isin` would stall its first caller with an import."""
    return ascending.searchsorted(values, "right") - ascending.searchsorted(values)


class Fragments:
    """A table with a column for each DATA datagram. It is one array, so one call reorders every field."""

    def __init__(self, table: Ints) -> None:
        self._table = table
        self.position: Ints = table[0]  # the counter, which the sequencer unwraps
        self.index: Ints = table[1]  # within its message
        self.total: Ints = table[2]  # the number of fragments in its message
        self.offset: Ints = table[3]  # of the payload
        self.size: Ints = table[4]
        self.arrival_ns: Ints = table[5]
        self.hrt: Ints = table[6]  # meaningful in fragment 0

    @classmethod
    def of(cls, datagrams: Datagrams, headers: Array) -> "Fragments":
        payloads = datagrams.offsets + HEADER_BYTES
        numbers = headers["counter"], headers["fragment"], headers["fragments"], payloads, headers["size"]
        return cls(np.array([*numbers, datagrams.arrival_ns, read_hrt(datagrams.buffer, payloads)], np.int64))

    def __len__(self) -> int:
        return self._table.shape[1]

    def cut(self, start: int, stop: int) -> "Fragments":
        return self if stop - start == len(self) else Fragments(self._table[:, start:stop])

    def take(self, indices: Ints) -> "Fragments":
        return Fragments(self._table.take(indices, axis=1))

    def concat(self, later: "Fragments") -> "Fragments":
        if not len(self) or not len(later):
            return self if len(self) else later
        return Fragments(np.concatenate([self._table, later._table], axis=1))

    def keys(self, origin: int) -> Ints:
        """Sort keys: by message, then by index within the message."""
        return (self.position - origin) * (MAX_FRAGMENTS + 1) + self.index

    def whole_messages(self) -> "WholeMessages":
        """The messages that have all their fragments. The table must be sorted and have no duplicates."""
        if not np.count_nonzero(self.total != 1):
            return WholeMessages(self, None, self.position, self.arrival_ns, self.hrt)
        firsts = np.append(0, np.diff(self.position).nonzero()[0] + 1)
        counts = np.diff(np.append(firsts, len(self)))
        whole = np.logical_and.reduceat(self.total == counts.repeat(counts), firsts)
        if not whole.all():
            return self.take(whole.repeat(counts).nonzero()[0]).whole_messages()
        arrival_ns = np.maximum.reduceat(self.arrival_ns, firsts)
        return WholeMessages(self, firsts, self.position[firsts], arrival_ns, self.hrt[firsts])


NO_FRAGMENTS = Fragments(np.zeros((7, 0), np.int64))


class WholeMessages(NamedTuple):
    """Complete messages, in counter order."""

    fragments: Fragments
    firsts: Ints | None  # the index of each one's first fragment; None if none is fragmented
    position: Ints
    arrival_ns: Ints  # of the fragment that completed it
    hrt: Ints

    def first(self, count: int) -> "WholeMessages":
        if count == len(self.position):
            return self
        part = self.fragments.cut(0, count if self.firsts is None else int(self.firsts[count]))
        firsts = None if self.firsts is None else self.firsts[:count]
        return WholeMessages(part, firsts, self.position[:count], self.arrival_ns[:count], self.hrt[:count])

    def payloads(self, buffer: Array) -> tuple[Array, Ints, Ints, Ints]:
        """A buffer in which each payload is contiguous, and their offsets, sizes and fragment counts."""
        fragments, firsts = self.fragments, self.firsts
        if firsts is None:
            return buffer, fragments.offset, fragments.size, fragments.total
        joined, offsets = join_fragments(buffer, fragments.offset, fragments.size, firsts)
        return joined, offsets, np.add.reduceat(fragments.size, firsts), fragments.total[firsts]
