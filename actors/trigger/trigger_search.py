"""The search for triggers in one source's batches, wholly on the data's clock."""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...bus.actor import LookBack
from ...bus.messages.trigger_plan import TriggerSetup
from ...signals.arrays import Array, Ints
from ...signals.batch import Batch, Cause
from ...signals.descriptions import undescribed
from ...signals.detectors import KINDS, Detector, Hits, make_detector, to_ns
from ...signals.holdoff import count_spaced
from ...signals.interruptions import Interruptions, InterruptionTracker
from ...signals.layout import Layout, Place, split_key
from ...signals.timeaxis import SECOND_NS, TimeAxis
from ...signals.zones import quantised_neighbours
from .blind_spots import BEFORE_FILL, UNMEASURED, WITHIN_HYSTERESIS, BlindSpots

MIN_AUTO_WAIT_S = 0.1

# The detector learns where the signal is from packets that arrived before the search began. It reads them
# for as long as its event can last, for this much longer, and then for this many bytes more.
LOOK_BACK_S = 0.1
LOOK_BACK_BYTES = 8 << 20


class Firing(NamedTuple):
    """The last trigger in a batch."""

    trigger_ns: int
    edges: int  # accepted in that batch
    forced: bool
    in_gap: bool = False


class _Target:
    """The trigger's signal in one layout, with its detectors."""

    def __init__(self, setup: TriggerSetup, place: Place) -> None:
        self.place = place
        self.is_finite = True  # its newest sample
        self.gaps = InterruptionTracker()
        self.detector = make_detector(setup, place.signal)
        # This one runs until the first hit of either, to tell whether the hysteresis keeps the other quiet.
        self.without_hysteresis: Detector | None = None
        self.watch_hysteresis(setup)
        levels = [setup.threshold, setup.threshold_high if setup.kind == "window" else None]
        self.notes = tuple(
            f"the signal is quantised, and has no value between {near[0]:.7g} and {near[1]:.7g}, "
            f"so it has to pass {level} to reach it"
            for level in levels
            if level is not None and (near := quantised_neighbours(place.signal, level))
        )

    def watch_hysteresis(self, setup: TriggerSetup) -> None:
        """Start the detector without hysteresis, unless it is running or there is no hysteresis."""
        if setup.hysteresis and self.without_hysteresis is None:
            self.without_hysteresis = make_detector(replace(setup, hysteresis=0), self.place.signal)


class TriggerSearch:
    def __init__(self, setup: TriggerSetup, since_ns: int) -> None:
        """Packets that arrived before `since_ns` only set the detector's state, and never fire."""
        self.setup = setup
        self.source, self._name = split_key(setup.signal)
        self.missing = False  # the source's layout has no such signal
        self.is_channels = False  # it is missing because its key names a whole array of channels
        self._layout: Layout | None = None
        self._target: _Target | None = None
        self._examined_ns = 0  # when the newest packet that it was fed had arrived
        self._last_hits: tuple[Ints, TimeAxis] | None = None  # in the latest batch
        self.restart(since_ns)

    def restart(self, since_ns: int) -> None:
        """Let only the packets that arrive from `since_ns` on fire. The detector keeps its state."""
        self.blind_spots = BlindSpots()
        self._since_ns = since_ns
        self._first_ns: int | None = None  # of the first sample that may fire
        self._has_hit = False  # since the last break
        if self._target:
            self._target.watch_hysteresis(self.setup)

    def adjust(self, setup: TriggerSetup) -> bool:
        """Take new settings for the same signal. Return whether it must be fed from `look_back` again."""
        before, self.setup = self.setup, setup
        if setup.criterion == before.criterion:
            return False
        self._layout = self._target = self._first_ns = None
        self._since_ns, self._has_hit = max(self._since_ns, self._examined_ns + 1), False
        return True

    @property
    def look_back(self) -> LookBack:
        """Where in the source's stream its first batch should be."""
        span_ns = (KINDS[self.setup.kind].duration_s(self.setup) + LOOK_BACK_S) * SECOND_NS
        return LookBack(max(self._since_ns - round(span_ns), 1), LOOK_BACK_BYTES)

    @property
    def obstacle(self) -> str | None:
        """Why the detector cannot fire as things are, or None."""
        if self._target is None:
            return None
        detector, signal = self._target.detector, self._target.place.signal
        if detector.impossible:
            type_ = (
                f"quantised from {signal.range_min} to {signal.range_max}" if signal.quant else signal.type
            )
            margin = f" with a hysteresis of {self.setup.hysteresis}" if self.setup.hysteresis else ""
            return f"{self.setup.signal} is {type_}, so it can never {detector.impossible}{margin}"
        if not self._target.is_finite:
            return f"{self.setup.signal} is NaN or infinite now, and no edge leads to or from such a value"
        if detector.awaits_edge and self._first_ns is not None and not self._has_hit:
            return f"the timeout is not running; it starts at the next edge of {self.setup.signal}"
        return None

    @property
    def notes(self) -> tuple[str, ...]:
        """What may have kept an event from firing since the search began."""
        return self.blind_spots.notes + (self._target.notes if self._target else ())

    def feed(self, batch: Batch, ready_ns: int, *, once: bool, filled_ns: int = 0) -> Firing | None:
        """Return a batch's last trigger or, with `once`, its first; None if it has none.

        Events count from `ready_ns`, when the hold-off ends, and from `filled_ns`, when the fill gate opens.
        """
        if self._layout is None or batch.layout.epoch != self._layout.epoch:
            self._set_layout(batch.layout)
        if (target := self._target) is None:
            return None
        values, axis, gaps_at = batch.column(target.place)
        gaps = target.gaps.place(axis, gaps_at, batch.gaps["cause"])
        first = self._first_new_sample(batch, target.place) if self._first_ns is None else 0
        if self._first_ns is not None or first < len(values):
            self.blind_spots.note_gaps(batch.gaps["cause"][gaps_at >= first])
        if not len(values):
            return None
        self._examined_ns = max(self._examined_ns, int(batch.packets["arrival_ns"].max()))
        target.is_finite = math.isfinite(values[-1])
        hits = self._detect(target, values, axis, gaps, first)
        self._last_hits = (hits.samples, axis) if len(hits.samples) else None
        if first == len(values):
            return None
        self.blind_spots.note_values(values[first:])
        if self._first_ns is None:
            self._first_ns = _time_of(axis, first)
        if filled_ns > max(ready_ns, axis.first_ns):
            start, stop = hits.samples.searchsorted(axis.search(np.array([ready_ns, filled_ns])))
            if start < stop:
                self.blind_spots.add(BEFORE_FILL)
        if axis.last_ns < ready_ns:
            return None
        firing = self._accept(hits.samples, axis, max(ready_ns, filled_ns, self._first_ns), once)
        if firing and not firing.forced and len(hits.in_gap):
            return firing._replace(in_gap=firing.trigger_ns in axis.at(hits.in_gap))
        return firing

    def has_event(self, t0_ns: int, t1_ns: int) -> bool:
        """Whether the latest batch has an event in this range, even one that the hold-off ignores."""
        if self._last_hits is None:
            return False
        samples, axis = self._last_hits
        start, stop = samples.searchsorted(axis.search(np.array([t0_ns, t1_ns + 1])))
        return bool(start < stop)

    def _set_layout(self, layout: Layout) -> None:
        before, self._layout = self._layout, layout
        place = layout.locate(self._name)
        self.is_channels = bool(place and place.element is None and place.signal.has_channels)
        if before and self._target and not self.is_channels and undescribed(before) == undescribed(layout):
            return  # the samples go on as they were, so the detector keeps its state
        if self._first_ns is not None:
            self.blind_spots.note_gaps(np.array([Cause.SOURCE_RESTART]))
        self._has_hit = False
        self.missing = place is None or self.is_channels
        self._target = _Target(self.setup, place) if place and not self.missing else None

    def _first_new_sample(self, batch: Batch, place: Place) -> int:
        packet = np.flatnonzero(np.append(batch.packets["arrival_ns"] >= self._since_ns, True))[:1]
        return int((batch.first_samples(place.group, packet) if place.element is None else packet)[0])

    def _detect(
        self, target: _Target, values: Array, axis: TimeAxis, gaps: Interruptions, first: int
    ) -> Hits:
        """Return a block's hits from the sample `first` on."""
        samples, in_gap, unmeasured = target.detector.find(values, axis, gaps)
        if len(unmeasured) and unmeasured[-1] >= first:
            self.blind_spots.add(UNMEASURED)
        samples = samples[samples.searchsorted(first) :]
        self._has_hit = len(samples) > 0 or (self._has_hit and not len(gaps.breaks))
        if len(samples):
            target.without_hysteresis = None
        elif (plain := target.without_hysteresis) and (plain.find(values, axis, gaps).samples >= first).any():
            target.without_hysteresis = None
            self.blind_spots.add(WITHIN_HYSTERESIS)
        return Hits(samples, in_gap)

    def _accept(self, hits: Ints, axis: TimeAxis, ready_ns: int, once: bool) -> Firing | None:
        """Apply the hold-off to hits. The loop repeats only in auto mode, once for each wait in the batch."""
        setup = self.setup
        dead_ns = setup.post_ns + to_ns(setup.holdoff_s)
        auto_wait_ns = to_ns(max(setup.window_s, MIN_AUTO_WAIT_S)) if setup.mode == "auto" else None
        if len(hits) > 1 and (once or axis.last_ns - axis.first_ns < dead_ns):
            hits = hits[hits.searchsorted(axis.search(ready_ns)) :][:1]  # only this one can fire
        times_ns = axis.at(hits) if len(hits) else hits
        firing, edges = None, 0
        while not (once and firing):
            times_ns = times_ns[times_ns.searchsorted(ready_ns) :]
            due_ns = None if auto_wait_ns is None else ready_ns + auto_wait_ns
            in_time = times_ns if due_ns is None else times_ns[: times_ns.searchsorted(due_ns, "right")]
            if len(in_time):
                count, last_ns = count_spaced(in_time, dead_ns)
                edges += count
                firing, times_ns = Firing(last_ns, edges, forced=False), times_ns[len(in_time) :]
            elif due_ns is not None and axis.last_ns > due_ns:
                last_ns = _time_of(axis, int(axis.search(due_ns, "right")))
                firing = Firing(last_ns, edges, forced=True)
            else:
                break
            ready_ns = last_ns + dead_ns
        return firing


def _time_of(axis: TimeAxis, sample: int) -> int:
    return int(axis.at(np.array([sample]))[0])
