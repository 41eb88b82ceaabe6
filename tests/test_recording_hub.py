"""Recording through real hubs."""

import json
import shutil
import signal
import socket
import struct
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from harness import DATA, free_port, wait_until

from streamhub.formats.recording.reader import read_recording
from streamhub.signals.batch import Cause
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.server import UdpsServer

ORDINARY = [
    "scalar_1khz", "array_1000", "independent_always", "independent_gated",
    "realtime_trigger_ignored", "gam_side_types", "structured",
]  # fmt: skip
LAYOUT = Layout((Signal("n", "uint64"), Signal("x", "float32")), accumulate=True)
QUIET = "History = { Enabled = 0 }\n"
ROWS = 100


def datagrams(name):
    data, at = (DATA / f"udpsender/{name}.udp").read_bytes(), 0
    while at < len(data):
        (size,) = struct.unpack_from("<I", data, at)
        yield data[at + 4 : at + 4 + size]
        at += 4 + size


def filewriter_bytes(name):
    data = (DATA / f"udpsender/{name}.bin").read_bytes()
    if name != "independent_gated":
        return data
    facts = json.loads((DATA / f"udpsender/{name}.json").read_text())
    rows = np.frombuffer(data, np.uint8, offset=facts["header_bytes"]).reshape(-1, facts["row_bytes"])
    return data[: facts["header_bytes"]] + rows[rows[:, 0] != 0].tobytes()


def test_real_captures_are_recorded_as_the_real_filewriter_wrote_them(plant):
    ports = {name: free_port() for name in ORDINARY}
    sources = "\n".join(
        f'{name} = {{ Protocol = UDPSender Application = "{DATA}/udpsender/{name}.cfg" Port = {port} }}'
        for name, port in ports.items()
    )
    plant.up(config=f"{QUIET}Sources = {{ {sources} }}")
    ws, watcher = plant.connect(), plant.connect()
    assert not ws.state("recStatus")["recording"]
    ws.call("setName", name="ana")
    assert ws.call("recStart", label="<b>shot")["recording"]
    assert watcher.state("recStatus", lambda status: status["recording"])["changedBy"] == "ana"
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for name, port in ports.items():
            for datagram in datagrams(name):
                sender.sendto(datagram, ("127.0.0.1", port))
                time.sleep(0.0002)  # a stock socket buffer holds only a part of a capture
    status = ws.call("recStop")
    assert not status["recording"]
    assert {s["id"]: Path(s["file"]).read_bytes() for s in status["perSource"]} == {
        name: filewriter_bytes(name) for name in ORDINARY
    }
    assert ws.call("recInfo")["perSource"] == status["perSource"]
    (run,) = ws.call("recList")["runs"]
    assert (run["id"], run["label"], len(run["files"])) == (status["run"], "<b>shot", 14)
    assert plant.get(f"/recordings/{run['files'][0]['name']}") == (200, filewriter_bytes("array_1000"))
    assert "did you mean" in ws.ask("recStart", signals=["structured:Rec.a"])["message"]


class Counting:
    """A source whose `n` counts its rows."""

    def __init__(self, server):
        self.server = server
        self.rows = 0

    def send(self):
        self.server.send({"n": np.arange(self.rows, self.rows + ROWS)}, time.monotonic_ns())
        self.rows += ROWS

    @contextmanager
    def streaming(self):
        done = threading.Event()

        def stream():
            while not done.wait(0.005):
                self.send()

        thread = threading.Thread(target=stream)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


@pytest.fixture
def source():
    with UdpsServer(LAYOUT) as server:
        yield Counting(server)


def config(source, recorder=""):
    rig = f'Rig = {{ Addr = "127.0.0.1" Port = {source.server.port} }}'
    return f"{QUIET}RetainSec = 60\nSources = {{ {rig} }}\nRecorder = {{ MaxFileMB = 0.05 {recorder} }}"


def wait_for_rows(ws, rows):
    wait_until(lambda: sum(s["rowsWritten"] for s in ws.ask("recInfo").get("perSource", [])) >= rows)


def recorded(plant):
    return read_recording(plant.data_dir / "recordings")


def test_a_late_killed_and_paused_recorder_loses_no_row_and_repeats_none(plant, source):
    plant.run("broker", "registry", "receiver", "gateway", config=config(source, "AutoStart = 1"))
    ws = plant.connect()
    source.server.wait_for_hub()
    with source.streaming():
        recorder = plant.run("recorder")
        wait_for_rows(ws, source.rows)
        recorder.kill()
        recorder = plant.run("recorder")
        wait_for_rows(ws, source.rows)
        recorder.popen.send_signal(signal.SIGSTOP)
        paused_at = source.rows
        wait_until(lambda: source.rows > paused_at + 50 * ROWS)
        recorder.popen.send_signal(signal.SIGCONT)
    (progress,) = ws.call("recStop")["perSource"]
    assert (progress["rowsWritten"], progress["droppedRows"]) == (source.rows, 0)
    assert np.array_equal(recorded(plant)["n"], np.arange(source.rows))
    assert len(recorded(plant).files) > 3


def test_a_killed_hub_resumes_in_a_new_file_and_sigterm_closes_it(plant, source):
    hub = plant.up(config=config(source))
    ws = plant.connect()
    ws.connected()
    ws.call("recStart")
    with source.streaming():
        wait_for_rows(ws, 10 * ROWS)
        hub.kill()
        before = recorded(plant)
        with before.files[-1].path.open("ab") as file:
            file.write(b"half")
        hub = plant.up()
        wait_for_rows(plant.connect(), len(before) + ROWS)
    source.send()
    assert hub.stop() == 0
    after = recorded(plant)
    assert not any(file.partial_row_bytes for file in after.files)
    assert len(before) in [file.origin.before.rows for file in after.files]
    assert [gap.row for gap in after.gaps if gap.cause == Cause.HUB_RESTART] == [len(before)]
    assert np.flatnonzero(np.diff(after["n"]) != 1).tolist() == [len(before) - 1]
    assert after["n"][-1] == source.rows - 1
    assert (np.diff(after.times_ns()) >= 0).all()


def test_sigterm_as_process_1_completes_the_recording(plant, source):
    as_process_1 = ["unshare", "--map-root-user", "--pid", "--fork"]
    if not shutil.which("unshare") or subprocess.run([*as_process_1, "true"], check=False).returncode:
        pytest.skip("this host makes no PID namespace")
    wrapper = plant.up(config=config(source), prefix=as_process_1)
    ws = plant.connect()
    ws.connected()
    ws.call("recStart")
    with source.streaming():
        wait_for_rows(ws, ROWS)
    hub, *children = wrapper.family()[1:]
    source.send()
    hub.terminate()
    assert wrapper.popen.wait(30) == 0
    assert not any(child.is_running() for child in children)
    assert recorded(plant)["n"].tolist() == list(range(source.rows))


def test_recorders_split_by_source_look_like_one(plant, source):
    with UdpsServer(LAYOUT) as server:
        other = Counting(server)
        addresses = [f"--source=127.0.0.1:{each.server.port}" for each in (source, other)]
        plant.run("broker", "registry", "receiver", "gateway", *addresses, config=QUIET)
        ws = plant.connect()
        ids = sorted(ws.connected(2))
        assert "recorder" in ws.ask("recStart")["message"]
        for recorder in [plant.start("run", "recorder", "--only", each) for each in ids]:
            recorder.line()
        wait_until(lambda: len(ws.call("recStart")["perSource"]) == 2)
        for each in (source, other, source, other):
            each.send()
        status = ws.call("recStop")
    assert [(s["id"], s["rowsWritten"]) for s in status["perSource"]] == [(each, 2 * ROWS) for each in ids]
    assert [len(run["files"]) for run in ws.call("recList")["runs"]] == [4]


def test_a_disk_that_fills_stops_the_recording_and_keeps_what_was_written(plant, source):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True, check=False).returncode:
        pytest.skip("a small disk needs a mount namespace")
    small = plant.directory / "small"
    small.mkdir()
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=128k none "$0" && exec "$@"', small]
    plant.up(config=config(source, f'Directory = "{small}" MinDiskFreeMB = 0'), prefix=mount)
    ws = plant.connect()
    ws.connected()
    ws.call("recStart")
    with source.streaming():
        status = ws.state("recStatus", lambda status: status["problem"] and not status["recording"])
    assert "No space left" in status["problem"]
    for file in ws.call("recList")["runs"][0]["files"]:
        (plant.directory / file["name"]).write_bytes(plant.get(f"/recordings/{file['name']}")[1])
    kept, (progress,) = read_recording(plant.directory), status["perSource"]
    assert np.array_equal(kept["n"], np.arange(progress["rowsWritten"]))
    assert not any(file.partial_row_bytes for file in kept.files)
    assert min(progress["rowsWritten"], progress["droppedRows"]) > 0
