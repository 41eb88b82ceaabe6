"""Where a run of samples has gaps, in bounded memory."""

import numpy as np

from .arrays import Array, Ints
from .chunks import Chunks
from .timeaxis import TimeAxis

MAX_GAPS = 1 << 17

_NONE = np.zeros((0, 3), np.int64)


class GapLog:
    """Each gap is a row: the times of the samples before and after it, and the number of the latter.

    Past `MAX_GAPS`, the closest of the older gaps are merged, so no loss is ever forgotten.
    """

    def __init__(self) -> None:
        self._chunks: Chunks[Ints] = Chunks(np.concatenate, 1024)
        self._newest = 0  # the sample after the newest gap
        self.open_ns: tuple[int, int] | None = None  # a gap that no sample has followed yet

    @property
    def nbytes(self) -> int:
        return self._chunks.nbytes

    def note(self, gaps: Array, at: Ints, axis: TimeAxis, first: int, before_ns: int | None) -> Ints:
        """Add a batch's gaps, and return the times of those that now have a sample on both sides.

        They lie before its samples `at`. Its first sample has the number `first`, and follows `before_ns`.
        """
        count, found = len(axis), _NONE[:, :2]
        if before_ns is None:
            before_ns = self.open_ns[0] if self.open_ns else int(gaps["t0_ns"][0])
        closed = np.unique(at[at < count])
        if count and self.open_ns:
            closed, self.open_ns = np.union1d(closed, [0]), None
        if len(closed):
            times_ns = gap_times(axis, closed, before_ns)
            self._append(np.column_stack([times_ns, first + closed]))
            found = times_ns[first + closed > 0]
        if len(at) and at[-1] == count:
            last_ns = axis.last_ns if count else before_ns
            self.open_ns = last_ns, max(last_ns, int(gaps["t1_ns"][-1]))
        return found

    def _append(self, rows: Ints) -> None:
        self._chunks.append(rows, len(rows), int(rows[0, 0]), rows.nbytes)
        self._newest = int(rows[-1, 2])
        if len(self._chunks) > MAX_GAPS:
            rows = np.concatenate(self._chunks.items)
            recent = len(rows) - MAX_GAPS // 2
            self._chunks = Chunks(np.concatenate, 1024)
            self._append(coalesce(rows[:recent], MAX_GAPS // 4))
            self._append(rows[recent:])

    def cut(self, t0_ns: int, t1_ns: int) -> "GapLog":
        part = GapLog()
        part._chunks, part._newest, part.open_ns = self._chunks.cut(t0_ns, t1_ns), self._newest, self.open_ns
        return part

    def before_samples(self, start: int, stop: int) -> Ints:
        """The gaps that lie directly before one of the samples `start` up to `stop`."""
        if start > self._newest or not self._chunks.items:
            return _NONE
        parts = [rows for rows in self._chunks.items if rows[-1, 2] >= start and rows[0, 2] < stop]
        rows = np.concatenate([_NONE, *parts])
        return rows[slice(*rows[:, 2].searchsorted([start, stop]))]

    def between(self, t0_ns: int, t1_ns: int) -> Ints:
        """Return the times of the gaps that overlap a range, as n × 2."""
        if not self._chunks.items and not self.open_ns:
            return _NONE[:, :2]
        parts = [rows[:, :2] for rows in self._chunks.cut(t0_ns, t1_ns).items]
        if self.open_ns:
            parts.append(np.array([self.open_ns]))
        return gaps_within(np.concatenate(parts), t0_ns, t1_ns)


def gap_times(axis: TimeAxis, at: Ints, before_ns: int, after_ns: int = 0) -> Ints:
    """Return the times of the samples on both sides of gaps that lie before the samples `at`, as n × 2.

    `before_ns` and `after_ns` stand in for the samples just outside the axis.
    """
    times_ns = axis.at((at[:, None] + (-1, 0)).clip(0, len(axis) - 1))
    times_ns[at == 0, 0] = min(before_ns, axis.first_ns)
    times_ns[at == len(axis), 1] = max(after_ns, axis.last_ns)
    return times_ns


def gaps_within(gaps_ns: Ints, t0_ns: int, t1_ns: int) -> Ints:
    return gaps_ns[(gaps_ns[:, 1] > t0_ns) & (gaps_ns[:, 0] < t1_ns)]


def coalesce(gaps: Ints, max_count: int) -> Ints:
    """Return at most `max_count` gaps that contain all the given ones, by merging the closest neighbours."""
    if len(gaps) <= max_count:
        return gaps
    apart = gaps[1:, 0] - gaps[:-1, 1]
    splits = np.sort(np.argsort(-apart, kind="stable")[: max_count - 1])
    merged = gaps[np.append(splits, len(gaps) - 1)]
    merged[:, 0] = gaps[np.append(0, splits + 1), 0]
    return merged
