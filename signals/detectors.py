"""Trigger detectors. Each fires on the same samples however its stream is split into blocks."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

import msgspec
import numpy as np

from .arrays import Array, Ints
from .crossings import GOAL, NO_SAMPLES, START, Crossings
from .layout import Signal
from .timeaxis import SECOND_NS, TimeAxis
from .zones import Level, above, below, between

TriggerKind = Literal["edge", "pulse", "window", "dropout"]
Edge = Literal["rising", "falling", "both"]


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


class Detector(Protocol):
    def find(self, values: Array, axis: TimeAxis, breaks: Ints) -> Ints:
        """Return the samples of the next block that fire, in order. Takes what `Batch.column` returns."""
        ...


class KindRules(NamedTuple):
    """How a kind of trigger detects, and what is wrong with a criterion of that kind, if anything."""

    detector: Callable[[Criterion, Signal], Detector]
    problem: Callable[[Criterion], str | None] = lambda _: None


def make_detector(criterion: Criterion, signal: Signal) -> Detector:
    """Return a new detector for one signal's stream. Raises `KeyError` for a kind that `KINDS` lacks."""
    return KINDS[criterion.kind].detector(criterion, signal)


def _directions(criterion: Criterion) -> list[bool]:
    return {"rising": [True], "falling": [False], "both": [True, False]}[criterion.edge]


def _edges(criterion: Criterion, signal: Signal) -> Detector:
    return _Either([_Edges(_level_crossings(criterion, signal, each)) for each in _directions(criterion)])


def _pulses(criterion: Criterion, signal: Signal) -> Detector:
    widths_ns = to_ns(criterion.min_width_s or 0), to_ns(criterion.max_width_s or 1e9)
    crossings = (_level_crossings(criterion, signal, each) for each in _directions(criterion))
    return _Either([_Pulses(each, *widths_ns) for each in crossings])


def _pulse_problem(criterion: Criterion) -> str | None:
    min_s, max_s = criterion.min_width_s, criterion.max_width_s
    if min_s and max_s and min_s > max_s:
        return f"no pulse is at least {min_s} s and at most {max_s} s wide"
    return None


def _band(criterion: Criterion, signal: Signal) -> Detector:
    return _Either([_Edges(_band_crossings(criterion, signal, each)) for each in _directions(criterion)])


def _band_problem(criterion: Criterion) -> str | None:
    low, high = criterion.threshold, criterion.threshold_high
    if high is None or high < low:
        return f"a window trigger needs an upper threshold of {low} or more"
    if criterion.edge != "rising" and 2 * criterion.hysteresis > high - low:
        return f"a hysteresis of {criterion.hysteresis} leaves no room between {low} and {high}"
    return None


KINDS: dict[TriggerKind, KindRules] = {
    "edge": KindRules(_edges),
    "pulse": KindRules(_pulses, _pulse_problem),
    "window": KindRules(_band, _band_problem),
    "dropout": KindRules(
        lambda criterion, signal: _Dropouts(_edges(criterion, signal), to_ns(criterion.timeout_s or 0)),
        lambda criterion: "a dropout trigger needs a timeout" if criterion.timeout_s is None else None,
    ),
}


def to_ns(seconds: float) -> int:
    return round(seconds * SECOND_NS)


def _level_crossings(criterion: Criterion, signal: Signal, rising: bool) -> Crossings:
    level = criterion.threshold
    if rising:
        return Crossings(below(signal, _shifted(level, -criterion.hysteresis)), between(signal, low=level))
    return Crossings(above(signal, _shifted(level, criterion.hysteresis)), between(signal, high=level))


def _band_crossings(criterion: Criterion, signal: Signal, entering: bool) -> Crossings:
    low, high, margin = criterion.threshold, criterion.threshold_high, criterion.hysteresis
    assert high is not None
    if entering:
        well_outside = below(signal, _shifted(low, -margin)) + above(signal, _shifted(high, margin))
        return Crossings(well_outside, between(signal, low, high))
    well_inside = between(signal, _shifted(low, margin), _shifted(high, -margin))
    return Crossings(well_inside, below(signal, low) + above(signal, high))


def _shifted(level: Level, by: Level) -> Level:
    """Add to a level. A whole offset keeps an integer level exact, which float64 might not."""
    return level + (int(by) if by == int(by) else by)


class _Edges:
    def __init__(self, crossings: Crossings) -> None:
        self._crossings = crossings

    def find(self, values: Array, axis: TimeAxis, breaks: Ints) -> Ints:
        moves = self._crossings.moves(values, breaks)
        return moves.samples.compress(moves.between(START, GOAL)) if len(moves.samples) else NO_SAMPLES


class _Either:
    """Combines the detectors of opposite directions, which never fire on the same sample."""

    def __init__(self, detectors: Sequence[Detector]) -> None:
        self._detectors = detectors

    def find(self, values: Array, axis: TimeAxis, breaks: Ints) -> Ints:
        found = [detector.find(values, axis, breaks) for detector in self._detectors]
        return found[0] if len(found) == 1 else np.sort(np.concatenate(found), kind="stable")


class _Pulses:
    """A pulse lasts from a crossing to the first sample back at the start, on which it fires."""

    def __init__(self, crossings: Crossings, min_ns: int, max_ns: int) -> None:
        self._crossings = crossings
        self._min_ns = min_ns
        self._max_ns = max_ns
        self._begun_ns: int | None = None  # the start of a pulse that was under way when the last block ended

    def find(self, values: Array, axis: TimeAxis, breaks: Ints) -> Ints:
        moves = self._crossings.moves(values, breaks)
        if not len(moves.samples):
            return NO_SAMPLES
        begins, returns = moves.between(START, GOAL), moves.between(GOAL, START)
        whole = np.flatnonzero(begins[:-1] & returns[1:])
        begun_ns, ends = axis.at(moves.samples[whole]), moves.samples[whole + 1]
        if returns[0] and self._begun_ns is not None:
            begun_ns, ends = np.insert(begun_ns, 0, self._begun_ns), np.insert(ends, 0, moves.samples[0])
        self._begun_ns = int(axis.at(moves.samples[-1:])[0]) if begins[-1] else None
        widths_ns = axis.at(ends) - begun_ns
        return ends[(widths_ns >= self._min_ns) & (widths_ns <= self._max_ns)]


class _Dropouts:
    """Fires on the first sample more than the timeout after the last edge. A gap may hide edges."""

    def __init__(self, edges: Detector, timeout_ns: int) -> None:
        self._edges = edges
        self._timeout_ns = timeout_ns
        self._due_ns: int | None = None

    def find(self, values: Array, axis: TimeAxis, breaks: Ints) -> Ints:
        edges = self._edges.find(values, axis, breaks)
        due_ns = axis.at(edges) + self._timeout_ns
        if self._due_ns is not None:
            edges, due_ns = np.insert(edges, 0, -1), np.insert(due_ns, 0, self._due_ns)
        if not len(edges):
            return NO_SAMPLES
        # Only an edge whose successor comes too late can time out, and there are few of those.
        isolated = np.append(np.flatnonzero(np.diff(due_ns) > self._timeout_ns), len(edges) - 1)
        due = axis.search(due_ns[isolated], "right")
        next_break = np.append(breaks, len(values) + 1)[breaks.searchsorted(edges[isolated], "right")]
        unbroken = due < next_break
        self._due_ns = int(due_ns[-1]) if unbroken[-1] and due[-1] == len(values) else None
        return due[unbroken & (due < len(values))]
