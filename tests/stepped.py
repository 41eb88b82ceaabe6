"""A real receiver on real sockets, stepped by the test, with no bus."""

import math
import select
import time

from fakes import FakeLink
from harness import PATIENCE_S
from wire import Published

from streamhub.actors.receiver.actor import Receiver
from streamhub.bus.messages.plan import Plan
from streamhub.bus.messages.samples import Feeds, GetLayout, Traffic
from streamhub.bus.settings import Settings
from streamhub.signals.batch import Batch


class SteppedReceiver(FakeLink):
    def __init__(self, data_dir, *sources, reader=None, clock=None, **settings):
        super().__init__("receiver", clock=clock)
        self.published = {}
        self._writable = {}
        settings = Settings(data_dir=str(data_dir), stats_rate_hz=50, **settings)
        self.actor = Receiver(self, settings, reader)
        self.plan(*sources)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.actor.close()

    def plan(self, *sources):
        self.published |= {source.id: Published() for source in sources if source.id not in self.published}
        self.actor.on_plan(Plan(sources=sources), frozenset(s.id for s in sources), time.monotonic())

    def watch(self, fd, on_ready, *, writable=False):
        super().watch(fd, on_ready)
        self._writable[fd] = writable

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, self.states
            self.run_calls()
            wait_s = self.actor.tick(time.monotonic()) - time.monotonic()
            self._collect()
            poller = select.poll()
            for fd in self.watched:
                poller.register(fd, select.POLLOUT if self._writable[fd] else select.POLLIN)
            for fd, _ in poller.poll(math.ceil(min(max(wait_s, 0), 0.01) * 1000)):
                self.watched.get(fd, lambda: None)()

    def _collect(self):
        while self.samples:
            samples = self.samples.pop(0)
            layout = self.actor.on_request(GetLayout(samples.source, samples.epoch), 0).layout
            self.published[samples.source].add(Batch(layout, samples.packets, samples.blocks, samples.gaps))

    def condition(self, source="s"):
        feed = self.states[Feeds].sources.get(source) if Feeds in self.states else None
        return feed and feed.condition

    def reach(self, state, source="s"):
        self.until(lambda: (condition := self.condition(source)) and condition.state == state)

    def problem(self, source="s"):
        self.until(lambda: (condition := self.condition(source)) and condition.problem)
        return self.condition(source).problem

    def counts(self, source="s"):
        """As of now."""
        self.events.clear()
        self.until(lambda: any(isinstance(event, Traffic) for event in self.events))
        return next(event for event in self.events if isinstance(event, Traffic)).sources[source].counts

    def receive(self, packets, source="s"):
        self.until(lambda: self.published[source].packets >= packets)
        return self.published[source]
