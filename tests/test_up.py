"""Starting, supervising and stopping the hub."""

import os
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import zmq
from harness import free_port, streamhub, wait_until

from streamhub import read_recording
from streamhub.actors.registry.actor import LOCK_FILE
from streamhub.formats.lockfile import LockFile
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.server import UdpsServer

ROOT = Path(__file__).parents[1]


def gone(processes):
    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(is_gone, processes))


@pytest.mark.parametrize(("options", "processes"), [((), 3), (("--single-process",), 1)])
def test_the_demo_streams_and_ctrl_c_stops_it_despite_a_stalled_subscriber(plant, options, processes):
    hub = plant.start("up", "--demo", *options)
    assert hub.line() == plant.url
    with zmq.Context() as context, context.socket(zmq.SUB) as stalled:
        stalled.rcvhwm, stalled.linger = 1, 0
        stalled.subscribe(b"")
        stalled.connect(f"tcp://127.0.0.1:{int(plant.bus.rpartition(':')[2]) + 1}")
        ws = plant.connect()
        for _ in range(20):
            ws.frame()
        family = hub.family()
        assert len(family) == processes
        for process in family:
            process.send_signal(signal.SIGINT)
        assert hub.popen.wait(30) == 0
    assert gone(family)


def test_a_killed_receiver_is_restarted_and_clients_are_told(plant):
    hub = plant.up("--demo")
    ws = plant.connect()
    ws.frame()
    next(process for process in hub.family() if process.cmdline()[-1] == "receiver").kill()
    killed_at = ws.call("ping")["now"]
    ws.frame(lambda frame: any(t[-1] > killed_at + 0.2 for t, _ in frame.traces.values() if len(t)))
    assert "restarting the receiver" in hub.log


def test_sigterm_right_after_a_sources_first_packet_leaves_it_recorded(plant):
    with UdpsServer(Layout((Signal("x"),))) as server:
        hub = plant.up("--source", f"127.0.0.1:{server.port}")
        ws = plant.connect()
        ws.connected()
        ws.call("recStart")
        server.send({"x": [1, 2, 3]}, hrt=[1, 2, 3])
        assert hub.stop() == 0
    assert read_recording(plant.data_dir / "recordings")["x"].tolist() == [1, 2, 3]


def test_children_do_not_outlive_a_killed_parent(plant):
    hub = plant.up("--demo")
    family = hub.family()
    hub.popen.kill()
    wait_until(lambda: gone(family))


@pytest.mark.parametrize("busy", ["gateway", "bus"])
def test_a_busy_port_stops_start_up_with_one_line_and_a_status_that_is_retried(plant, busy):
    port = int(plant.bus.rpartition(":")[2]) + 2 if busy == "bus" else plant.port
    with socket.create_server(("127.0.0.1", port)):
        hub = plant.start("up")
        assert hub.popen.wait(30) == 1
    [line] = [line for line in hub.log.splitlines() if " INFO " not in line]
    assert str(port) in line
    assert "in use" in line


def test_a_data_directory_that_is_still_locked_is_not_bad_configuration(plant):
    with closing(LockFile(plant.data_dir / LOCK_FILE)):
        hub = plant.start("up")
        assert hub.popen.wait(30) == 1
    assert "another hub is using" in hub.log


def test_a_source_whose_port_is_busy_retries_while_the_rest_runs(plant):
    port, signals = free_port(), "Signals = { X = { Type = int8 } }"
    source = f'A = {{ Protocol = UDPSender Addr = "127.0.0.1" Port = {port} {signals} }}'
    with socket.socket(type=socket.SOCK_DGRAM) as holder:
        holder.bind(("127.0.0.1", port))
        plant.up(config=f"Sources = {{ {source} }}")
        ws = plant.connect()
        ws.state("sources", lambda message: "in use" in (message["sources"][0]["problem"] or ""))
    with socket.socket(type=socket.SOCK_DGRAM) as sender:

        def state():
            sender.sendto(b"1", ("127.0.0.1", port))
            return ws.call("getSources")["sources"][0]["state"]

        wait_until(lambda: state() == "connected")


def test_a_given_token_is_never_printed_and_a_damaged_file_of_tokens_is_replaced(plant):
    token = "the-users-own-secret"
    plant.data_dir.mkdir()
    (plant.data_dir / "tokens.json").touch()
    hub = plant.up(env={"STREAMHUB_TOKEN": token})
    control, view = hub.line(), hub.line()
    assert control == f"control: {plant.url}?token=$STREAMHUB_TOKEN"
    plant.connect(f"?token={token}").call("saveSources")
    plant.connect(view[view.index("?") :]).call("ping")
    assert hub.stop() == 0
    assert token not in view + hub.log + (plant.data_dir / "tokens.json").read_text()


def test_a_failure_halfway_through_start_up_leaves_no_process(plant):
    hub = plant.start("up", "--demo", "--history-dir", Path(__file__, "history"), prefix=["setsid"])
    assert hub.popen.wait(30) == 2
    with pytest.raises(ProcessLookupError):
        os.killpg(hub.pid, 0)


def test_a_data_directory_that_cannot_be_made_stops_start_up(plant):
    plant.data_dir.write_text("a file")
    hub = plant.start("up")
    assert hub.popen.wait(30) == 2
    assert str(plant.data_dir) in hub.log


def test_run_suggests_the_actor_that_was_meant():
    result = streamhub("run", "reciever")
    assert (result.returncode, result.stderr) == (
        2,
        "streamhub: there is no actor 'reciever'; did you mean 'receiver'?\n",
    )


def test_the_version_is_the_projects():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert streamhub("--version").stdout == f"{version}\n"


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    tops = [path.parent for path in ROOT.glob("*/__init__.py")]
    found = [path.parent.relative_to(ROOT).parts for top in tops for path in top.rglob("__init__.py")]
    assert sorted(listed) == sorted(".".join(("streamhub", *parts)) for parts in [(), *found])


def test_importing_the_package_loads_nothing_heavy():
    code = "import streamhub, sys; print(*{'numpy', 'zmq'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True).strip() == ""
