"""`Hub`, the tools that are built on it, and the examples."""

import csv
import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from harness import Process, free_bus, streamhub, wait_until
from prometheus_client.parser import text_string_to_metric_families

from streamhub import Cause, Hub, Refused, Unavailable, read_recording
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.server import UdpsServer

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="module")
def demo(shared_plant):
    shared_plant.up("--demo")
    with Hub(shared_plant.bus) as hub:
        wait_until(lambda: all(source.signals for source in hub.sources()))
    return shared_plant


@pytest.fixture
def hub(demo):
    with Hub(demo.bus) as hub:
        yield hub


@pytest.fixture
def source(hub):
    layout = Layout((Signal("=big", "uint64"), Signal("low", "int64")), accumulate=True)
    with UdpsServer(layout) as server:
        server.id = hub.add_source("127.0.0.1", server.port)
        wait_until(lambda: hub.sources()[-1].signals)
        yield server
        hub.remove_source(server.id)


def test_a_stream_starts_when_it_is_made_and_has_exact_values_times_and_gaps(hub, source):
    big = np.array([2**53 + 1, 2**64 - 1, 0, 1, 2, 3], np.uint64)
    blocks = hub.stream(f"{source.id}:=big", timeout_s=30)
    source.send({"=big": big, "low": np.full(6, -(2**63))}, hrt=[1000, 2000, 3000], order=[0, 2])
    got = [next(blocks)]
    while sum(map(len, got)) < 4:
        got.append(next(blocks))
    assert [value for block in got for value in block.values.tolist()] == [2**53 + 1, 2**64 - 1, 2, 3]
    t_ns = np.concatenate([block.t_ns for block in got])
    assert t_ns[3] - t_ns[1] == 2000
    assert [(gap.cause, gap.messages) for block in got for gap in block.gaps] == [(Cause.LOST, 1)]


def test_mistakes_and_timeouts_raise_clear_errors(hub, source):
    with pytest.raises(Refused, match="did you mean 'coil:Current'"):
        hub.stream("coil:Curent")
    with pytest.raises(Refused, match="look like seconds"):
        hub.zoom("coil:Current", time.time() - 1, time.time())
    with pytest.raises(Refused, match="treshold"):
        hub.arm("coil:Current", treshold=1)
    with pytest.raises(TimeoutError, match="no sample came"):
        next(hub.stream(f"{source.id}:low", timeout_s=0.05))
    hub.disarm()
    with pytest.raises(TimeoutError, match="the trigger is idle"):
        hub.wait_capture(timeout_s=0.05)
    with pytest.raises(Unavailable, match="no hub answers at"):
        Hub(free_bus(), timeout_s=0.1)


def test_a_derived_signal_plots_triggers_and_records_like_any_other(demo, hub, tmp_path):
    ws = demo.connect()
    t_ns = time.time_ns() + 1000 * np.arange(300_000)
    values = 2**60 + np.arange(len(t_ns))
    with hub.publish("calc", {"n": "V"}, dtype="int64") as calc, hub.record("calc:n") as run:
        hub.arm("calc:n", threshold=2**60 + 1024, window_s=0.001, pre_percent=50, mode="single")
        calc.send(t_ns, {"n": values})
        capture = hub.wait_capture("calc:n", timeout_s=30)
        for wrong_ns, wrong in [
            (t_ns[0], {"n": 1}),
            (t_ns[-1], {"m": 1}),
            (t_ns[-1], {"n": 0.5}),
            (1.5, {"n": 1}),
        ]:
            with pytest.raises(Refused):
                calc.send(wrong_ns, wrong)
        with pytest.raises(Refused, match="already has a receiver for calc"):
            hub.publish("calc", {"n": ""})
    assert (capture.trigger_ns, capture.exact) == (t_ns[1024], True)
    assert capture["calc:n"].values.tolist() == values[524:1525].tolist()
    assert hub.capture(capture.id)["calc:n"].t_ns.tolist() == t_ns[524:1525].tolist()
    assert hub.zoom("calc:n", t_ns[-3], t_ns[-1])["calc:n"].t_ns.tolist() == t_ns[-3:].tolist()
    assert hub.measure("calc:n", t_ns[0], t_ns[-1])["calc:n"].count == len(t_ns)
    assert "n" in ws.frame(lambda frame: frame.source == "calc").traces
    recording = read_recording(run.fetch(tmp_path))
    assert np.array_equal(recording["n"], values)
    assert np.array_equal(recording.times_ns("n"), t_ns)
    assert demo.get("/healthz")[0] == 200
    ws.close()


def test_a_publisher_refuses_implausible_times_and_keeps_a_gap_that_comes_without_samples(hub):
    now_ns = time.time_ns()
    with hub.publish("gappy", {"x": ""}) as gappy:
        for wild_ns in (now_ns // 1000, 2 * now_ns):
            with pytest.raises(Refused, match="Unix nanoseconds"):
                gappy.send([wild_ns], {"x": [0]})
        gappy.send([now_ns], {"x": [1]})
        gappy.send([], {"x": []}, gap=True)
        gappy.send([now_ns + 10**6], {"x": [2]})
    trace = hub.zoom("gappy:x", now_ns, now_ns + 10**6)["gappy:x"]
    assert (trace.v.tolist(), trace.gaps_ns.tolist()) == ([1, 2], [[now_ns, now_ns + 10**6]])


def test_an_awkward_source_id_stays_text_in_the_metrics(demo, hub):
    awkward = 'µ<b>",x="\\'
    with hub.publish(awkward, {"x": ""}):
        families = text_string_to_metric_families(demo.get("/metrics")[1].decode())
        assert {"source": awkward} in [sample.labels for family in families for sample in family.samples]


def test_a_tool_that_publishes_once_and_leaves_loses_nothing(hub):
    now_ns = time.time_ns()
    with hub.publish("once", {"x": ""}) as once:
        once.send(now_ns, {"x": 7})
    assert hub.zoom("once:x", now_ns, now_ns)["once:x"].v.tolist() == [7]
    with pytest.raises(Refused, match="already a source with the id 'coil'"):
        hub.publish("coil", {"x": ""})


def test_tap_prints_so_many_rows_of_csv(demo):
    result = streamhub("tap", "coil:Current", "--count", 1500, "--bus", demo.bus)
    header, *rows = csv.reader(io.StringIO(result.stdout))
    assert (result.returncode, header, len(rows)) == (0, ["key", "t", "v"], 1500)
    assert {row[0] for row in rows} == {"coil:Current"}
    assert all(float(row[2]) == float(str(np.float32(row[2]))) for row in rows)
    assert np.diff([float(row[1]) for row in rows]) == pytest.approx(1e-4, abs=1e-6)


def test_status_can_be_watched_through_a_pipe(demo):
    demo.processes.append(watching := Process("status", "--watch", "--bus", demo.bus))
    assert watching.line().startswith("actor")
    watching.kill()


def test_status_shows_actors_and_sources(demo):
    status = json.loads(streamhub("status", "--json", "--bus", demo.bus).stdout)
    assert ({actor["role"] for actor in status["actors"]} >= {"store", "gateway"}, status["down"]) == (
        True,
        [],
    )
    assert [line.split()[:2] for line in streamhub("status", "--bus", demo.bus).stdout.splitlines()].count(
        ["coil", "connected"]
    ) == 1
    assert streamhub("status", "--check", "store", "--bus", demo.bus).returncode == 0
    missing = streamhub("status", "--check", "store", "--only", "x", "--bus", demo.bus)
    assert (missing.returncode, missing.stderr) == (1, "streamhub: the store@x is not up\n")


@pytest.fixture
def example(demo, tmp_path):
    started = []

    def start(name, *args):
        command = [sys.executable, EXAMPLES / name, *args]
        env = os.environ | {"STREAMHUB_BUS": demo.bus}
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path, env=env))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_the_plain_subscriber_needs_no_streamhub_import(demo, example):
    assert "streamhub" not in (EXAMPLES / "plain_subscriber.py").read_text()
    lines = example("plain_subscriber.py", "supply", "--batches", "3", "--bus", demo.bus).stdout.readlines()
    assert [line.split()[0] for line in lines] == ["Current:"] * 3
    assert all(350 < float(line.split()[-1]) < 600 for line in lines)


def test_the_scripted_shot_plots_a_whole_capture(example, tmp_path):
    shot = example("shot.py")
    samples = dict(line.split()[:2] for line in shot.stdout)
    assert shot.wait() == 0
    assert int(samples["supply:Current:"]) == pytest.approx(1_000_000, abs=1)
    assert (tmp_path / "shot.png").read_bytes().startswith(b"\x89PNG")


def test_the_derived_rms_follows_the_supply(hub, example):
    example("derived_rms.py")
    wait_until(lambda: any("rms:Current" in source.signals for source in hub.sources()))
    assert 350 < next(hub.stream("rms:Current", timeout_s=30)).values[0] < 600


def test_the_alarm_goes_off(example):
    assert "supply:Current ALARM" in example("alarm.py", "supply:Current", "100").stdout.readline()
