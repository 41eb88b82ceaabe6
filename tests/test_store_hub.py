"""Pushes, zooms and analyses through real hubs."""

import contextlib
import json
import time

import numpy as np
import pytest
from harness import wait_until

from streamhub import Hub, Refused, Unavailable
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.server import UdpsServer

STEP_NS = 10_000


class Counter:
    """A published source whose `n` counts its samples."""

    def __init__(self, hub, name):
        self.key, self.sent = f"{name}:n", 0
        self._hub = hub
        self.origin = int(time.time())
        self.publisher = hub.publish(name, {"n": ""})

    def send(self, samples, packet=5000):
        for first in range(self.sent, self.sent + samples, packet):
            n = np.arange(first, min(first + packet, self.sent + samples))
            self.publisher.send(self.origin * 10**9 + n * STEP_NS, {"n": n})
        self.sent += samples
        last_ns = self.origin * 10**9 + (self.sent - 1) * STEP_NS
        wait_until(lambda: self._has(last_ns))

    def _has(self, t_ns):
        with contextlib.suppress(Refused, Unavailable):  # the source's store may be starting
            return len(self._hub.zoom([self.key], t_ns, t_ns)[self.key].v)

    def read(self, ws, command, first, last, **fields):
        t0, t1 = first * STEP_NS / 1e9, last * STEP_NS / 1e9
        reply = ws.call(command, signals=[self.key], t0=t0, t1=t1, origin=self.origin, **fields)
        return reply["signals"][self.key]


def knows(ws, *ids):
    ws.state(
        "sources", lambda message: {each["id"] for each in message["sources"] if each["signals"]} >= {*ids}
    )


def pushed(ws, source, last):
    values = []
    while last not in values:
        values += ws.frame(lambda frame: frame.source == source).traces["n"][1].tolist()
    return values


@pytest.fixture(scope="module")
def small(shared_plant):
    """A hub whose rings hold about 10 000 samples."""
    config = (
        "RingScalar = 100  MaxPoints = 100  RetainSec = 60  "
        "History = { FlushIntervalSec = 0.1  WindowSec = 20  MinDiskFreeMB = 0 }"
    )
    shared_plant.up("--ring-mpts", "0.012", config=config)
    with Hub(shared_plant.bus) as hub:
        yield shared_plant, hub


def test_one_zoom_spans_two_stores_and_pushes_outlast_a_restart(small):
    plant, _ = small
    second = plant.run("store", "--only", "b")
    ws = plant.connect()
    ws.call("subscribe", signals="all", points=1000)
    with Hub(plant.bus) as hub:
        a, b = Counter(hub, "a"), Counter(hub, "b")
        a.send(10)
        b.send(20)
        knows(ws, "a", "b")

        def zoom():
            reply = ws.call("zoom", signals=[a.key, b.key], t0=0, t1=a.origin + 9)
            return [(len(each["v"]), each["exact"]) for each in reply["signals"].values()], "missing" in reply

        assert zoom() == ([(10, True), (20, True)], False)
        assert pushed(ws, "b", 19) == list(range(20))
        second.kill()
        ws.state("health", lambda health: health["down"])
        assert [(exact, zoom()[1]) for _, exact in zoom()[0]] == [(True, True), (False, True)]
        b.publisher.send(b.origin * 10**9 + 20 * STEP_NS, {"n": 20})
        b.sent += 1
        plant.run("store", "--only", "b")
        b.send(9)
        assert pushed(ws, "b", 29) == list(range(20, 30))


@pytest.fixture(scope="module")
def rolled(small):
    """A source with 150 000 samples: the newest in the ring, some in a held capture, and all on disk."""
    plant, hub = small
    ws, source = plant.connect(), Counter(hub, "rolled")
    source.send(100_000)
    knows(ws, "rolled")
    ws.call("setTrigger", signal=source.key, threshold=102_000, windowSec=0.04, prePercent=50, mode="single")
    ws.call("arm")
    source.send(5000)
    capture = ws.message("capture")["id"]
    source.send(45_000)
    wait_until(lambda: source.read(ws, "historyZoom", 149_999, 149_999)["v"])
    return ws, source, capture


def test_a_zoom_has_no_seam_between_history_a_held_capture_and_the_ring(rolled):
    ws, source, _ = rolled
    trace = source.read(ws, "zoom", 90_000, 149_999, n=60_000)
    assert (trace["v"], trace["exact"], trace["gaps"]) == (list(range(90_000, 150_000)), True, [])
    assert trace["t"] == pytest.approx(np.arange(90_000, 150_000) * STEP_NS / 1e9, abs=2e-7)
    wide = source.read(ws, "zoom", -(10**6), 10**6, n=100)
    assert (wide["v"][0], wide["v"][-1], wide["exact"], wide["gaps"]) == (0, 149_999, False, [])
    assert len(wide["v"]) <= 100


def test_origin_keeps_nanoseconds_and_a_capture_is_read_within_its_window(rolled):
    ws, source, capture = rolled
    trace = source.read(ws, "zoom", 0, 10**6, n=5000, capture=capture)
    assert (trace["v"], trace["exact"]) == (list(range(100_000, 104_001)), True)
    assert [round(t * 1e9) for t in trace["t"]] == [n * STEP_NS for n in range(100_000, 104_001)]


@pytest.mark.parametrize(("first", "last"), [(10, 500), (0, 149_999), (-1000, 99), (149_000, 149_999)])
def test_measurements_are_of_every_sample_wherever_it_is(rolled, first, last):
    ws, source, _ = rolled
    found, n = source.read(ws, "measure", first, last), np.arange(max(first, 0), last + 1)
    assert (found["count"], found["peakToPeak"], found["exact"]) == (len(n), len(n) - 1, True)
    assert found["mean"] == pytest.approx(n.mean())
    assert source.read(ws, "spectrum", first, last)["f"][-1] == pytest.approx(50_000, rel=0.01)


def test_a_read_has_each_sample_once_across_history_and_the_ring(small, rolled):
    source = rolled[1]
    block = small[1].read(source.key, 0, 1 << 62)[source.key]
    assert (block.values.tolist(), block.gaps) == (list(range(150_000)), [])
    assert np.abs(block.t_ns - source.origin * 10**9 - np.arange(150_000) * STEP_NS).max() <= 120


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"n": 2_000_001}, "limit of 2000000"),
        ({"n": 0}, "at least 1 point"),
        ({"t0": 5}, "t0 is after t1"),
        ({"signals": ["rolled:N"]}, "did you mean 'rolled:n'"),
        ({"method": "mean"}, "method"),
        ({"capture": 7}, "capture"),
    ],
)
def test_a_wrong_zoom_is_refused_with_the_cause(rolled, fields, words):
    reply = rolled[0].ask("zoom", **{"signals": ["rolled:n"], "t0": 0, "t1": 1} | fields)
    assert words in reply["message"]


def test_a_signal_with_no_data_has_an_empty_trace_and_nan_is_null(small):
    plant, hub = small
    ws, source = plant.connect(), Counter(hub, "odd")
    knows(ws, "odd")
    assert source.read(ws, "zoom", 0, 9) == {"t": [], "v": [], "exact": True, "gaps": []}
    source.publisher.send(source.origin * 10**9 + np.arange(3), {"n": [np.nan, 1, -np.inf]})
    source.publisher.send(source.origin * 10**9 + 5, {"n": 3}, gap=True)
    wait_until(lambda: len(source.read(ws, "zoom", 0, 9)["v"]) == 4)
    trace = source.read(ws, "zoom", 0, 9)
    assert (trace["v"], trace["gaps"]) == ([None, 1, None, 3], [[2e-9, 5e-9]])
    assert source.read(ws, "measure", 0, 9)["mean"] == 2


def test_only_a_client_that_names_a_view_is_pushed_it(small):
    plant, _ = small
    with contextlib.closing(UdpsServer(Layout((Signal("wave", shape=(3,), sampling_rate=3e3),)))) as server:
        everything, chooser = plant.connect(), plant.connect()
        source = chooser.call("addSource", addr="127.0.0.1", port=server.port)["id"]
        chooser.state("sources", lambda message: "wave" in json.dumps(message))
        chooser.call("subscribe", signals=[f"{source}:wave[1]"])
        for n in range(3):
            server.send({"wave": np.array([[1, 2, 3]])}, np.array([n * 10**6]))
        assert list(everything.frame(lambda frame: frame.source == source).traces) == ["wave"]
        traces = chooser.frame(lambda frame: frame.source == source).traces
        assert (list(traces), traces["wave[1]"][1][0]) == (["wave[1]"], 2)
        chooser.call("removeSource", id=source)


def test_with_history_down_only_what_memory_covers_is_exact(small):
    plant, _ = small
    history, ws = plant.run("history", "--only", "c"), plant.connect()
    with Hub(plant.bus) as hub:
        source = Counter(hub, "c")
        source.send(5000)
        knows(ws, "c")
        history.kill()
        ws.state("health", lambda health: any("history" in name for name in health["down"]))
        assert [source.read(ws, "zoom", first, 99)["exact"] for first in (0, -1000)] == [True, False]
        found = source.read(ws, "measure", -1000, 99)
        assert (found["count"], found["exact"]) == (100, False)
        source.send(45_000)
        found = source.read(ws, "measure", 0, 50_000)
        assert (found["min"], found["max"], found["mean"], found["exact"]) == (0, 49_999, None, False)
        assert "envelope" in source.read(ws, "spectrum", 0, 50_000)["problem"]
