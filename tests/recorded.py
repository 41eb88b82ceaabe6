"""Batches with known values and times, and a recorder to feed by hand, for tests and benchmarks."""

import itertools
import time

import numpy as np
from fakes import FakeLink

from streamhub.actors.recorder.actor import Recorder
from streamhub.actors.recorder.run import LATE_STOP_S
from streamhub.actors.registry.rules import apply_change
from streamhub.bus.clock import HostClock
from streamhub.bus.messages.base import Failure
from streamhub.bus.messages.plan import Plan
from streamhub.bus.messages.recorder import AwaitRecorder, GetRecorder, StartRecording, StopRecording
from streamhub.bus.messages.samples import Flush, Head, Position
from streamhub.bus.settings import RecorderSettings, Settings
from streamhub.bus.sources import UdpsSource
from streamhub.formats.recording.sidecar import Origin
from streamhub.formats.recording.writer import RecordingWriter
from streamhub.signals.batch import NO_GAPS, PACKET, Batch, Block
from streamhub.signals.timeaxis import TimeAxis

T0_NS = 1_800_000_000_000_000_000
CYCLE_NS = 1_000_003


def random_batch(layout, packets, *, first_packet=0, rows=1, gaps=NO_GAPS):
    """Any bits as values. `rows` is a number, or one for each packet."""
    table = np.zeros(packets, PACKET)
    table["time_ns"] = T0_NS + np.arange(first_packet, first_packet + packets) * CYCLE_NS
    table["rows"] = rows
    starts = table["time_ns"].copy()
    random = np.random.default_rng(first_packet)
    blocks = []
    for group in layout.groups:
        counts = table["rows"].astype(np.int64) if group.elements == 1 else np.full(packets, group.elements)
        axis = TimeAxis(starts, np.full(packets, CYCLE_NS), counts)
        if layout.signals[group.members[0]].time_mode == "FULL_ARRAY":
            axis = TimeAxis(axis.times() + (layout.signals[group.members[0]].time_signal or 0))
        size = len(group.members) * len(axis) * group.dtype.itemsize
        values = np.frombuffer(random.bytes(size), group.dtype).reshape(len(group.members), len(axis))
        blocks.append(Block(values, axis))
    return Batch(layout, table, blocks, gaps)


def plain_rows(batch, names=None):
    """The FileWriter rows of a batch, made one value at a time."""
    rows = []
    for packet in range(len(batch.packets)):
        for row in range(batch.first_rows[packet], batch.first_rows[packet + 1]):
            for name, (signal, group, member, _) in batch.layout.places.items():
                if names is None or name in names:
                    first = row if signal.elements == 1 else packet * signal.elements
                    sent = batch.blocks[group].values[member, first : first + signal.elements]
                    rows.append(signal.native(sent).tobytes())
    return b"".join(rows)


def write_recording(path, batches, names=None, **origin):
    origin = Origin(**{"source": "rig", "run": T0_NS, **origin})
    batches = iter(batches)
    first = next(batches)
    with RecordingWriter(path, first.layout, origin, names) as writer:
        for batch in itertools.chain([first], batches):
            writer.write(batch, direct=True)
    return path


class SteppedRecorder:
    """A recorder with real files and workers. The test is its loop, its registry and its receiver."""

    def __init__(self, directory, sources=("rig",), plan=None, **settings):
        self._skipped_s = 0.0
        self.link = FakeLink("recorder", clock=HostClock(lambda: self.now))
        config = RecorderSettings(**{"directory": str(directory), "min_free_mb": 0, **settings})
        self.actor = Recorder(self.link, Settings(recorder=config))
        self.heads = dict.fromkeys(sources, Position(1, 0, 0, 0))
        self.cut_off = set()  # the sources whose receiver does not answer
        self.adopt(
            plan or Plan(sources=tuple(UdpsSource(id=id_, addr="127.0.0.1", port=9) for id_ in sources))
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.actor.close()

    @property
    def now(self):
        return time.monotonic() + self._skipped_s

    @property
    def status(self):
        return self.actor.on_request(GetRecorder(), self.now)

    def adopt(self, plan):
        self.plan = plan
        self.actor.on_plan(plan, frozenset(self.heads), self.now)

    def step(self, seconds=0.0):
        self._skipped_s += seconds
        self.link.run_calls()
        self.actor.tick(self.now)
        while self.link.requests:
            _, request, on_reply = self.link.requests.pop(0)
            if isinstance(request, Flush) and request.source in self.cut_off:
                on_reply(Failure("the receiver is down", unavailable=True))
            elif isinstance(request, Flush):
                on_reply(Head(self.heads[request.source], 0))
            else:
                self.adopt(apply_change(self.plan, request, time.time_ns()))
                on_reply(self.plan)

    def until(self, condition):
        while self.step(0.02) or not condition():
            time.sleep(0.003)

    def settle(self):
        reply = self.actor.on_request(AwaitRecorder(), self.now)
        self.until(reply.done)
        return reply.result()

    def start(self, **options):
        self.adopt(apply_change(self.plan, StartRecording(**options), time.time_ns()))
        return self.settle()

    def stop(self):
        self.adopt(apply_change(self.plan, StopRecording(), time.time_ns()))
        return self.settle()

    def give_up(self):
        """Stop the run, and let the time pass for which the recorder waits for its last rows."""
        self.stop()
        self.step(LATE_STOP_S)
        return self.settle()

    def publish(self, batch, source="rig"):
        """Number a batch as its publisher would, and return the position after it."""
        at = self.heads[source]
        time_ns = int(batch.packets["time_ns"][-1]) if len(batch.packets) else at.time_ns
        self.heads[source] = Position(at.stream, at.seq + 1, at.row + batch.rows, time_ns)
        return self.heads[source]

    def send(self, batch, source="rig"):
        self.link.run_until(lambda: self.actor.accepts_batches)
        self.actor.on_batch(source, batch, self.publish(batch, source), self.now)
