"""Zooms, measurements, spectra and reads of recorded time, through real hubs."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from browser import CHROMIUM, ScopePage, chromium, link
from harness import wait_until
from playwright.sync_api import expect
from recorded import random_batch, write_recording
from supply import FOLDER, Supply

from streamhub import Cause, Hub, Refused, Unavailable, read_recording
from streamhub.formats.recording.names import recording_name
from streamhub.signals.batch import Batch, Block
from streamhub.signals.layout import Layout, Signal

STEP_NS = 10_000
BIG = 2343141149457253134
SMALL_RINGS = (
    "RingScalar = 100  MaxPoints = 100  RingMPts = 0.012  RetainSec = 60  Recorder = { MaxFileMB = 1 }"
)
NO_HISTORY = f"{SMALL_RINGS}  History = {{ Enabled = 0 }}"
THIN_HISTORY = f"{SMALL_RINGS}  History = {{ FlushIntervalSec = 0.05  MaxMPtsPerSignal = 1 }}"
END_NS = 1 << 62


class Rig:
    """A published source at 100 kS/s. `n` counts from `BIG`, and `wave` is a square wave of 1 kHz."""

    def __init__(self, hub):
        self.hub, self.sent, self.t0_ns = hub, 0, time.time_ns()
        self._publisher = hub.publish("rig", {"n": "", "wave": "V"}, dtype="uint64")

    def ns(self, sample):
        return self.t0_ns + sample * STEP_NS

    def send(self, samples, gap=False):
        for n in np.arange(self.sent, self.sent + samples).reshape(-1, 5000):
            self._publisher.send(
                self.ns(n), {"n": BIG + n, "wave": n // 50 % 2}, gap=gap and n[0] == self.sent
            )
        self.sent += samples
        wait_until(lambda: len(self.hub.zoom("rig:n", *[self.ns(self.sent - 1)] * 2)["rig:n"].v))

    def check(self, hub, first, last):
        """Every kind of read has every sample from `first` to `last`."""
        ends, n = (self.ns(first), self.ns(last)), np.arange(first, last + 1)
        data = hub.read(["rig:n", "rig:wave"], *ends)
        assert (data["rig:n"].values.dtype, data["rig:n"].gaps, data["rig:wave"].unit) == (np.uint64, [], "V")
        np.testing.assert_array_equal(data["rig:n"].values, (BIG + n).astype(np.uint64))
        np.testing.assert_array_equal(data["rig:wave"].t_ns, self.ns(n))
        trace = hub.zoom("rig:wave", *ends, len(n))["rig:wave"]
        assert (trace.exact, len(trace.gaps_ns)) == (True, 0)
        np.testing.assert_array_equal([trace.t_ns, trace.v.astype(np.int64)], [self.ns(n), n // 50 % 2])
        found = hub.measure("rig:wave", *ends)["rig:wave"]
        assert (found.count, found.exact, found.frequency_hz) == (len(n), True, pytest.approx(1000))
        spectrum = hub.spectrum("rig:wave", *ends)["rig:wave"]
        assert spectrum.f_hz[spectrum.amplitude.argmax()] == pytest.approx(1000, rel=0.03)
        assert spectrum.exact


def test_recorded_time_is_read_while_the_run_grows_and_after_a_restart_with_no_history(plant):
    process = plant.up(config=NO_HISTORY)
    with Hub(plant.bus) as hub, Hub(plant.bus) as other:
        rig = Rig(hub)
        with hub.record():
            for _ in range(3):
                rig.send(100_000)
                wait_until(lambda: hub.status().recorder.sources["rig"].rows > rig.sent - 5000)
                with ThreadPoolExecutor() as users:
                    list(users.map(rig.check, [hub, other], [0, 1234], [rig.sent - 1, 2345]))
        rig.send(5000)
        rig.check(hub, 0, rig.sent - 1)  # the ring has the end
    process.stop()
    plant.up()
    with Hub(plant.bus) as hub:
        hub.remove_source("rig")
        rig.check(hub, 0, 299_999)
        assert hub.measure("all", 0, END_NS)["rig:n"].count == 300_000
        wide = hub.zoom("rig:wave", 0, END_NS, 100)["rig:wave"]
        assert (set(wide.v), len(wide.v), wide.exact) == ({0, 1}, 100, False)
        with pytest.raises(Refused, match="did you mean 'rig:wave'"):
            hub.read("rig:wav", 0, END_NS)
    ws = plant.connect()
    assert ws.state("recorded")["signals"]["rig:wave"] == {"unit": "V", "t0": pytest.approx(rig.t0_ns / 1e9)}
    (run,) = ws.call("recList")["runs"]
    assert run["t1"] - run["t0"] == pytest.approx(3, abs=2e-5)


def test_a_recorder_with_a_directory_of_its_own_serves_reads_and_is_missed_when_it_is_down(plant, tmp_path):
    plant.run("broker", "registry", "receiver", "store", "gateway", config=NO_HISTORY)
    recorder = plant.run("recorder", "--data-dir", tmp_path / "elsewhere")
    with Hub(plant.bus) as hub:
        rig = Rig(hub)
        with hub.record():
            rig.send(600_000)  # more than one reply holds
        rig.check(hub, 0, rig.sent - 1)
        assert not (plant.data_dir / "recordings").exists()
        recorder.kill()
        for read in (hub.read, hub.zoom, hub.measure):
            with pytest.raises(Unavailable, match="recorder"):
                read("rig:n", rig.ns(0), rig.ns(100))
        rig.check(hub, rig.sent - 1000, rig.sent - 1)


def test_unrecorded_time_is_refused_where_an_envelope_is_left_and_is_a_gap_after_a_restart(plant):
    process = plant.up(config=NO_HISTORY)
    with Hub(plant.bus) as hub:
        rig = Rig(hub)
        with hub.record():
            rig.send(5000)
            rig.send(5000, gap=True)
        rig.send(50_000)
        with hub.record():
            rig.send(50_000)
        with pytest.raises(Refused, match="only an envelope is left of rig:n"):
            hub.read("rig:n", 0, END_NS)
        found = hub.measure("rig:wave", 0, END_NS)["rig:wave"]
        assert (found.min, found.max, found.mean, found.exact) == (0, 1, None, False)
    process.stop()
    plant.up()
    with Hub(plant.bus) as hub:
        block = hub.read("rig:n", 0, END_NS)["rig:n"]
        assert (block.values - BIG).tolist() == [*range(10_000), *range(60_000, 110_000)]
        assert [(gap.row, gap.cause) for gap in block.gaps] == [(5000, Cause.LOST), (10_000, Cause.UNKNOWN)]
        gaps_ns = hub.zoom("rig:n", 0, END_NS)["rig:n"].gaps_ns
        assert gaps_ns.tolist() == [[rig.ns(4999), rig.ns(5000)], [rig.ns(9999), rig.ns(60_000)]]


def test_history_fills_the_time_between_runs_and_no_sample_comes_twice(plant):
    plant.up(config=f"{SMALL_RINGS}  History = {{ FlushIntervalSec = 0.05  WindowSec = 20 }}")
    with Hub(plant.bus) as hub:
        rig = Rig(hub)
        for _ in range(3):
            rig.send(20_000)
            with hub.record():
                rig.send(20_000)
        n, ws = np.arange(rig.sent), plant.connect()
        wait_until(lambda: ws.call("historyInfo")["signals"].get("rig:wave", {}).get("count") == rig.sent)
        block, trace = (
            hub.read("rig:wave", 0, END_NS)["rig:wave"],
            hub.zoom("rig:wave", 0, END_NS, 10**6)["rig:wave"],
        )
        assert (block.values.dtype, block.gaps, trace.exact, len(trace.gaps_ns)) == (np.uint64, [], True, 0)
        for t_ns, v in [(block.t_ns, block.values), (trace.t_ns, trace.v)]:
            np.testing.assert_array_equal(v, n // 50 % 2)
            errors_ns = np.abs(t_ns - rig.ns(n))
            assert (errors_ns[n // 20_000 % 2 == 1].max(), errors_ns.max() <= 120) == (0, True)
        assert hub.measure("rig:wave", 0, END_NS)["rig:wave"].count == rig.sent
        with pytest.raises(Refused, match="rounds integers"):
            hub.read("rig:n", 0, END_NS)


def test_samples_that_share_a_time_are_all_read_across_pages_and_a_runs_end(plant):
    plant.up(config=NO_HISTORY)
    with Hub(plant.bus) as hub, hub.publish("rig", {"n": ""}) as publisher:
        t_ns = time.time_ns() + np.repeat([0, 1000], [1_500_000, 20])
        with hub.record():
            for first in range(0, 1_500_000, 5000):
                publisher.send(t_ns[first : first + 5000], {"n": np.arange(first, first + 5000)})
            publisher.send(t_ns[-20:-10], {"n": np.arange(1_500_000, 1_500_010)})
        publisher.send(t_ns[-10:], {"n": np.arange(1_500_010, 1_500_020)})
        wait_until(lambda: len(hub.zoom("rig:n", t_ns[-1], t_ns[-1])["rig:n"].v) == 20)
        np.testing.assert_array_equal(hub.read("rig:n", 0, END_NS)["rig:n"].values, np.arange(len(t_ns)))


def test_a_recording_is_read_where_history_has_only_an_envelope(plant):
    plant.up(config=THIN_HISTORY)
    with Hub(plant.bus) as hub:
        rig, ws = Rig(hub), plant.connect()
        with hub.record():
            rig.send(200_000)
        wait_until(lambda: ws.call("historyInfo")["signals"].get("rig:wave", {}).get("count"))
        rig.check(hub, 1000, 2000)
        assert (
            len(hub.read("rig:n", 0, END_NS)["rig:n"])
            == hub.measure("rig:n", 0, END_NS)["rig:n"].count
            == 200_000
        )


def restart_with_history(plant, process):
    process.stop()
    plant.up(config=THIN_HISTORY)
    return Hub(plant.bus)


def test_a_range_a_little_wider_than_a_run_is_read_with_a_gap_at_each_end(plant):
    process = plant.up(config=THIN_HISTORY)
    with Hub(plant.bus) as hub:
        rig = Rig(hub)
        rig.send(100_000)
        with hub.record():
            rig.send(100_000)
        rig.send(100_000)
    with restart_with_history(plant, process) as hub:
        ends = rig.ns(99_000), rig.ns(201_000)
        block = hub.read("rig:n", *ends)["rig:n"]
        assert (block.values - BIG).tolist() == list(range(100_000, 200_000))
        assert [gap.row for gap in block.gaps] == [0, 100_000]
        found = hub.measure("rig:wave", *ends)["rig:wave"]
        assert (found.count, found.mean, found.exact) == (100_000, pytest.approx(0.5, abs=1e-4), False)
        with pytest.raises(Refused, match="only an envelope"):
            hub.read("rig:n", rig.ns(50_000), ends[1])


def test_a_stored_capture_is_read_by_its_time_after_a_restart(plant):
    process = plant.up(config=THIN_HISTORY.replace("RingMPts = 0.012", ""))
    with Hub(plant.bus) as hub:
        rig, windows = Rig(hub), []
        for _ in range(2):
            rig.send(50_000)
            hub.arm("rig:wave", threshold=0.5, window_s=0.050_005, mode="single")
            rig.send(50_000)
            windows.append(hub.wait_capture(timeout_s=20).window)
            hub.save_capture(windows[-1].id, "kept")
    with restart_with_history(plant, process) as hub:
        window = windows[0]  # history keeps a copy of the newest
        first, last = -((rig.t0_ns - window.t0_ns) // STEP_NS), (window.t1_ns - rig.t0_ns) // STEP_NS
        rig.check(hub, first, last)
        for capture in (None, window.id):
            found = hub.measure("rig:wave", window.t0_ns, window.t1_ns, capture=capture)["rig:wave"]
            assert (found.count, found.exact) == (last - first + 1, True)


def test_recordings_that_are_copied_in_can_be_read_once_they_are_listed(plant):
    plant.up(config=NO_HISTORY)
    with Hub(plant.bus) as hub:
        for name, layout in enumerate([Layout((Signal("x", "int64"),)), Layout((Signal("x"),))]):
            batch = random_batch(layout, 10, first_packet=100 * name)
            values = np.full((1, 10), 2**62, layout.signals[0].dtype)
            batch = Batch(layout, batch.packets, [Block(values, batch.blocks[0].axis)], batch.gaps)
            write_recording(
                plant.data_dir / "recordings" / recording_name("rig", name), [batch], run=name + 1
            )
        runs = sorted(hub.recordings(), key=lambda run: run.t0_ns)
        wait_until(lambda: "rig:x" in hub.zoom("all", 0, END_NS))
        assert hub.read("rig:x", runs[0].t0_ns, runs[0].t1_ns)["rig:x"].values.tolist() == [2**62] * 10
        with pytest.raises(Refused, match="changed its type"):
            hub.read("rig:x", 0, END_NS)


@pytest.fixture(scope="module")
def supply(shared_plant):
    """A hub that recorded the real application's traffic with history off, and was then restarted."""
    application = Supply(shared_plant.directory)
    process = shared_plant.up("--marte", application.cfg, "--history-dir", "")
    with Hub(shared_plant.bus) as hub, hub.record(label="shot 1"):
        application.play()
    process.stop()
    shared_plant.up("--marte", application.cfg, "--history-dir", "")
    return shared_plant


def test_an_element_of_a_recorded_array_is_read_whole_with_history_on(plant):
    application = Supply(plant.directory)
    process = plant.up("--marte", application.cfg)
    with Hub(plant.bus) as hub, hub.record():
        application.play()
    process.stop()
    plant.up("--marte", application.cfg)
    with Hub(plant.bus) as hub:
        block = hub.read("Fast:Coils[3]", 0, END_NS)["Fast:Coils[3]"]
        np.testing.assert_array_equal(block.values, read_recording(FOLDER / "shot1.bin")["Coils"][:, 3])
        assert (block.gaps, hub.measure(block.key, 0, END_NS)[block.key].exact) == ([], True)


def test_a_real_applications_recording_reads_as_its_own_filewriter_wrote_it(supply):
    with Hub(supply.bus) as hub:
        data = hub.read("all", 0, END_NS)
        for source, name in [("Fast", "shot1.bin"), ("Slow", "shot1_slow.bin")]:
            written = read_recording(FOLDER / name)
            for signal in written:
                np.testing.assert_array_equal(data[f"{source}:{signal}"].values, written[signal], strict=True)
        coil = hub.read("Fast:Coils[3]", 0, END_NS)["Fast:Coils[3]"]
        np.testing.assert_array_equal(coil.values, data["Fast:Coils"].values[:, 3])
        assert hub.measure("Fast:Imeas", 0, END_NS)["Fast:Imeas"].max == pytest.approx(1123.7, abs=0.05)


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_scope_zooms_into_a_recording_sample_by_sample_after_a_restart(supply):
    written = read_recording(FOLDER / "shot1.bin")["Imeas"].tolist()
    shown = "(({ fetched: { v, length, exact } }) => [[...v.subarray(0, length)], exact])"
    with chromium() as browser:
        user = ScopePage(browser)
        user.page.goto(link(supply.url, ["Fast:Imeas"]))
        user["#recordings-tab"].click()
        user["#runs .show-run"].click()
        expect(user["#showing"]).to_contain_text("PAUSED")
        span_s = user.evaluate("scope.view.span_s")
        assert span_s == pytest.approx(2.76, abs=0.05)
        user.click("Box zoom")
        user.drag(user.point(0.36), user.point(0.38))  # the current's rise
        wait_until(lambda: user.evaluate("scope.view.span_s") < span_s / 40)
        user.wait_for_fetch()
        v, exact = user.evaluate(f"{shown}(scope.traces.series.get('Fast:Imeas'))")
        stop = written.index(v[-1]) + 1
        assert (v, exact, 25 < len(v) < 35) == (written[stop - len(v) : stop], True, True)
        assert any(user.drawn_columns())
        assert not user.errors
