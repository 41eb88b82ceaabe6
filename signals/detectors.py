"""Trigger detectors. Each fires on the same samples however its stream is cut into pieces."""

from collections.abc import Sequence
from typing import Literal, Protocol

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
        """The samples of the next piece that fire, in order. Takes what `Batch.column` gives."""
        ...


def make_detector(criterion: Criterion, signal: Signal) -> Detector:
    directions = {"rising": [True], "falling": [False], "both": [True, False]}[criterion.edge]
    make = _band_crossings if criterion.kind == "window" else _level_crossings
    crossings = [make(criterion, signal, rising) for rising in directions]
    if criterion.kind == "pulse":
        least_ns, most_ns = to_ns(criterion.min_width_s or 0), to_ns(criterion.max_width_s or 1e9)
        return _Either([_Pulses(each, least_ns, most_ns) for each in crossings])
    edges = _Either([_Edges(each) for each in crossings])
    return _Dropouts(edges, to_ns(criterion.timeout_s or 0)) if criterion.kind == "dropout" else edges


def to_ns(seconds: float) -> int:
    return round(seconds * SECOND_NS)


def _level_crossings(criterion: Criterion, signal: Signal, rising: bool) -> Crossings:
    level = criterion.threshold
    if rising:
        return Crossings(below(signal, _moved(level, -criterion.hysteresis)), between(signal, low=level))
    return Crossings(above(signal, _moved(level, criterion.hysteresis)), between(signal, high=level))


def _band_crossings(criterion: Criterion, signal: Signal, entering: bool) -> Crossings:
    low, high, margin = criterion.threshold, criterion.threshold_high, criterion.hysteresis
    assert high is not None
    if entering:
        well_outside = below(signal, _moved(low, -margin)) + above(signal, _moved(high, margin))
        return Crossings(well_outside, between(signal, low, high))
    well_inside = between(signal, _moved(low, margin), _moved(high, -margin))
    return Crossings(well_inside, below(signal, low) + above(signal, high))


def _moved(level: Level, by: Level) -> Level:
    """A whole step keeps an integer level an integer, which may have no float64."""
    return level + (int(by) if by == int(by) else by)


class _Edges:
    def __init__(self, crossings: Crossings) -> None:
        self._crossings = crossings

    def find(self, values: Array, axis: TimeAxis, breaks: Ints) -> Ints:
        return self._crossings.find(values, breaks)


class _Either:
    """Opposite directions, which never fire on the same sample."""

    def __init__(self, detectors: Sequence[Detector]) -> None:
        self._detectors = detectors

    def find(self, values: Array, axis: TimeAxis, breaks: Ints) -> Ints:
        found = [detector.find(values, axis, breaks) for detector in self._detectors]
        return found[0] if len(found) == 1 else np.sort(np.concatenate(found), kind="stable")


class _Pulses:
    """A pulse lasts from a crossing to the first sample back at the start, on which it fires."""

    def __init__(self, crossings: Crossings, least_ns: int, most_ns: int) -> None:
        self._crossings = crossings
        self._least_ns = least_ns
        self._most_ns = most_ns
        self._begun_ns: int | None = None  # of the pulse that the last piece ended in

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
        return ends[(widths_ns >= self._least_ns) & (widths_ns <= self._most_ns)]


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
        # Only an edge that the next one follows too late can time out, and there are few of those.
        lonely = np.append(np.flatnonzero(np.diff(due_ns) > self._timeout_ns), len(edges) - 1)
        due = axis.search(due_ns[lonely], "right")
        next_break = np.append(breaks, len(values) + 1)[breaks.searchsorted(edges[lonely], "right")]
        unbroken = due < next_break
        self._due_ns = int(due_ns[-1]) if unbroken[-1] and due[-1] == len(values) else None
        return due[unbroken & (due < len(values))]
