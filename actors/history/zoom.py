"""One signal's trace over a range, each stretch of it from the finest file that holds it."""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...bus.messages.reads import Zoom
from ...formats.history.shist import NO_PAIRS, to_nanoseconds, to_seconds
from ...signals.arrays import Floats, Ints
from ...signals.decimation import decimate
from ...signals.gaplog import coalesce
from ...signals.join import EMPTY, GONE, THINNED
from ...signals.timeaxis import SECOND_NS
from ...signals.trace import Trace
from .files import SignalFiles
from .tier import Tier

_WIDTH_PAIRS = 65

Range = tuple[float, float]


class _Stretch(NamedTuple):
    t0_s: float
    t1_s: float
    tier: Tier
    exact: bool


def read_trace(files: SignalFiles, zoom: Zoom, newest_ns: int | None) -> Trace:
    """`newest_ns` is the newest sample that history has received, which may not be on disk yet."""
    t0_s, t1_s = float(to_seconds(zoom.t0_ns)), float(to_seconds(zoom.t1_ns))
    with files.lock:
        stretches, uncovered = _share_out(_offers(files, t0_s, t1_s), (t0_s, t1_s))
        parts = [part.tier.outline(part.t0_s, part.t1_s, zoom.points) for part in stretches]
        widths_ns = [0 if part.exact else _cell_width_ns(part) for part in stretches]
        gaps = files.gaps.between(t0_s, t1_s)
        known_s = _known_range(files, newest_ns)
    pairs = parts[0] if len(parts) == 1 else np.concatenate([NO_PAIRS, *parts])
    lacking = any(start <= known_s[1] and stop >= known_s[0] for start, stop in uncovered)
    exact = len(pairs) <= zoom.points and not lacking and not any(widths_ns)
    t_s, v = decimate(_ordered_times(pairs, t0_s, t1_s), pairs[:, 1].copy(), zoom.points, zoom.method)
    if len(pairs) > zoom.points:
        widths_ns = [max(width_ns, THINNED) for width_ns in widths_ns]
    return Trace(
        t_ns=to_nanoseconds(t_s).clip(zoom.t0_ns, zoom.t1_ns),
        v=v,
        exact=exact,
        gaps_ns=coalesce(to_nanoseconds(gaps), zoom.points),
        coverage_ns=np.column_stack([_bounds_ns(stretches, zoom), np.array(widths_ns, np.int64)]),
    )


def element_trace(array: SignalFiles, zoom: Zoom) -> Trace:
    """No file holds a `name[i]` view, but its array's files show where it had samples."""
    whole = read_trace(array, replace(zoom, points=2), None)
    if not len(whole.v):
        return EMPTY
    whole.coverage_ns[:, 2] = GONE
    return replace(EMPTY, exact=False, coverage_ns=whole.coverage_ns)


def _ordered_times(pairs: Floats, t0_s: float, t1_s: float) -> Floats:
    """Only damage inside a file puts its times out of order, and that must not fail the whole read."""
    t_s = pairs[:, 0].copy()
    if len(t_s) and not (t0_s <= t_s[0] and t_s[-1] <= t1_s and (t_s[:-1] <= t_s[1:]).all()):
        return np.fmax.accumulate(np.fmin(np.fmax(t_s, t0_s), t1_s))
    return t_s


def _bounds_ns(stretches: list[_Stretch], zoom: Zoom) -> Ints:
    """The steps of float64 must leave no sliver uncovered, at the range's ends or between neighbours."""
    bounds_s = np.array([stretch[:2] for stretch in stretches]).reshape(-1, 2)
    bounds_ns = to_nanoseconds(bounds_s)
    (joined,) = (np.nextafter(bounds_s[:-1, 1], np.inf) == bounds_s[1:, 0]).nonzero()
    bounds_ns[joined, 1] = bounds_ns[joined + 1, 0] - 1
    bounds_ns[bounds_s[:, 0] == to_seconds(zoom.t0_ns), 0] = zoom.t0_ns
    bounds_ns[bounds_s[:, 1] == to_seconds(zoom.t1_ns), 1] = zoom.t1_ns
    return bounds_ns.clip(zoom.t0_ns, zoom.t1_ns)


def _offers(files: SignalFiles, t0_s: float, t1_s: float) -> list[_Stretch]:
    """What each file holds, the finest first."""
    archive, capture = files.archive, files.capture
    offers: list[_Stretch] = []
    if len(archive):
        offers.append(_whole(archive, exact=False))
        if archive.header.decimation <= 1:
            until_s = files.notes.envelope_until_s
            since_s = -math.inf if until_s is None else math.nextafter(until_s, math.inf)
            offers.insert(0, _Stretch(max(archive.header.oldest_s, since_s), offers[0].t1_s, archive, True))
    if len(capture) and capture.header.oldest_s <= t1_s and capture.header.newest_s >= t0_s:
        offer = _capture_offer(capture, t0_s, t1_s)
        overlap = max(t0_s, offer.t0_s), min(t1_s, offer.t1_s)
        finer = offer.exact or capture.count(*overlap) >= archive.count(*overlap)
        offers.insert(max(len(offers) - finer, 0), offer)
    if len(files.trend.tier):
        offers.append(_whole(files.trend.tier, exact=False))
    return offers


def _whole(tier: Tier, *, exact: bool) -> _Stretch:
    return _Stretch(tier.header.oldest_s, tier.header.newest_s, tier, exact)


def _capture_offer(capture: Tier, t0_s: float, t1_s: float) -> _Stretch:
    """A capture's window begins up to a sample's time before its first sample, and ends likewise."""
    first_s, last_s, _, exact = _whole(capture, exact=capture.header.decimation <= 1)
    step_s = (last_s - first_s) / max(len(capture) - 1, 1) + math.ulp(last_s) / 2
    first_s = t0_s if 0 < first_s - t0_s < step_s else first_s
    last_s = t1_s if 0 < t1_s - last_s < step_s else last_s
    return _Stretch(first_s, last_s, capture, exact)


def _share_out(offers: list[_Stretch], wanted: Range) -> tuple[list[_Stretch], list[Range]]:
    """The stretches that each offer serves, in time order, and what none of them does."""
    taken: list[_Stretch] = []
    uncovered = [wanted]
    for offer in offers:
        left: list[Range] = []
        for start, stop in uncovered:
            first, last = max(start, offer.t0_s), min(stop, offer.t1_s)
            if first > last:
                left.append((start, stop))
                continue
            taken.append(offer._replace(t0_s=first, t1_s=last))
            left += [(start, math.nextafter(first, -math.inf)), (math.nextafter(last, math.inf), stop)]
        uncovered = [(start, stop) for start, stop in left if start <= stop]
    return sorted(taken, key=lambda stretch: stretch.t0_s), uncovered


def _known_range(files: SignalFiles, newest_ns: int | None) -> Range:
    """Where samples may have been, on disk or not. An envelope does not tell its first and last sample."""
    header = files.archive.header
    enveloped = header.decimation > 1
    whole = 0 < header.length < header.capacity and not enveloped and files.notes.envelope_until_s is None
    first_s = header.oldest_s if whole and files.reach_s >= header.oldest_s else -math.inf
    if newest_ns is None:
        return first_s, math.inf if enveloped else header.newest_s
    return first_s, max(header.newest_s, float(to_seconds(newest_ns)))


def _cell_width_ns(stretch: _Stretch) -> int:
    """Measured, because one file may hold cells of several widths."""
    with stretch.tier.open() as ring:
        start = max(min(ring.search(stretch.t0_s), len(ring) - _WIDTH_PAIRS), 0)
        times = ring.read(start, min(start + _WIDTH_PAIRS, len(ring)))[::2, 0]
    widths_s = np.sort(np.diff(times))
    width_s = widths_s[len(widths_s) // 2] if len(widths_s) else stretch.t1_s - stretch.t0_s
    return max(int(width_s * SECOND_NS), 1) if 0 < width_s < 1e9 else 1
