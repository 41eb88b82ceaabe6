"""Turns a source's batches into pending disk writes, in memory and one group of signals at a time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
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
from .envelope import STEP_BYTES, Columns, EnvelopeBuilder
from .group_parts import split_by_kind
from .sizing import RESIZE_RATIO, archive_size, cell_samples

_REDUCE_BYTES = STEP_BYTES // 4
_UNSIZED_BYTES = 16 << 20  # the most that is buffered before the rate is known
_MEASURE_S = 0.5  # the first write waits this long, so that the rate can be measured
_MIN_IDLE_S = 0.25
_MIN_CUT_GAP_S = 0.01  # a shorter gap does not end a cell, or heavy loss would cost a pass for each packet


@dataclass
class SizingSettings:
    """The settings that size every group's files. The actor keeps them up to date."""

    decimation: int
    flush_interval_s: float
    span_s: float
    limit: int = MAX_FIELD  # on an archive's capacity; until it is known, err towards too much detail
    own_limits: Mapping[str, int] = field(default_factory=dict)  # by key, where a signal's limit is higher

    def limit_of(self, keys: tuple[str, ...]) -> int:
        return max(self.own_limits.get(key, self.limit) for key in keys) if self.own_limits else self.limit


class PendingWrite(NamedTuple):
    keys: tuple[str, ...]
    signals: tuple[Signal, ...]
    columns: Columns
    gaps_ns: Ints  # n × 2
    span_samples: float  # how many samples each signal has in the span to keep
    decimation: int
    continued: frozenset[str]  # the keys whose previous write this continues without a gap
    stream: int  # identifies the run of the publisher that sent it


class GroupAccumulator:
    def __init__(self, source: str, stream: int, signals: tuple[Signal, ...], sizing: SizingSettings) -> None:
        self.keys = tuple(f"{source}:{signal.name}" for signal in signals)
        self.meter = RateMeter()
        self.newest_ns: int | None = None
        self.continued: frozenset[str] = frozenset()
        self._stream = stream
        self._signals = signals
        self._sizing = sizing
        self._envelope = EnvelopeBuilder(len(signals) * signals[0].wire_dtype.itemsize)
        self._span_samples = 0.0  # 0 until the rate has been measured
        self._decimation = 0
        self._cell_s = 0.0
        self._first_at = self._last_at = 0.0
        self._gap_is_open = self._has_written = False
        self._gaps: list[Ints] = []
        self._writes: list[PendingWrite] = []
        self._write_bytes = 0

    @property
    def nbytes(self) -> int:
        return self._envelope.held_bytes + self._envelope.done_bytes + self._write_bytes

    @property
    def empty(self) -> bool:
        return self._envelope.empty and not self._writes

    @property
    def awaits_files(self) -> bool:
        return not self._has_written and not self.empty

    @property
    def held_since(self) -> float:
        """When the oldest sample that `take` left behind had arrived, or earlier; infinity with none."""
        if self.empty:
            return math.inf
        return self._last_at - self._cell_s if self._span_samples else self._first_at

    @property
    def is_continuous(self) -> bool:
        """Whether it has received samples, and no gap is known to follow them."""
        return self.newest_ns is not None and not self._gap_is_open

    def add(self, block: Block, after_gaps: Ints | None, now: float) -> None:
        """Buffer a block. `after_gaps` are the indices of its samples that follow a gap."""
        if not block.values.shape[1]:
            self._gap_is_open |= after_gaps is not None
            return
        if self.newest_ns is None and (self._gap_is_open or (after_gaps is not None and after_gaps[0] == 0)):
            self.continued = frozenset()
        if self.newest_ns is not None and block.axis.first_ns < self.newest_ns:
            self._restart()
        before_ns, self.newest_ns, self._last_at = self.newest_ns, block.axis.last_ns, now
        if before_ns is None:
            self._first_at = now
        cuts, gaps_ns = [], NO_GAP_TIMES
        if after_gaps is not None or self._gap_is_open:
            at, gaps_ns = self._note_gaps(block, after_gaps, before_ns)
            cuts = at[gaps_ns[:, 1] - gaps_ns[:, 0] > max(self._cell_s, _MIN_CUT_GAP_S) * SECOND_NS].tolist()
        self._envelope.add(block, cuts)
        held_bytes = self._envelope.held_bytes
        must_size = not self._span_samples and held_bytes > _UNSIZED_BYTES
        if self.meter.add(block.axis, before_ns, gaps_ns) or must_size:
            self._update_size()
        if self._span_samples and held_bytes > _REDUCE_BYTES:
            self._envelope.reduce()

    def take(self, now: float, *, close: bool = False) -> list[PendingWrite]:
        """Return the writes that are ready. A partial cell waits, unless the source is idle or `close`."""
        interval_s = self._sizing.flush_interval_s
        if not self._envelope.empty and (self._span_samples or close or now >= self._first_at + _MEASURE_S):
            self._update_size()
            idle = now - self._last_at > max(min(self._cell_s, interval_s), _MIN_IDLE_S)
            self._envelope.reduce(close=close or idle)
            self._finish_write()
        writes, self._writes, self._write_bytes = self._writes, [], 0
        self._has_written |= bool(writes)
        return writes

    def _note_gaps(self, block: Block, after_gaps: Ints | None, before_ns: int | None) -> tuple[Ints, Ints]:
        """Return the samples that follow a gap, and the gaps' times. A gap at the end is left open."""
        at = np.zeros(int(self._gap_is_open), np.int64)
        at = at if after_gaps is None else np.union1d(at, after_gaps)
        self._gap_is_open = bool(at[-1] == block.values.shape[1])
        at = at[(at < block.values.shape[1]) & (at >= (before_ns is None))]
        gaps_ns = gap_times(block.axis, at, before_ns or 0)
        self._gaps.append(gaps_ns)
        return at, gaps_ns

    def _update_size(self) -> None:
        sizing, rate_hz = self._sizing, self.meter.rate_hz or max(self.meter.intervals, 1)
        span_samples = rate_hz * sizing.span_s
        if not self._span_samples / RESIZE_RATIO <= span_samples <= self._span_samples * RESIZE_RATIO:
            self._span_samples = span_samples
        decimation = archive_size(
            self._span_samples, sizing.limit_of(self.keys), sizing.decimation
        ).decimation
        if decimation != self._decimation:
            cell = cell_samples(decimation, sizing.decimation)
            self._envelope.set_cell(cell)
            self._finish_write()
            self._decimation, self._cell_s = decimation, cell / rate_hz

    def _finish_write(self) -> None:
        self._write_bytes += self._envelope.done_bytes
        if columns := self._envelope.take():
            gaps_ns = np.concatenate([NO_GAP_TIMES, *self._gaps])
            rest = self._span_samples, self._decimation, self.continued, self._stream
            self._writes.append(PendingWrite(self.keys, self._signals, columns, gaps_ns, *rest))
            self._gaps, self.continued = [], frozenset(self.keys)

    def _restart(self) -> None:
        """End the current write when timestamps go backward, because each write must be in time order."""
        self._update_size()
        self._envelope.reduce(close=True)
        self._finish_write()
        self.newest_ns, self.continued = None, frozenset()


class SourceAccumulator:
    """The accumulators of one source, for one layout and one run of its publisher."""

    def __init__(self, source: str, stream: int, layout: Layout, sizing: SizingSettings) -> None:
        self.stream = stream
        self.layout = layout
        parts = split_by_kind(layout)
        self.groups = [GroupAccumulator(source, stream, signals, sizing) for signals in parts.values()]
        self._parts = list(parts)
        pairs = zip(self.groups, parts.values(), strict=True)
        self._group_of = {signal.name: group for group, signals in pairs for signal in signals}

    def continue_from(self, before: "SourceAccumulator") -> None:
        """Follow on from the previous layout, so that the signals in both get no gap."""
        keys = frozenset(key for group in before.groups if group.is_continuous for key in group.keys)
        for group in self.groups:
            group.continued = keys

    def add(self, batch: Batch, now: float) -> int:
        """Buffer a batch, and return by how many bytes the buffers grew."""
        grown = 0
        for group, part in zip(self.groups, self._parts, strict=True):
            before = group.nbytes
            group.add(*part.take(batch), now)
            grown += group.nbytes - before
        return grown

    def take(self, now: float, *, close: bool = False) -> list[PendingWrite]:
        return [write for group in self.groups for write in group.take(now, close=close)]

    def newest_ns(self, name: str) -> int | None:
        return group.newest_ns if (group := self._group_of.get(name)) else None
