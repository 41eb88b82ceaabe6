"""The sample publisher and reader, joined by a fake bus that drops chosen batches."""

import numpy as np
from fakes import FakeLink
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from ramps import RAMP, ramp

from streamhub.bus.errors import Refused
from streamhub.bus.messages.base import Failure
from streamhub.bus.messages.members import Roster
from streamhub.bus.messages.samples import Feeds
from streamhub.bus.publisher import SamplePublisher
from streamhub.bus.reader import SampleReader
from streamhub.bus.settings import Settings
from streamhub.signals.batch import UNKNOWN, Cause
from streamhub.signals.layout import Layout, Signal


class Pair:
    def __init__(self, start=0, **settings):
        self.now = 1e9
        self.rows = 0
        self.settings = Settings(**settings)
        self.restart_publisher()
        self.restart_reader(start)

    def restart_publisher(self):
        self.publisher_link = FakeLink(roster=Roster())  # the reader is a guest
        self.publisher = SamplePublisher(self.publisher_link, self.settings)
        self.publisher.open("a")

    def restart_reader(self, start):
        self.reader_link = FakeLink()
        self.accepting = True
        self.batches, self.position = [], None
        self.reader = SampleReader(self.reader_link, self.deliver, lambda: self.accepting)
        self.reader.follow({"a": start})

    def deliver(self, source, batch, after):
        assert self.accepting
        self.batches.append(batch)
        self.position = after

    def send(self, rows=3, *, lose=False, layout=RAMP):
        self.publisher.send("a", ramp(self.rows, rows, layout), self.now)
        self.rows += rows
        if not lose:
            self.reader.on_samples(self.publisher_link.samples[-1], self.now)

    def answer(self):
        while self.reader_link.requests:
            _, request, on_reply = self.reader_link.requests.pop(0)
            try:
                reply = self.publisher.on_request(request)
            except Refused as error:
                reply = Failure(str(error))
            on_reply(reply)

    def wait(self, seconds=0.5):
        self.now += seconds
        self.publisher.tick(self.now)
        self.reader.on_feeds(self.publisher_link.states[Feeds], self.now)
        self.reader.tick(self.now + 0.2)
        self.answer()

    @property
    def values(self):
        return [int(value) for batch in self.batches for value in batch.blocks[0].values[0]]

    @property
    def gaps(self):
        return [(gap["cause"], gap["rows"]) for batch in self.batches for gap in batch.gaps]


STEPS = st.lists(
    st.sampled_from(["send", "send", "lose", "lose", "answer", "wait", "pause", "resume"]), max_size=60
)


def play(pair, steps):
    for step in steps:
        if step in ("send", "lose"):
            pair.send(lose=step == "lose")
        elif step in ("pause", "resume"):
            pair.accepting = step == "resume"
        else:
            getattr(pair, step)()
    pair.accepting = True
    pair.wait()
    pair.wait()


@given(STEPS)
def test_within_the_retained_span_nothing_is_lost_or_repeated(steps):
    play(pair := Pair(retain_s=1000), steps)
    assert (pair.values, pair.gaps) == (list(range(pair.rows)), [])


@given(STEPS)
def test_past_the_retained_span_each_gap_has_exactly_the_missing_rows(steps):
    play(pair := Pair(retain_s=0.6), ["send", "answer", *steps])
    row = 0
    for batch in pair.batches:
        row += batch.gaps["rows"].sum()
        assert batch.blocks[0].values[0, 0] == row
        row += batch.rows
    assert row == pair.rows


def test_retained_batches_stay_within_their_budget():
    pair = Pair(retain_mb=1)
    pair.send()
    pair.answer()
    for _ in range(100):
        pair.send(10_000, lose=True)
    pair.wait()
    assert 900_000 < sum(batch.nbytes for batch in pair.batches) <= 1 << 20
    assert pair.gaps == [(Cause.BUS, pair.rows - len(pair.values))]


def test_a_restarted_reader_resumes_where_it_was():
    play(pair := Pair(), ["send", "send"])
    pair.restart_reader(pair.position)
    play(pair, ["lose", "send"])
    assert (pair.values, pair.gaps) == (list(range(6, 12)), [])


def test_a_restarted_publisher_leaves_a_gap_of_unknown_size():
    play(pair := Pair(), ["send"])
    pair.restart_publisher()
    play(pair, ["lose", "send"])
    assert (pair.values, pair.gaps) == (list(range(9)), [(Cause.HUB_RESTART, UNKNOWN)])


def test_a_live_reader_starts_at_the_next_batch():
    play(pair := Pair(start=None), ["lose", "wait", "send"])
    assert (pair.values, pair.gaps) == ([3, 4, 5], [])


def test_a_reader_from_a_time_gets_what_arrived_since_and_a_gap_for_what_is_gone():
    since_ns = int(ramp(3, 1).packets["arrival_ns"][0])
    play(pair := Pair(start=since_ns), ["lose", "lose", "send"])
    assert (pair.values, pair.gaps) == (list(range(3, 9)), [])
    pair.wait(100)
    pair.restart_reader(since_ns)
    pair.wait()
    assert (pair.values, pair.gaps) == ([6, 7, 8], [(Cause.BUS, UNKNOWN)])


def test_each_batch_comes_with_the_layout_that_it_was_sent_in():
    other = Layout((Signal("other", "int64"),), accumulate=True)
    pair = Pair()
    pair.send(lose=True)
    pair.publisher.set_layout("a", other)
    pair.send(layout=other)
    pair.answer()
    assert [batch.layout for batch in pair.batches] == [RAMP, other]


def test_a_batch_that_does_not_fit_its_layout_becomes_a_gap():
    play(pair := Pair(), ["send"])
    pair.send(lose=True)
    good = pair.publisher_link.samples[-1]
    pair.reader.on_samples(
        replace(good, blocks=(replace(good.blocks[0], values=np.zeros((2, 2))),)), pair.now
    )
    pair.send()
    assert (pair.values, pair.gaps) == ([0, 1, 2, 6, 7, 8], [(Cause.BUS, 3)])
