"""The search for triggers in one source's batches, wholly on the data's clock."""

from typing import NamedTuple

import numpy as np

from ...bus.messages.trigger_plan import TriggerSetup
from ...signals.arrays import Ints
from ...signals.batch import Batch
from ...signals.detectors import Detector, make_detector, to_ns
from ...signals.holdoff import count_spaced
from ...signals.layout import Layout, Place, split_key
from ...signals.timeaxis import TimeAxis

MIN_AUTO_WAIT_S = 0.1


class Firing(NamedTuple):
    """The last trigger in a batch."""

    trigger_ns: int
    edges: int  # accepted in that batch
    forced: bool


class TriggerSearch:
    def __init__(self, setup: TriggerSetup, since_ns: int) -> None:
        """Packets that arrived before `since_ns` only set the detector's state, and never fire."""
        self.setup = setup
        self.source, self._name = split_key(setup.signal)
        self.missing = False  # the source's layout has no such signal
        self._layout: Layout | None = None
        self._target: tuple[Place, Detector] | None = None
        self._auto_wait_ns = to_ns(max(setup.window_s, MIN_AUTO_WAIT_S)) if setup.mode == "auto" else None
        self._dead_ns = setup.post_ns + to_ns(setup.holdoff_s)
        self.restart(since_ns)

    def restart(self, since_ns: int) -> None:
        self.since_ns = since_ns
        self._first_ns: int | None = None  # of the first sample that may fire

    def feed(self, batch: Batch, ready_ns: int, *, once: bool) -> Firing | None:
        """Return a batch's last trigger from `ready_ns` on, after hold-off; with `once`, its first."""
        if self._layout is None or batch.layout.epoch != self._layout.epoch:
            self._set_layout(batch.layout)
        if self._target is None:
            return None
        place, detector = self._target
        values, axis, breaks = batch.column(place)
        hits = detector.find(values, axis, breaks)
        if self._first_ns is None:
            first = self._first_new_sample(batch, place)
            if first == len(values):
                return None
            self._first_ns, hits = _time_of(axis, first), hits[hits >= first]
        if not len(values) or axis.last_ns < ready_ns:
            return None
        return self._accept(hits, axis, max(ready_ns, self._first_ns), once)

    def _set_layout(self, layout: Layout) -> None:
        self._layout = layout
        place = layout.locate(self._name)
        self.missing = place is None
        self._target = place and (place, make_detector(self.setup, place.signal))

    def _first_new_sample(self, batch: Batch, place: Place) -> int:
        packet = np.flatnonzero(np.append(batch.packets["arrival_ns"] >= self.since_ns, True))[:1]
        return int((batch.first_samples(place.group, packet) if place.element is None else packet)[0])

    def _accept(self, hits: Ints, axis: TimeAxis, ready_ns: int, once: bool) -> Firing | None:
        """Apply the hold-off to hits. The loop repeats only in auto mode, once for each wait in the batch."""
        if len(hits) > 1 and (once or axis.last_ns - axis.first_ns < self._dead_ns):
            hits = hits[hits.searchsorted(axis.search(ready_ns)) :][:1]  # only this one can fire
        times_ns = axis.at(hits) if len(hits) else hits
        firing, edges = None, 0
        while not (once and firing):
            times_ns = times_ns[times_ns.searchsorted(ready_ns) :]
            due_ns = None if self._auto_wait_ns is None else ready_ns + self._auto_wait_ns
            in_time = times_ns if due_ns is None else times_ns[: times_ns.searchsorted(due_ns, "right")]
            if len(in_time):
                count, last_ns = count_spaced(in_time, self._dead_ns)
                edges += count
                firing, times_ns = Firing(last_ns, edges, forced=False), times_ns[len(in_time) :]
            elif due_ns is not None and axis.last_ns > due_ns:
                last_ns = _time_of(axis, int(axis.search(due_ns, "right")))
                firing = Firing(last_ns, edges, forced=True)
            else:
                break
            ready_ns = last_ns + self._dead_ns
        return firing


def _time_of(axis: TimeAxis, sample: int) -> int:
    return int(axis.at(np.array([sample]))[0])
