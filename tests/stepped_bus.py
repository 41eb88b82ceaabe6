"""A publisher and its readers on a simulated bus and clock, so that a test can step through long outages."""

import math
import time

import numpy as np
from fakes import FakeLink
from msgspec.structs import replace

from streamhub.bus.acknowledger import Acknowledger
from streamhub.bus.actor import Actor
from streamhub.bus.clock import HostClock
from streamhub.bus.codec import Codec
from streamhub.bus.messages.base import Failure
from streamhub.bus.messages.members import Member, Roster
from streamhub.bus.messages.plan import Plan
from streamhub.bus.messages.samples import Acknowledgement, Feeds, Fetch
from streamhub.bus.publisher import SamplePublisher
from streamhub.bus.reader import SampleReader
from streamhub.bus.settings import Settings
from streamhub.bus.sources import DerivedSource
from streamhub.signals.batch import NO_GAPS, PACKET, Batch, Block
from streamhub.signals.layout import Layout, Signal
from streamhub.signals.timeaxis import TimeAxis

TWENTY = Layout(tuple(Signal(f"n{i}") for i in range(20)))
START_NS, STEP_NS = (int(time.time()) - 1) * 10**9, 1_000_000  # history compares it with the times of files


def rows_at_1_khz(first, count):
    """Twenty signals, whose values are their row numbers."""
    numbers = np.arange(first, first + count)
    packets = np.zeros(count, PACKET)
    packets["time_ns"] = packets["arrival_ns"] = times_ns = START_NS + numbers * STEP_NS
    packets["rows"] = 1
    values = np.tile(numbers.astype(TWENTY.groups[0].dtype), (20, 1))
    return Batch(TWENTY, packets, [Block(values, TimeAxis(times_ns))], NO_GAPS)


class Collector(Actor):
    """A reader that keeps what it gets. It reads every source, as a store does."""

    def __init__(self, link, settings):
        super().__init__(link, settings)
        self.batches = []

    def on_plan(self, plan, owned, now):
        self.link.follow(dict.fromkeys(owned, 0))

    def on_batch(self, source, batch, after, now):
        self.batches.append((source, batch))

    def values(self, source="a"):
        return np.concatenate([batch.blocks[0].values[0] for id_, batch in self.batches if id_ == source])


class SteppedReader(FakeLink):
    """What the loop does for an actor that reads samples. While it is not `running`, all is lost on it."""

    def __init__(self, bus, name, kind):
        super().__init__(name, bus.link.roster, bus.link.clock)
        self.running = True
        self.most_requests = 0
        self._bus = bus
        self._plan = None
        self._reader = SampleReader(self, self._deliver, lambda: self.actor.accepts_batches)
        self._acknowledger = Acknowledger(self._positions, self._acknowledge)
        self.actor = kind(self, bus.settings)

    def follow(self, sources):
        self._reader.follow(sources)

    def _deliver(self, source, batch, after):
        self.actor.on_batch(source, batch, after, self._bus.now)

    def _positions(self):
        return Acknowledgement(self._plan.version, self._reader.positions(self._bus.rows))

    def _acknowledge(self, acknowledgement):
        if self._bus.is_linked:
            self._bus.publisher.on_acknowledgement(self.name, acknowledgement)

    def step(self, samples):
        bus, now = self._bus, self._bus.now
        if self._plan != bus.plan:
            self._plan = bus.plan
            self.actor.on_plan(bus.plan, frozenset(bus.rows), now)
        self.run_calls()
        if bus.is_linked:
            self._reader.on_feeds(bus.link.states[Feeds], now)
            for each in samples:
                self._reader.on_samples(each, now)
        self.actor.tick(now)
        self._reader.tick(now)
        self._acknowledger.tick(now, self.actor.saved_until)
        self.events.clear()
        while self.requests:
            self.most_requests = max(self.most_requests, len(self.requests))
            _, request, on_reply = self.requests.pop(0)
            on_reply(bus.ask(request))


class SteppedBus:
    def __init__(self, sources="a", **settings):
        self.now = 0.0
        self.settings = Settings(**settings)
        self.link = FakeLink("receiver", Roster(), HostClock(lambda: self.now, lambda: self.time_ns))
        self.publisher = SamplePublisher(self.link, self.settings)
        self.rows = dict.fromkeys(sources, 0)
        self.readers = {}
        self.plan = Plan(sources=tuple(DerivedSource(id=source) for source in sources))
        self.change()
        for source in sources:
            self.publisher.open(source)
        self._codec = Codec()

    @property
    def time_ns(self):
        return START_NS + round(self.now * 1000) * STEP_NS

    @property
    def is_linked(self):
        return self.link.connected_at < math.inf

    def cut_link(self):
        self.link.connected_at = math.inf

    def restore_link(self):
        self.link.connected_at = self.now

    def change(self, **fields):
        self.plan = replace(self.plan, version=self.plan.version + 1, **fields)
        if self.is_linked:
            self.publisher.on_plan(self.plan)

    def set_members(self, *members):
        self.link.roster = Roster(members)

    def start(self, role, kind=Collector, **member):
        """Start a reader, in place of an earlier one of its name."""
        member = Member(role, **member)
        self.set_members(*{*self.link.roster.members, member})
        self.readers[member.name] = SteppedReader(self, member.name, kind)
        return self.readers[member.name]

    def ask(self, request):
        if not self.is_linked:
            return Failure("the link is cut", unavailable=True)
        return self._codec.decode(self._codec.encode(self.publisher.on_request(request)))

    def run(self, seconds, *, batch_s=0.2, speeds=None):
        """Publish a batch of each source every `batch_s`. `speeds` multiplies some sources' rows."""
        for _ in range(round(seconds / batch_s)):
            self.now += batch_s
            for source, first in self.rows.items():
                batch = rows_at_1_khz(first, round(1000 * batch_s * (speeds or {}).get(source, 1)))
                self.publisher.send(source, batch, self.now)
                self.rows[source] += batch.rows
            self.step()

    def step(self, seconds=0.0):
        self.now += seconds
        self.publisher.tick(self.now)
        samples, self.link.samples, self.link.events = self.link.samples, [], []
        for reader in self.readers.values():
            if reader.running:
                reader.step(samples)

    def retained_s(self, source="a"):
        (oldest,) = self.publisher.on_request(Fetch(source, 0, max_bytes=1)).batches
        return (self.rows[source] - oldest.first_row) / 1000
