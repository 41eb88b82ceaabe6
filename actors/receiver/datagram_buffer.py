"""The buffer that holds a source's datagrams between the socket and their decoding."""

from typing import NamedTuple

import numpy as np

from ...signals.arrays import Array, Ints

MAX_DATAGRAM_BYTES = 1 << 16
_INITIAL_BYTES = 5 << 20  # address space only: a slow source touches a page or two of it
_MAX_IDLE_BYTES = 32 << 20  # a buffer that grew beyond this is freed once it is empty
NO_INTS: Ints = np.zeros(0, np.int64)
OFFSET, SIZE, ARRIVAL, SEGMENT = range(4)  # the rows of a table of reads; see `DatagramBuffer.add_read`


class Datagrams(NamedTuple):
    """Datagrams in order of arrival. The buffer extends at least `MAX_DATAGRAM_BYTES` past each offset."""

    buffer: Array
    offsets: Ints
    sizes: Ints
    arrival_ns: Ints
    senders: Ints | None = None  # a column for each, as in sender_addresses.py, if the buffer keeps them

    def take(self, which: Array | slice) -> "Datagrams":
        senders = None if self.senders is None else self.senders[:, which]
        return Datagrams(self.buffer, self.offsets[which], self.sizes[which], self.arrival_ns[which], senders)

    def concat(self, later: "Datagrams") -> "Datagrams":
        """These and then the later ones, whose buffer must still hold these."""
        offsets, sizes, arrival_ns = np.concatenate([self[1:4], later[1:4]], axis=1)
        senders = [part for part in (self.senders, later.senders) if part is not None]
        return Datagrams(later.buffer, offsets, sizes, arrival_ns, np.hstack(senders) if senders else None)

    def content(self, index: int) -> bytes:
        start = self.offsets.item(index)
        return self.buffer[start : start + self.sizes.item(index)].tobytes()


class DatagramBuffer:
    """Reused after each flush, except for the space of datagrams that wait for an earlier one.

    Those are not moved: after a loss, 20 ms of a fast stream wait, which is several flushes' worth.
    """

    def __init__(self, *, keeps_senders: bool = False) -> None:
        self.keeps_senders = keeps_senders
        self._allocate(_INITIAL_BYTES)
        self._cursor, self._limit = 0, self._capacity
        self._reads: list[Ints] = []

    def _allocate(self, capacity: int) -> None:
        self._capacity = capacity
        self.memory = np.empty(capacity + MAX_DATAGRAM_BYTES, np.uint8)
        self.address: int = self.memory.ctypes.data

    def reserve(self, size_bytes: int) -> int:
        """Return the offset of that many free bytes. This may replace `memory`."""
        if self._cursor + size_bytes > self._limit:
            old, old_capacity = self.memory, self._capacity
            self._allocate(2 * max(old_capacity, size_bytes))
            self.memory[:old_capacity] = old[:old_capacity]
            self._cursor = self._cursor if self._limit == old_capacity else old_capacity
            self._limit = self._capacity
        return self._cursor

    def occupy(self, size_bytes: int) -> None:
        self._cursor += size_bytes

    def add_read(self, read: Ints) -> None:
        """Record a read: rows of offsets, sizes, arrival times and segment sizes (0 unless coalesced).

        With `keeps_senders`, the rows of the senders' addresses follow.
        """
        self._reads.append(read)

    def take(self) -> Datagrams:
        """The datagrams read since the last call. They stay valid until `keep` is called."""
        reads, self._reads = self._reads, []
        if not reads:
            return Datagrams(self.memory, NO_INTS, NO_INTS, NO_INTS)
        table = reads[0] if len(reads) == 1 else np.concatenate(reads, axis=1)
        if np.count_nonzero(table[SEGMENT]):
            return _split_segments(self.memory, table)
        return Datagrams(self.memory, table[0], table[1], table[2], table[4:] if self.keeps_senders else None)

    def keep(self, offsets: Ints) -> None:
        """Free everything except the datagrams that contain these offsets."""
        if not len(offsets):
            if self._capacity > _MAX_IDLE_BYTES:
                self._allocate(_INITIAL_BYTES)
            self._cursor, self._limit = 0, self._capacity
            return
        starts = np.sort(offsets)
        free_from = np.append(0, starts + MAX_DATAGRAM_BYTES)
        free_to = np.append(starts, self._capacity)
        widest = int((free_to - free_from).argmax())
        self._cursor, self._limit = min(int(free_from[widest]), self._capacity), int(free_to[widest])


def _split_segments(buffer: Array, table: Ints) -> Datagrams:
    sizes = table[1]
    segments = np.where(table[3], table[3], np.maximum(sizes, 1))
    counts = np.maximum(-(-sizes // segments), 1)
    ends = counts.cumsum()
    sizes_each = segments.repeat(counts)
    offsets = np.arange(len(sizes_each)) * sizes_each
    offsets += (table[0] - (ends - counts) * segments).repeat(counts)
    sizes_each[ends - 1] = sizes - (counts - 1) * segments
    senders = table[4:].repeat(counts, axis=1) if len(table) > 4 else None
    return Datagrams(buffer, offsets, sizes_each, table[2].repeat(counts), senders)
