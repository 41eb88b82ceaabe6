"""One source's samples in one layout: a track for each group, and the packets that they came in."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from .arrays import Array, Ints
from .batch import NO_GAPS, PACKET, Batch, Block, Cause, as_arrays, concat_batches, concat_tables
from .chunks import SEAL_BYTES, Chunks
from .gaplog import GapLog
from .layout import Layout, Place
from .timeaxis import SECOND_NS, TimeAxis
from .trace import NO_GAP_TIMES
from .track import Track

_SEAL_PACKETS = 512
_MAX_TRAILING_GAPS = 64
_MAX_MISSED = 1024
_MIN_INTERVAL_NS_HZ = 0.7 * SECOND_NS  # the next sample comes no sooner than this, divided by the rate


class Quota(NamedTuple):
    """How many raw samples each signal keeps."""

    min_points: int  # always kept, whatever the other limits
    scalar: int  # kept even where the span needs fewer
    temporal: int  # the same for an array with a time axis of its own
    span_ns: int
    max_bytes: float
    max_points: float


class _PacketTable(NamedTuple):
    first_row: int
    batch: Batch  # its packets and gaps, with no blocks


class Ring:
    """A group of channels has a row in its track for each channel. Any other has one for each signal."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.tracks = [Track(len(g.members) * (g.elements if g.channels else 1)) for g in layout.groups]
        self.tables: Chunks[_PacketTable] = Chunks(_join_tables, _SEAL_PACKETS)
        self.rows = 0
        self._packet_gaps = GapLog()  # for the `name[i]` views
        self._trailing_gaps = NO_GAPS  # of batches with no packet
        self.missed_ns = NO_GAP_TIMES  # the newest gaps whose samples the hub received, but this ring did not
        self._peak_samples = [0] * len(self.tracks)  # so that a narrower window does not shrink a ring

    @property
    def packets(self) -> int:
        return self.tables.stop

    @property
    def nbytes(self) -> int:
        return self.tables.nbytes + self._packet_gaps.nbytes + sum([track.nbytes for track in self.tracks])

    @property
    def first_ns(self) -> int:
        return min([track.first_ns for track in self.tracks])

    @property
    def last_ns(self) -> int:
        return max([track.last_ns for track in self.tracks])

    def has_passed(self, t_ns: int) -> bool:
        """Whether no more samples are expected up to a time. A slow track's next is not waited for."""
        return all(
            track.last_ns >= t_ns
            or (t_ns - track.last_ns) * (track.rate.rate_hz or math.inf) < _MIN_INTERVAL_NS_HZ
            for track in self.tracks
        )

    def sample_at(self, group: int, packet: int, row: int) -> int:
        """The number of a group's first sample in a packet, which begins with `row`."""
        _, _, elements, channels = self.layout.groups[group]
        return row if elements == 1 else packet if channels else packet * elements

    def packet_at(self, row: int) -> int:
        """The number of the packet that holds a row, or else of the nearest that is still there."""
        if not self.layout.accumulate:
            return row
        at = max(bisect_right(self.tables.items, row, key=lambda table: table.first_row) - 1, 0)
        first_row, batch = self.tables.items[at]
        packet = int(batch.first_rows.searchsorted(row - first_row, "right")) - 1
        return self.tables.firsts[at] + max(packet, 0)

    def continue_gap(self, before: "Ring") -> None:
        """Extend a gap that was open when the previous layout ended up to this ring's first sample."""
        if open_ns := before._packet_gaps.open_ns:
            for log in (self._packet_gaps, *(track.gaps for track in self.tracks)):
                log.open_ns = open_ns if not before.packets else (before.last_ns, open_ns[1])

    def append(self, batch: Batch) -> None:
        packets, gaps = batch.packets, batch.gaps
        groups = enumerate(self.layout.groups)
        blocks = [batch.by_element(at) if group.channels else batch.blocks[at] for at, group in groups]
        closed = [NO_GAP_TIMES] * len(self.tracks)
        if len(gaps) or self._packet_gaps.open_ns:
            closed = self._note_gaps(batch, blocks)
            gaps = concat_tables([self._trailing_gaps, gaps])
            self._trailing_gaps = NO_GAPS if len(packets) else gaps[-_MAX_TRAILING_GAPS:]
        if not len(packets):
            return
        table = _PacketTable(self.rows, Batch(self.layout, packets, (), gaps))
        self.tables.append(table, len(packets), 0, packets.nbytes + gaps.nbytes)
        self.rows += batch.rows
        for track, block, gaps_ns in zip(self.tracks, blocks, closed, strict=True):
            track.append(block, gaps_ns)

    def _note_gaps(self, batch: Batch, blocks: Sequence[Block]) -> list[Ints]:
        gaps, at, closed = batch.gaps, batch.gaps["packet"], []
        if len(missed := gaps[gaps["cause"] == Cause.BUS]):
            times_ns = np.stack([missed["t0_ns"], missed["t1_ns"]], axis=1)
            self.missed_ns = np.concatenate([self.missed_ns, times_ns])[-_MAX_MISSED:]
        for group, (track, block) in enumerate(zip(self.tracks, blocks, strict=True)):
            before_ns = track.last_ns if self.packets else None
            samples = at if self.layout.groups[group].channels else batch.first_samples(group, at)
            closed.append(track.gaps.note(gaps, samples, block.axis, track.raw.stop, before_ns))
        before_ns = int(self.tables.items[-1].batch.packets["time_ns"][-1]) if self.packets else None
        self._packet_gaps.note(gaps, at, TimeAxis(batch.packets["time_ns"]), self.packets, before_ns)
        return closed

    # Budgets

    def trim(self, quota: Quota) -> None:
        """Evict the raw samples that the quota does not ask for, or has no room for."""
        for group, track in enumerate(self.tracks):
            raw = track.raw
            while raw.items and (left := raw.stop - raw.firsts[1]) >= quota.min_points:
                needed = raw.times_ns[-1] - raw.times_ns[1] < quota.span_ns
                if len(raw) <= self._max_samples(group, quota):
                    if needed:
                        self._peak_samples[group] = max(self._peak_samples[group], left + 1)
                    if left < max(self._peak_samples[group], self._default_samples(group, quota)):
                        break
                if not self._evict(track, fine=needed):
                    break

    @property
    def span_after_evict_ns(self) -> int:
        """The span that the largest track would still have raw without its oldest chunk."""
        times_ns = max(self.tracks, key=lambda track: track.raw.nbytes).raw.times_ns
        return times_ns[-1] - times_ns[1] if len(times_ns) > 1 else 0

    def evict_chunk(self) -> bool:
        """Evict one chunk of the largest track that allows it, whatever the quota. False: none does."""
        by_size = sorted(self.tracks, key=lambda track: -track.raw.nbytes)
        return self.packets > 0 and any(self._evict(track, fine=True) for track in by_size)

    def _evict(self, track: Track, *, fine: bool) -> bool:
        if not track.evict(fine=fine):
            return False
        while len(self.tables.items) > 1 and all(
            self._table_start(1, group) <= each.raw.start for group, each in enumerate(self.tracks)
        ):
            self.tables.evict(self.tables.stop)
        return True

    def _table_start(self, table: int, group: int) -> int:
        return self.sample_at(group, self.tables.firsts[table], self.tables.items[table].first_row)

    def _default_samples(self, group: int, quota: Quota) -> int:
        members, _, elements, channels = self.layout.groups[group]
        has_axis = elements > 1 and not channels and self.layout.signals[members[0]].time_mode != "PACKET"
        return quota.temporal if has_axis else quota.scalar

    def _sample_bytes(self, track: Track) -> float:
        """What a sample of the whole group costs, with its share of the packet table."""
        return track.raw.nbytes / len(track.raw) + PACKET.itemsize * self.packets / track.raw.stop

    def _max_samples(self, group: int, quota: Quota) -> float:
        track = self.tracks[group]
        return min(quota.max_points, quota.max_bytes * track.signals / self._sample_bytes(track))

    def demand(self, quota: Quota) -> tuple[float, float] | None:
        """Return the bytes that it needs per second and the seconds that the quota allows, if known."""
        rates = [track.rate.rate_hz for track in self.tracks]
        if not all(rates):
            return None
        bytes_per_s = sum(rate * self._sample_bytes(t) for rate, t in zip(rates, self.tracks, strict=True))
        spans_s = (max(self._max_samples(g, quota), quota.min_points) / rate for g, rate in enumerate(rates))
        return bytes_per_s, min(spans_s)

    # Reading

    def cut(self, t0_ns: int, t1_ns: int) -> "Ring":
        """Return a snapshot of a time range that shares this ring's arrays."""
        part = Ring(self.layout)
        part.tracks = [track.cut(t0_ns, t1_ns) for track in self.tracks]
        firsts = [self._table_of(g, track.raw.start) for g, track in enumerate(part.tracks)]
        lasts = [self._table_of(g, track.raw.stop - 1) for g, track in enumerate(part.tracks)]
        part.tables = self.tables.slice(min(firsts), max(lasts) + 1)
        part.rows, part._packet_gaps = self.rows, self._packet_gaps.cut(t0_ns, t1_ns)
        part.missed_ns = self.missed_ns
        return part

    def _table_of(self, group: int, sample: int) -> int:
        tables = range(len(self.tables.items))
        return max(bisect_right(tables, sample, key=lambda table: self._table_start(table, group)) - 1, 0)

    def gap_table(self, place: Place, start: int, stop: int) -> Callable[[], Array]:
        """Return a function, for any thread, that gives the gaps around a group's samples `start` to `stop`.

        In its `GAP` table, `packet` is the number of the next sample, or packet for `name[i]`.
        """
        at = slice(self._table_of(place.group, start), self._table_of(place.group, stop) + 1)
        tables = list(zip(self.tables.firsts[at], self.tables.items[at], strict=True))

        @cache
        def gaps() -> Array:
            found = [NO_GAPS]
            for packet, (row, batch) in (each for each in tables if len(each[1].batch.gaps)):
                found.append(own := batch.gaps.copy())
                if place.element is None:
                    own["packet"] = batch.first_samples(place.group, own["packet"])
                own["packet"] += self.sample_at(place.group, packet, row) if place.element is None else packet
            return concat_tables(found)

        return gaps

    def elements(self, place: Place, first_sample: int = 0) -> Track:
        """A waveform's raw samples from about `first_sample` on, as a track whose row `i` is `name[i]`."""
        source, count = self.tracks[place.group], place.signal.elements
        view = Track(count)
        first = min(max(first_sample, source.raw.start), source.raw.stop - 1) // count
        view.raw.firsts = [first]
        for block, a, b in source.raw.slices(first * count, source.raw.stop):
            values = block.values[place.row, a:b].reshape(-1, count).T
            tables = self.tables.slices(view.raw.stop, view.raw.stop + values.shape[1])
            times_ns = np.concatenate([table.batch.packets["time_ns"][p:q] for table, p, q in tables])
            # Declared as full-sized, so that it is never joined with another chunk, which would copy it.
            whole = Block(values, TimeAxis(times_ns), block.stretch)
            view.raw.append(whole, len(times_ns), int(times_ns[0]), SEAL_BYTES)
        view.gaps = self._packet_gaps.cut(view.raw.times_ns[0], view.last_ns + 1)
        view.first_ns = min(source.first_ns, view.raw.times_ns[0])
        view.evicted_ns = view.raw.times_ns[0] - 1 if first else -1
        return view

    def batches(self, t0_ns: int, t1_ns: int) -> Iterator[Batch]:
        """Yield the whole packets that overlap a range and are raw in every group, copying only channels."""
        spans = [track.span(t0_ns, t1_ns) for track in self.tracks]
        filled = [(group, a, b) for group, (a, b) in enumerate(spans) if a < b]
        if not filled:
            return
        start = min(self._packet_of(group, a) for group, a, _ in filled)
        stop = max(self._packet_of(group, b - 1) for group, _, b in filled) + 1
        edges = {start, stop, *self.tables.firsts}
        for group, track in enumerate(self.tracks):
            firsts = [self._packet_of(group, sample) for sample in track.raw.firsts]
            start, stop = max(start, firsts[0]), min(stop, firsts[-1])
            edges.update(firsts)
        edges = sorted(edge for edge in edges if start <= edge <= stop)
        yield from map(self._batch, edges, edges[1:])

    def _packet_of(self, group: int, sample: int) -> int:
        _, _, elements, channels = self.layout.groups[group]
        return self.packet_at(sample) if elements == 1 else sample if channels else sample // elements

    def _batch(self, start: int, stop: int) -> Batch:
        """Packets that lie in one chunk of the table and of every track."""
        (((first_row, table), a, b),) = self.tables.slices(start, stop)
        rows = (first_row + table.first_rows[[a, b]]).tolist()
        blocks = []
        for group, track in enumerate(self.tracks):
            samples = self.sample_at(group, start, rows[0]), self.sample_at(group, stop, rows[1])
            block = _cut_block(*track.raw.slices(*samples)[0], stop - start)
            _, _, elements, channels = self.layout.groups[group]
            blocks.append(as_arrays(block, elements) if channels else block)
        table = table.cut(a, b)
        return Batch(self.layout, table.packets, blocks, table.gaps)


def _cut_block(block: Block, start: int, stop: int, packets: int) -> Block:
    counts: Ints | None = block.axis.count
    first = 0 if counts is None or not start else int(counts.cumsum().searchsorted(start, "right"))
    axis = block.axis.cut(slice(first, first + packets), slice(start, stop))
    return Block(block.values[:, start:stop], axis, block.stretch)


def _join_tables(tables: Sequence[_PacketTable]) -> _PacketTable:
    return _PacketTable(tables[0].first_row, concat_batches([table.batch for table in tables]))
