"""How large a signal's files are, and how coarse. Every size is in pairs."""

import math
from typing import NamedTuple

import numpy as np

from ...formats.history.shist import MAX_FIELD
from ...signals.arrays import Floats
from ...signals.trace import MAX_REPLY_POINTS

LEAST_CAPACITY = 1000
SUMMARY_RATIO = 28  # of a file's capacity to its summary's
TOLERANCE = 2.0  # how far a file's span may be off before it is resized

_LEAST_SIDE_CAPACITY = 100
_MOST_GAPS = 1 << 18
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


def size_for(need: float, limit: int, decimation: int) -> ArchiveSize:
    """The archive that holds `need` samples within `limit`, with the narrowest bucket."""
    pairs = need / decimation
    if pairs <= limit:
        return ArchiveSize(max(math.ceil(pairs), LEAST_CAPACITY), decimation)
    # A bucket costs two pairs, so one of 2 saves nothing.
    bucket = max(math.ceil(2 * pairs / limit), 3)
    return ArchiveSize(limit, min(bucket, MAX_FIELD // decimation) * decimation)


def cell_of(decimation: int, configured: int) -> int:
    """The samples that give two pairs, or 1 if all are kept. `Decimation` N alone keeps two of each 2N."""
    return 2 * decimation if decimation == configured > 1 else decimation


def limits_within(total: float, wants: Floats, budget_mpts: float, trend_s: float) -> Limits:
    """The most generous limits under which all files fit `total`. A row of `wants` is in `Limits`' order.

    They move in steps of √2, so that one more source seldom resizes the files of the others.
    """
    least = _limits_at(0, budget_mpts, trend_s)
    for step in range(2 * math.ceil(math.log2(total + 1)) + 2, 0, -1):
        limits = _limits_at(2 ** (step / 2), budget_mpts, trend_s)
        if np.minimum(wants, limits).sum() * _WITH_SUMMARIES <= total:
            return limits
    return least


def _limits_at(share: float, budget_mpts: float, trend_s: float) -> Limits:
    archive = max(round(min(share * 5 / 8, budget_mpts * 1e6 or math.inf, MAX_FIELD)), LEAST_CAPACITY)
    trend, capture, gaps = (
        max(int(pairs), _LEAST_SIDE_CAPACITY)
        for pairs in (
            min(share / 4, trend_s * _TREND_PAIRS_PER_S, MAX_FIELD),
            min(share / 16, MAX_REPLY_POINTS),
            min(share / 64, _MOST_GAPS),
        )
    )
    return Limits(archive, trend if trend_s else 0, capture, gaps)
