"""A store that is stepped by hand, and a source that remembers every sample that it sent."""

import math
from concurrent.futures import Future

import numpy as np
from fakes import FakeLink
from harness import PATIENCE_S

from streamhub.actors.store.actor import Store
from streamhub.actors.trigger.pending_captures import PendingCaptures
from streamhub.bus.messages.captures import BufferedRanges, Collected, Collecting, Window
from streamhub.bus.messages.live import GetLiveSamples, LiveSelection
from streamhub.bus.messages.plan import Plan
from streamhub.bus.messages.reads import Analyse, GetCoverage, Part, Zoom
from streamhub.bus.messages.samples import Position
from streamhub.bus.messages.trigger_plan import TriggerPlan, TriggerSetup
from streamhub.bus.settings import Settings
from streamhub.signals.batch import NO_GAPS, PACKET, Batch, Block, Cause, make_gap
from streamhub.signals.layout import Layout, Signal
from streamhub.signals.timeaxis import TimeAxis

START_NS = 1_800_000_000 * 10**9
END_NS = 1 << 62
ONE = Layout((Signal("x"),), accumulate=True)


class Source:
    """All of its layouts' signals are in one group. With `keep`, `t` and `v` are what it has sent."""

    def __init__(self, name="a", layout=ONE, step_ns=1000, keep=True):
        self.name, self.layout, self.step_ns, self.keep = name, layout, step_ns, keep
        self.now_ns = START_NS
        self.position = Position(1, 0, 0, 0)
        self.gaps = []
        self._sent = []

    def batch(self, values, packet=None, lost=0):
        """`values` is signals × samples, `packet` the samples in each, and `lost` those missing before."""
        (group,) = self.layout.groups
        values = np.atleast_2d(np.asarray(values, group.dtype))
        samples = values.shape[1]
        packet = group.elements if group.elements > 1 else packet or samples
        firsts = np.arange(0, samples, packet)
        counts = np.diff(firsts, append=samples)
        before_ns, start_ns = self.now_ns - self.step_ns, self.now_ns + lost * self.step_ns
        axis = TimeAxis(start_ns + firsts * self.step_ns, counts * self.step_ns, counts)
        packets = np.zeros(len(firsts), PACKET)
        packets["time_ns"], packets["rows"] = axis.start_ns, counts // group.elements
        if lost:
            self.gaps.append([before_ns, start_ns])
        gaps = make_gap(Cause.LOST, before_ns, start_ns) if lost else NO_GAPS
        batch = Batch(self.layout, packets, [Block(values, axis)], gaps)
        self.now_ns = start_ns + samples * self.step_ns
        at = self.position
        self.position = Position(at.stream, at.seq + 1, at.row + batch.rows, start_ns)
        if self.keep:
            self._sent.append((axis.times(), values))
        return self.name, batch, self.position

    @property
    def t(self):
        return np.concatenate([t for t, _ in self._sent])

    def v(self, row=0):
        return np.concatenate([v[row] for _, v in self._sent]).astype(np.float64)


class Bench:
    """A store, with the trigger's part that decides how long a capture waits."""

    def __init__(self, directory, sources="a", **settings):
        self.link = FakeLink("store")
        settings = {"data_dir": str(directory), "captures_mb": 0, "ring_total_mb": 1024} | settings
        self.store = Store(self.link, Settings(**settings))
        self._trigger_link, self._heard = FakeLink("trigger"), 0
        self._trigger = PendingCaptures(self._trigger_link, math.inf, lambda *_: None)
        self.now = 0.0
        self.sources = sources
        self.plan()

    def plan(self, trigger_s=0, **fields):
        setup = TriggerSetup(signal="a:x", window_s=trigger_s) if trigger_s else TriggerSetup()
        plan = Plan(trigger=TriggerPlan(setup=setup), **{"max_points": 100} | fields)
        self.store.on_plan(plan, frozenset(self.sources), self.now)

    def feed(self, sent, after_s=0.01):
        self.store.on_batch(*sent, self.now)
        self.wait(after_s)

    def wait(self, seconds):
        self.now += seconds
        self.store.tick(self.now)
        for event in self.link.events[self._heard :]:
            if isinstance(event, Collecting):
                self._trigger.on_collecting(event, self.now)
        self._heard = len(self.link.events)
        self._trigger.tick(self.now)
        while self._trigger_link.events:
            self.store.on_event("trigger", self._trigger_link.events.pop(0), self.now)
            self.store.tick(self.now)

    def ask(self, request):
        reply = self.store.on_request(request, self.now)
        return reply.result(PATIENCE_S) if isinstance(reply, Future) else reply

    def zoom(self, t0_ns=0, t1_ns=END_NS, points=2000, key="a:x", **fields):
        return self.ask(Zoom((key,), int(t0_ns), int(t1_ns), points, **fields)).traces.get(key)

    def analyse(self, t0_ns=0, t1_ns=END_NS, key="a:x", **fields):
        """The result over all that the store has, or None if some of it is not raw."""
        what = (key,), int(t0_ns), int(t1_ns)
        coverage = self.ask(GetCoverage(*what, fields.get("capture"))).coverages[key]
        parts = tuple(Part("store", each.t0_ns, each.t1_ns) for each in coverage)
        return self.ask(Analyse(*what, (parts,), **fields)).results.get(key)

    def fire(self, t0_ns, t1_ns, capture=1):
        self._trigger.add(Window(capture, int(t1_ns), int(t0_ns), int(t1_ns)))
        self.wait(0)

    @property
    def collections(self):
        return [event for event in self.link.events if isinstance(event, Collected)]

    def buffered(self, source="a"):
        self.wait(0.3)
        return self.link.states[BufferedRanges].sources[source]

    def close(self):
        self.store.close()


class Watcher:
    """What the gateway does: it keeps the cursors, and here every point too."""

    def __init__(self, points=10**6, everything=True, names=None):
        self.want = LiveSelection(points, everything, names or {})
        self.cursors = {}
        self._points = {}

    def pull(self, bench):
        live = bench.ask(GetLiveSamples(self.cursors, (self.want,)))
        self.cursors = self.cursors | live.cursors
        for rows in (rows for source in live.sources for rows in source.rows):
            assert rows.v.shape[1] <= self.want.points
            for name, t_ns, v in zip(
                rows.names, np.broadcast_to(rows.t_ns, rows.v.shape), rows.v, strict=True
            ):
                self._points.setdefault(name, []).append((t_ns, v))
        return live

    def trace(self, name="x"):
        return tuple(map(np.concatenate, zip(*self._points[name], strict=True)))
