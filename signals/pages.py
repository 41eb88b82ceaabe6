"""One signal's raw samples, in pages of bounded size."""

from collections.abc import Callable, Iterable, Iterator

import msgspec
from msgspec.structs import replace

from .arrays import Array, Floats, Ints
from .batch import NO_GAPS, Cause, concat_tables, make_gap
from .coverage import MAX_TIME_NS, Stretch
from .join import Points, count_copies
from .layout import Signal
from .timeaxis import TimeAxis

PAGE_SAMPLES = 1 << 17


class SamplesGone(LookupError):
    """Samples were evicted, overwritten or deleted after their coverage was read."""


class Page(msgspec.Struct, frozen=True, eq=False):
    """Consecutive samples of one signal. A page with no samples can still have a gap."""

    signal: Signal
    values: Array  # as stored, so they may be quantised
    axis: TimeAxis  # it may reach past the values at both ends
    offset: int = 0  # of the first value on the axis
    stretch: float = 1.0  # as in `Block`
    gaps: Array = NO_GAPS  # a `GAP` table in which `packet` is the index of the value after the gap
    rounding_ns: int = 0  # as in `Stretch`

    def __len__(self) -> int:
        return len(self.values)

    def physical(self) -> Floats:
        return self.signal.physical(self.values)

    def times(self) -> Ints:
        return self.axis.times(self.offset, self.offset + len(self))

    def time_of(self, index: int) -> int:
        return int(self.axis.at(self.offset + index))

    def cut(self, start: int, stop: int) -> "Page":
        """Return those values with the gaps before them, and no more of the axis than they need."""
        gaps, at = self.gaps, self.gaps["packet"]
        if len(gaps):
            gaps = gaps[(at >= start) & (at < stop + (stop == len(self)))]
            gaps["packet"] -= start
        axis, offset = self.axis.around(self.offset + start, self.offset + stop)
        return replace(self, values=self.values[start:stop], axis=axis, offset=offset, gaps=gaps)


# A signal's samples for an analysis, which may go through them several times.
Series = Callable[[], Iterator[Page]]


def paginate(
    read: Callable[[int, int], Page], samples: range, gaps: Array, t0_ns: int, t1_ns: int
) -> Iterator[Page]:
    """Yield the pages of the `samples` that lie in a time range, `samples.step` at a time.

    `read(start, stop)` gives a page without gaps. In `gaps`, `packet` is a sample's number.
    """
    for start in samples or [samples.start]:
        stop = min(start + samples.step, samples.stop)
        page = read(start, stop)
        if len(gaps):
            # A gap at either end of the samples counts only if some of it lies inside the time range.
            first = start + (start == samples.start < stop and page.time_of(0) <= t0_ns)
            last = stop + (stop == samples.stop and (start == stop or page.time_of(len(page) - 1) < t1_ns))
            own = gaps[slice(*gaps["packet"].searchsorted([first, last]))].copy()
            own["packet"] -= start
            page = replace(page, gaps=own)
        yield page


def chain_pages(parts: Iterable[tuple[Stretch, Iterable[Page]]]) -> Iterator[Page]:
    """Yield the pages of consecutive stretches, with no sample twice and a gap wherever two do not meet."""
    held: Page | None = None
    end_ns = MAX_TIME_NS
    for stretch, pages in parts:
        gap = make_gap(Cause.UNKNOWN, end_ns, stretch.t0_ns) if stretch.t0_ns > end_ns + 1 else NO_GAPS
        is_first = True
        for page in pages:
            if held is not None:
                held, page = _join_pages(held, page, gap) if is_first else (held, page)
                yield held
            held, is_first, end_ns = page, False, stretch.t1_ns
    if held is not None:
        yield held


def _join_pages(before: Page, after: Page, hole: Array) -> tuple[Page, Page]:
    """Drop the samples and the gap that both pages have. `hole` is a gap between them that neither has."""
    if before.rounding_ns != after.rounding_ns:
        extra, skipped = count_copies(_points(before), before.rounding_ns, _points(after), after.rounding_ns)
        kept = before.cut(0, len(before) - extra)
        if extra:  # a gap before a copy lies before the sample itself
            kept = replace(kept, gaps=before.gaps[before.gaps["packet"] <= len(kept)])
        before, after = kept, after.cut(skipped, len(after))
    if len(before.gaps) and before.gaps["packet"][-1] == len(before):
        return before, replace(after, gaps=after.gaps[after.gaps["packet"] > 0])
    if len(hole) and not (len(after.gaps) and after.gaps["packet"][0] == 0):
        return before, replace(after, gaps=concat_tables([hole, after.gaps]))
    return before, after


def _points(page: Page) -> Points:
    return page.times(), page.physical()
