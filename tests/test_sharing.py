"""Two users of one real hub: each gets their own rows and captures, or is told why not."""

import itertools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import PATIENCE_S, wait_until

from streamhub import Hub, Refused, Unavailable, read_recording
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.server import UdpsServer

SINGLE = {"mode": "single", "window_s": 0.01, "pre_percent": 100}
_numbers = itertools.count()


@pytest.fixture(scope="module")
def running(shared_plant):
    """A hub whose recorder, trigger and receiver can be restarted."""
    shared_plant.run("broker", "registry", "store", "gateway", config="History = { Enabled = 0 }")
    shared_plant.actors = {
        name: shared_plant.start("run", name) for name in ("recorder", "trigger", "receiver")
    }
    for process in shared_plant.actors.values():
        process.line()
    return shared_plant


def restart(plant, name, meanwhile=lambda: None):
    plant.actors[name].kill()
    meanwhile()
    plant.actors[name] = plant.run(name)


@pytest.fixture
def ana(running):
    with Hub(running.bus, name="ana") as hub:
        yield hub


@pytest.fixture
def bo(running):
    with Hub(running.bus, name="bo") as hub:
        yield hub


class Tool:
    """Publishes `n`, which counts its rows, and `x`. Its rows are a second apart."""

    def __init__(self, hub):
        self.id = f"tool{next(_numbers)}"
        self.n, self.x = f"{self.id}:n", f"{self.id}:x"
        self.publisher = hub.publish(self.id, {"n": "", "x": ""})
        self.rows, self.start_ns = 0, time.time_ns()

    def send(self, *values):
        """Return the time of the last row."""
        n = self.rows + np.arange(len(values))
        self.publisher.send(self.start_ns + n * 10**9, {"n": n, "x": values})
        self.rows += len(values)
        return self.start_ns + int(n[-1]) * 10**9


@pytest.fixture
def tool(ana):
    tool = Tool(ana)
    with tool.publisher:
        yield tool
    ana.remove_source(tool.id)


def test_overlapping_runs_each_have_their_rows_through_a_restart_of_the_recorder(
    running, ana, bo, tool, tmp_path
):
    ws = running.connect()
    with ana.record(label="outer") as outer:
        tool.send(0, 0)
        wait_until(lambda: ana.status().recorder.sources[tool.id].rows == 2)
        with bo.record(tool.n, label="inner") as inner:
            tool.send(0, 0)
            shared = ws.call("recStart", label="team")
            assert [run["label"] for run in shared["runs"]] == ["outer", "inner", "team"]
            restart(running, "recorder", lambda: tool.send(0, 0))
            assert not ws.call("recStop", id=shared["run"])["recording"]
        tool.send(0, 0)
    whole, part = (read_recording(run.fetch(tmp_path)) for run in (outer, inner))
    assert (whole["n"].tolist(), list(whole), whole.gaps) == (list(range(8)), ["n", "x"], [])
    assert (part["n"].tolist(), list(part), part.gaps) == ([2, 3, 4, 5], ["n"], [])
    first = ws.call("recList", limit=2)
    assert ([run["label"] for run in first["runs"]], first["more"]) == (["team", "inner"], True)
    assert ws.call("recList", before=str(inner.id))["runs"][0]["label"] == "outer"
    assert [run.label for run in ana.recordings(2, before=int(shared["run"]))] == ["inner", "outer"]


def test_fetching_a_run_that_has_lost_rows_since_its_stop_raises(ana, tool, tmp_path):
    with ana.record(tool.n) as run:
        tool.send(0, 0)
    progress = run.status.sources[tool.id]
    os.truncate(progress.file, progress.bytes - 8)
    with pytest.raises(Refused, match="bytes are left"):
        run.fetch(tmp_path)


def test_a_run_that_somebody_else_stopped_says_by_whom(running, ana, bo):
    ws = running.connect()
    ws.call("setName", name="cy")
    first, second = ana.record(), ana.record()
    bo.stop_recording(first.id)
    assert not ws.call("recStop")["recording"]
    for run, name in ((first, "bo"), (second, "cy")):
        with pytest.raises(Refused, match=f"stopped by {name}"):
            run.stop()
    with ana.record():
        ana.stop_recording()


def test_a_run_tells_of_a_receiver_that_restarted_and_of_a_recorder_that_is_down(running, ana):
    with UdpsServer(Layout((Signal("x"),))) as server:
        source = ana.add_source("127.0.0.1", server.port)
        run = ana.record()
        restart(running, "receiver")

        def stop():
            with pytest.raises(Unavailable, match="may be incomplete"):
                run.stop()

        restart(running, "recorder", stop)
        with pytest.raises(Refused, match="the receiver was down during the run"):
            run.stop()
        ana.remove_source(source)


def test_a_script_is_told_that_its_arming_was_replaced_and_an_onlooker_gets_any_capture(
    running, ana, bo, tool
):
    with Hub(running.bus) as onlooker:
        ana.arm(tool.x, threshold=5, **SINGLE)
        bo.arm(tool.x, threshold=1, **SINGLE)
        edge_ns = tool.send(0, 1)
        tool.send(1)
        for hub in (bo, onlooker):
            assert hub.wait_capture(tool.x, timeout_s=PATIENCE_S).trigger_ns == edge_ns
    with pytest.raises(Refused, match="replaced by bo"):
        ana.wait_capture(timeout_s=PATIENCE_S)
    ana.disarm()
    with pytest.raises(Refused, match="disarmed by ana"):
        bo.wait_capture(timeout_s=PATIENCE_S)
    ana.force_trigger()
    assert ana.wait_capture(tool.x, timeout_s=PATIENCE_S).window.forced


def test_a_capture_that_was_complete_is_still_given_after_the_next_persons(ana, bo, tool):
    ana.arm(tool.x, threshold=1, **SINGLE)
    edge_ns = tool.send(0, 1)
    tool.send(1)
    bo.wait_capture(tool.x, timeout_s=PATIENCE_S)
    wait_until(lambda: ana.status().trigger.phase == "triggered")
    bo.arm(tool.x, threshold=2, **SINGLE)
    tool.send(2, 2)
    bo.wait_capture(tool.x, timeout_s=PATIENCE_S)
    assert ana.wait_capture(tool.x, timeout_s=PATIENCE_S).trigger_ns == edge_ns


def test_arming_while_a_capture_is_collected_gives_only_the_new_one(ana, bo, tool):
    ana.arm(tool.x, threshold=1, mode="single", window_s=1.5, pre_percent=0)
    tool.send(0, 1)
    wait_until(lambda: ana.status().trigger.phase == "collecting")
    ana.arm()
    tool.send(0, 0)
    bo.wait_capture(tool.x, timeout_s=PATIENCE_S)
    with pytest.raises(TimeoutError):
        ana.wait_capture(timeout_s=0.05)
    edge_ns = tool.send(1)
    tool.send(1, 1)
    assert ana.wait_capture(tool.x, timeout_s=PATIENCE_S).trigger_ns == edge_ns


def test_naming_a_signal_starts_from_the_defaults_and_bad_settings_change_nothing(ana, bo, tool):
    bo.arm(tool.x, edge="falling", hysteresis=3)
    assert bo.arm(threshold=2).setup.edge == "falling"
    setup = ana.arm(tool.x, threshold=1).setup
    assert (setup.edge, setup.hysteresis) == ("rising", 0)
    with pytest.raises(Refused):
        bo.arm(tool.n, window_s=-1)
    assert bo.status().trigger.setup.signal == tool.x


def test_each_thread_of_a_hub_has_its_own_arming(ana, tool):
    ana.arm(tool.x, threshold=5, **SINGLE)
    with ThreadPoolExecutor(1) as other, ThreadPoolExecutor(1) as unarmed:
        other.submit(ana.arm, tool.x, threshold=1, **SINGLE).result()
        edge_ns = tool.send(0, 1)
        tool.send(1)
        assert unarmed.submit(ana.wait_capture, tool.x, timeout_s=PATIENCE_S).result().trigger_ns == edge_ns
    with pytest.raises(Refused, match="replaced"):
        ana.wait_capture(timeout_s=PATIENCE_S)


def test_a_capture_that_the_trigger_was_collecting_when_it_died_still_comes(running, ana, tool):
    ana.arm(tool.x, threshold=1, mode="single", window_s=1.5, pre_percent=0)
    edge_ns = tool.send(0, 1)
    wait_until(lambda: '"trigger_ns"' in (running.data_dir / "registry.json").read_text())
    restart(running, "trigger", lambda: tool.send(1, 1))
    assert ana.wait_capture(tool.x, timeout_s=PATIENCE_S).trigger_ns == edge_ns


def test_a_run_that_lies_within_a_pause_of_its_receiver_is_completed_afterwards(running, ana):
    receiver = running.actors["receiver"].popen
    with UdpsServer(Layout((Signal("x"),))) as server:
        source = ana.add_source("127.0.0.1", server.port)
        server.wait_for_hub()
        receiver.send_signal(signal.SIGSTOP)
        try:
            wait_until(lambda: "receiver" in ana.status().down)
            run = ana.record()
            server.send({"x": [1, 2, 3]}, [1000, 2000, 3000])
            with pytest.raises(Unavailable, match="are out of reach"):
                run.stop()
        finally:
            receiver.send_signal(signal.SIGCONT)
        run.stop()
        assert run.status.sources[source].rows == 3
        ana.remove_source(source)
