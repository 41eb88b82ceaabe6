"""Arrays as channels or waveforms, through a real hub."""

import csv
import time
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from browser import CHROMIUM, ScopePage, chromium, link
from harness import Process, streamhub, wait_until
from history_rig import T0, Rig
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect
from supply import FOLDER, Supply
from typer import Typer
from typer.testing import CliRunner

from streamhub import Hub, Refused, read_recording
from streamhub.cli.check import check
from streamhub.signals.batch import NO_GAPS, PACKET, Batch, Block, Cause, make_gap
from streamhub.signals.layout import Layout, Signal
from streamhub.signals.ring import Quota, Ring
from streamhub.signals.ring_reader import TrackSnapshot
from streamhub.signals.selection import select
from streamhub.signals.timeaxis import TimeAxis
from streamhub.sim.generator import Generator
from streamhub.sim.server import UdpsServer
from streamhub.sim.workload import Workload

END_NS = 4 * 10**18
COILS = [f"Fast:Coils[{i}]" for i in range(8)]
WRITTEN = read_recording(FOLDER / "shot1.bin")["Coils"][:751]


@pytest.mark.parametrize(
    ("signal", "kind"),
    [
        (Signal("a"), None),
        (Signal("a", shape=(1,), kind="channels"), None),
        (Signal("a", shape=(2,)), "channels"),
        (Signal("a", shape=(8, 8)), "channels"),
        (Signal("a", shape=(65,)), "waveform"),
        (Signal("a", shape=(8,), sampling_rate=1e3), "waveform"),
        (Signal("a", shape=(8,), time_mode="LAST_SAMPLE"), "waveform"),
        (Signal("a", shape=(8,), kind="waveform"), "waveform"),
        (Signal("a", shape=(500,), time_mode="FIRST_SAMPLE", kind="channels"), "channels"),
    ],
)
def test_the_kind_of_an_array(signal, kind):
    assert signal.array_kind == kind


@given(st.lists(st.integers(1, 900), min_size=1, max_size=8), st.sampled_from([None, "waveform"]))
def test_a_ring_gives_each_channel_and_its_packets_back_however_they_were_batched(counts, other_kind):
    layout = Layout((Signal("b", "int32", (3,), kind=other_kind), Signal("a", "int32", (3,))))
    sent = np.arange(sum(counts) * 6, dtype=np.int32).reshape(2, -1, 3)
    ring, first = Ring(layout), 0
    for count in counts:
        packets = np.zeros(count, PACKET)
        packets["time_ns"], packets["rows"] = 3000 * np.arange(first + 1, first + count + 1), 1
        axis = TimeAxis(packets["time_ns"].copy(), np.full(count, 3000), np.full(count, 3))
        block = Block(sent[:, first : first + count].reshape(2, -1), axis)
        ring.append(
            Batch(layout, packets, [block], make_gap(Cause.LOST, 0, 0, packet=0, rows=1)[: first > 0])
        )
        first += count
    (selection,) = select(layout, ["a[2]", "a"])
    pages = list(TrackSnapshot(ring, selection, 0, END_NS).pages(0, 0, END_NS))
    assert np.concatenate([page.values for page in pages]).tolist() == sent[1, :, 2].tolist()
    assert np.concatenate([page.times() for page in pages]).tolist() == list(
        range(3000, 3000 * first + 1, 3000)
    )
    assert sum(len(page.gaps) for page in pages) == len(counts) - 1
    again = np.concatenate([batch.blocks[0].values for batch in ring.batches(0, END_NS)], axis=1)
    np.testing.assert_array_equal(again, sent.reshape(2, -1))


def test_a_channels_spike_outlives_its_raw_samples():
    layout = Layout((Signal("a", shape=(4,)),))
    ring = Ring(layout)
    for number in range(40):
        packets, values = np.zeros(5000, PACKET), np.zeros((5000, 4), np.float32)
        packets["time_ns"], packets["rows"] = np.arange(5000) + 5000 * number + 1, 1
        values[77, 2] = 9 * (number == 30)
        axis = TimeAxis(packets["time_ns"].copy(), np.ones(5000, np.int64), np.full(5000, 4))
        ring.append(Batch(layout, packets, [Block(values.reshape(1, -1), axis)], make_gap(0, 0, 0)[:0]))
        ring.trim(Quota(1, 20_000, 20_000, 0, 1e9, 1e9))
    (selection,) = select(layout, ["a[1]", "a[2]"])
    quiet, spiked = TrackSnapshot(ring, selection, 0, END_NS).traces(500, "minmax", 10)
    assert (quiet.v.max(), spiked.v.max(), spiked.exact) == (0, 9, False)
    assert spiked.t_ns[spiked.v.argmax()] == 150_078


@pytest.fixture(scope="module")
def shot(shared_plant):
    """The first 1.5 s of a real application, recorded, with a capture on one of its coils."""
    supply = Supply(shared_plant.directory)
    shared_plant.up("--marte", supply.cfg, config="History = { FlushIntervalSec = 0.1 }")
    ws = shared_plant.connect()
    ws.call("subscribe", signals=["Fast:Coils", "Fast:Coils[1]"])
    with Hub(shared_plant.bus) as hub, hub.stream(["Fast:Coils"], timeout_s=30) as stream:
        hub.arm("Fast:Coils[7]", threshold=float(WRITTEN[:, 7].max() / 2), window_s=0.2, mode="single")
        with hub.record() as run:
            supply.play(1.5)
            blocks = []
            while sum(map(len, blocks)) < len(WRITTEN):
                blocks.append(next(stream))
        files = [path for path in run.fetch(shared_plant.directory) if path.name.startswith("Fast")]
        yield SimpleNamespace(plant=shared_plant, hub=hub, ws=ws, blocks=blocks, files=files, supply=supply)


def test_the_coils_of_a_real_application_are_eight_signals(shot):
    hub = shot.hub
    listed = next(source.signals for source in hub.sources() if source.id == "Fast")
    assert [key for key in listed if "Coils" in key] == COILS
    assert "Coils, 8 channels" in streamhub("check", shot.supply.cfg).stdout
    np.testing.assert_array_equal(np.concatenate([block.values for block in shot.blocks]), WRITTEN)
    pushed = shot.ws.frame(lambda frame: frame.version == 1).traces
    assert sorted(f"Fast:{name}" for name in pushed) == COILS

    data = hub.read(["Fast:Coils", "Fast:Imeas"], 0, END_NS)
    np.testing.assert_array_equal(data["Fast:Coils"].values, WRITTEN, strict=True)
    np.testing.assert_array_equal(data["Fast:Coils"].t_ns, data["Fast:Imeas"].t_ns)
    traces, measured = hub.zoom("Fast:Coils", 0, END_NS), hub.measure("Fast:Coils", 0, END_NS)
    assert list(traces) == list(measured) == list(hub.spectrum("Fast:Coils", 0, END_NS)) == COILS
    assert [trace.v.tolist() for trace in traces.values()] == WRITTEN.T.tolist()
    assert [each.max for each in measured.values()] == WRITTEN.max(axis=0).tolist()


def test_a_trigger_takes_one_channel_and_its_capture_has_all(shot):
    with pytest.raises(Refused, match=r"Coils\[i\].*Kind = Waveform"):
        shot.hub.arm("Fast:Coils")
    capture = shot.hub.wait_capture(timeout_s=30)
    first = int(np.argmax(WRITTEN[:, 7] >= WRITTEN[:, 7].max() / 2)) - 20
    assert [key for key in capture if "Coils" in key] == COILS
    np.testing.assert_array_equal(capture["Fast:Coils"].values, WRITTEN[first : first + 101])
    assert list(shot.ws.frame(lambda frame: frame.version == 2).traces) == COILS
    (path,) = wait_until(lambda: shot.hub.captures() and list(shot.plant.data_dir.glob("captures/Fast*.bin")))
    wait_until(lambda: len(read_recording(path)) == 101)
    np.testing.assert_array_equal(read_recording(path)["Coils"], WRITTEN[first : first + 101])


def test_channels_have_history_and_export(shot, tmp_path):
    def archived():
        found = shot.ws.call("historyZoom", signals=["Fast:Coils"], t0=0, t1=4e9)["signals"]
        return {key: trace["v"] for key, trace in found.items()}

    wait_until(lambda: archived() == dict(zip(COILS, WRITTEN.T.tolist(), strict=True)))
    recording = read_recording(shot.files)
    np.testing.assert_array_equal(recording["Coils[3]"], WRITTEN[:, 3])
    np.testing.assert_array_equal(recording.times_ns("Coils"), recording.times_ns()[:, None].repeat(8, 1))
    for inputs in (shot.files, [shot.plant.data_dir / "history"]):
        done = streamhub("export", *inputs, "-s", "Coils", "--long", "-o", tmp_path / "long.csv")
        assert done.returncode == 0, done.stderr
        with (tmp_path / "long.csv").open() as file:
            lines = list(csv.DictReader(file))
        assert ({line["key"] for line in lines}, len({line["t"] for line in lines})) == (set(COILS), 751)
        assert [np.float32(line["v"]) for line in lines if line["key"] == COILS[5]] == WRITTEN[:, 5].tolist()
        (tmp_path / "long.csv").unlink()
    streamhub("export", *shot.files, "-s", "Coils", "-o", tmp_path / "shot.h5")
    with h5py.File(tmp_path / "shot.h5") as file:
        assert sorted(file["Fast"]) == ["Coils", "gaps", "time_ns"]


@pytest.mark.parametrize(
    ("key", "fields", "message"),
    [
        ("Fast:Imeas", {"kind": "channels"}, "only an array has a kind"),
        ("Fast:Coils[1]", {"unit": "A"}, "describe Fast:Coils"),
        ("Fast:Coil", {"unit": "A"}, "did you mean 'Fast:Coils'"),
        ("Fast:Coils", {"kind": "vector"}, "'channels' or 'waveform'"),
        ("Fast:Coils", {"unit": "A" * 101}, "at most 100 characters"),
    ],
)
def test_a_wrong_description_is_refused(shot, key, fields, message):
    with pytest.raises(Refused, match=message):
        shot.hub.describe(key, **fields)


def test_tap_prints_each_channel_under_its_own_key(shot):
    tap = Process("tap", "Fast:Coils", "--count", 8, "--bus", shot.plant.bus)
    assert tap.line() == "key,t,v"
    shot.supply.play(0.1)
    assert [tap.line().split(",")[::2] for _ in COILS] == [[key, "0.0"] for key in COILS]


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_scope_plots_channels_and_sets_the_kind(shot):
    def plotted():
        return user.evaluate("scope.layout.traces.map(({ key }) => key)")

    with chromium() as browser:
        user = ScopePage(browser)
        user.page.goto(link(shot.plant.url, ["Fast:Coils"]))
        row = user.signal("Fast:Coils")
        expect(row).to_contain_text("8 channels")
        wait_until(lambda: plotted() == COILS)
        row.click()
        assert plotted() == []
        row.hover()
        user.click("Describe Coils")
        user.page.get_by_label("Its 8 elements are").select_option("waveform")
        user.page.get_by_label("Unit", exact=True).fill("<kA>")
        user.click("Save")
        expect(row).to_contain_text("<kA> · waveform ×8")
        row.click()
        assert (plotted(), user.errors) == (["Fast:Coils"], [])


def test_a_run_in_which_a_signal_gains_a_unit_is_exported_as_one_table(shot, tmp_path):
    with shot.hub.publish("own", {"x": ""}) as own, shot.hub.record("own:x") as run:
        own.send(time.time_ns() + np.arange(2), {"x": [1, 2]})
        shot.hub.describe("own:x", unit="A")
        own.send(time.time_ns(), {"x": 3})
        wait_until(lambda: shot.hub.measure("own:x", 0, END_NS)["own:x"].count == 3)
    files = run.fetch(tmp_path)
    assert [file.layout.signals[0].unit for file in read_recording(files).files] == ["", "A"]
    streamhub("export", *files, "-o", tmp_path / "run.h5")
    with h5py.File(tmp_path / "run.h5") as file:
        assert (file["own/x"][:].tolist(), file["own/x"].attrs["unit"]) == ([1, 2, 3], "A")


def test_describing_signals_costs_neither_an_edge_nor_the_samples_in_memory(shot):
    hub, names = shot.hub, [f"x{i}" for i in range(12)]
    with hub.publish("many", dict.fromkeys(names, "")) as many:
        hub.arm("many:x0", threshold=10.5, window_s=1e-3, mode="single")
        for number, name in enumerate(names):
            hub.describe(f"many:{name}", unit="A")
            many.send(time.time_ns(), dict.fromkeys(names, number))
        many.send(time.time_ns() + 10**7, dict.fromkeys(names, 12))
        capture = hub.wait_capture("many:x0", timeout_s=30)
        assert (capture["many:x0"].values[-1], hub.status().trigger.notes) == (11, ())
        hub.arm("many:x0", threshold=99, window_s=20, pre_percent=100, mode="single")
        hub.force_trigger()
        many.send(time.time_ns() + 10**8, dict.fromkeys(names, 13))
        assert hub.wait_capture("many:x0", timeout_s=30)["many:x0"].values[:13].tolist() == list(range(13))


def test_descriptions_of_a_udps_source_survive_a_restart_until_the_file_is_edited(plant):
    layout = Layout((Signal("n"), *(Signal(name, shape=(100,), unit="V") for name in "ab")), accumulate=True)
    values = np.arange(2000, dtype=np.float32).reshape(20, 100)

    def start(described):
        source = f"Addr = 127.0.0.1  Port = {server.port}  Signals = {{ a = {{ {described} }} }}"
        process = plant.up(config=f"Sources = {{ s = {{ {source} }} }}")
        signals = plant.connect().connected()["s"]["signals"]
        return process, [(each["kind"], each["unit"]) for each in signals[1:]]

    def send(hub):
        with hub.stream("s:n", timeout_s=30) as stream:
            hrt = time.monotonic_ns() + 1000 * np.arange(20)
            server.send({"n": np.zeros(60), "a": values, "b": -values}, hrt)
            rows = 0
            while rows < 60:
                rows += len(block := next(stream))
        wait_until(lambda: hub.zoom("s:n", block.t_ns[-1], END_NS)["s:n"].v.size)

    with UdpsServer(layout) as server:
        process, described = start("Kind = Channels")
        assert described == [("channels", "V"), ("waveform", "V")]
        with Hub(plant.bus) as hub:
            with hub.record() as run:
                send(hub)
            data = hub.read(["s:a", "s:b"], 0, END_NS)
            np.testing.assert_array_equal(data["s:a"].values, values)
            np.testing.assert_array_equal(data["s:b"].values, -values.ravel())
            recording = read_recording(run.fetch(plant.directory))
            assert [recording.signals[name].array_kind for name in "ab"] == ["channels", "waveform"]
            np.testing.assert_array_equal(recording.times_ns("a[9]"), data["s:a"].t_ns.repeat(3))
            hub.describe("s:a", kind="waveform")
            hub.describe("s:a", unit="mV")
            hub.describe("s:b", kind="Channels")
            assert "s:b[99]" in hub.sources()[0].signals
            send(hub)
            hub.arm("s:n", window_s=100, pre_percent=100, mode="single")
            hub.force_trigger()
            capture = hub.wait_capture(["s:a", "s:b"], timeout_s=30)  # each is of both kinds in it
            np.testing.assert_array_equal(capture["s:a"].values, np.tile(values, (2, 1)))
            np.testing.assert_array_equal(capture["s:b"].values, np.tile(-values, (2, 1)))
            assert hub.zoom("s:b", 0, END_NS)["s:b[1]"].v.tolist() == 2 * (-values[:, 1]).tolist()
        process.stop()
        process, described = start("Kind = Channels")
        assert described == [("waveform", "mV"), ("channels", "V")]
        process.stop()
        assert start('Kind = Channels  Unit = "kV"')[1] == [("waveform", "kV"), ("channels", "V")]


@pytest.mark.parametrize(
    ("signals", "expected"),
    [
        ("a = { Type = int8  NumberOfElements = 64 }", "a, 64 channels"),
        ("a = { Type = int8  NumberOfElements = 65 }", "a, a waveform spread over one cycle"),
        ("a = { Type = int8  NumberOfElements = 8  SamplingRate = 80 }", "a, a waveform at 80 S/s"),
        ("a = { Type = int8  NumberOfElements = 8  Kind = Waveform }", "a, a waveform spread"),
        ("a = { Type = int8  NumberOfElements = 99  Kind = channels  Unit = V }", "a (V), 99 channels"),
        ("a = { Type = int8  NumberOfElements = 5000  Kind = Channels }", "the limit is 4096 channels"),
        ("a = { Type = int8  Kind = Channels }", "only an array has a kind"),
        ("a = { Kind = Vector }", "not one of Channels, Waveform"),
        ("a = { Kind = Waveform  Unit = V }", "a: waveform, in V"),
    ],
)
def test_check_says_which_kind(tmp_path, signals, expected):
    source = f"s = {{ Addr = 127.0.0.1  Port = 9  Signals = {{ {signals} }} }}"
    (tmp_path / "hub.cfg").write_text(f"Sources = {{ {source} }}")
    app = Typer()
    app.command()(check)
    done = CliRunner().invoke(app, [str(tmp_path / "hub.cfg")])
    assert expected in f"{done.output}{done.exception}"


def test_history_does_not_pass_off_the_channels_part_as_the_whole(tmp_path):
    with Rig(tmp_path) as rig:
        for second, kind in enumerate(["waveform", "channels"]):
            layout, packets = Layout((Signal("x", shape=(2,), kind=kind),)), np.zeros(10, PACKET)
            packets["time_ns"], packets["rows"] = T0 + second * 10**9 + np.arange(10) * 10**8, 1
            axis = TimeAxis(packets["time_ns"].copy(), np.full(10, 10**8), np.full(10, 2))
            rig.give(Batch(layout, packets, [Block(np.ones((1, 20), np.float32), axis)], NO_GAPS))
            rig.settle()
        whole, later = rig.zoom("s:x[1]"), rig.zoom("s:x[1]", T0 + 10**9)
        assert [(len(each.v), each.exact) for each in (whole, later)] == [(10, False), (10, True)]


@pytest.mark.parametrize("bare", [False, True])
def test_the_simulators_short_arrays_are_waveforms(bare):
    layout = Generator(Workload(signals=1, elements=8, bare=bare)).layout
    assert layout.places["ch0"].signal.array_kind == "waveform"
