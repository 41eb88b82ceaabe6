"""Turns a source's batches into chunks for the disk, in memory and a group at a time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...formats.history.shist import MAX_FIELD
from ...signals.arrays import Ints
from ...signals.batch import Batch, Block
from ...signals.gaplog import gap_times
from ...signals.layout import Layout, Signal
from ...signals.rate import RateMeter
from ...signals.timeaxis import SECOND_NS
from ...signals.trace import NO_GAP_TIMES
from .envelope import STEP_BYTES, Columns, EnvelopeBuilder, ScratchBuffer
from .sizing import TOLERANCE, cell_of, size_for

_GATHER_BYTES = STEP_BYTES // 4
_UNSIZED_BYTES = 16 << 20  # held while the rate is first measured
_MEASURE_S = 0.5
_LEAST_IDLE_S = 0.25
_LEAST_CUT_S = 0.01  # a shorter gap ends no cell, or heavy loss would cost a pass for each packet


@dataclass
class SizingSettings:
    """What every group is sized by. The actor keeps it up to date."""

    decimation: int
    flush_interval_s: float
    span_s: float
    limit: int = MAX_FIELD  # of an archive's capacity; until it is known, too fine is the safe side


class PendingWrite(NamedTuple):
    keys: tuple[str, ...]
    signals: tuple[Signal, ...]
    columns: Columns
    gaps_ns: Ints  # n × 2
    need: float  # the samples of each signal in the span to keep
    decimation: int
    follows: frozenset[str]  # the keys whose last chunk it continues
    stream: int  # the life of the publisher that sent it


class GroupAccumulator:
    def __init__(
        self,
        source: str,
        stream: int,
        signals: tuple[Signal, ...],
        terms: SizingSettings,
        scratch: ScratchBuffer,
    ) -> None:
        self.keys = tuple(f"{source}:{signal.name}" for signal in signals)
        self.meter = RateMeter()
        self.newest_ns: int | None = None
        self.follows: frozenset[str] = frozenset()
        self._stream = stream
        self._signals = signals
        self._terms = terms
        self._envelope = EnvelopeBuilder(len(signals) * signals[0].wire_dtype.itemsize, scratch)
        self._need = 0.0  # until the rate has been measured
        self._decimation = 0
        self._cell_s = 0.0
        self._first_at = self._last_at = 0.0
        self._gap_is_open = self._taken = False
        self._gaps: list[Ints] = []
        self._chunks: list[PendingWrite] = []
        self._chunk_bytes = 0

    @property
    def nbytes(self) -> int:
        return self._envelope.held_bytes + self._envelope.done_bytes + self._chunk_bytes

    @property
    def empty(self) -> bool:
        return self._envelope.empty and not self._chunks

    @property
    def awaits_files(self) -> bool:
        return not self._taken and not self.empty

    @property
    def unbroken(self) -> bool:
        """It has had samples, and nothing is known to be missing after them."""
        return self.newest_ns is not None and not self._gap_is_open

    def add(self, block: Block, after_gaps: Ints | None, now: float) -> None:
        """`after_gaps` are the samples that follow a gap."""
        if not block.values.shape[1]:
            self._gap_is_open |= after_gaps is not None
            return
        if self.newest_ns is None and (self._gap_is_open or (after_gaps is not None and after_gaps[0] == 0)):
            self.follows = frozenset()
        if self.newest_ns is not None and block.axis.first_ns < self.newest_ns:
            self._start_over()
        before_ns, self.newest_ns, self._last_at = self.newest_ns, block.axis.last_ns, now
        if before_ns is None:
            self._first_at = now
        cuts, gaps_ns = [], NO_GAP_TIMES
        if after_gaps is not None or self._gap_is_open:
            at, gaps_ns = self._note_gaps(block, after_gaps, before_ns)
            cuts = at[gaps_ns[:, 1] - gaps_ns[:, 0] > max(self._cell_s, _LEAST_CUT_S) * SECOND_NS].tolist()
        self._envelope.add(block, cuts)
        held_bytes = self._envelope.held_bytes
        if self.meter.add(block.axis, before_ns, gaps_ns) or (not self._need and held_bytes > _UNSIZED_BYTES):
            self._size()
        if self._need and held_bytes > _GATHER_BYTES:
            self._envelope.reduce()

    def take(self, now: float, *, close: bool = False) -> list[PendingWrite]:
        """What is ready. A cell that is not full waits for more, unless the source has fallen silent."""
        patience_s = self._terms.flush_interval_s
        if not self._envelope.empty and (self._need or close or now >= self._first_at + _MEASURE_S):
            self._size()
            idle = now - self._last_at > max(min(self._cell_s, patience_s), _LEAST_IDLE_S)
            self._envelope.reduce(close=close or idle)
            self._seal()
        chunks, self._chunks, self._chunk_bytes = self._chunks, [], 0
        self._taken |= bool(chunks)
        return chunks

    def _note_gaps(self, block: Block, after_gaps: Ints | None, before_ns: int | None) -> tuple[Ints, Ints]:
        """The samples that follow a gap, and the gaps' times. One at the end waits for its far side."""
        at = np.zeros(int(self._gap_is_open), np.int64)
        at = at if after_gaps is None else np.union1d(at, after_gaps)
        self._gap_is_open = bool(at[-1] == block.values.shape[1])
        at = at[(at < block.values.shape[1]) & (at >= (before_ns is None))]
        gaps_ns = gap_times(block.axis, at, before_ns or 0)
        self._gaps.append(gaps_ns)
        return at, gaps_ns

    def _size(self) -> None:
        terms, rate_hz = self._terms, self.meter.rate_hz or max(self.meter.intervals, 1)
        need = rate_hz * terms.span_s
        if not self._need / TOLERANCE <= need <= self._need * TOLERANCE:
            self._need = need
        decimation = size_for(self._need, terms.limit, terms.decimation).decimation
        if decimation != self._decimation:
            cell = cell_of(decimation, terms.decimation)
            self._envelope.set_cell(cell)
            self._seal()
            self._decimation, self._cell_s = decimation, cell / rate_hz

    def _seal(self) -> None:
        self._chunk_bytes += self._envelope.done_bytes
        if columns := self._envelope.take():
            gaps_ns = np.concatenate([NO_GAP_TIMES, *self._gaps])
            sizing = self._need, self._decimation
            self._chunks.append(
                PendingWrite(self.keys, self._signals, columns, gaps_ns, *sizing, self.follows, self._stream)
            )
            self._gaps, self.follows = [], frozenset(self.keys)

    def _start_over(self) -> None:
        """Each chunk must be in order, whatever a publisher sends."""
        self._size()
        self._envelope.reduce(close=True)
        self._seal()
        self.newest_ns, self.follows = None, frozenset()


class SourceAccumulator:
    """One source in one layout, from one life of its publisher."""

    def __init__(
        self, source: str, stream: int, layout: Layout, terms: SizingSettings, scratch: ScratchBuffer
    ) -> None:
        self.stream = stream
        self.layout = layout
        self.groups = [
            GroupAccumulator(
                source, stream, tuple(layout.signals[index] for index in group.members), terms, scratch
            )
            for group in layout.groups
        ]

    def take_over(self, before: "SourceAccumulator") -> None:
        """A new layout is no gap in the signals that both have."""
        keys = frozenset(key for group in before.groups if group.unbroken for key in group.keys)
        for group in self.groups:
            group.follows = keys

    def add(self, batch: Batch, now: float) -> int:
        """Return by how many bytes that grew what is held."""
        grown = 0
        for number, (group, block) in enumerate(zip(self.groups, batch.blocks, strict=True)):
            before = group.nbytes
            group.add(
                block, batch.first_samples(number, batch.gaps["packet"]) if len(batch.gaps) else None, now
            )
            grown += group.nbytes - before
        return grown

    def take(self, now: float, *, close: bool = False) -> list[PendingWrite]:
        return [chunk for group in self.groups for chunk in group.take(now, close=close)]

    def newest_ns(self, name: str) -> int | None:
        place = self.layout.places.get(name)
        return self.groups[place.group].newest_ns if place else None
