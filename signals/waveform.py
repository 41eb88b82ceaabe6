"""A signal's samples as an analysis takes them: in blocks of one size, wherever the pages were cut."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arrays import Array, Floats
from .pages import Page

BLOCK_SAMPLES = 1 << 17
_EXACT_INTEGERS = 1 << 53  # a float64 holds every integer up to this


class Waveform(NamedTuple):
    """Consecutive samples. A gap is one more entry, whose time and value are both NaN."""

    t_ns: Floats  # from the first sample, on the source's own clock, which slewing does not stretch
    v: Floats  # physical values less `origin`
    origin: int = 0  # an early value if it is very large, so that 64-bit integers keep their last digits
    rounding_ns: int = 0  # how far the times so far may be from the published ones

    def cut(self, part: slice) -> "Waveform":
        """Return some of the entries."""
        return self._replace(t_ns=self.t_ns[part], v=self.v[part])


def waveforms(pages: Iterable[Page]) -> Iterator[Waveform]:
    """Yield the samples of some pages, `BLOCK_SAMPLES` entries at a time and then the rest."""
    held: list[Waveform] = []
    count = 0
    for part in map(_Converter().convert, pages):
        held.append(part)
        count += len(part.v)
        if count >= BLOCK_SAMPLES:
            whole, stop = _joined(held), count - count % BLOCK_SAMPLES
            for start in range(0, stop, BLOCK_SAMPLES):
                yield whole.cut(slice(start, start + BLOCK_SAMPLES))
            held, count = [whole.cut(slice(stop, None))] if stop < count else [], count - stop
    if count:
        yield _joined(held)


def thinned(blocks: Iterable[Waveform], step: int) -> Iterator[Waveform]:
    """Yield the mean time and value of each `step` entries. With a gap or a NaN among them, it is NaN.

    `step` must divide `BLOCK_SAMPLES`, since the entries that are left over in a block are dropped.
    """
    for block in blocks:
        if stop := len(block.v) - len(block.v) % step:
            t_ns, v = (np.einsum("ij->i", each[:stop].reshape(-1, step)) for each in (block.t_ns, block.v))
            yield block._replace(t_ns=t_ns / step, v=v / step)


def smoothed(blocks: Iterable[Waveform], width: int) -> Iterator[Waveform]:
    """Yield the moving average of `width` times and values. One that includes a gap or a NaN is a gap."""
    held: list[Waveform] = []
    for block in blocks:
        whole = _joined([*held, block])
        held = [whole.cut(slice(1 - width, None))]
        if len(whole.v) >= width:
            finite = np.isfinite(whole.v)
            yield whole._replace(
                t_ns=_moving_mean(whole.t_ns, finite, width), v=_moving_mean(whole.v, finite, width)
            )


def is_wide_integer(values: Array) -> bool:
    """Whether they are 64-bit integers, which float64 would round."""
    return values.dtype.kind in "iu" and values.itemsize == 8


def may_be_rounded(low: float, high: float) -> bool:
    """Whether float64 extremes may be 64-bit integers, rounded by over a thousandth of their difference."""
    size = max(abs(low), abs(high))
    return _EXACT_INTEGERS <= size <= 1 << 64 and high - low < 1000 * math.ulp(size)


class _Converter:
    """Converts each of a signal's pages in turn."""

    def __init__(self) -> None:
        self._origin = self._rounding_ns = 0
        self._published_ns: int | None = None  # the last sample's time
        self._own_ns = 0.0  # the same on the source's clock

    def convert(self, page: Page) -> Waveform:
        t_ns, v = np.zeros(0), np.zeros(0)
        if len(page):
            published_ns = page.times()
            values = page.values if is_wide_integer(page.values) else page.physical()
            if self._published_ns is None:
                usual = np.sort(values[[0, len(values) // 2, -1]]).item(1)  # any one of them may be wild
                self._origin = int(usual) if _EXACT_INTEGERS / 2 <= abs(usual) <= 1 << 64 else 0
                self._published_ns = int(published_ns[0])
            t_ns = (published_ns - self._published_ns).astype(np.float64)
            if page.stretch != 1:
                t_ns /= page.stretch
            t_ns += self._own_ns
            v = _less(values, self._origin)
            self._published_ns, self._own_ns = int(published_ns[-1]), float(t_ns[-1])
            self._rounding_ns = max(self._rounding_ns, page.rounding_ns)
        if len(breaks := page.gaps["packet"]):
            t_ns, v = np.insert(t_ns, breaks, np.nan), np.insert(v, breaks, np.nan)
        return Waveform(t_ns, v, self._origin, self._rounding_ns)


def _less(values: Array, origin: int) -> Floats:
    """Subtract, rounding only the result. Integers are split in halves, which cannot overflow."""
    if values.dtype.kind == "f":
        return values - float(origin) if origin else values
    high, low = divmod(origin, 1 << 32)
    return ((values >> 32) - float(high)) * 2.0**32 + ((values & 0xFFFFFFFF) - float(low))


def _moving_mean(values: Floats, valid: NDArray[np.bool_], width: int) -> Floats:
    """The mean of each `width` values in a row, or NaN unless all of those are `valid`."""
    first = values[valid.argmax()]  # taken off, to keep the running sums small
    offsets = values - first
    if has_gaps := not valid.all():
        offsets[~valid] = 0
    means = _moving_sum(offsets, width)
    means /= width
    means += first
    if has_gaps:
        means[_moving_sum(~valid, width) > 0] = np.nan
    return means


def _moving_sum(values: Array, width: int) -> Floats:
    sums = np.empty(len(values) + 1)
    sums[0] = 0
    values.cumsum(out=sums[1:])
    return sums[width:] - sums[:-width]


def _joined(parts: list[Waveform]) -> Waveform:
    if len(parts) == 1:
        return parts[0]
    t_ns, v = np.concatenate([part.t_ns for part in parts]), np.concatenate([part.v for part in parts])
    return parts[-1]._replace(t_ns=t_ns, v=v)
