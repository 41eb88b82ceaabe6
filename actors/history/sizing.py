"""How large a signal's files are, and how coarse. Every size is in pairs."""

import math
from typing import NamedTuple

import numpy as np

from ...formats.history.shist import MAX_FIELD
from ...signals.arrays import Floats
from ...signals.trace import MAX_REPLY_POINTS

MIN_CAPACITY = 1000
SUMMARY_RATIO = 28  # of a file's capacity to its summary's
RESIZE_RATIO = 2.0  # a file is resized when its span is off by more than this factor

_MIN_SIDE_CAPACITY = 100
_MAX_GAPS = 1 << 18
_TREND_PAIRS_PER_S = 2
_WITH_SUMMARIES = SUMMARY_RATIO / (SUMMARY_RATIO - 1)


class ArchiveSize(NamedTuple):
    capacity: int
    decimation: int  # as in the header: the bucket times `Decimation`


class Limits(NamedTuple):
    """The most that each of one signal's files may hold."""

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


def limits_within(total: float, demand: Floats, budget_mpts: float, trend_s: float) -> Limits:
    """Return the largest limits with which all files fit in `total` pairs.

    `demand` has a row per signal, in the order of `Limits`. The limits move in steps of √2, so that one more
    source seldom resizes the files of the others.
    """
    for step in range(2 * math.ceil(math.log2(total + 1)) + 2, 0, -1):
        limits = _limits_at(2 ** (step / 2), budget_mpts, trend_s)
        if np.minimum(demand, limits).sum() * _WITH_SUMMARIES <= total:
            return limits
    return _limits_at(0, budget_mpts, trend_s)


def _limits_at(share: float, budget_mpts: float, trend_s: float) -> Limits:
    archive = max(round(min(share * 5 / 8, budget_mpts * 1e6 or math.inf, MAX_FIELD)), MIN_CAPACITY)
    trend, capture, gaps = (
        max(int(pairs), _MIN_SIDE_CAPACITY)
        for pairs in (
            min(share / 4, trend_s * _TREND_PAIRS_PER_S, MAX_FIELD),
            min(share / 16, MAX_REPLY_POINTS),
            min(share / 64, _MAX_GAPS),
        )
    )
    return Limits(archive, trend if trend_s else 0, capture, gaps)
