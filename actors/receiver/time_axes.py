"""The time axis of each group of signals, by its time mode."""

from typing import NamedTuple

import numpy as np

from ...signals.arrays import Array, Ints
from ...signals.batch import Block
from ...signals.clock import Clock, differences, ticks_to_ns, wrap_period_ns
from ...signals.layout import Group, Layout, Signal, TimeMode
from ...signals.timeaxis import SECOND_NS, TimeAxis

_LONGEST_RUN_NS = 3600 * SECOND_NS
_UNKNOWN_INTERVAL_NS = 1000.0  # between the samples of a packet that no second one followed
_MAX_PUSH_NS = SECOND_NS // 4


class PacketTiming(NamedTuple):
    """When consecutive packets were sampled, as the packet clock has it."""

    time_ns: Ints
    steps_ns: Ints  # since the packet before
    broken: Ints  # the packets whose step is not their length: after a gap or a snap
    cycle_ns: int  # the usual step; known only where it is needed
    rows: Ints
    stretch: float


class TimeSignalReadings(NamedTuple):
    """A time signal's published times: of each packet's first and last value, and of every one."""

    first_ns: Ints
    last_ns: Ints
    every_ns: Ints
    stretch: float


def time_signal_of(layout: Layout, group: Group) -> int | None:
    """The signal that times a group, if it has one that can."""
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
    """A signal that times others. It has a clock of its own."""

    def __init__(self, layout: Layout, index: int, modes: set[TimeMode], after_ns: int) -> None:
        self._place = layout.places[layout.signals[index].name]
        signal = self._place.signal
        self._ticks_per_s = SECOND_NS if signal.type == "uint64" else 1_000_000
        # Values that no mode reads may be anything, so they must not reach the clock.
        self._only = next(iter(modes)) if len(modes) == 1 else "FULL_ARRAY"
        period_ns = wrap_period_ns(signal.dtype, self._ticks_per_s)
        self.clock = Clock(after_ns, period_ns=period_ns, trailing=self._only == "LAST_SAMPLE")

    def read(self, values: list[Array], rows: Ints, arrival_ns: Ints) -> TimeSignalReadings:
        signal = self._place.signal
        ticks = signal.native(values[self._place.group][self._place.row])
        counts = _counts(signal.elements, rows)
        ends = counts.cumsum()
        if self._only == "FULL_ARRAY":
            times = self.clock.sample_times(ticks_to_ns(ticks, self._ticks_per_s), counts, arrival_ns)
            return TimeSignalReadings(times[ends - counts], times[ends - 1], times, self.clock.stretch)
        ticks = ticks[ends - counts if self._only == "FIRST_SAMPLE" else ends - 1]
        times = self.clock.times(ticks_to_ns(ticks, self._ticks_per_s), arrival_ns)
        return TimeSignalReadings(times, times, times, self.clock.stretch)


class GroupAxis:
    """Times one group's samples, batch after batch, and never before one that it has published."""

    def __init__(
        self, layout: Layout, group: Group, after_ns: int, *, bare_rows: bool, clocked: bool
    ) -> None:
        """The arrays of `bare_rows` start at their packet's time, whatever their time signal."""
        signal: Signal = layout.signals[group.members[0]]
        self.last_ns = after_ns
        self.mode: TimeMode = "FIRST_SAMPLE" if bare_rows else signal.time_mode
        self.time_signal = None if bare_rows else time_signal_of(layout, group)
        self._elements = group.elements
        self._single = group.elements == 1 and not layout.accumulate
        self._rate = signal.sampling_rate if self.mode in ("FIRST_SAMPLE", "LAST_SAMPLE") else 0.0
        self._jittery = not clocked and self.time_signal is None
        self._interval_ns: float | None = None
        untimed = not self._single and not self._rate and self.time_signal is None
        self.lasts_a_cycle = untimed and bare_rows
        self.is_spread = untimed and not bare_rows

    def block(self, values: Array, beat: PacketTiming, readings: TimeSignalReadings | None) -> Block:
        stretch = beat.stretch if readings is None else readings.stretch
        anchors = beat.time_ns
        if readings is not None:
            anchors = readings.first_ns if self.mode == "FIRST_SAMPLE" else readings.last_ns
        if readings is not None and self.mode == "FULL_ARRAY":
            axis = self._each(readings.every_ns)
        elif self._single:
            axis = self._each(anchors)
        elif self.is_spread:
            axis = self._spread(beat)
        else:
            axis = self._anchored(anchors, beat, stretch)
        return Block(values, axis, stretch)

    def _each(self, times: Ints) -> TimeAxis:
        if times[0] < self.last_ns:
            times = np.maximum(times, self.last_ns)
        self.last_ns = int(times[-1])
        return TimeAxis(times)

    def _spread(self, beat: PacketTiming) -> TimeAxis:
        """Evenly over (the previous packet's time, this one's]."""
        counts, spans = _counts(self._elements, beat.rows), beat.steps_ns
        if len(beat.broken):
            spans = spans.copy()
            spans[beat.broken] = np.rint(self._usual_intervals(beat, counts) * counts[beat.broken])
        axis = self._fit(beat.time_ns, spans, counts)
        if self._interval_ns is not None or len(beat.broken) < len(counts):
            self._interval_ns = spans.item(-1) / counts.item(-1)
        return axis

    def _usual_intervals(self, beat: PacketTiming, counts: Ints) -> Array:
        """For each broken packet, the sample interval of the last whole one, or else of the next."""
        whole = np.delete(np.arange(len(counts)), beat.broken)
        intervals = beat.steps_ns[whole] / counts[whole]
        if self._interval_ns is not None:
            earlier = self._interval_ns
        elif len(whole):
            earlier = intervals[0]
        else:
            earlier = beat.cycle_ns / counts.item(-1) or _UNKNOWN_INTERVAL_NS
        return np.append(earlier, intervals)[whole.searchsorted(beat.broken)]

    def _anchored(self, anchors: Ints, beat: PacketTiming, stretch: float) -> TimeAxis:
        """From the first sample or up to the last, at the declared rate or over one cycle."""
        counts = _counts(self._elements, beat.rows)
        if self._rate:
            interval_ns = min(stretch * SECOND_NS / self._rate, _LONGEST_RUN_NS)
        else:
            interval_ns = beat.cycle_ns / self._elements or _UNKNOWN_INTERVAL_NS
        spans = np.rint(np.minimum(counts * interval_ns, _LONGEST_RUN_NS)).astype(np.int64)
        ends = anchors + (counts - 1) * spans // counts if self.mode == "FIRST_SAMPLE" else anchors
        if self._jittery and self._rate:
            # Arrivals come in bursts, and the declared rate is the better witness: queue the packets up.
            total = spans.cumsum()
            queued = total + np.maximum(np.maximum.accumulate(ends - total), self.last_ns)
            ends = np.minimum(queued, ends + _MAX_PUSH_NS)
        return self._fit(np.maximum.accumulate(ends), spans, counts)

    def _fit(self, ends: Ints, spans: Ints, counts: Ints) -> TimeAxis:
        """Runs with their last samples at `ends`. One that would overlap the run before is squeezed."""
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
