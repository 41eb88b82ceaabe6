"""A real FileWriter's file has no sidecar, so its gaps come from its counter."""

import numpy as np
import pytest
from supply import FOLDER

from streamhub import Cause, read_recording
from streamhub.formats.recording.filewriter import encode_header
from streamhub.signals.layout import Signal


def write_file(path, cycles, type_):
    rows = np.zeros(len(cycles), [("Counter", type_), ("Time", "uint32")])
    rows["Counter"], rows["Time"] = cycles.astype(type_), cycles * 1000
    path.write_bytes(encode_header([Signal("Counter", type_), Signal("Time", "uint32")]) + rows.tobytes())
    return read_recording(path)


@pytest.mark.parametrize(("name", "step"), [("busy", 1), ("busy_slow", 10), ("shot1", 1), ("shot1_slow", 10)])
def test_a_file_has_a_gap_just_where_its_counter_jumps(name, step):
    recording = read_recording(FOLDER / f"{name}.bin")
    steps, t_ns = np.diff(recording["Counter"]), recording.times_ns()
    expected = [
        (at + 1, (steps[at] - 1) // step, t_ns[at], t_ns[at + 1]) for at in np.flatnonzero(steps > step)
    ]
    assert [(gap.row, gap.rows, gap.t0_ns, gap.t1_ns) for gap in recording.gaps] == expected
    assert bool(expected) == name.startswith("busy")
    for max_bytes in (1, 1000):
        assert sum(len(batch.gaps) for batch in recording.batches(max_bytes)) == len(expected)


@pytest.mark.parametrize("lost", [1, 200, 256, 300])
@pytest.mark.parametrize("type_", ["uint8", "int16", "uint32", "uint64"])
def test_an_outage_longer_than_a_narrow_counter_has_its_true_size(tmp_path, type_, lost):
    recording = write_file(tmp_path / "a.bin", np.delete(np.arange(2000), range(700, 700 + lost)), type_)
    assert [(gap.row, gap.rows, gap.cause) for gap in recording.gaps] == [(700, lost, Cause.SKIPPED)]


def test_a_counter_that_steps_back_is_a_restart(tmp_path):
    recording = write_file(tmp_path / "a.bin", np.r_[0:100:2, 0:100:2], "uint32")
    assert [(gap.row, gap.rows, gap.cause) for gap in recording.gaps] == [(50, None, Cause.SOURCE_RESTART)]
