"""Sample times in int64 Unix nanoseconds, without a number for each sample."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import msgspec
import numpy as np

from .arrays import Ints

SECOND_NS = 1_000_000_000


class TimeAxis(msgspec.Struct, frozen=True, dict=True, eq=False):
    """The times of one group's samples. They never decrease.

    With `count`, there is one run a packet, and sample `k` of a run is at
    `start_ns + k * span_ns // count`: an integer step would be 0.1 % off at 3 MS/s.
    Without it, `start_ns` holds each sample's time.
    """

    start_ns: Ints
    span_ns: Ints | None = None
    count: Ints | None = None

    @classmethod
    def stored(cls, start_ns: Ints, span_ns: Ints, count: Ints, firsts: Ints) -> "TimeAxis":
        """Make an axis on mapped arrays, of which a lookup reads only the entries that it needs.

        `count` may be one number for all runs.
        """
        axis = cls(start_ns, span_ns, np.broadcast_to(count, start_ns.shape))
        known = {"firsts": firsts, "even_count": count.item(0) if len(count) == 1 else 0}
        vars(axis).update(known)  # pyright: ignore[reportAttributeAccessIssue]
        return axis

    @cached_property
    def firsts(self) -> Ints:
        """The index of each run's first sample, and then the number of samples."""
        assert self.count is not None
        firsts = np.zeros(len(self.count) + 1, np.int64)
        np.cumsum(self.count, out=firsts[1:])
        return firsts

    @cached_property
    def even_count(self) -> int:
        """The count that every run has, or 0. numpy divides several times faster by one number."""
        assert self.count is not None
        return self.count.item(0) if len(self.count) and (self.count == self.count[0]).all() else 0

    def __len__(self) -> int:
        return len(self.start_ns) if self.count is None else int(self.firsts[-1])

    @property
    def nbytes(self) -> int:
        return self.start_ns.nbytes * (1 if self.count is None else 4)

    @property
    def first_ns(self) -> int:
        return int(self.start_ns[0])

    @property
    def last_ns(self) -> int:
        if self.count is None or self.span_ns is None:
            return int(self.start_ns[-1])
        count = int(self.count[-1])
        return int(self.start_ns[-1]) + (count - 1) * int(self.span_ns[-1]) // count

    def at(self, indices: Ints | int) -> Ints:
        """The times of the samples at `indices`, an array of any shape."""
        if self.count is None or self.span_ns is None:
            return self.start_ns[indices]
        if count := self.even_count:
            run = indices // count
            return self.start_ns[run] + (indices - run * count) * self.span_ns[run] // count
        run = self.firsts.searchsorted(indices, "right") - 1
        return self.start_ns[run] + (indices - self.firsts[run]) * self.span_ns[run] // self.count[run]

    def times(self, start: int = 0, stop: int | None = None) -> Ints:
        """The time of every sample from `start` up to `stop`."""
        if self.count is None or self.span_ns is None:
            return self.start_ns[start:stop]
        stop = len(self) if stop is None else min(stop, len(self))
        if stop <= start:
            return self.start_ns[:0]
        firsts = self.firsts
        runs = slice(int(firsts.searchsorted(start, "right")) - 1, int(firsts.searchsorted(stop)))
        if runs.stop - runs.start > 1 and (count := self.even_count):
            spans_ns = self.span_ns[runs, None]
            offsets_ns = (spans_ns[:1] if (spans_ns == spans_ns[0]).all() else spans_ns) * np.arange(count)
            offsets_ns //= count
            times = offsets_ns + self.start_ns[runs, None]
            return times.ravel()[start - firsts[runs.start] :][: stop - start]
        taken = np.diff(firsts[runs.start : runs.stop + 1].clip(start, stop))
        times = np.arange(start, stop) - firsts[runs].repeat(taken)
        times *= self.span_ns[runs].repeat(taken)
        times //= self.count[runs].repeat(taken)
        times += self.start_ns[runs].repeat(taken)
        return times

    def search(self, t_ns: Ints | int, side: Literal["left", "right"] = "left") -> Ints:
        """What `self.times().searchsorted(t_ns, side)` gives, without making the times."""
        if self.count is None or self.span_ns is None or not len(self.start_ns):
            return np.asarray(self.start_ns.searchsorted(t_ns, side))
        bound = np.asarray(t_ns) + (side == "right")
        run = np.maximum(self.start_ns.searchsorted(bound) - 1, 0)
        span, count = np.maximum(self.span_ns[run], 1), self.count[run]
        into = (bound - self.start_ns[run]).clip(0, span)
        return self.firsts[run] + -(-into * count // span)

    def around(self, start: int, stop: int) -> tuple["TimeAxis", int]:
        """Return the smallest part that holds samples `start` up to `stop`, and where they begin on it."""
        if self.count is None:
            return TimeAxis(self.start_ns[start:stop]), 0
        first = int(self.firsts.searchsorted(start, "right")) - 1
        packets = slice(first, int(self.firsts.searchsorted(stop)))
        return self.cut(packets, slice(0)), start - int(self.firsts[first])

    def copy(self) -> "TimeAxis":
        return copy.deepcopy(TimeAxis(self.start_ns, self.span_ns, self.count))

    def cut(self, packets: slice, samples: slice) -> "TimeAxis":
        """The part for some whole packets, which hold `samples`."""
        if self.count is None or self.span_ns is None:
            return TimeAxis(self.start_ns[samples])
        return TimeAxis(self.start_ns[packets], self.span_ns[packets], self.count[packets])


def concat_axes(axes: Sequence[TimeAxis]) -> TimeAxis:
    axes = [axis for axis in axes if len(axis.start_ns)] or axes[:1]
    spans = [axis.span_ns for axis in axes if axis.span_ns is not None]
    counts = [axis.count for axis in axes if axis.count is not None]
    if len(counts) < len(axes):
        return TimeAxis(np.concatenate([axis.times() for axis in axes]))
    starts = [axis.start_ns for axis in axes]
    return TimeAxis(np.concatenate(starts), np.concatenate(spans), np.concatenate(counts))
