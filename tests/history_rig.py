"""A history actor stepped by hand, on a clock of its own, and batches to feed it."""

import math
import struct
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from fakes import FakeLink
from msgspec.structs import replace

from streamhub.actors.history.actor import History
from streamhub.bus.messages.history import GetHistory
from streamhub.bus.messages.plan import Plan
from streamhub.bus.messages.reads import Zoom
from streamhub.bus.messages.samples import Position
from streamhub.bus.settings import HistorySettings, Settings
from streamhub.formats.history.reader import read_history
from streamhub.signals.batch import NO_GAPS, PACKET, Batch, Block, Cause, make_gap
from streamhub.signals.layout import Layout, Signal
from streamhub.signals.timeaxis import TimeAxis

S = 10**9
T0 = 1_700_000_000 * S


def scalars(*names, type_="float64"):
    return Layout(tuple(Signal(name, type_) for name in names), accumulate=True)


def batch_of(layout, values, t0_ns, rate_hz, *, rows=1, after_gap=False):
    """`values` is signals × samples, evenly spaced, in packets of `rows`."""
    values = np.atleast_2d(np.asarray(values, layout.groups[0].dtype))
    packets = np.zeros(values.shape[1] // rows, PACKET)
    packets["rows"] = rows
    packets["time_ns"] = starts = t0_ns + np.rint(np.arange(len(packets)) * (rows * S / rate_hz)).astype(
        np.int64
    )
    axis = TimeAxis(starts)
    if rows > 1:
        axis = TimeAxis(starts, np.full(len(starts), round(rows * S / rate_hz)), np.full(len(starts), rows))
    gaps = make_gap(Cause.SILENCE, t0_ns, t0_ns) if after_gap else NO_GAPS
    return Batch(layout, packets, [Block(values, axis)], gaps)


def reference_file(path, slots, *, head, count, oldest, newest, decimation=1):
    """A file as the reference hubs write it, from their documented layout alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    header = b"SHR1" + struct.pack("<IIIIIdd", 1, len(slots), head, count, decimation, oldest, newest)
    path.write_bytes(header.ljust(64, b"\0") + np.asarray(slots, "<f8").tobytes())
    return path


class Writer(ThreadPoolExecutor):
    """The actor's disk thread, which remembers the last job that it was given."""

    job = None

    def submit(self, *args, **kwargs):
        self.job = super().submit(*args, **kwargs)
        return self.job


class Rig:
    def __init__(self, root, *, mpts=16.0, sources=("s",), link=None, stream_ns=None, **options):
        self.stream_ns = stream_ns or time.time_ns()
        self.root = root
        self.rows = Counter()  # by source, the number of the stream's next row
        self.now = 100.0
        self.link = link or FakeLink("history")
        options = {"min_free_mb": 0, "total_mb": 8192} | options
        self.writer, self.syncer = Writer(1), Writer(1)
        self.actor = History(
            self.link,
            Settings(history=HistorySettings(directory=str(root), **options)),
            self.writer,
            self.syncer,
        )
        self.sources = frozenset(sources)
        self.plan = Plan()
        self.replan(history_mpts=mpts)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.actor.close()

    def replan(self, **changes):
        self.plan = replace(self.plan, **changes)
        self.actor.on_plan(self.plan, self.sources, self.now)
        self.step()

    def step(self, seconds=0.0):
        """Let time pass, and the writer finish what that starts."""
        self.now += seconds
        self.wake_at = self.actor.tick(self.now)
        while worker := next((each for each in (self.writer, self.syncer) if each.job), None):
            job, worker.job = worker.job, None
            self.link.run_until(job.done)
            self.wake_at = self.actor.tick(self.now)

    def settle(self):
        """Until the actor is idle: everything is written and announced."""
        self.step()
        while self.wake_at < math.inf:
            self.step(max(self.wake_at - self.now, 0) + 1e-6)

    def give(self, batch, source="s"):
        self.rows[source] += batch.rows
        time_ns = int(batch.packets["time_ns"][-1]) if batch.rows else 0
        self.actor.on_batch(source, batch, Position(self.stream_ns, 0, self.rows[source], time_ns), self.now)

    def stream(self, layout, values, rate_hz, *, t0_ns=T0, batch_s=1.0, rows=1, after_gap=False, source="s"):
        """Feed the values in batches, as time passes, and settle. Returns when the next sample is due."""
        values = np.atleast_2d(values)
        size = round(batch_s * rate_hz)
        for first in range(0, values.shape[1], size):
            start_ns = t0_ns + round(first * S / rate_hz)
            part = values[:, first : first + size]
            self.give(
                batch_of(layout, part, start_ns, rate_hz, rows=rows, after_gap=after_gap and not first),
                source,
            )
            self.step()
            self.now += batch_s
        self.settle()
        return t0_ns + round(values.shape[1] * S / rate_hz)

    def zoom(self, key="s:x", t0_ns=0, t1_ns=2 * T0, points=2000, method="minmax"):
        reply = self.actor.on_request(Zoom((key,), t0_ns, t1_ns, points, method), self.now)
        return reply.result().traces.get(key)

    def exact_values(self, key="s:x", t0_ns=0, t1_ns=2 * T0):
        """The values of a range, if the hub serves every sample of it, or else None."""
        trace = self.zoom(key, t0_ns, t1_ns, points=2_000_000)
        return trace.v.tolist() if trace.exact else None

    def state(self):
        return self.actor.on_request(GetHistory(), self.now)

    def file(self, name="s/x.shist"):
        return read_history(self.root / name)
