"""The trigger and its captures, as a WebSocket client sees them."""

import contextlib
import threading
import time

import numpy as np
import pytest
from harness import parse_frame, wait_until

from streamhub.formats.recording.reader import read_recording
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.server import UdpsServer

ROWS = 100
STEP_NS = 20_000  # 50 kS/s
LAYOUT = Layout((Signal("n", "float64"), Signal("gate")), accumulate=True)
SMALL_RINGS = "RingScalar = 20000  RingTemporal = 20000  History = { Enabled = 0 }"


class Rig:
    """A source whose `n` counts its samples, and whose `gate` is high for one packet on demand."""

    def __init__(self, layout=LAYOUT):
        self.server = UdpsServer(layout)
        self.option = ("--source", f"127.0.0.1:{self.server.port}")
        self.flowing = threading.Event()
        self.sent = 0
        self._pulse = self._done = False
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        start_ns = time.monotonic_ns()
        while not self._done:
            time.sleep(0.002)
            with self._lock:
                due = (time.monotonic_ns() - start_ns) // (ROWS * STEP_NS) * ROWS
                n, self.sent = np.arange(self.sent, due), due
                if len(n) and self.flowing.is_set():
                    values = {"n": n, "gate": (n < n[0] + ROWS) * self._pulse}
                    if self._pulse:
                        self._pulse, self.edge = False, n[0]
                    signals = self.server.layout.signals
                    self.server.send({s.name: values.get(s.name, n) for s in signals}, n[::ROWS] * STEP_NS)

    def run_for(self, seconds):
        self.flowing.set()
        goal = self.sent + seconds * 1e9 / STEP_NS
        wait_until(lambda: self.sent >= goal)

    def pulse(self):
        """Returns the `n` of the edge."""
        with self._lock:
            self._pulse = True
        wait_until(lambda: not self._pulse)
        return self.edge

    def set_layout(self, layout):
        with self._lock:
            self.server.set_layout(layout)

    def close(self):
        self._done = True
        self._thread.join()
        self.server.close()


@pytest.fixture
def rig():
    with contextlib.closing(Rig()) as rig:
        yield rig


def start(plant, *rigs, config=SMALL_RINGS):
    plant.up(*(word for rig in rigs for word in rig.option), config=config)
    ws = plant.connect()
    ids = {source["port"]: key for key, source in ws.connected(len(rigs)).items()}
    for rig in rigs:
        rig.id = ids[rig.server.port]
    return ws


def arm(ws, rig, **fields):
    defaults = {"threshold": 0.5, "windowSec": 0.1, "prePercent": 50, "mode": "single", "holdoffSec": 0.2}
    ws.call("setTrigger", signal=f"{rig.id}:gate", **defaults | fields)
    state = ws.call("arm")
    assert state["state"] == "armed"
    return state


def next_capture(ws):
    """Its message, and the traces of the frames before that."""
    message = ws.message("capture")
    frames = [parse_frame(frame) for frame in ws.frames if frame[0] == 2]
    ws.frames.clear()
    window = (message["trigTime"], message["preSec"], message["postSec"])
    return message, {key: trace for f in frames if f.window == window for key, trace in f.traces.items()}


def assert_whole(trace, capture, edge=None, *, head=True):
    """The trace of `n` has every sample of the window, with `edge` at the trigger's time.

    How many those are depends on the slewing of the source's clock, which lengthens a step by at most half.
    """
    t, n = trace
    assert set(np.diff(n)) == {1}
    assert is_just_inside(capture["trigTime"] + capture["postSec"] - t[-1])
    assert not head or is_just_inside(t[0] - capture["trigTime"] + capture["preSec"])
    assert edge is None or t[n == edge] == pytest.approx([capture["trigTime"]], abs=1e-6)


def is_just_inside(margin_s):
    return -1e-6 <= margin_s <= 1.5 * STEP_NS / 1e9 + 1e-6


def zoom(ws, key, around, before_s, after_s, **fields):
    origin, ns = divmod(int(around["trigTimeNs"]), 10**9)
    span = {"origin": origin, "t0": ns / 1e9 - before_s, "t1": ns / 1e9 + after_s}
    return ws.call("zoom", signals=[key], **span, **fields)["signals"][key]


@pytest.fixture(scope="module")
def running(shared_plant):
    with contextlib.closing(Rig()) as one, contextlib.closing(Rig()) as two:
        start(shared_plant, one, two).close()
        two.flowing.set()
        one.run_for(0.5)
        yield shared_plant, one, two


@pytest.fixture
def hub(running):
    plant, one, two = running
    ws = plant.connect()
    yield ws, one, two
    ws.call("disarm")
    ws.close()


def test_a_capture_has_every_sample_of_the_window_from_every_source(hub):
    ws, one, two = hub
    ws.call("setName", name="ada")
    assert arm(ws, one)["changedBy"] == "ada"
    edge = one.pulse()
    capture, traces = next_capture(ws)
    assert_whole(traces[f"{one.id}:n"], capture, edge)
    assert_whole(traces[f"{two.id}:n"], capture)
    assert (capture["exact"], capture["shortHead"], capture["stalled"]) == (True, [], [])
    state = ws.state("triggerState", lambda state: state["state"] == "triggered")
    assert (state["trigTime"], state["preSec"], state["postSec"]) == (capture["trigTime"], 0.05, 0.05)


def test_a_client_gets_its_subscribed_signals_and_can_ask_for_them_again(hub):
    ws, one, _ = hub
    ws.call("subscribe", signals=[f"{one.id}:n"])
    arm(ws, one, threshold=7)
    assert ws.call("forceTrigger")["forced"]
    capture, traces = next_capture(ws)
    ws.call("getCapture")
    again, traces_again = next_capture(ws)
    assert (again, list(traces)) == (capture, [f"{one.id}:n"])
    assert np.array_equal(traces_again[f"{one.id}:n"], traces[f"{one.id}:n"])


def test_normal_mode_captures_each_pulse_until_it_is_stopped(hub):
    ws, one, _ = hub
    before = arm(ws, one, mode="normal", holdoffSec=0, windowSec=0.02)["edges"]
    for last in (False, False, True):
        ws.call("trigStop", stopped=last)
        edge = one.pulse()
        capture, traces = next_capture(ws)
        assert_whole(traces[f"{one.id}:n"], capture, edge)
        ws.state(
            "triggerState", lambda state, last=last: state["state"] == ("triggered" if last else "armed")
        )
    state = ws.call("trigStop", stopped=False)
    assert (state["state"], state["edges"]) == ("armed", before + 3)


@pytest.mark.parametrize(
    ("command", "fields", "words"),
    [
        ("setTrigger", {"signal": "{id}:gat"}, ":gate'?"),
        ("setTrigger", {"edge": "up"}, "edge"),
        ("setTrigger", {"windowSec": -1}, "the window must be"),
        ("setTrigger", {"threshold": 10**305}, "threshold"),
        ("saveCapture", {"id": 5, "label": "x"}, "no capture 5"),
        ("saveCapture", {"id": 5, "label": "x" * 201}, "at most 200"),
        ("getCapture", {"id": 5}, "no capture 5"),
        ("captureList", {"limit": 10_001}, "10000"),
    ],
)
def test_a_bad_command_gets_an_error_with_the_cause(hub, command, fields, words):
    ws, one, _ = hub
    fields = {name: v.format(id=one.id) if name == "signal" else v for name, v in fields.items()}
    assert words in ws.ask(command, **fields)["message"]


@pytest.fixture
def add_rig(hub):
    """Adds a source that has sent nothing yet to the running hub, for one test."""
    ws = hub[0]
    with contextlib.ExitStack() as stack:

        def add(layout=LAYOUT):
            rig = stack.enter_context(contextlib.closing(Rig(layout)))
            rig.id = ws.call("addSource", addr="127.0.0.1", port=rig.server.port)["id"]
            stack.callback(ws.call, "removeSource", id=rig.id)
            ws.state("sources", lambda told: any(s["id"] == rig.id and s["signals"] for s in told["sources"]))
            return rig

        yield add


def test_an_edge_just_after_the_start_fires_with_a_short_head_and_a_stalled_source_is_named(hub, add_rig):
    ws, rig, stalling = hub[0], add_rig(), add_rig()
    arm(ws, rig, windowSec=10, prePercent=99)
    stalling.run_for(0.05)
    stalling.flowing.clear()
    rig.run_for(0.1)
    edge = rig.pulse()
    capture, traces = next_capture(ws)
    assert rig.id in capture["shortHead"]
    assert capture["stalled"] == [stalling.id]
    assert_whole(traces[f"{rig.id}:n"], capture, edge, head=False)
    assert len(traces[f"{stalling.id}:n"][1])


def test_a_slow_client_gets_replies_amid_a_large_capture(running, hub, add_rig):
    ws = hub[0]
    rig = add_rig(Layout((Signal("gate"), *(Signal(f"x{i}") for i in range(63))), accumulate=True))
    rig.server.fragment_bytes = 60_000
    with contextlib.closing(running[0].connect(max_queue=1)) as slow:
        rig.run_for(0.4)
        arm(ws, rig, windowSec=0.38, prePercent=100)
        rig.pulse()
        next_capture(ws)
        slow.call("ping")
        assert "capture" not in slow.latest
        slow.state("capture")
        assert max(map(len, slow.frames)) < 1 << 20
        assert len(next_capture(slow)[1]) == 64 + 4


def test_the_state_is_clear_when_a_config_change_takes_the_signal_away(hub, add_rig):
    ws, rig = hub[0], add_rig()
    rig.flowing.set()
    arm(ws, rig)
    rig.set_layout(Layout((Signal("n"),), accumulate=True))
    gone = ws.state("triggerState", lambda state: state["problem"] and state["state"] == "idle")
    assert f"does not send {rig.id}:gate" in gone["problem"]
    rig.set_layout(LAYOUT)
    assert ws.state("triggerState", lambda state: state["state"] == "armed")["problem"] is None


def test_a_capture_stays_exact_after_the_rings_roll_on_and_after_a_restart(plant, rig):
    ws = start(plant, rig)
    ws.call("setWindow", seconds=0.1)
    key = f"{rig.id}:n"
    arm(ws, rig)
    rig.run_for(0.2)
    edge = rig.pulse()
    capture, traces = next_capture(ws)
    (entry,) = ws.call("saveCapture", id=capture["id"], label="<b>arc</b>")["captures"]
    wait_until(lambda: not zoom(ws, key, capture, -0.06, 0.07)["exact"], what="the ring to roll on")
    close_up = zoom(ws, key, capture, 1e-4, 1e-4)
    assert close_up["exact"]
    assert_whole(traces[key], capture, edge)
    t, n = traces[key]
    inner, outer = (set(n[np.abs(t - capture["trigTime"]) <= 1e-4 + margin]) for margin in (-1e-6, 1e-6))
    assert inner <= set(close_up["v"]) <= outer

    plant.processes[0].kill()
    rig.server.set_layout(Layout((Signal("other"),), accumulate=True))
    ws = start(plant, rig)
    assert ws.state("triggerState", lambda state: state["state"] == "triggered")["windowSec"] == 0.1
    assert ws.call("captureList")["captures"] == [entry]
    assert zoom(ws, key, capture, 1e-4, 1e-4, capture=capture["id"]) == close_up
    ws.call("getCapture", id=capture["id"])
    assert next_capture(ws)[1][key][1].tolist() == n.tolist()
    for name in entry["files"]:
        (plant.directory / name).write_bytes(plant.get(f"captures/{name}")[1])
    recording = read_recording(plant.directory / entry["files"][0])
    assert recording.times_ns("n")[recording["n"] == edge].tolist() == [int(capture["trigTimeNs"])]


def test_the_first_capture_after_widening_the_window_is_whole(plant, rig):
    ws = start(plant, rig)
    ws.call("setWindow", seconds=0.1)
    rig.run_for(1.3)
    arm(ws, rig, windowSec=1.25, prePercent=96)
    ws.state("triggerState", lambda state: state["state"] == "armed" and "bufferFill" not in state)
    edge = rig.pulse()
    capture, traces = next_capture(ws)
    t, n = traces[f"{rig.id}:n"]
    assert len(n) <= 20_000 and n[0] < edge < n[-1]
    assert t[[0, -1]] - capture["trigTime"] == pytest.approx([-1.2, 0.05], abs=10 * STEP_NS / 1e9)
    assert (capture["exact"], capture["shortHead"], traces[f"{rig.id}:gate"][1].max()) == (True, [], 1)
