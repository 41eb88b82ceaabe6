"""Trigger detectors. Each fires on the same samples however its stream is split into blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from .arrays import Array, Ints
from .crossings import GOAL, NO_SAMPLES, START, Crossings
from .interruptions import Interruptions
from .layout import Signal
from .timeaxis import SECOND_NS, TimeAxis
from .zones import Level, above, below, between, shifted

TriggerKind = Literal["edge", "pulse", "window", "dropout"]
Edge = Literal["rising", "falling", "both"]

MAX_SPAN_S = 86_400.0
MAX_LEVEL = 1e300

# A loss longer than this share of a dropout's timeout could hide a whole cycle of a healthy signal.
_LONG_LOSS = 0.25


class Criterion(msgspec.Struct, frozen=True, kw_only=True):
    """What to look for. Levels are physical values."""

    kind: TriggerKind = "edge"
    edge: Edge = "rising"  # pulse: rising is a positive one; window: rising is entering
    threshold: Level = 0.0
    hysteresis: Level = 0.0
    threshold_high: Level | None = None  # window
    min_width_s: float | None = None  # pulse
    max_width_s: float | None = None
    timeout_s: float | None = None  # dropout

    @property
    def criterion(self) -> "Criterion":
        """These fields alone, without those that a subclass adds."""
        return Criterion(**{name: getattr(self, name) for name in Criterion.__struct_fields__})


# For each numeric setting: its name in messages, its minimum and maximum, and its unit.
LIMITS = {
    "threshold": ("the threshold", -MAX_LEVEL, MAX_LEVEL, ""),
    "threshold_high": ("the upper threshold", -MAX_LEVEL, MAX_LEVEL, ""),
    "hysteresis": ("the hysteresis", 0, MAX_LEVEL, ""),
    "min_width_s": ("the minimum pulse width", 0, MAX_SPAN_S, " s"),
    "max_width_s": ("the maximum pulse width", 1e-9, MAX_SPAN_S, " s"),
    "timeout_s": ("the timeout", 1e-9, MAX_SPAN_S, " s"),
}


class Hits(NamedTuple):
    """The samples of one block that fire."""

    samples: Ints  # in order
    in_gap: Ints  # those of them whose crossing, pulse or pause lies at least partly in lost samples
    unmeasured: Ints = NO_SAMPLES  # other samples, which end a pulse whose start was not seen


_NO_HITS = Hits(NO_SAMPLES, NO_SAMPLES)


class Detector(ABC):
    impossible: str | None = None  # what the signal would have to do, if its type does not allow that

    @property
    def awaits_edge(self) -> bool:
        """Whether it times something from an edge, and has no such edge now."""
        return False

    @abstractmethod
    def find(self, values: Array, axis: TimeAxis, gaps: Interruptions) -> Hits:
        """Return the hits in the next block, which has at least one sample. `values` are as sent."""


class KindRules(NamedTuple):
    """How a kind of trigger detects, and what is wrong with a criterion of that kind, if anything."""

    detector: Callable[[Criterion, Signal], Detector]
    problem: Callable[[Criterion], str | None] = lambda _: None
    duration_s: Callable[[Criterion], float] = lambda _: 0.0  # how long before it fires its event may begin


def make_detector(criterion: Criterion, signal: Signal) -> Detector:
    """Return a new detector for one signal's stream. Raises `KeyError` for a kind that `KINDS` lacks."""
    return KINDS[criterion.kind].detector(criterion, signal)


def _directions(criterion: Criterion) -> list[bool]:
    return {"rising": [True], "falling": [False], "both": [True, False]}[criterion.edge]


def _edges(criterion: Criterion, signal: Signal) -> Detector:
    return _Either([_Edges(*_level_crossings(criterion, signal, each)) for each in _directions(criterion)])


def _pulses(criterion: Criterion, signal: Signal) -> Detector:
    widths_ns = to_ns(criterion.min_width_s or 0), to_ns(criterion.max_width_s or 1e9)
    crossings = (_level_crossings(criterion, signal, each) for each in _directions(criterion))
    return _Either([_Pulses(*each, *widths_ns) for each in crossings])


def _pulse_problem(criterion: Criterion) -> str | None:
    min_s, max_s = criterion.min_width_s, criterion.max_width_s
    if min_s and max_s and min_s > max_s:
        return f"no pulse is at least {min_s} s and at most {max_s} s wide"
    return None


def _band(criterion: Criterion, signal: Signal) -> Detector:
    return _Either([_Edges(*_band_crossings(criterion, signal, each)) for each in _directions(criterion)])


def _band_problem(criterion: Criterion) -> str | None:
    low, high = criterion.threshold, criterion.threshold_high
    if high is None or high < low:
        return f"a window trigger needs an upper threshold of {low} or more"
    if criterion.edge != "rising" and 2 * criterion.hysteresis > high - low:
        return f"a hysteresis of {criterion.hysteresis} leaves no room between {low} and {high}"
    return None


KINDS: dict[TriggerKind, KindRules] = {
    "edge": KindRules(_edges),
    "pulse": KindRules(
        _pulses, _pulse_problem, lambda criterion: criterion.max_width_s or criterion.min_width_s or 0.0
    ),
    "window": KindRules(_band, _band_problem),
    "dropout": KindRules(
        lambda criterion, signal: _Dropouts(_edges(criterion, signal), to_ns(criterion.timeout_s or 0)),
        lambda criterion: "a dropout trigger needs a timeout" if criterion.timeout_s is None else None,
        lambda criterion: criterion.timeout_s or 0.0,
    ),
}


def to_ns(seconds: float) -> int:
    return round(seconds * SECOND_NS)


def _level_crossings(criterion: Criterion, signal: Signal, rising: bool) -> tuple[Crossings, str]:
    """The crossings of the threshold in one direction, and what the signal does in one, in words."""
    level, margin = criterion.threshold, criterion.hysteresis
    if rising:
        start, goal = below(signal, shifted(level, -margin)), between(signal, low=level)
    else:
        start, goal = above(signal, shifted(level, margin)), between(signal, high=level)
    return Crossings(start, goal), f"{'rise' if rising else 'fall'} through {level}"


def _band_crossings(criterion: Criterion, signal: Signal, entering: bool) -> tuple[Crossings, str]:
    """Like `_level_crossings`, for a window's band."""
    low, high, margin = criterion.threshold, criterion.threshold_high, criterion.hysteresis
    assert high is not None
    if entering:
        start = below(signal, shifted(low, -margin)) + above(signal, shifted(high, margin))
        goal = between(signal, low, high)
    else:
        start = between(signal, shifted(low, margin), shifted(high, -margin))
        goal = below(signal, low) + above(signal, high)
    return Crossings(start, goal), f"{'enter' if entering else 'leave'} the band from {low} to {high}"


class _Edges(Detector):
    def __init__(self, crossings: Crossings, action: str) -> None:
        self._crossings = crossings
        self.impossible = None if crossings.is_possible else action

    def find(self, values: Array, axis: TimeAxis, gaps: Interruptions) -> Hits:
        moves = self._crossings.moves(values, gaps.breaks)
        if not len(moves.samples):
            return _NO_HITS
        edges = moves.samples.compress(moves.between(START, GOAL))
        return Hits(edges, np.intersect1d(edges, gaps.losses, True) if len(gaps.losses) else NO_SAMPLES)


class _Either(Detector):
    """Combines the detectors of opposite directions, which never fire on the same sample."""

    def __init__(self, detectors: Sequence[Detector]) -> None:
        self._detectors = detectors
        self.impossible = " or ".join(each.impossible for each in detectors if each.impossible) or None

    def find(self, values: Array, axis: TimeAxis, gaps: Interruptions) -> Hits:
        found = [detector.find(values, axis, gaps) for detector in self._detectors]
        if len(found) == 1:
            return found[0]
        return Hits(*(np.sort(np.concatenate(parts), kind="stable") for parts in zip(*found, strict=True)))


class _Pulses(Detector):
    """A pulse lasts from a crossing to the first sample back at the start, on which it fires.

    If a loss hides one of its ends, it fires if any width that it may have had is within the limits.
    """

    def __init__(self, crossings: Crossings, action: str, min_ns: int, max_ns: int) -> None:
        self._crossings = crossings
        self._min_ns = min_ns
        self._max_ns = max_ns
        # The latest and earliest start of a pulse that was under way when the last block ended.
        self._begun_ns: tuple[int, int] | None = None
        self.impossible = None if crossings.is_possible else action

    def find(self, values: Array, axis: TimeAxis, gaps: Interruptions) -> Hits:
        moves = self._crossings.moves(values, gaps.breaks)
        if not len(moves.samples):
            return _NO_HITS
        begins, returns = moves.between(START, GOAL), moves.between(GOAL, START)
        latest_ns = axis.at(moves.samples)
        earliest_ns = gaps.earliest_ns(moves.samples, latest_ns)
        whole = np.flatnonzero(begins[:-1] & returns[1:])
        begun_ns, begun_earliest_ns, ends = latest_ns[whole], earliest_ns[whole], whole + 1
        if returns[0] and self._begun_ns is not None:
            begun_ns, ends = np.append(self._begun_ns[0], begun_ns), np.append(0, ends)
            begun_earliest_ns = np.append(self._begun_ns[1], begun_earliest_ns)
        unmeasured = returns & ~np.append(self._begun_ns is not None, begins[:-1])
        self._begun_ns = (latest_ns.item(-1), earliest_ns.item(-1)) if begins[-1] else None
        fits = latest_ns[ends] - begun_earliest_ns >= self._min_ns
        fits &= earliest_ns[ends] - begun_ns <= self._max_ns
        samples = moves.samples[ends[fits]]
        return Hits(samples, samples[gaps.lost_since(begun_ns[fits], samples)], moves.samples[unmeasured])


class _Dropouts(Detector):
    """Fires on the first sample more than the timeout after the last edge, once for each such pause.

    The timer runs on through a short loss, starts again after a long one, and stops at a break.
    """

    def __init__(self, edges: Detector, timeout_ns: int) -> None:
        self._edges = edges
        self._timeout_ns = timeout_ns
        self._due_ns: int | None = None
        self.impossible = edges.impossible

    @property
    def awaits_edge(self) -> bool:
        return self._due_ns is None

    def find(self, values: Array, axis: TimeAxis, gaps: Interruptions) -> Hits:
        edges = self._edges.find(values, axis, gaps).samples
        long_losses = gaps.losses[gaps.losses_ns[:, 1] - gaps.losses_ns[:, 0] > _LONG_LOSS * self._timeout_ns]
        starts = np.union1d(edges, long_losses) if len(long_losses) else edges  # of the timer
        due_ns = axis.at(starts) + self._timeout_ns
        if self._due_ns is not None:
            edges, starts, due_ns = (
                np.append(-1, edges),
                np.append(-1, starts),
                np.append(self._due_ns, due_ns),
            )
        if not len(edges):
            return _NO_HITS
        # Only a start whose successor comes too late can time out, and there are few of those.
        isolated = np.append(np.flatnonzero(np.diff(due_ns) > self._timeout_ns), len(starts) - 1)
        starts, due_ns = starts[isolated], due_ns[isolated]
        due = axis.search(due_ns, "right")
        last_edge = edges.searchsorted(starts, "right") - 1
        stops = np.minimum(_next_after(gaps.breaks, edges[last_edge]), _next_after(long_losses, starts))
        kept = np.flatnonzero((last_edge >= 0) & (due < stops))
        kept = kept[np.diff(last_edge[kept], prepend=-1) > 0]  # the first after each edge
        is_running = len(kept) > 0 and due[kept[-1]] == len(values)
        self._due_ns = int(due_ns[kept[-1]]) if is_running else None
        kept = kept[: len(kept) - is_running]
        return Hits(due[kept], due[kept][gaps.lost_since(due_ns[kept] - self._timeout_ns, due[kept])])


def _next_after(marks: Ints, samples: Ints) -> Ints:
    """The first of the sorted `marks` after each sample, or the largest integer where there is none."""
    return np.append(marks, np.iinfo(np.int64).max)[marks.searchsorted(samples, "right")]
