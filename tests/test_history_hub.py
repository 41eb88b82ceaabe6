"""History in a real hub, through the WebSocket API."""

import numpy as np
from harness import wait_until

from streamhub.formats.history.reader import read_history
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.server import UdpsServer

LAYOUT = Layout((Signal("I"),), accumulate=True)
ROWS = 100
ALWAYS = {"signals": ["psu:I"], "t0": 0, "t1": 4e9}


def configure(source, history=""):
    return f"""
        Sources = {{ psu = {{ Addr = "127.0.0.1" Port = {source.port} }} }}
        History = {{ FlushIntervalSec = 0.05 MinDiskFreeMB = 0 TotalMB = 500 {history} }}
    """


def send(source, values, first=0):
    """At 10 kHz on the source's clock."""
    source.send({"I": values}, hrt=10**9 + (first + np.arange(0, len(values), ROWS)) * 100_000)


def wait_for_count(ws, count):
    def held():
        signal = ws.call("historyInfo")["signals"].get("psu:I")
        return signal and signal["count"] == count and signal

    return wait_until(held)


def test_history_survives_a_kill_is_browsed_without_its_source_and_follows_a_new_budget(plant):
    values = np.arange(5000.0)
    values[1234] = 1e6
    with UdpsServer(LAYOUT) as source:
        hub = plant.up(config=configure(source, "DurationHours = 0.01"))
        source.wait_for_hub()
        send(source, values)
        signal = wait_for_count(plant.connect(), 5000)
        assert (signal["bucket"], round(signal["capacity"], -4)) == (1, 360_000)
        hub.kill()
    assert read_history(plant.data_dir / "history/psu/I.shist").v.tolist() == values.tolist()

    plant.up(config="History = { MinDiskFreeMB = 0 }")
    ws, other = plant.connect(), plant.connect()
    assert ws.state("historyInfo", lambda info: info["signals"])["signals"]["psu:I"]["count"] == 5000
    for command in ("historyZoom", "zoom"):
        trace = ws.call(command, **ALWAYS, n=5000)["signals"]["psu:I"]
        assert (trace["v"], trace["exact"], trace["gaps"]) == (values.tolist(), True, [])

    assert "did you mean 'psu:I'" in ws.ask("zoom", **ALWAYS | {"signals": ["psu:i"]})["message"]
    assert "million points" in ws.ask("setHistoryBudget", maxMPtsPerSignal=-1)["message"]
    assert ws.call("setHistoryBudget", maxMPtsPerSignal=0.001)["maxMPtsPerSignal"] == 0.001
    info = other.state("historyInfo", lambda info: info["signals"].get("psu:I", {}).get("capacity") == 1000)
    assert info["signals"]["psu:I"]["bucket"] > 1
    assert "needed room from psu:I" in ws.call("historyInfo")["roomTaken"]
    trace = ws.call("historyZoom", **ALWAYS)["signals"]["psu:I"]
    assert (max(trace["v"]), trace["exact"]) == (1e6, False)


def test_a_killed_history_actor_resumes_with_every_sample_once(plant):
    with UdpsServer(LAYOUT) as source:
        config = "RetainSec = 60" + configure(source, "DurationHours = 0.01")
        plant.run("broker", "registry", "receiver", "gateway", config=config)
        history = plant.run("history")
        ws = plant.connect()
        source.wait_for_hub()
        send(source, np.arange(2000))
        wait_for_count(ws, 2000)
        history.kill()
        send(source, np.arange(2000, 4000), 2000)
        assert ws.state("historyInfo", lambda info: info["problem"] == "the history is down")["enabled"]
        plant.run("history")
        wait_for_count(ws, 4000)
    trace = ws.call("historyZoom", **ALWAYS, n=4000)["signals"]["psu:I"]
    assert (trace["v"], trace["gaps"]) == (list(range(4000)), [])


def test_a_capture_is_written_beside_an_envelope_with_every_sample(plant):
    with UdpsServer(LAYOUT) as source:
        plant.up(config=configure(source, "MaxMPtsPerSignal = 0.1"))
        ws = plant.connect()
        ws.connected()
        trigger = {"edge": "rising", "threshold": 2000, "windowSec": 0.05, "prePercent": 50, "mode": "single"}
        ws.call("setTrigger", signal="psu:I", **trigger)
        ws.call("arm")
        send(source, np.arange(8000))
        fired = ws.message("capture")["trigTime"]
        path = plant.data_dir / "history/psu/I.cap"
        wait_until(path.exists)
    capture = read_history(path)
    assert capture.exact
    assert set(range(1751, 2250)) <= set(capture.v) <= set(range(1750, 2251))
    trace = ws.call("historyZoom", signals=["psu:I"], t0=fired - 0.025, t1=fired + 0.025)["signals"]["psu:I"]
    assert trace["exact"]
    assert len(trace["v"]) >= 499
