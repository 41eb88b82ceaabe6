"""A link with no bus behind it, for stepping an actor by hand."""

import math
import queue

from harness import PATIENCE_S

from streamhub.bus.clock import HostClock
from streamhub.bus.messages.members import ROLES, Member, Roster


class FakeLink:
    def __init__(self, name="actor", roster=None, clock=None):
        self.name = name
        self.clock = clock or HostClock()
        self.roster = roster or Roster(tuple(Member(role) for role in ROLES))
        self.connected_at = -math.inf
        self.events = []  # published and announced, in order
        self.states = {}  # the newest of each class
        self.samples = []
        self.requests = []  # (address, request, on_reply)
        self.followed = {}
        self.watched = {}
        self._calls = queue.SimpleQueue()

    def publish(self, event):
        self.events.append(event)

    def announce(self, state):
        self.events.append(state)
        self.states[type(state)] = state

    def send_samples(self, samples):
        self.samples.append(samples)

    def request(self, address, request, on_reply, timeout_s=None):
        self.requests.append((address, request, on_reply))

    def follow(self, sources):
        self.followed = {source: self.followed.get(source, start) for source, start in sources.items()}

    def watch(self, fd, on_ready, *, writable=False):
        self.watched.pop(fd, None)
        if on_ready:
            self.watched[fd] = on_ready

    def call_soon(self, callback):
        self._calls.put(callback)

    def run_calls(self):
        """Run what workers have handed back so far."""
        while not self._calls.empty():
            self._calls.get()()

    def run_until(self, condition):
        """Run what workers hand back until the condition holds."""
        while not condition():
            self._calls.get(timeout=PATIENCE_S)()
