"""What is left of a signal's samples over a time range, and choosing the finest of several copies."""

import heapq
from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from .arrays import Ints

MAX_TIME_NS = 1 << 62  # in the year 2116, and safe to add to
_MAX_SILENCES = 1000
Range = tuple[int, int]  # Unix nanoseconds; both ends are included


class Detail(IntEnum):
    """How much is left of some samples, the finest first."""

    RAW = 0  # every sample
    ENVELOPE = 1  # the minimum and maximum of each cell
    GONE = 2  # the hub received samples, and nothing is left of them
    UNKNOWN = 3  # there may have been samples


class Stretch(msgspec.Struct, frozen=True, array_like=True):
    """A time range that is kept in one way. Both ends are included."""

    t0_ns: int
    t1_ns: int
    detail: Detail = Detail.RAW
    cell_ns: int = 0  # the width of an envelope's cells
    rounding_ns: int = 0  # how far the stored times may be from the published ones


# In time order, with no overlap. As far as its holder knows, there were no samples outside its stretches.
Coverage = tuple[Stretch, ...]


class Choice(NamedTuple):
    stretch: Stretch
    holder: int  # the index of the coverage that it is from


def finest(coverages: Sequence[Coverage]) -> list[Choice]:
    """Choose for each moment the finest of several coverages, or the first of equally fine ones.

    Returns the choices in time order. An `UNKNOWN` stretch is left out if another holder has data that
    reaches it, since that holder knows better.
    """
    offers = [Choice(stretch, holder) for holder, each in enumerate(coverages) for stretch in each]
    if sum(map(bool, coverages)) < 2:
        return offers
    offers = [offer for offer in offers if not _is_overruled(offer, offers)]
    offers.sort(key=lambda offer: -offer.stretch.t0_ns)
    edges = sorted({edge for stretch, _ in offers for edge in (stretch.t0_ns, stretch.t1_ns + 1)})
    begun: list[tuple[Detail, int, int, int, Choice]] = []  # a heap, with the finest on top
    choices: list[Choice] = []
    previous = None
    for start, stop in pairwise(edges):
        while offers and offers[-1].stretch.t0_ns <= start:
            stretch, holder = offer = offers.pop()
            heapq.heappush(begun, (stretch.detail, stretch.cell_ns, holder, len(offers), offer))
        while begun and begun[0][-1].stretch.t1_ns < start:
            heapq.heappop(begun)
        if begun:
            best = begun[0][-1]
            t0_ns = choices.pop().stretch.t0_ns if best is previous else start
            choices.append(Choice(replace(best.stretch, t0_ns=t0_ns, t1_ns=stop - 1), best.holder))
            previous = best
    return [choice for at, choice in enumerate(choices) if not _is_rounding_error(choices, at)]


def _touch(one: Stretch, other: Stretch) -> bool:
    slack_ns = 1 + one.rounding_ns + other.rounding_ns
    return one.t0_ns - slack_ns <= other.t1_ns and other.t0_ns <= one.t1_ns + slack_ns


def _is_overruled(offer: Choice, offers: Iterable[Choice]) -> bool:
    return offer.stretch.detail == Detail.UNKNOWN and any(
        holder != offer.holder and stretch.detail != Detail.UNKNOWN and _touch(stretch, offer.stretch)
        for stretch, holder in offers
    )


def _is_rounding_error(choices: Sequence[Choice], at: int) -> bool:
    """If either has rounded times, an envelope can seem to reach just past raw samples that it summarises."""
    own = choices[at].stretch
    return own.detail != Detail.RAW and any(
        own.t1_ns - own.t0_ns < abs(own.rounding_ns - other.rounding_ns) and _touch(own, other)
        for other, _ in choices[max(at - 1, 0) : at + 2]
    )


def clipped(stretches: Iterable[Stretch], t0_ns: int, t1_ns: int) -> Coverage:
    """Return the parts of some stretches that lie in a range."""
    cut = (replace(each, t0_ns=max(each.t0_ns, t0_ns), t1_ns=min(each.t1_ns, t1_ns)) for each in stretches)
    return tuple(each for each in cut if each.t0_ns <= each.t1_ns)


def uncovered(stretches: Iterable[Stretch], t0_ns: int, t1_ns: int) -> list[Range]:
    """Return the parts of a range that none of some stretches has. They may overlap, in any order."""
    holes = []
    for each in sorted(clipped(stretches, t0_ns, t1_ns), key=lambda each: each.t0_ns):
        if each.t0_ns > t0_ns:
            holes.append((t0_ns, each.t0_ns - 1))
        t0_ns = max(t0_ns, each.t1_ns + 1)
    return [*holes, (t0_ns, t1_ns)] if t0_ns <= t1_ns else holes


def without_gaps(stretches: Iterable[Stretch], gaps_ns: Ints) -> Coverage:
    """Cut the inside of each gap out of some stretches."""
    insides = [Stretch(before_ns + 1, after_ns - 1) for before_ns, after_ns in gaps_ns.tolist()]
    return tuple(
        replace(each, t0_ns=t0_ns, t1_ns=t1_ns)
        for each in stretches
        for t0_ns, t1_ns in uncovered(insides, each.t0_ns, each.t1_ns)
    )


def without_silences(coverage: Coverage, gaps_ns: Ints) -> Coverage:
    """Cut the widest gaps out of a coverage's envelopes, since no samples were reduced there."""
    if is_raw(coverage):
        return coverage
    widest = gaps_ns[(gaps_ns[:, 0] - gaps_ns[:, 1]).argsort()[:_MAX_SILENCES]]
    return tuple(
        part
        for each in coverage
        for part in (without_gaps([each], widest) if each.detail == Detail.ENVELOPE else [each])
    )


def with_losses(coverage: Coverage, gaps_ns: Ints, t0_ns: int, t1_ns: int) -> Coverage:
    """Mark as `GONE` the gaps whose samples the hub received, but this holder did not get or keep."""
    if not len(gaps_ns):
        return coverage
    gone = (Stretch(before_ns + 1, after_ns - 1, Detail.GONE) for before_ns, after_ns in gaps_ns.tolist())
    both = [*without_gaps(coverage, gaps_ns), *clipped(gone, t0_ns, t1_ns)]
    return tuple(sorted(both, key=lambda each: each.t0_ns))


def is_raw(coverage: Iterable[Stretch]) -> bool:
    return all(stretch.detail == Detail.RAW for stretch in coverage)
