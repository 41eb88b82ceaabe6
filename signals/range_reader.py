"""The one interface through which samples are read, wherever they are kept."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np
from msgspec.structs import replace

from .coverage import Choice, Coverage, Detail, Range, Stretch, clipped, finest, uncovered
from .join import join
from .pages import Page, SamplesGone, chain_pages
from .trace import EMPTY, Method, Trace

Value = TypeVar("Value")


class RangeReader(Protocol):
    """What one place has of some signals over a time range. It is a snapshot, for one worker thread.

    Results are by key, and leave out a key that the place has nothing of.
    """

    def coverage(self) -> Mapping[str, Coverage]:
        """Say which stretches of the range are raw, an envelope or gone."""
        ...

    def traces(self, points: int, method: Method) -> Mapping[str, Trace]:
        """Return at most `points` points of each signal, at a cost that does not grow with its samples."""
        ...

    def pages(self, key: str, t0_ns: int, t1_ns: int) -> Iterator[Page]:
        """Yield a signal's raw samples in a part of the range.

        Raises `SamplesGone` or `FileNotFoundError` if they have been removed meanwhile.
        """
        ...


class FinestReader:
    """A `RangeReader` that takes each stretch from the finest of several others."""

    def __init__(self, readers: Sequence[RangeReader]) -> None:
        self._readers = readers

    @cached_property
    def _choices(self) -> dict[str, list[Choice]]:
        found = _by_key(reader.coverage() for reader in self._readers)
        return {
            key: [Choice(stretch, held[at][0]) for stretch, at in finest([each for _, each in held])]
            for key, held in found.items()
        }

    def coverage(self) -> dict[str, Coverage]:
        return {key: tuple(stretch for stretch, _ in choices) for key, choices in self._choices.items()}

    def traces(self, points: int, method: Method) -> dict[str, Trace]:
        found = _by_key(reader.traces(points, method) for reader in self._readers)
        return {key: join([trace for _, trace in held], points, method) for key, held in found.items()}

    def pages(self, key: str, t0_ns: int, t1_ns: int) -> Iterator[Page]:
        """Raises `SamplesGone` unless each moment is raw, or a known loss."""
        parts = [
            Choice(part, holder)
            for stretch, holder in self._choices.get(key, ())
            for part in clipped([stretch], t0_ns, t1_ns)
            if stretch.detail in (Detail.RAW, Detail.GONE)
        ]
        if uncovered((part for part, _ in parts), t0_ns, t1_ns):
            raise SamplesGone(key)
        return chain_pages((each, self._readers[at].pages(key, each.t0_ns, each.t1_ns)) for each, at in parts)


class LossReader:
    """A `RangeReader` from `t0_ns` to `t1_ns` that tells of a range of each key whose samples are gone."""

    def __init__(self, ranges: Mapping[str, Range], t0_ns: int, t1_ns: int) -> None:
        lost = {key: clipped([Stretch(*ends, Detail.GONE)], t0_ns, t1_ns) for key, ends in ranges.items()}
        self._coverage = {key: coverage for key, coverage in lost.items() if coverage}

    def coverage(self) -> Mapping[str, Coverage]:
        return self._coverage

    def traces(self, points: int, method: Method) -> dict[str, Trace]:
        return {
            key: replace(
                EMPTY, exact=False, gaps_ns=np.array([[lost.t0_ns - 1, lost.t1_ns + 1]]), coverage=(lost,)
            )
            for key, (lost,) in self._coverage.items()
        }

    def pages(self, key: str, t0_ns: int, t1_ns: int) -> Iterator[Page]:
        return iter(())


def _by_key(results: Iterable[Mapping[str, Value]]) -> dict[str, list[tuple[int, Value]]]:
    found: dict[str, list[tuple[int, Value]]] = {}
    for reader, result in enumerate(results):
        for key, value in result.items():
            found.setdefault(key, []).append((reader, value))
    return found
