"""The stats actor, and the `stats` message."""

import numpy as np
import pytest
from fakes import FakeLink
from harness import free_port
from wire import MS, START_NS, S

from streamhub.actors.stats import Stats
from streamhub.bus.messages.plan import Plan
from streamhub.bus.messages.samples import Condition, Counts, Feed, Feeds, Position, SourceTraffic, Traffic
from streamhub.bus.messages.stats import Rates, Recent, Spread, Statistics
from streamhub.bus.settings import Settings
from streamhub.bus.sources import UdpsSource
from streamhub.signals.batch import PACKET
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.rows import RowSender, packed_row
from streamhub.sim.server import UdpsServer


class Watch:
    """A stats actor that gets a report each second, of packets of 10 rows and 100 bytes."""

    def __init__(self):
        self.link, self.now, self.arrivals = FakeLink(), 0.0, np.zeros(0, np.int64)
        self.actor = Stats(self.link, Settings())
        self.actor.on_plan(Plan(sources=(UdpsSource(id="s", addr="127.0.0.1", port=9),)), frozenset(), 0.0)

    def report(self, arrivals=(), after_s=1.0):
        self.now += after_s
        self.arrivals = np.append(self.arrivals, np.array(arrivals, np.int64) + START_NS)
        recent, total = np.zeros(min(len(self.arrivals), 512), PACKET), len(self.arrivals)
        recent["arrival_ns"], recent["rows"], recent["fragments"], recent["bytes"] = (
            self.arrivals[-512:],
            10,
            2,
            100,
        )
        traffic = SourceTraffic(Counts(), total, 100 * total, 10 * total, 0.0, recent)
        self.actor.on_event("receiver", Traffic(START_NS + int(self.now * S), {"s": traffic}), self.now)
        return self.stats

    @property
    def stats(self):
        return self.link.states[Statistics].sources["s"]


def test_with_no_packets_the_statistics_are_unknown():
    stats = Watch().report()
    assert (stats.recent, stats.rates, stats.idle_s) == (Recent(), Rates(0, 0, 0), None)


def test_cycle_times_are_between_arrivals_in_their_own_order():
    recent = Watch().report(np.array([0, 4, 1, 5, 8]) * MS).recent
    assert (recent.cycle_ms, recent.fragments) == (Spread(2, 1, 1, 3), Spread(2, 0, 2, 2))
    assert recent.cycle_histogram.counts == (2, *[0] * 18, 2)


def test_a_fast_sources_rate_is_not_that_of_its_last_burst():
    watch, bursts = Watch(), (np.arange(10)[:, None] * 100 * MS + np.arange(1000)).ravel()
    watch.report(bursts)
    assert watch.report(bursts + S).rates == Rates(10_000, 100_000, 1_000_000)


def test_a_silence_lowers_no_rate():
    watch, pulse = Watch(), np.arange(100) * MS
    reports = [watch.report(pulse), watch.report(after_s=59), watch.report(pulse + 60 * S)]
    assert [stats.rates.packets for stats in reports] == pytest.approx([1000] * 3)
    assert (reports[1].idle_s, reports[2].recent.cycle_ms.max) == (pytest.approx(59.901), 1)


def test_a_source_that_is_gone_has_no_rate_and_a_receiver_that_is_gone_an_unknown_one():
    watch = Watch()
    watch.report(np.arange(100) * MS)
    feed = Feed(Condition("disconnected"), None, Position(0, 0, 0, 0))
    watch.actor.on_event("receiver", Feeds({"s": feed}), watch.now)
    assert watch.report().rates == Rates(0, 0, 0)
    watch.actor.tick(watch.now + 10)
    assert (watch.stats.rates, watch.stats.packets) == (None, 100)


def test_several_publishers_do_not_multiply_the_announcements():
    watch = Watch()
    for _ in range(40):
        watch.report(after_s=0.25)
    assert 10 <= len(watch.link.events) <= 11


def test_the_message_tells_unknown_from_zero(plant):
    port, rows = free_port(), Layout((Signal("Counter", "uint32"),))
    with (
        UdpsServer(Layout((Signal("a"),))) as source,
        RowSender(packed_row(rows), ("127.0.0.1", port)) as sender,
    ):
        plant.up(
            config=f"""StatsRate = 10
            Sources = {{
                U = {{ Addr = "127.0.0.1" Port = {source.port} }}
                R = {{ Protocol = UDPSender Addr = "127.0.0.1" Port = {port}
                       Signals = {{ Counter = {{ Type = uint32 }} }} }}
            }}"""
        )
        source.wait_for_hub()
        source.transmit([b"junk"])
        source.send({"a": range(6)}, hrt=np.arange(6) * MS, order=[0, 2, 1, 4, 5])
        sender.send({"Counter": [1, 2, 5]})
        message = plant.connect().state(
            "stats", lambda m: sum(s["packets"] for s in m["sources"].values()) == 8
        )
    keys = "packets", "lostPackets", "badPackets", "reorderedPackets", "missingCycles"
    udps, bare = message["sources"]["U"], message["sources"]["R"]
    assert [udps.get(key, "absent") for key in keys] == [5, 1, 1, 1, "absent"]
    assert [bare[key] for key in keys] == [3, None, 0, 0, 2]
    assert udps["bytes"] == {"avg": 29, "std": 0, "min": 29, "max": 29}
    assert (len(udps["cycleHist"]["counts"]), sum(udps["cycleHist"]["counts"])) == (20, 4)
    assert (udps["driftSec"] is None, bare["driftSec"]) == (False, None)
