"""The batches of one source that a publisher keeps, so that readers can fetch what they missed."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ..signals.arrays import Ints
from ..signals.batch import Batch, concat_batches
from ..signals.layout import Layout
from .messages.samples import Fetch, Samples

FETCH_BYTES = 8 << 20
FETCH_BATCHES = 256
# The memory of the Python objects around a batch's arrays: in all, and for each group of signals.
_OVERHEAD_BYTES, _GROUP_OVERHEAD_BYTES = 1024, 1024
# The limits of a joined batch. Joining runs on the receiver's thread, so it must be brief.
_JOIN_BYTES, _JOIN_BATCHES = 256 << 10, 64


class _Entry(NamedTuple):
    """One published batch, or several that have been joined."""

    samples: Samples
    layout: Layout
    nbytes: int
    sent_at: float
    arrival_ns: int  # of its newest packet
    first_packets: Ints | None = None  # if joined: each batch's first packet, and then the number of packets

    @property
    def stop_seq(self) -> int:
        return self.samples.seq + self.samples.count

    @property
    def batch(self) -> Batch:
        return Batch(self.layout, self.samples.packets, self.samples.blocks, self.samples.gaps)


class RetainedBatches:
    """Consecutive batches, the oldest first.

    The newest is always kept, so that a reader that missed the last ones gets one to carry its gap.
    """

    def __init__(self) -> None:
        self.nbytes = 0
        self.evicted_ns = 0  # when the newest evicted packet had arrived
        self._entries: list[_Entry] = []
        self._first_seq = 0
        self._joined_seq = 0  # the batches before this one have been joined, as far as they can be

    def append(self, samples: Samples, batch: Batch, now: float, arrival_ns: int) -> None:
        """Add the next batch. `samples` is the message that it was published as."""
        self._entries.append(_Entry(samples, batch.layout, _memory_bytes(batch), now, arrival_ns))
        self.nbytes += self._entries[-1].nbytes

    @property
    def evictable_bytes(self) -> int:
        """Its size, or 0 if only the newest batch is left."""
        return self.nbytes if len(self._entries) > 1 else 0

    @property
    def newest_arrival_ns(self) -> int:
        return self._entries[-1].arrival_ns if self._entries else 0

    @property
    def layouts(self) -> Iterator[Layout]:
        return (entry.layout for entry in self._entries)

    def span_s(self, now: float) -> float:
        return now - self._entries[0].sent_at if self._entries else 0.0

    def seq_at(self, sent_at: float) -> int:
        """Return the number of the first batch sent from that time on, or of the next if there is none."""
        index = bisect_left(self._entries, sent_at, key=lambda entry: entry.sent_at)
        return self._entries[index - 1].stop_seq if index else self._first_seq

    def _index(self, seq: int) -> int:
        """Return the index of the entry that holds `seq`, or else of the first one after it."""
        return bisect_right(self._entries, seq, key=lambda entry: entry.stop_seq)

    def evict_before(self, seq: int) -> None:
        self.evict(self._index(seq))

    def evict(self, count: int) -> None:
        """Drop the `count` oldest entries, but not the newest."""
        if evicted := self._entries[: min(count, len(self._entries) - 1)]:
            del self._entries[: len(evicted)]
            self.nbytes -= sum([entry.nbytes for entry in evicted])
            self._first_seq, self.evicted_ns = evicted[-1].stop_seq, evicted[-1].arrival_ns

    def join_before(self, seq: int) -> None:
        """Join the next run of small batches, if it ends before `seq`.

        A backlog of small batches would mostly be Python objects, and slow to fetch and to deliver.
        """
        start, limit = self._index(self._joined_seq), self._index(seq)
        if limit - start < _JOIN_BATCHES:
            return
        entries, stop, nbytes = self._entries, start + 1, self._entries[start].nbytes
        while stop < start + _JOIN_BATCHES:
            nbytes += entries[stop].nbytes
            if nbytes > _JOIN_BYTES or not _can_join(entries[stop - 1], entries[stop]):
                break
            stop += 1
        self._joined_seq = entries[stop - 1].stop_seq
        if len(parts := entries[start:stop]) > 1:
            entries[start:stop] = [_join(parts)]
            self.nbytes += entries[start].nbytes - sum([part.nbytes for part in parts])

    def fetch(self, request: Fetch) -> tuple[Samples, ...]:
        """Return the first batches that `request` asks for: at least one, if there is any."""
        entries = self._entries
        first = oldest = self._index(request.seq)
        while first < len(entries) and entries[first].arrival_ns < request.since_ns:
            first += 1
        lead_bytes = 0
        while first > oldest and lead_bytes < request.lead_bytes:
            first -= 1
            lead_bytes += entries[first].nbytes
        batches: list[Samples] = []
        room_bytes = min(request.max_bytes or FETCH_BYTES, FETCH_BYTES)
        for entry in entries[first : first + FETCH_BATCHES]:
            for samples in _requested_parts(entry, request):
                reached = request.stop_seq is not None and samples.seq >= request.stop_seq
                if batches and (reached or room_bytes <= 0 or len(batches) >= FETCH_BATCHES):
                    return tuple(batches)
                batches.append(samples)
                room_bytes -= entry.nbytes * samples.count // entry.samples.count
        return tuple(batches)


def _memory_bytes(batch: Batch) -> int:
    return batch.nbytes + batch.gaps.nbytes + _OVERHEAD_BYTES + _GROUP_OVERHEAD_BYTES * len(batch.blocks)


def _can_join(first: _Entry, second: _Entry) -> bool:
    """Whether two batches make a valid one, which can be cut into the same two again."""
    if (
        first.samples.epoch != second.samples.epoch
        or _ends_in_gap(first.samples)
        or _ends_in_gap(second.samples)
    ):
        return False
    return all(
        one.values.size and other.values.size and one.axis.last_ns <= other.axis.first_ns
        for one, other in zip(first.samples.blocks, second.samples.blocks, strict=True)
    )


def _ends_in_gap(samples: Samples) -> bool:
    return len(samples.gaps) > 0 and samples.gaps["packet"][-1] == len(samples.packets)


def _join(parts: Sequence[_Entry]) -> _Entry:
    first, last = parts[0].samples, parts[-1]
    batch = concat_batches([part.batch for part in parts])
    samples = _with_batch(first, batch, first.seq, first.first_row, len(parts))
    first_packets = np.cumsum([0, *(len(part.samples.packets) for part in parts)])
    nbytes = _memory_bytes(batch) + first_packets.nbytes
    return _Entry(samples, last.layout, nbytes, last.sent_at, last.arrival_ns, first_packets)


def _requested_parts(entry: _Entry, request: Fetch) -> Iterator[Samples]:
    """Yield an entry from the requested batch on: in one piece, or else as it was published."""
    samples, first_packets = entry.samples, entry.first_packets
    if first_packets is None:
        yield samples
        return
    batch, skipped = entry.batch, max(request.seq - samples.seq, 0)
    bounds = (skipped, samples.count) if request.joined else range(skipped, samples.count + 1)
    for start, stop in itertools.pairwise(bounds):
        part = batch.cut(first_packets.item(start), first_packets.item(stop))
        row = samples.first_row + batch.first_rows.item(first_packets.item(start))
        yield _with_batch(samples, part, samples.seq + start, row, stop - start)


def _with_batch(samples: Samples, batch: Batch, seq: int, first_row: int, count: int) -> Samples:
    arrays = {"packets": batch.packets, "blocks": tuple(batch.blocks), "gaps": batch.gaps}
    return replace(samples, seq=seq, first_row=first_row, count=count, **arrays)
