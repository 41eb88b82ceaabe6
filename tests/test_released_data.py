"""A data directory that release 0.1.0 wrote must open whole.

It holds the first 1.5 s of tests/data/supply/shot1.udp, so the real FileWriter's files tell the right values.
"""

import shutil

import numpy as np
import pytest
from harness import DATA
from supply import FOLDER, Supply

from streamhub import Hub, read_recording

RUN = 1798906778263766328
CAPTURE = 1798906779293478
WRITTEN = {"Fast": read_recording(FOLDER / "shot1.bin"), "Slow": read_recording(FOLDER / "shot1_slow.bin")}
ROWS = {"Fast": 751, "Slow": 75}
SIGNALS = [(source, name) for source, recording in WRITTEN.items() for name in recording]


@pytest.fixture(scope="module")
def hub(shared_plant):
    shutil.copytree(DATA / "stored/data-0.1.0", shared_plant.data_dir)
    shared_plant.up("--marte", Supply(shared_plant.directory).cfg)
    with Hub(shared_plant.bus) as hub:
        yield hub


def test_the_recording_opens(hub, tmp_path):
    assert [(run.run, run.label) for run in hub.recordings()] == [(RUN, "shot 1")]
    recordings = {each.source: each for each in map(read_recording, hub.fetch(RUN, tmp_path))}
    for source, name in SIGNALS:
        np.testing.assert_array_equal(recordings[source][name], WRITTEN[source][name][: ROWS[source]])


def test_the_labelled_capture_opens(hub):
    assert [(each.window.id, each.label) for each in hub.captures()] == [(CAPTURE, "first pulse")]
    capture = hub.capture(CAPTURE)
    listed = [f"{source}:{name}" for source, each in WRITTEN.items() for name in each.files[0].layout.listed]
    assert (capture.exact, sorted(capture)) == (True, sorted(listed))
    first = int(np.argmax(WRITTEN["Fast"]["Imeas"] >= 300)) - 25
    current = capture["Fast:Imeas"]
    np.testing.assert_array_equal(current.values, WRITTEN["Fast"]["Imeas"][first : first + 101])
    np.testing.assert_array_equal(capture["Fast:Coils"].values, WRITTEN["Fast"]["Coils"][first : first + 101])
    assert current.t_ns[25] == capture.trigger_ns


def test_the_history_opens(hub, shared_plant):
    ws = shared_plant.connect()
    ws.state("historyInfo", lambda info: len(info["signals"]) == len(SIGNALS))
    for source, name in SIGNALS:
        reply = ws.call("historyZoom", signals=[f"{source}:{name}"], t0=0, t1=4e9, n=20_000)
        (trace,) = reply["signals"].values()
        assert trace["v"] == WRITTEN[source][name][: ROWS[source]].ravel().tolist()


def test_the_plan_and_the_saved_sources_open(hub):
    status = hub.status()
    added = {source.id: source.label for source in status.sources if source.id not in WRITTEN}
    assert added == {"s1": "Spare supply µ", "s2": "Not in the file"}
    trigger = status.trigger
    assert (trigger.phase, trigger.window.id, trigger.changed_by) == ("triggered", CAPTURE, "fixture")
    assert (trigger.setup.signal, trigger.setup.threshold, trigger.setup.mode) == (
        "Fast:Imeas",
        300,
        "single",
    )
    assert hub.add_source("127.0.0.1", 29) == "s3"
