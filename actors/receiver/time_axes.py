"""The time axis of each group of signals, by its time mode."""

from typing import NamedTuple

import numpy as np

from ...signals.arrays import Array, Ints
from ...signals.batch import Block
from ...signals.clock import Clock
from ...signals.layout import Group, Layout, Signal, TimeMode
from ...signals.ticks import differences, ticks_to_ns, wrap_period_ns
from ...signals.timeaxis import SECOND_NS, TimeAxis

_MAX_RUN_NS = 3600 * SECOND_NS
_UNKNOWN_INTERVAL_NS = 1000.0  # the sample spacing of a packet that no second one followed
_MAX_DELAY_NS = SECOND_NS // 4


class PacketTiming(NamedTuple):
    """When consecutive packets were sampled, by the packet clock."""

    time_ns: Ints
    steps_ns: Ints  # since the packet before
    breaks: Ints  # the packets after a gap or a clock snap, whose step is not their duration
    cycle_ns: int  # the usual step; known only where it is needed
    rows: Ints
    stretch: float


class TimeSignalReadings(NamedTuple):
    """The published times of a time signal: each packet's first and last value, and every value."""

    first_ns: Ints
    last_ns: Ints
    every_ns: Ints
    stretch: float


def time_signal_of(layout: Layout, group: Group) -> int | None:
    """The index of the time signal that gives a group's times, if it has a usable one."""
    signal = layout.signals[group.members[0]]
    if signal.time_mode == "PACKET" or signal.time_signal is None:
        return None
    if signal.time_mode == "FULL_ARRAY":
        return signal.time_signal if layout.signals[signal.time_signal].elements == group.elements else None
    single = group.elements == 1 and not layout.accumulate
    return signal.time_signal if single or signal.sampling_rate > 0 else None


def _counts(elements: int, rows: Ints) -> Ints:
    return rows if elements == 1 else np.full(len(rows), elements)


class TimeSignal:
    """A signal that gives the times of others. It has a `Clock` of its own."""

    def __init__(self, layout: Layout, index: int, modes: set[TimeMode], after_ns: int) -> None:
        self._place = layout.places[layout.signals[index].name]
        signal = self._place.signal
        self._ticks_per_s = SECOND_NS if signal.type == "uint64" else 1_000_000
        # Values that no mode reads may be anything, so they must not reach the clock.
        self._mode = next(iter(modes)) if len(modes) == 1 else "FULL_ARRAY"
        period_ns = wrap_period_ns(signal.dtype, self._ticks_per_s)
        self.clock = Clock(after_ns, period_ns=period_ns, trailing=self._mode == "LAST_SAMPLE")

    def read(self, values: list[Array], rows: Ints, arrival_ns: Ints) -> TimeSignalReadings:
        signal = self._place.signal
        ticks = signal.native(values[self._place.group][self._place.row])
        counts = _counts(signal.elements, rows)
        ends = counts.cumsum()
        if self._mode == "FULL_ARRAY":
            times = self.clock.sample_times(ticks_to_ns(ticks, self._ticks_per_s), counts, arrival_ns)
            return TimeSignalReadings(times[ends - counts], times[ends - 1], times, self.clock.stretch)
        ticks = ticks[ends - counts if self._mode == "FIRST_SAMPLE" else ends - 1]
        times = self.clock.times(ticks_to_ns(ticks, self._ticks_per_s), arrival_ns)
        return TimeSignalReadings(times, times, times, self.clock.stretch)


class GroupAxis:
    """Gives one group's samples their times, batch after batch, never earlier than the last published."""

    def __init__(self, layout: Layout, group: Group, after_ns: int, *, bare: bool, clocked: bool) -> None:
        """In `bare` rows, which have no header, arrays start at their packet's time whatever their mode."""
        signal: Signal = layout.signals[group.members[0]]
        self.last_ns = after_ns
        self.mode: TimeMode = "FIRST_SAMPLE" if bare else signal.time_mode
        self.time_signal = None if bare else time_signal_of(layout, group)
        self._elements = group.elements
        self._single = group.elements == 1 and not layout.accumulate
        self._rate = signal.sampling_rate if self.mode in ("FIRST_SAMPLE", "LAST_SAMPLE") else 0.0
        self._timed_by_arrival = not clocked and self.time_signal is None
        self._interval_ns: float | None = None
        untimed = not self._single and not self._rate and self.time_signal is None
        self.lasts_a_cycle = untimed and bare
        self.is_spread = untimed and not bare

    def block(self, values: Array, timing: PacketTiming, readings: TimeSignalReadings | None) -> Block:
        stretch = timing.stretch if readings is None else readings.stretch
        anchors = timing.time_ns
        if readings is not None:
            anchors = readings.first_ns if self.mode == "FIRST_SAMPLE" else readings.last_ns
        if readings is not None and self.mode == "FULL_ARRAY":
            axis = self._explicit(readings.every_ns)
        elif self._single:
            axis = self._explicit(anchors)
        elif self.is_spread:
            axis = self._spread(timing)
        else:
            axis = self._anchored(anchors, timing, stretch)
        return Block(values, axis, stretch)

    def _explicit(self, times: Ints) -> TimeAxis:
        if times[0] < self.last_ns:
            times = np.maximum(times, self.last_ns)
        self.last_ns = int(times[-1])
        return TimeAxis(times)

    def _spread(self, timing: PacketTiming) -> TimeAxis:
        """Space the samples evenly over (the previous packet's time, this packet's time]."""
        counts, spans = _counts(self._elements, timing.rows), timing.steps_ns
        if len(timing.breaks):
            spans = spans.copy()
            spans[timing.breaks] = np.rint(self._usual_intervals(timing, counts) * counts[timing.breaks])
        axis = self._fit(timing.time_ns, spans, counts)
        if self._interval_ns is not None or len(timing.breaks) < len(counts):
            self._interval_ns = spans.item(-1) / counts.item(-1)
        return axis

    def _usual_intervals(self, timing: PacketTiming, counts: Ints) -> Array:
        """For each packet after a break, the sample interval of the last regular one, or else the next."""
        regular = np.delete(np.arange(len(counts)), timing.breaks)
        intervals = timing.steps_ns[regular] / counts[regular]
        if self._interval_ns is not None:
            earlier = self._interval_ns
        elif len(regular):
            earlier = intervals[0]
        else:
            earlier = timing.cycle_ns / counts.item(-1) or _UNKNOWN_INTERVAL_NS
        return np.append(earlier, intervals)[regular.searchsorted(timing.breaks)]

    def _anchored(self, anchors: Ints, timing: PacketTiming, stretch: float) -> TimeAxis:
        """Space the samples from the first or up to the last, at the declared rate or over one cycle."""
        counts = _counts(self._elements, timing.rows)
        if self._rate:
            interval_ns = min(stretch * SECOND_NS / self._rate, _MAX_RUN_NS)
        else:
            interval_ns = timing.cycle_ns / self._elements or _UNKNOWN_INTERVAL_NS
        spans = np.rint(np.minimum(counts * interval_ns, _MAX_RUN_NS)).astype(np.int64)
        ends = anchors + (counts - 1) * spans // counts if self.mode == "FIRST_SAMPLE" else anchors
        if self._timed_by_arrival and self._rate:
            # Arrivals come in bursts, so trust the declared rate and place the packets end to end.
            total = spans.cumsum()
            queued = total + np.maximum(np.maximum.accumulate(ends - total), self.last_ns)
            ends = np.minimum(queued, ends + _MAX_DELAY_NS)
        return self._fit(np.maximum.accumulate(ends), spans, counts)

    def _fit(self, ends: Ints, spans: Ints, counts: Ints) -> TimeAxis:
        """Runs of samples that end at `ends`. A run that would overlap the one before is compressed."""
        if ends[0] < self.last_ns:
            ends = np.maximum(ends, self.last_ns)
        spans = np.minimum(spans, 2**62 // int(counts.max()))  # TimeAxis multiplies the two
        reach = (counts - 1) * spans // counts
        room = differences(ends, self.last_ns)
        if np.count_nonzero(overlaps := reach > room):
            spans = np.where(overlaps, room, spans)
            reach = (counts - 1) * spans // counts
        self.last_ns = int(ends[-1])
        return TimeAxis(ends - reach, spans, counts)
