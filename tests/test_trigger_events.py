"""An armed trigger fires or says why it cannot, in a running hub and on a real application's traffic."""

import itertools
import struct
import time

import numpy as np
import pytest
from harness import DATA, PATIENCE_S, wait_until
from wire import START_NS, S, Wire

from streamhub import Hub, Refused
from streamhub.actors.trigger.trigger_search import TriggerSearch
from streamhub.bus.messages.trigger_plan import TriggerSetup
from streamhub.cli.options import load_settings

SINGLE = {
    "kind": "edge", "threshold": 0.7, "hysteresis": 0, "mode": "single", "window_s": 0.01, "pre_percent": 100
}  # fmt: skip
_numbers = itertools.count()


@pytest.fixture(scope="module")
def running(shared_plant):
    shared_plant.up()
    return shared_plant


@pytest.fixture
def hub(running):
    with Hub(running.bus) as hub:
        yield hub
        hub.disarm()


class Tool:
    """Publishes a float32 `x`, on a clock that the test moves."""

    def __init__(self, hub):
        source = f"tool{next(_numbers)}"
        self.key, self.publisher = f"{source}:x", hub.publish(source, {"x": ""}, dtype="float32")
        self._start_ns = time.time_ns()

    def send(self, at_s, value, **options):
        t_ns = self._start_ns + round(at_s * S)
        self.publisher.send([t_ns], {"x": [value]}, **options)
        return t_ns

    def send_earlier(self, *values):
        """Send a value each second from time 0, and return once they arrived well before anything later."""
        for at_s, value in enumerate(values):
            self.send(at_s, value)
        sent_at = time.monotonic()
        wait_until(lambda: time.monotonic() > sent_at + 0.3)


@pytest.fixture
def tool(hub):
    tool = Tool(hub)
    with tool.publisher:
        yield tool


def capture_after(hub, tool):
    tool.send(100, 0)  # this takes the source past the window's end
    return hub.wait_capture([tool.key], timeout_s=PATIENCE_S)


@pytest.mark.parametrize(
    ("fields", "before", "value"),
    [
        ({}, [0], 0.7),
        ({"hysteresis": 0.5}, [0, 0.6, 0.6], 0.7),
        ({"kind": "window", "threshold_high": 2}, [0], 0.7),
        ({"kind": "pulse", "min_width_s": 2}, [0, 1, 1], 0),
        ({"kind": "dropout", "timeout_s": 3}, [0, 1, 1], 1),
    ],
)
def test_an_event_that_began_before_arming_fires_on_a_slow_signal(hub, tool, fields, before, value):
    tool.send_earlier(*before)
    hub.arm(tool.key, **SINGLE | fields)
    t_ns = tool.send(5, value)
    capture = capture_after(hub, tool)
    assert (capture.trigger_ns, capture.in_gap) == (t_ns, False)


@pytest.mark.parametrize("change", [{"prePercent": 90}, {"timeoutSec": 2}, {"threshold": 0.5}])
def test_a_pending_dropout_survives_a_change_of_settings(running, hub, tool, change):
    hub.arm(tool.key, **SINGLE | {"kind": "dropout", "timeout_s": 3})
    tool.send_earlier(0, 1, 1)
    ws = running.connect()
    with Hub(running.bus) as onlooker:
        ws.call("setTrigger", **change)
        ws.close()
        t_ns = tool.send(5, 1)
        assert capture_after(onlooker, tool).trigger_ns == t_ns
    if "prePercent" in change:
        assert hub.wait_capture(tool.key, timeout_s=PATIENCE_S).trigger_ns == t_ns
    else:
        with pytest.raises(Refused, match="replaced"):
            hub.wait_capture(tool.key, timeout_s=PATIENCE_S)


def test_every_client_learns_that_a_crossing_was_in_a_gap(running, hub, tool):
    ws = running.connect()
    hub.arm(tool.key, **SINGLE)
    tool.send(0, 0)
    t_ns = tool.send(1, 1, gap=True)
    capture = capture_after(hub, tool)
    assert (capture.trigger_ns, capture.in_gap) == (t_ns, True)
    assert ws.message("capture", lambda message: message["id"] == capture.id)["inGap"]
    state = ws.state("triggerState", lambda state: state.get("trigTimeNs") == str(t_ns))
    assert state["inGap"]
    assert "rows are missing" in state["notes"][0]
    assert ws.call("saveCapture", id=capture.id, label="gap")["captures"][0]["inGap"]
    assert hub.captures()[0].window.in_gap
    ws.close()


def test_every_client_learns_that_the_publisher_has_exited(running, hub, tool):
    ws = running.connect()
    tool.send(0, 0)
    hub.arm(tool.key, **SINGLE)
    tool.publisher.close()
    state = ws.state("triggerState", lambda state: "is not running" in (state["problem"] or ""))
    assert (state["state"], state["waiting"]) == ("armed", True)
    wait_until(lambda: hub.status().trigger.waiting)
    with pytest.raises(TimeoutError, match="waits for its signal"):
        hub.wait_capture(timeout_s=0.01)
    ws.close()


def busy_fast_rows():
    """What the receiver makes of `Fast` in a run of the supply that missed about half of its cycles."""
    sources = load_settings(marte=[DATA / "supply/busy.cfg"]).sources
    source = next(each for each in sources if each.id == "Fast")
    wire, content, header = Wire(source.row), (DATA / "supply/busy.udp").read_bytes(), struct.Struct("<QHI")
    while content:
        t_ns, port, size = header.unpack_from(content)
        datagram, content = content[header.size : header.size + size], content[header.size + size :]
        if port == source.port:
            wire.arrive([datagram], t_ns).flush()
    return wire.flush(last=True)


def test_a_source_that_misses_half_of_its_cycles_fires_on_every_edge():
    wire = busy_fast_rows()
    setup = TriggerSetup(signal="Fast:Ref", edge="both", threshold=500, window_s=0.01, holdoff_s=0)
    search = TriggerSearch(setup, 0)
    firings = [firing for batch in wire.batches if (firing := search.feed(batch, 0, once=False))]
    edges = np.flatnonzero(np.diff(wire.values("Ref"))) + 1
    assert len(edges) >= 2
    assert [firing.trigger_ns - START_NS for firing in firings] == wire.times("Ref")[edges].tolist()
    assert [firing.in_gap for firing in firings] == (np.diff(wire.values("Counter"))[edges - 1] > 1).tolist()
    assert any(firing.in_gap for firing in firings)
