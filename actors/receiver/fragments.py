"""Tables of UDPS DATA fragments, and the whole messages among them."""

from typing import NamedTuple

import numpy as np

from ...formats.datagrams.gather import join_fragments
from ...formats.datagrams.udps import COUNTER_MODULUS, HEADER_BYTES, MAX_FRAGMENTS
from ...formats.datagrams.udps_data import read_hrt
from ...signals.arrays import Array, Ints
from .datagram_buffer import Datagrams


def distance(counter: int, origin: int) -> int:
    """From `origin` to `counter`, the shorter way round."""
    return (counter - origin + COUNTER_MODULUS // 2) % COUNTER_MODULUS - COUNTER_MODULUS // 2


def distances(counters: Ints, origin: int) -> Ints:
    return (counters - origin).astype(np.int32).astype(np.int64)


def occurrences(values: Ints, ascending: Ints) -> Ints:
    """How often each value is in `ascending`. `np.isin` would stall its first caller with an import."""
    return ascending.searchsorted(values, "right") - ascending.searchsorted(values)


class Fragments:
    """One column for each DATA datagram, in a single array so that one call moves them all."""

    def __init__(self, table: Ints) -> None:
        self._table = table
        self.position: Ints = table[0]  # the counter, which the sequencer unwraps
        self.fragment: Ints = table[1]
        self.fragments: Ints = table[2]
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

    def then(self, later: "Fragments") -> "Fragments":
        if not len(self) or not len(later):
            return self if len(self) else later
        return Fragments(np.concatenate([self._table, later._table], axis=1))

    def keys(self, origin: int) -> Ints:
        """Numbers that sort as the fragments should."""
        return (self.position - origin) * (MAX_FRAGMENTS + 1) + self.fragment

    def whole_messages(self) -> "WholeMessages":
        """Those that lack no fragment. The table is in order, and holds each fragment once."""
        if not np.count_nonzero(self.fragments != 1):
            return WholeMessages(self, None, self.position, self.arrival_ns, self.hrt)
        heads = np.append(0, np.diff(self.position).nonzero()[0] + 1)
        counts = np.diff(np.append(heads, len(self)))
        whole = np.logical_and.reduceat(self.fragments == counts.repeat(counts), heads)
        if not whole.all():
            return self.take(whole.repeat(counts).nonzero()[0]).whole_messages()
        arrival_ns = np.maximum.reduceat(self.arrival_ns, heads)
        return WholeMessages(self, heads, self.position[heads], arrival_ns, self.hrt[heads])


NO_FRAGMENTS = Fragments(np.zeros((7, 0), np.int64))


class WholeMessages(NamedTuple):
    """Whole messages, in order."""

    pieces: Fragments
    heads: Ints | None  # each one's first piece; None where each is one piece
    position: Ints
    arrival_ns: Ints  # of the fragment that completed it
    hrt: Ints

    def first(self, count: int) -> "WholeMessages":
        if count == len(self.position):
            return self
        pieces = self.pieces.cut(0, count if self.heads is None else int(self.heads[count]))
        heads = None if self.heads is None else self.heads[:count]
        return WholeMessages(pieces, heads, self.position[:count], self.arrival_ns[:count], self.hrt[:count])

    def payloads(self, buffer: Array) -> tuple[Array, Ints, Ints, Ints]:
        """A buffer with each payload in one piece, and their offsets, sizes and numbers of fragments."""
        pieces, heads = self.pieces, self.heads
        if heads is None:
            return buffer, pieces.offset, pieces.size, pieces.fragments
        joined, offsets = join_fragments(buffer, pieces.offset, pieces.size, heads)
        return joined, offsets, np.add.reduceat(pieces.size, heads), pieces.fragments[heads]
