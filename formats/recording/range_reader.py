"""Reading a source's recordings over a time range, through their indexes."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...signals.arrays import Ints
from ...signals.coverage import Coverage, Range, Stretch, clipped, with_losses
from ...signals.decimation import decimate
from ...signals.gaplog import coalesce, gaps_within
from ...signals.join import Points
from ...signals.layout import Place
from ...signals.pages import Page, chain_pages
from ...signals.trace import NO_GAP_TIMES, Method, Trace
from .index import Section

_MAX_CACHED_POINTS = 2048
_MAX_CACHED_GAPS = 256


@dataclass(slots=True)
class _Part:
    """One signal in one section."""

    section: Section
    place: Place
    samples: int
    first_ns: int
    last_ns: int
    reach: Range  # which can be wider: to a capture's window, or for `name[i]` to the array's last element
    from_ns: int  # later than `first_ns` where two runs overlap
    before_ns: int | None = None  # the samples next to it, if the recording went on in between
    after_ns: int | None = None
    rows_missing: bool = False  # before it, in a file that was cut or deleted


class RecordingReader:
    """A `RangeReader` of some signals of one source. `sections` are in time order, of any runs."""

    def __init__(
        self,
        source: str,
        sections: Sequence[Section],
        names: Sequence[str],
        t0_ns: int,
        t1_ns: int,
        max_gaps: int,
    ) -> None:
        self._t0_ns, self._t1_ns, self._max_gaps = t0_ns, t1_ns, max_gaps
        self._sections = sections
        self._rows_between = [None, *map(_rows_between, sections, sections[1:])]
        self._names = {f"{source}:{name}": name for name in names}
        self._reader = functools.lru_cache(4)(Section.reader)

    def _parts(self, key: str, t0_ns: int, t1_ns: int) -> list[_Part]:
        """The sections that have some of a range, or a gap that reaches into it."""
        parts: list[_Part] = []
        geometry = place = previous = None
        name, end_ns = self._names[key], -1
        for section, missing in zip(self._sections, self._rows_between, strict=False):
            if section.geometry is not geometry:
                geometry, place = section.geometry, section.geometry.layout.locate(name)
            if place is None:
                previous = None
                continue
            samples, first_ns, last_ns = section.header.axes[place.group if place.element is None else -1]
            whole = section.header.axes[place.group]
            reach = (
                min(first_ns, whole.first_ns, section.window[0]),
                max(last_ns, whole.last_ns, section.window[1]),
            )
            part = _Part(section, place, samples, first_ns, last_ns, reach, end_ns + 1)
            if previous and missing is not None:
                previous.after_ns = first_ns
                part.from_ns, part.before_ns, part.rows_missing = (
                    previous.from_ns,
                    previous.last_ns,
                    missing != 0,
                )
            previous = part
            parts.append(previous)
            end_ns = max(end_ns, previous.last_ns)
        return [
            part
            for part in parts
            if max(t0_ns, part.from_ns) <= max(part.last_ns, (part.after_ns or 0) - 1)
            and t1_ns >= (part.first_ns if part.before_ns is None else min(part.before_ns + 1, part.first_ns))
        ]

    def _describe(self, parts: list[_Part]) -> tuple[Coverage, Ints]:
        """The coverage of some parts, and their gaps, which include the time between two runs."""
        ranges: list[list[int]] = []
        gaps, losses, newest_ns = [NO_GAP_TIMES], [NO_GAP_TIMES], 0
        for part in parts:
            first_ns, last_ns = part.reach[0], max(part.reach[1], (part.after_ns or 0) - 1)
            if ranges and (part.before_ns is not None or first_ns <= ranges[-1][1] + 1):
                ranges[-1][1] = max(last_ns, ranges[-1][1])
            else:
                gaps += [np.array([[newest_ns, part.first_ns]])] if ranges else []
                ranges.append([first_ns if part.before_ns is None else part.before_ns, last_ns])
            newest_ns = max(newest_ns, part.last_ns)
            if part.rows_missing and part.before_ns is not None:
                losses.append(
                    gaps_within(np.array([[part.before_ns, part.first_ns]]), self._t0_ns, self._t1_ns)
                )
                gaps.append(losses[-1])
            if part.section.header.gaps:
                all_ns, dropped_ns = self._gaps(part)
                gaps.append(gaps_within(all_ns, self._t0_ns, self._t1_ns))
                losses.append(gaps_within(dropped_ns, self._t0_ns, self._t1_ns))
        coverage = clipped((Stretch(first, last) for first, last in ranges), self._t0_ns, self._t1_ns)
        coverage = with_losses(coverage, _distinct(losses), self._t0_ns, self._t1_ns)
        return coverage, coalesce(_distinct(gaps), self._max_gaps)

    def _gaps(self, part: _Part) -> tuple[Ints, Ints]:
        key = "gaps", part.place.group, part.place.element is None, part.before_ns, part.after_ns
        if (found := part.section.cache.get(key)) is None:
            found = self._reader(part.section, part.place).gaps_ns(part.before_ns, part.after_ns)
            if len(found[0]) <= _MAX_CACHED_GAPS:
                part.section.remember(key, found)
        return found

    def coverage(self) -> dict[str, Coverage]:
        found = {key: self._describe(self._parts(key, self._t0_ns, self._t1_ns))[0] for key in self._names}
        return {key: coverage for key, coverage in found.items() if coverage}

    def traces(self, points: int, method: Method) -> dict[str, Trace]:
        found = ((key, self._parts(key, self._t0_ns, self._t1_ns)) for key in self._names)
        return {key: self._trace(parts, points, method) for key, parts in found if parts}

    def _trace(self, parts: list[_Part], points: int, method: Method) -> Trace:
        ranges = [(max(self._t0_ns, p.from_ns, p.first_ns), min(self._t1_ns, p.last_ns)) for p in parts]
        spans = [
            (0, part.samples)
            if ends == (part.first_ns, part.last_ns)
            else self._reader(part.section, part.place).span(*ends)
            for part, ends in zip(parts, ranges, strict=True)
        ]
        count = sum([stop - start for start, stop in spans])
        cells = 2 * points if method == "lttb" else points
        extent_ns = ranges[-1][1] - ranges[0][0]
        outlines = []
        for part, (start, stop), (t0_ns, t1_ns) in zip(parts, spans, ranges, strict=True):
            # A cell lasts as long in every section, whatever their rates.
            size = (stop - start) * max(extent_ns, 1) // (cells * max(t1_ns - t0_ns, 1))
            outlines.append(self._outline(part, start, stop, size if count > points else 0))
        times, values = zip(*outlines, strict=True)
        t_ns, v = decimate(np.concatenate(times), np.concatenate(values, dtype=np.float64), points, method)
        coverage, gaps_ns = self._describe(parts)
        return Trace.of(t_ns, v, gaps_ns, coverage, count > points)

    def _outline(self, part: _Part, start: int, stop: int, size: int) -> Points:
        if stop - start < part.samples:
            return self._reader(part.section, part.place).outline(start, stop, size)
        key = part.place.signal.name, part.place.element, size.bit_length()
        if (found := part.section.cache.get(key)) is None:
            found = self._reader(part.section, part.place).outline(start, stop, 1 << size.bit_length() >> 1)
            if len(found[0]) <= _MAX_CACHED_POINTS:
                part.section.remember(key, found)
        return found

    def pages(self, key: str, t0_ns: int, t1_ns: int) -> Iterator[Page]:
        def pages_of(part: _Part) -> Iterator[Page]:
            return self._reader(part.section, part.place).pages(max(t0_ns, part.from_ns), t1_ns)

        def stretch_of(part: _Part) -> Stretch:
            follows = part.before_ns is not None and not part.rows_missing
            return Stretch(0 if follows else part.first_ns, part.last_ns)

        return chain_pages((stretch_of(part), pages_of(part)) for part in self._parts(key, t0_ns, t1_ns))


def _rows_between(before: Section, section: Section) -> int | None:
    """Return how many rows are missing between two sections. None: nothing was recording in between."""
    first, origin, end = section.header.first_row, section.origin, before.header
    if origin.run == before.origin.run:
        rows = before.origin.before.rows + end.first_row + end.rows
        is_capture = origin.checkpoint is None and not origin.before.rows  # its files are not numbered
        return 0 if is_capture else origin.before.rows + first - rows
    start, stop = origin.checkpoint, end.checkpoint
    return 0 if start and stop and (start.stream, start.row) == (stop.stream, stop.row) else None


def _distinct(gaps: list[Ints]) -> Ints:
    """A gap between two sections can be in both."""
    joined = np.concatenate(gaps)
    return joined[np.append(True, (joined[1:] != joined[:-1]).any(axis=1))] if len(joined) > 1 else joined
