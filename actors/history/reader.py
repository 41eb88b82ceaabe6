"""Reading history over a time range. Its files have float64 seconds, which go no further than this module."""

import logging
import math
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ...bus.throttled_log import ThrottledLog
from ...formats.history.files import Notes
from ...formats.history.shist import (
    CHUNK_PAIRS,
    MAX_TIME_S,
    NO_PAIRS,
    HistoryFileError,
    to_nanoseconds,
    to_seconds,
)
from ...signals.arrays import Floats, Ints
from ...signals.batch import GAP, UNKNOWN, Cause
from ...signals.coverage import (
    MAX_TIME_NS,
    Coverage,
    Detail,
    Stretch,
    finest,
    uncovered,
    without_gaps,
    without_silences,
)
from ...signals.decimation import decimate
from ...signals.gaplog import coalesce
from ...signals.layout import Signal
from ...signals.pages import Page, SamplesGone, chain_pages
from ...signals.timeaxis import SECOND_NS, TimeAxis
from ...signals.trace import NO_GAP_TIMES, Method, Trace
from .files import SignalFiles
from .tier import Tier

_WIDTH_PAIRS = 65  # from which the width of a file's cells is measured

_throttled_log = ThrottledLog(logging.getLogger(__name__))


class _Part(NamedTuple):
    stretch: Stretch
    tier: Tier


class SignalReader:
    """A `RangeReader` of one key. Files that cannot be read count as `GONE`, and `on_failure` is called.

    `newest_ns` is the newest sample that history has received, which may not be on disk yet. With `is_view`,
    the key is `name[i]` and the files are the whole array's, so they give its coverage but no points.
    """

    def __init__(
        self,
        key: str,
        files: SignalFiles,
        t0_ns: int,
        t1_ns: int,
        newest_ns: int | None,
        on_failure: Callable[[SignalFiles], None],
        *,
        is_view: bool = False,
    ) -> None:
        self._key, self._files, self._is_view = key, files, is_view
        self._t0_ns, self._t1_ns, self._newest_ns = t0_ns, t1_ns, newest_ns
        self._t0_s, self._t1_s = float(to_seconds(t0_ns)), float(to_seconds(t1_ns))
        self._unreadable = (Stretch(t0_ns, t1_ns, Detail.GONE),)
        self._on_failure = on_failure
        self._rounding_ns = math.ceil(math.ulp(files.archive.header.newest_s) / 2 * SECOND_NS)

    @contextmanager
    def _reading(self) -> Generator[None]:
        try:
            with self._files.lock:
                yield
        except (OSError, HistoryFileError) as error:
            _throttled_log.warn("read", f"the history of {self._key} cannot be read: {error}")
            self._on_failure(self._files)

    @contextmanager
    def _reading_pages(self) -> Generator[None]:
        """As `_reading`, but a failure raises `SamplesGone`."""
        with self._reading():
            yield
            return
        raise SamplesGone(self._key)

    def coverage(self) -> Mapping[str, Coverage]:
        with self._reading():
            coverage, gaps = self._coverage(self._parts()), self._files.gaps.between(self._t0_s, self._t1_s)
            return {self._key: without_silences(coverage, to_nanoseconds(gaps))}
        return {self._key: self._unreadable}

    def traces(self, points: int, method: Method) -> Mapping[str, Trace]:
        outlines, coverage, gaps = [], self._unreadable, NO_PAIRS
        with self._reading():
            parts = self._parts()
            if not self._is_view:
                outlines = [
                    tier.outline(*self._seconds(each.t0_ns, each.t1_ns), points) for each, tier in parts
                ]
            coverage, gaps = self._coverage(parts), self._files.gaps.between(self._t0_s, self._t1_s)
        pairs = outlines[0] if len(outlines) == 1 else np.concatenate([NO_PAIRS, *outlines])
        t_s, v = decimate(self._ordered_times(pairs), pairs[:, 1].copy(), points, method)
        gaps_ns = to_nanoseconds(gaps)
        if lost := [(each.t0_ns - 1, each.t1_ns + 1) for each in coverage if each.detail == Detail.GONE]:
            gaps_ns = _union(np.concatenate([gaps_ns, lost]))
        gaps_ns = coalesce(gaps_ns, points)
        return {self._key: Trace.of(self._nanoseconds(t_s), v, gaps_ns, coverage, len(pairs) > points)}

    def pages(self, key: str, t0_ns: int, t1_ns: int) -> Iterator[Page]:
        with self._reading_pages():
            parts = [
                part for part in self._parts() if part.stretch.t0_ns <= t1_ns and t0_ns <= part.stretch.t1_ns
            ]
            notes = self._files.notes
        return chain_pages(
            (each, self._pages(tier, notes, max(each.t0_ns, t0_ns), min(each.t1_ns, t1_ns), (t0_ns, t1_ns)))
            for each, tier in parts
        )

    def _pages(
        self, tier: Tier, notes: Notes, t0_ns: int, t1_ns: int, asked: tuple[int, int]
    ) -> Iterator[Page]:
        """Each page is found by its time, since writing moves the pairs' positions."""
        from_s, t1_s = self._seconds(t0_ns, t1_ns, asked)
        before_s, header = from_s, tier.header
        while from_s <= t1_s:
            with self._reading_pages(), tier.open() as ring:
                is_overwritten = ring.header.oldest_s > max(from_s, header.oldest_s)
                if (
                    is_overwritten
                    or self._files.notes is not notes
                    or ring.header.decimation != header.decimation
                ):
                    raise SamplesGone(self._key)
                start, stop = ring.between(from_s, t1_s)
                to_s = ring.time(start + CHUNK_PAIRS) if stop - start > CHUNK_PAIRS else t1_s
                pairs = ring.read(start, ring.search(to_s, "right"))
                gaps_s = self._files.gaps.between(before_s, to_s)
            gaps = np.full((len(gaps_s), 6), (0, 0, 0, UNKNOWN, UNKNOWN, Cause.UNKNOWN), np.int64)
            gaps[:, 0], gaps[:, 1:3] = pairs[:, 0].searchsorted(gaps_s[:, 1]), to_nanoseconds(gaps_s)
            axis = TimeAxis(to_nanoseconds(self._ordered_times(pairs)).clip(*asked))
            values, signal = pairs[:, 1].copy(), Signal("", "float64")
            yield Page(signal, values, axis, gaps=gaps.ravel().view(GAP), rounding_ns=self._rounding_ns)
            before_s, from_s = to_s, math.nextafter(to_s, math.inf)

    def _parts(self) -> list[_Part]:
        """Each stretch of the range from the finest file that holds it."""
        archive, capture, trend = self._files.archive, self._files.capture, self._files.trend.tier
        exact_s = self._files.notes.exact_ranges(archive.header)
        # A capture's window begins up to a sample's time before its first sample, and ends likewise.
        first_s, last_s = capture.header.oldest_s, capture.header.newest_s
        step_s = (last_s - first_s) / max(len(capture) - 1, 1) + math.ulp(last_s) / 2
        reaches = first_s <= self._t1_s and self._t0_s <= last_s
        first_s = self._t0_s if reaches and 0 < first_s - self._t0_s < step_s else first_s
        last_s = self._t1_s if reaches and 0 < self._t1_s - last_s < step_s else last_s
        # The envelope is offered up to each exact stretch, as its cells may have another width after it.
        edges_s = [
            archive.header.oldest_s,
            *(t_s for each in exact_s for t_s in each),
            archive.header.newest_s,
        ]
        envelope_s = [
            each for each in zip(edges_s[::2], edges_s[1::2], strict=True) if each[0] < each[1] or not exact_s
        ]
        offers = [
            *((archive, self._offer(archive, *each, raw=True)) for each in exact_s),
            (capture, self._offer(capture, first_s, last_s, raw=capture.header.decimation <= 1)),
            *((archive, self._offer(archive, *each, raw=False)) for each in envelope_s),
            (trend, self._offer(trend, trend.header.oldest_s, trend.header.newest_s, raw=False)),
        ]
        intact = [without_gaps(offer, self._lost_ns(tier)) if offer else () for tier, offer in offers]
        return [_Part(stretch, offers[holder][0]) for stretch, holder in finest(intact)]

    def _lost_ns(self, tier: Tier) -> Ints:
        """Return the times between which a file has lost pairs of the range to damage."""
        lost_s = [
            each
            for each in self._files.notes.lost(tier.path.suffix)
            if each[0] < self._t1_s and self._t0_s < each[1]
        ]
        return to_nanoseconds(np.clip(lost_s, 0, MAX_TIME_S)) if lost_s else NO_GAP_TIMES

    def _offer(self, tier: Tier, first_s: float, last_s: float, *, raw: bool) -> Coverage:
        if not len(tier) or max(first_s, self._t0_s) > min(last_s, self._t1_s):
            return ()
        t0_ns, t1_ns = self._bounds_ns(first_s, last_s)
        if raw and not self._is_view:
            return (Stretch(t0_ns, t1_ns, rounding_ns=self._rounding_ns),)
        cell_ns = MAX_TIME_NS if self._is_view else _cell_width_ns(tier, max(first_s, self._t0_s))
        return (Stretch(t0_ns, t1_ns, Detail.ENVELOPE, cell_ns, self._rounding_ns),)

    def _coverage(self, parts: list[_Part]) -> Coverage:
        """The parts' stretches, `GONE` for what damage took, and `UNKNOWN` where else samples may be."""
        files, stretches = self._files, [part.stretch for part in parts]
        header = files.archive.header
        # An envelope does not tell its first and last sample, and a full file has overwritten its first.
        is_whole = 0 < header.length < header.capacity and header.decimation <= 1
        is_whole &= files.notes.envelope_until_s is None and files.oldest_kept_s >= header.oldest_s
        for tier in (files.archive,) if is_whole else (files.archive, files.trend.tier):
            for before_ns, after_ns in self._lost_ns(tier).tolist():
                t0_ns, t1_ns = max(before_ns + 1, self._t0_ns), min(after_ns - 1, self._t1_ns)
                stretches += [Stretch(*hole, Detail.GONE) for hole in uncovered(stretches, t0_ns, t1_ns)]
        first_s = header.oldest_s if is_whole else -math.inf
        if self._newest_ns is None:
            last_s = math.inf if header.decimation > 1 else header.newest_s
        else:
            last_s = max(header.newest_s, float(to_seconds(self._newest_ns)))
        if max(first_s, self._t0_s) <= min(last_s, self._t1_s):
            holes = uncovered(stretches, *self._bounds_ns(first_s, last_s))
            stretches += [Stretch(*hole, Detail.UNKNOWN, 0, self._rounding_ns) for hole in holes]
        return tuple(sorted(stretches, key=lambda each: each.t0_ns))

    def _bounds_ns(self, first_s: float, last_s: float) -> tuple[int, int]:
        """Convert stored times to a part of the range. The rounded time of an end stands for that end."""
        t0_ns = self._t0_ns if first_s <= self._t0_s else min(int(to_nanoseconds(first_s)), self._t1_ns)
        t1_ns = self._t1_ns if last_s >= self._t1_s else max(int(to_nanoseconds(last_s)), self._t0_ns)
        return t0_ns, t1_ns

    def _seconds(self, t0_ns: int, t1_ns: int, asked: tuple[int, int] | None = None) -> tuple[float, float]:
        """Convert a part to stored times. A sample that rounds to an end of what was `asked` is in it."""
        first_ns, last_ns = asked or (self._t0_ns, self._t1_ns)
        t0_s, t1_s = float(to_seconds(t0_ns)), float(to_seconds(t1_ns))
        if t0_ns != first_ns and to_nanoseconds(t0_s) < t0_ns:
            t0_s = math.nextafter(t0_s, math.inf)
        if t1_ns != last_ns and to_nanoseconds(t1_s) > t1_ns:
            t1_s = math.nextafter(t1_s, -math.inf)
        return t0_s, t1_s

    def _nanoseconds(self, t_s: Floats) -> Ints:
        return to_nanoseconds(t_s).clip(self._t0_ns, self._t1_ns)

    def _ordered_times(self, pairs: Floats) -> Floats:
        """Another hub may have stored times out of order, and that must not fail the whole read."""
        t_s, t0_s, t1_s = pairs[:, 0].copy(), self._t0_s, self._t1_s
        if len(t_s) and not (t0_s <= t_s[0] and t_s[-1] <= t1_s and (t_s[:-1] <= t_s[1:]).all()):
            return np.fmax.accumulate(np.fmin(np.fmax(t_s, t0_s), t1_s))
        return t_s


def _union(gaps_ns: Ints) -> Ints:
    """Return gaps in order, with those that overlap joined."""
    gaps_ns = gaps_ns[gaps_ns[:, 0].argsort()]
    ends_ns = np.maximum.accumulate(gaps_ns[:, 1])
    is_first = np.append(True, gaps_ns[1:, 0] >= ends_ns[:-1])
    return np.column_stack([gaps_ns[is_first, 0], ends_ns[np.append(is_first[1:], True)]])


def _cell_width_ns(tier: Tier, from_s: float) -> int:
    """It is measured, because one file may hold cells of several widths."""
    with tier.open() as ring:
        start = max(min(ring.search(from_s), len(ring) - _WIDTH_PAIRS), 0)
        times = ring.read(start, min(start + _WIDTH_PAIRS, len(ring)))[::2, 0]
    widths_s = np.sort(np.diff(times))
    width_s = widths_s[len(widths_s) // 2] if len(widths_s) else tier.header.newest_s - tier.header.oldest_s
    return max(int(width_s * SECOND_NS), 1) if 0 < width_s < 1e9 else 1
