import contextlib
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from composed import ROOT, Project, read_env_file, read_services
from harness import DATA, wait_until
from namespaces import Network

from streamhub.bus.messages.members import ROLES
from streamhub.cli.keys import keys
from streamhub.cli.options import load_settings
from streamhub.formats.recording.reader import read_recordings
from streamhub.sim.demo import DEMO_SOURCES

ACTORS = ("broker", *ROLES)
PLANT_ENV = ROOT / "deploy/plant.env"
DEMO_CFG = ROOT / "deploy/demo/hub.cfg"

# Commands that need an actor. The others' deaths show only as missed heartbeats.
ANY_RANGE = {"signals": ["coil:Current"], "t0": 0, "t1": 2e9}
NEEDS = {
    "registry": {"type_": "saveSources"},
    "store": {"type_": "zoom", **ANY_RANGE},
    "history": {"type_": "historyZoom", **ANY_RANGE},
    "recorder": {"type_": "recList"},
}

# Says how the handshake ends on each of the bus's ports, for each key directory given.
HANDSHAKES = """
import sys, zmq
from pathlib import Path
from zmq.utils.monitor import recv_monitor_message
from streamhub.bus.security import secure_client
ends = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_DISCONNECTED
for keys in sys.argv[1:]:
    for port, kind in enumerate((zmq.DEALER, zmq.SUB, zmq.PUB), 8091):
        with zmq.Context.instance().socket(kind) as peer, peer.get_monitor_socket(ends) as monitor:
            if keys:
                secure_client(peer, Path(keys))
            peer.connect(f"tcp://broker:{port}")
            print(zmq.Event(recv_monitor_message(monitor)["event"]).name)
            peer.disable_monitor()
"""


@pytest.fixture
def network(tmp_path):
    with contextlib.closing(Network(tmp_path)) as network:
        yield network


@pytest.fixture
def project(tmp_path, network):
    with contextlib.ExitStack() as stack:
        yield lambda name, variables: stack.enter_context(
            contextlib.closing(Project(tmp_path / name, variables))
        )


def configuration(directory, text):
    (directory / "config").mkdir()
    (directory / "config/hub.cfg").write_text(text)
    return {"STREAMHUB_CONFIG_DIR": str(directory / "config")}


def down(client, *names):
    client.state("health", lambda message: set(message["down"]) == set(names))


def rows_written(client, source):
    reply = client.ask("recInfo")
    return sum(each["rowsWritten"] for each in reply.get("perSource", []) if each["id"] == source)


def record_more(client, source, rows):
    target = rows_written(client, source) + rows
    wait_until(lambda: rows_written(client, source) >= target, what=f"{rows} more rows of {source}")


def recorded(project, source):
    return [r for r in read_recordings([project.directory / "data/recordings"]) if r.source == source]


def test_each_actor_is_a_service_that_restarts_and_is_published_on_loopback_only():
    services = read_services({})
    for actor in ACTORS:
        assert services[actor]["command"][:3] == ["streamhub", "run", actor]
        assert services[actor]["restart"] == "unless-stopped"
        assert list(services[actor]["depends_on"]) == ["keys"]  # so any of them can run on another host
    published = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert published == {"broker": ["127.0.0.1:8091-8093:8091-8093"], "gateway": ["127.0.0.1:8090:8090"]}


def test_the_demos_file_lists_what_its_simulator_serves():
    first_port = int(read_services({})["sim"]["command"][-1])
    assert [(s.id, s.label, s.addr, s.port) for s in load_settings(config=DEMO_CFG).sources] == [
        (id_, label, "sim", port) for port, (id_, label) in enumerate(DEMO_SOURCES, first_port)
    ]


@pytest.mark.parametrize("env_file", [os.devnull, PLANT_ENV], ids=["demo", "plant"])
def test_docker_compose_reads_the_file_as_these_tests_do(env_file):
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(compose[0]) or subprocess.run([*compose, "version"], capture_output=True).returncode:
        pytest.skip("Docker Compose is not installed")
    command = [*compose, "--env-file", env_file, "config", "--format", "json"]
    theirs = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)[
        "services"
    ]
    ours = read_services(read_env_file(ROOT / env_file))
    assert theirs.keys() == ours.keys()
    for name, service in ours.items():
        for key in ("command", "environment", "network_mode"):
            assert theirs[name].get(key) == (service.get(key) or None)
    assert theirs["sim"]["deploy"]["replicas"] == (env_file != PLANT_ENV)


def test_only_a_listed_key_gets_in_on_any_port(tmp_path, network, project):
    hub = project("hub", {})
    hub.hosts["broker"] = network.add("broker")
    assert hub.execute("keys") == 0
    hub.start("broker")
    hub.running["broker"].line()
    keys(tmp_path / "other")
    shutil.copy(hub.directory / "keys/broker.key", tmp_path / "other")
    command = [sys.executable, "-c", HANDSHAKES, hub.directory / "keys", tmp_path / "other", ""]
    ends = subprocess.run(
        [*network.add("visitor").prefix, *command], capture_output=True, text=True, timeout=60
    )
    expected = ["HANDSHAKE_SUCCEEDED"] * 3 + ["HANDSHAKE_FAILED_AUTH"] * 3 + ["DISCONNECTED"] * 3
    assert ends.stdout.split() == expected, ends.stderr


@pytest.mark.timeout(300)
def test_the_demo_heals_from_each_kill_and_its_recording_stays_whole(tmp_path, network, project):
    # Restarts are slow on a loaded machine, and must stay within what the receiver holds.
    hub = project("hub", configuration(tmp_path, DEMO_CFG.read_text() + "RetainSec = 60"))
    assert hub.execute("keys") == 0
    for name in ("sim", *reversed(ACTORS)):
        hub.hosts[name] = network.add(name)
    for name in hub.hosts:
        hub.start(name)
    desk, token = network.add("desk"), hub.control_token()
    client = hub.connect(desk, token)
    client.connected(len(DEMO_SOURCES))
    assert all(hub.running[name].line() for name in ACTORS if name != "gateway")
    with ThreadPoolExecutor() as checks:
        assert all(checks.map(hub.is_healthy, ACTORS))
    client.call("recStart")
    record_more(client, "cooling", 5)

    for name in ("registry", "store", "trigger", "history", "stats", "recorder", "broker"):
        hub.running[name].kill()
        if name in NEEDS:
            reply = client.ask(**NEEDS[name])
            assert name in str(reply.get("message") or reply["missing"])
        down(client, name)
        assert name != "store" or not hub.is_healthy(name)
        hub.start(name)
        down(client)
    hub.running["gateway"].kill()
    hub.start("gateway")
    assert hub.control_token() == token
    client = hub.connect(desk, token)
    record_more(client, "cooling", 5)

    hub.running["receiver"].kill()
    down(client, "receiver")
    before_receiver_died = rows_written(client, "cooling")
    hub.start("receiver")
    down(client)
    record_more(client, "cooling", 25)
    client.call("subscribe", signals=["coil:Current"])
    client.frame(lambda frame: frame.source == "coil")
    client.call("recStop")

    (cooling,) = recorded(hub, "cooling")
    steps_ms = np.diff(cooling.times_ns()) / 1e6
    (gap,) = cooling.gaps
    assert gap.row >= before_receiver_died
    assert np.flatnonzero(np.abs(steps_ms - 20) > 5).tolist() == [gap.row - 1]


class Rig(threading.Thread):
    """Sends the rows of scalar_1khz.cfg, to the hub's address and to a group."""

    def __init__(self, host, *targets):
        super().__init__(daemon=True)
        self.socket, self.targets = host.socket(socket.SOCK_DGRAM), targets
        self.stopped = threading.Event()
        self.sent = 0

    def run(self):
        with self.socket:
            while not self.stopped.wait(0.005):
                self.sent += 1
                for target in self.targets:
                    self.socket.sendto(struct.pack("<IIfdh", self.sent, self.sent * 5000, 0, 0, 0), target)


@pytest.mark.timeout(300)
@pytest.mark.parametrize("retain_mb", [60, 0.1])
def test_a_plant_records_on_a_second_host_across_a_cut_link(tmp_path, network, project, retain_mb):
    first, second, plant = network.add("broker"), network.add("second"), network.add("plant")
    variables = configuration(
        tmp_path,
        f"""RetainSec = 0.5  RetainMB = {retain_mb}
        Sources = {{ direct = {{ Application = "app.cfg" }}
                     group = {{ Application = "app.cfg" Addr = 239.1.2.3 Port = 44612 }} }}""",
    )
    application = (DATA / "udpsender/scalar_1khz.cfg").read_text().replace("127.0.0.1", first.address)
    (tmp_path / "config/app.cfg").write_text(application)

    # The broker and the gateway run on the host itself, where Docker would publish them.
    hub = project("first", read_env_file(PLANT_ENV) | variables)
    hub.hosts = dict.fromkeys(("broker", "registry", "receiver", "gateway"), first)
    hub.hosts["store"] = network.add("store")
    assert hub.execute("keys", ["streamhub", "keys", "/keys", "--add", "second"]) == 0
    far = project("second", variables | {"STREAMHUB_BUS": f"tcp://{first.address}:8091"})
    far.hosts["recorder"] = second
    shutil.copytree(hub.directory / "keys/hosts/second", far.directory / "keys")
    assert far.execute("keys") == 0
    far.start("recorder")
    for name in hub.hosts:
        hub.start(name)

    rig = Rig(plant, (first.address, 44611), ("239.1.2.3", 44612))
    rig.start()
    try:
        client = hub.connect(first, hub.control_token())
        client.connected(2)
        assert far.running["recorder"].line() and hub.running["store"].line()
        client.call("recStart")
        record_more(client, "direct", 20)
        network.cut(second)
        outage_ends = rig.sent + 800  # 4 s, after which TCP has given up and nothing queued arrives late
        down(client, "recorder")
        wait_until(lambda: rig.sent > outage_ends)
        network.restore(second)
        down(client)
        record_more(client, "direct", 20)
        sent = rig.sent
        client.call("recStop")
    finally:
        rig.stopped.set()
        rig.join()

    for source in ("direct", "group"):
        (recording,) = recorded(far, source)
        counter = recording["Counter"].astype(int)
        missing = {row + 1: step - 1 for row, step in enumerate(np.diff(counter).tolist()) if step != 1}
        assert missing == {gap.row: gap.rows for gap in recording.gaps}
        assert counter[-1] >= sent
        assert bool(missing) == (retain_mb < 1)
