"""How large a signal's files are, and how coarse. Every size is in pairs."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...formats.history.shist import MAX_FIELD
from ...signals.arrays import Floats
from ...signals.trace import MAX_REPLY_POINTS

MIN_CAPACITY = 1000
SUMMARY_RATIO = 28  # of a file's capacity to its summary's
RESIZE_RATIO = 2.0  # a file is resized when its span is off by more than this factor
MIN_SIDE_CAPACITY = 100
TREND_PAIRS_PER_S = 2
WITH_SUMMARIES = SUMMARY_RATIO / (SUMMARY_RATIO - 1)
FILE_OVERHEAD = 256  # a disk block, which even the smallest file takes

_MAX_GAPS = 1 << 18


class ArchiveSize(NamedTuple):
    capacity: int
    decimation: int  # as in the header: the bucket times `Decimation`


class Limits(NamedTuple):
    """One signal's share of the total. Files that are already larger stay so until the room is needed."""

    archive: int
    trend: int  # 0: no trend
    capture: int
    gaps: int


def archive_size(span_samples: float, limit: int, decimation: int) -> ArchiveSize:
    """Return the size of an archive that holds `span_samples` within `limit` pairs, as finely as possible."""
    pairs = span_samples / decimation
    if pairs <= limit:
        return ArchiveSize(max(math.ceil(pairs), MIN_CAPACITY), decimation)
    # A bucket costs two pairs, so one of 2 saves nothing.
    bucket = max(math.ceil(2 * pairs / limit), 3)
    return ArchiveSize(limit, min(bucket, MAX_FIELD // decimation) * decimation)


def cell_samples(decimation: int, configured: int) -> int:
    """Return the samples per min/max pair, or 1 if all are kept. `Decimation` N alone keeps 2 of each 2N."""
    return 2 * decimation if decimation == configured > 1 else decimation


def budget_pairs(budget_mpts: float) -> int:
    """Return the most that a budget lets an archive hold. A budget of 0 is none."""
    return max(round(min(budget_mpts * 1e6 or math.inf, MAX_FIELD)), MIN_CAPACITY)


def limits_within(total: float, demand: Floats, budget: int, trend_s: float) -> Limits:
    """Return each signal's share: the largest limits with which all files, once full, fit in `total` pairs.

    `demand` is what each signal's archive would hold with no limit. The archives come first, with up to two
    thirds of the total if the other files could use the rest.
    """
    signals = len(demand)
    total = total / WITH_SUMMARIES - signals * len(Limits._fields) * FILE_OVERHEAD
    room = max(total - signals * sum(_side_limits(math.inf, trend_s)), total * 2 / 3)
    archive = _largest_step(lambda limit: np.minimum(demand, min(limit, budget)).sum() <= room)
    archive = max(round(min(archive, budget)), MIN_CAPACITY)
    rest = total - np.minimum(demand, archive).sum()
    share = _largest_step(lambda share: signals * sum(_side_limits(share, trend_s)) <= rest)
    return Limits(archive, *_side_limits(share, trend_s))


def _largest_step(fits: Callable[[float], object]) -> float:
    """Limits move in steps of √2, so that one more source seldom changes them."""
    return next(filter(fits, (2 ** (step / 2) for step in range(72, 0, -1))), 0)


def _side_limits(share: float, trend_s: float) -> tuple[int, int, int]:
    trend, capture, gaps = (
        max(int(pairs), MIN_SIDE_CAPACITY)
        for pairs in (
            min(share / 4, trend_s * TREND_PAIRS_PER_S, MAX_FIELD),
            min(share / 16, MAX_REPLY_POINTS),
            min(share / 64, _MAX_GAPS),
        )
    )
    return trend if trend_s else 0, capture, gaps
