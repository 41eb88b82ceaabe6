"""A sequence that grows at one end and is evicted at the other, in chunks that never change."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")

SEAL_BYTES = 1 << 20
_MAX_UNSEALED = 32
_OVERHEAD_BYTES = 1024  # of the Python objects around a chunk


class Chunks(Generic[Item]):
    """A list of chunks, whose entries are numbered from the first that was ever appended.

    A large chunk is kept by reference. Small ones are joined now and then, and sealed once they make a large
    one. A `cut` shares the chunks, so it is a snapshot that any thread may read.
    """

    def __init__(
        self, join: Callable[[Sequence[Item]], Item], seal_entries: int, seal_bytes: int = SEAL_BYTES
    ) -> None:
        self.items: list[Item] = []
        self.firsts = [0]  # the number of each chunk's first entry, followed by `stop`
        self.times_ns: list[int] = []  # of each chunk's first entry
        self.nbytes = 0
        self._sizes: list[int] = []
        self._join = join
        self._seal_entries = seal_entries
        self._seal_bytes = seal_bytes
        self._unsealed = 0  # how many of the newest chunks may still be joined
        self._unsealed_bytes = 0

    @property
    def start(self) -> int:
        return self.firsts[0]

    @property
    def stop(self) -> int:
        return self.firsts[-1]

    def __len__(self) -> int:
        return self.firsts[-1] - self.firsts[0]

    def append(self, item: Item, entries: int, first_ns: int, nbytes: int) -> None:
        if self._unsealed and (entries >= self._seal_entries or nbytes >= self._seal_bytes):
            self._join_unsealed(seal=True)
        self.items.append(item)
        self.firsts.append(self.firsts[-1] + entries)
        self.times_ns.append(first_ns)
        self._sizes.append(nbytes + _OVERHEAD_BYTES)
        self.nbytes += nbytes + _OVERHEAD_BYTES
        self._unsealed += 1
        self._unsealed_bytes += nbytes
        unsealed_entries = self.firsts[-1] - self.firsts[-1 - self._unsealed]
        if unsealed_entries >= self._seal_entries or self._unsealed_bytes >= self._seal_bytes:
            self._join_unsealed(seal=True)
        elif self._unsealed >= _MAX_UNSEALED:
            self._join_unsealed(seal=False)

    def _join_unsealed(self, *, seal: bool) -> None:
        count = self._unsealed
        if count > 1:
            self.items[-count:] = [self._join(self.items[-count:])]
            del self.firsts[-count:-1], self.times_ns[1 - count :]
            self._sizes[-count:] = [self._unsealed_bytes + _OVERHEAD_BYTES]
            self.nbytes -= (count - 1) * _OVERHEAD_BYTES
        self._unsealed, self._unsealed_bytes = (0, 0) if seal else (1, self._unsealed_bytes)

    def evict(self, keep_from: int) -> bool:
        """Drop the oldest chunk, unless it is the last or holds an entry from `keep_from` on."""
        if len(self.items) < 2 or self.firsts[1] > keep_from:
            return False
        if self._unsealed == len(self.items):
            self._unsealed -= 1
            self._unsealed_bytes -= self._sizes[0] - _OVERHEAD_BYTES
        self.nbytes -= self._sizes[0]
        del self.items[0], self.firsts[0], self.times_ns[0], self._sizes[0]
        return True

    def slices(self, start: int, stop: int) -> list[tuple[Item, int, int]]:
        """Return (chunk, start, stop within it) for the chunks that hold entries `start` up to `stop`."""
        firsts = self.firsts
        return [
            (self.items[at], max(start - firsts[at], 0), min(stop, firsts[at + 1]) - firsts[at])
            for at in range(bisect_right(firsts, start) - 1, bisect_left(firsts, stop))
        ]

    def chunk_before(self, t_ns: int) -> int:
        """Return the index of the last chunk that begins before a time, or else 0."""
        return max(bisect_left(self.times_ns, t_ns) - 1, 0)

    def cut(self, t0_ns: int, t1_ns: int) -> "Chunks[Item]":
        """The chunks that overlap a time range, or else the nearest."""
        return self.slice(self.chunk_before(t0_ns), self.chunk_before(t1_ns + 1) + 1)

    def slice(self, first: int, stop: int) -> "Chunks[Item]":
        part = Chunks(self._join, self._seal_entries, self._seal_bytes)
        part.items, part.firsts = self.items[first:stop], self.firsts[first : stop + 1]
        part.times_ns, part._sizes = self.times_ns[first:stop], self._sizes[first:stop]
        part.nbytes = sum(part._sizes)
        return part
