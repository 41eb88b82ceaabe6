import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from recorded import CYCLE_NS, T0_NS, plain_rows, random_batch, write_recording

from streamhub.formats.recording.filewriter import BadRecording, CutHeader, header_bytes, short_names
from streamhub.formats.recording.names import recording_name
from streamhub.formats.recording.reader import read_recording
from streamhub.formats.recording.sidecar import RunTotals, sidecar_path
from streamhub.formats.recording.writer import RecordingWriter
from streamhub.signals.batch import Cause, concat_batches, make_gap
from streamhub.signals.layout import Layout, Signal

DATA = Path(__file__).parent / "data"
REAL = sorted((DATA / "filewriter").glob("*.bin"))
MIXED = Layout(
    (Signal("n", "uint64"), Signal("wave", "int16", (2, 3), "V"), Signal("x", "float32", unit="A")), True
)


@pytest.mark.parametrize("path", REAL, ids=lambda path: path.stem)
def test_a_real_file_reads_as_marte2_wrote_it(path):
    facts = json.loads(path.with_suffix(".json").read_text())
    recording = read_recording(path)
    assert len(recording) == facts["rows"]
    assert [s.type for s in recording.signals.values()] == [s["type"] for s in facts["signals"]]
    stored_on_trigger = path.stem == "store_on_trigger"  # it skips five cycles after every five
    assert [gap.row for gap in recording.gaps] == ([5, 10, 15, 20] if stored_on_trigger else [])
    for index, name in enumerate(recording):
        assert name.startswith(facts["signals"][index]["name"])
        assert len(recording[name]) == facts["rows"]
        if facts["rows"]:
            assert isinstance(recording[name], np.memmap)
            assert recording[name][0].tolist() == facts["first_row"][index]
            assert recording[name][-1].tolist() == facts["last_row"][index]


@pytest.mark.parametrize("name", ["scalars", "arrays", "char8_bool", "matrix", "long_names", "nested_names"])
def test_rewriting_a_real_file_gives_the_same_bytes(name, tmp_path):
    path = DATA / "filewriter" / f"{name}.bin"
    copy = write_recording(tmp_path / "copy.bin", list(read_recording(path).batches(100)))
    assert copy.read_bytes() == path.read_bytes()


def test_a_real_file_is_timed_by_its_time_signal_or_not_at_all():
    timed = read_recording(DATA / "filewriter/arrays.bin")
    assert timed.clock == "application"
    assert timed.times_ns().tolist() == (timed["Time"].astype(int) * 1000).tolist()
    assert timed.times_ns("Wave")[1, :2].tolist() == [40_000_000] * 2  # a short array is channels
    with pytest.raises(BadRecording, match="no times"):
        read_recording(DATA / "filewriter/scalars.bin").times_ns()


def test_a_wrapping_time_signal_goes_on(tmp_path):
    batch = random_batch(Layout((Signal("Time", "uint32"),)), 3)
    path = write_recording(tmp_path / "a.bin", [batch])
    sidecar_path(path).unlink()
    path.write_bytes(path.read_bytes()[:-12] + np.array([4294966000, 4294967000, 704], "<u4").tobytes())
    assert np.diff(read_recording(path).times_ns()).tolist() == [1_000_000, 1_000_000]


def test_names_are_cut_as_filewriter_cuts_them_but_stay_distinct():
    prefix = "p" * 32
    names = short_names([prefix + "A", prefix + "B", prefix, "p" * 30 + "~0", "x" * 31 + "µ"])
    assert len(set(names)) == 5
    assert max(map(len, names)) == 32
    assert names[2:] == [b"p" * 32, b"p" * 30 + b"~0", b"x" * 31 + b"\xc2"]


signal_kinds = st.fixed_dictionaries(
    {
        "type": st.sampled_from(["uint8", "int16", "uint32", "int64", "float32", "float32", "float64"]),
        "shape": st.sampled_from([(), (), (3,), (2, 2)]),
        "quant": st.sampled_from([None, None, "uint8", "int16"]),
        "range_min": st.sampled_from([-1.0, 0.0]),
        "range_max": st.sampled_from([10.0, 1e6]),
        "time_mode": st.sampled_from(["PACKET", "FULL_ARRAY"]),
        "time_signal": st.sampled_from([0, 1]),
    }
)


@settings(max_examples=60)
@given(st.lists(signal_kinds, min_size=2, max_size=7), st.booleans(), st.sampled_from([1, 5, 70]), st.data())
def test_any_layout_comes_back_with_its_rows_and_times(tmp_path_factory, kinds, accumulate, packets, data):
    layout = Layout(tuple(Signal(f"s{i}", **kind) for i, kind in enumerate(kinds)), accumulate)
    names = data.draw(st.sets(st.sampled_from(list(layout.places)), min_size=1))
    rows = np.arange(packets) % 3 + 1 if accumulate else 1
    batches = [random_batch(layout, packets, first_packet=i * packets, rows=rows) for i in range(2)]
    path = write_recording(tmp_path_factory.mktemp("any") / "a.bin", batches, names)
    sent = concat_batches(batches)
    assert path.read_bytes()[header_bytes(len(names)) :] == plain_rows(sent, names)
    back = concat_batches(list(read_recording(path).batches(data.draw(st.sampled_from([200, 1 << 20])))))
    for name in names:
        values, axis, _ = sent.column(layout.places[name])
        read_values, read_axis, _ = back.column(back.layout.places[name])
        assert read_values.tobytes() == layout.places[name].signal.native(values).tobytes()
        assert read_axis.times().tolist() == axis.times().tolist()


def test_large_batches_are_written_whole_and_quantised_ones_re_encoded(tmp_path):
    quantised = [Signal(f"q{i}", quant="int16", range_min=-i, range_max=5) for i in range(2)]
    layout = Layout((Signal("odd", "uint8"), *quantised, Signal("x", "uint64")), True)
    batches = [random_batch(layout, 7000, first_packet=i * 7000, rows=42) for i in range(2)]
    recording = read_recording(write_recording(tmp_path / "a.bin", batches))
    sent = concat_batches(batches)
    for name, place in layout.places.items():
        assert np.array_equal(recording[name], place.signal.native(sent.column(place)[0]))
    assert np.array_equal(
        recording.times_ns("x", 400_000, 400_100), sent.blocks[2].axis.times(400_000, 400_100)
    )


def gapped(path):
    gap = make_gap(Cause.LOST, 5, 6, packet=1, rows=4, messages=2)
    batches = [random_batch(MIXED, 2, rows=2), random_batch(MIXED, 2, first_packet=4, rows=2, gaps=gap)]
    return write_recording(path, batches, label="shot 7")


def check_gapped(recording):
    assert (recording.source, recording.label, recording.clock, len(recording)) == (
        "rig",
        "shot 7",
        "unix",
        8,
    )
    assert recording.signals["wave"].unit == "V"
    assert recording["wave"].shape == recording.times_ns("wave").shape == (8, 2, 3)
    assert recording.gaps == [(6, 4, 2, 5, 6, Cause.LOST)]
    assert (recording.times_ns() - T0_NS)[3:5].tolist() == [CYCLE_NS + CYCLE_NS // 2, 4 * CYCLE_NS]


def test_the_sidecar_gives_units_shapes_times_and_gaps(tmp_path):
    check_gapped(read_recording(gapped(tmp_path / "a.bin")))


def test_a_recording_of_version_1_opens():
    check_gapped(read_recording(DATA / "stored/recording_v1.bin"))


def test_a_file_cut_at_any_offset_reads_its_whole_rows(tmp_path):
    path = gapped(tmp_path / "a.bin")
    values, times = read_recording(path)["n"].tolist(), read_recording(path).times_ns().tolist()
    for size in range(path.stat().st_size, -1, -1):
        os.truncate(path, size)
        recording, rows = read_recording(path), max(size - header_bytes(3), 0) // 24
        assert (recording["n"].tolist(), recording.times_ns().tolist()) == (values[:rows], times[:rows])
        assert sum(batch.rows for batch in recording.batches()) == rows // 2 * 2
        cut = [(rows, 8 - rows, times[max(rows - 1, 0)], times[-1])] if rows < 8 else []
        assert [(g.row, g.rows, g.t0_ns, g.t1_ns) for g in recording.gaps if g.cause == Cause.DISK] == cut
        assert len(recording.gaps) == (rows > 6) + len(cut)
    sidecar_path(path).unlink()
    with pytest.raises(CutHeader):
        read_recording(path)


def test_an_emptied_last_file_is_a_gap_of_its_run_and_a_growing_one_is_none(tmp_path):
    batches = [random_batch(MIXED, 3, first_packet=3 * i) for i in range(2)]
    write_recording(tmp_path / recording_name("rig", 0), batches[:1])
    path, origin = tmp_path / recording_name("rig", 1), read_recording(tmp_path).files[0].origin
    with RecordingWriter(path, MIXED, replace(origin, before=RunTotals(3))) as writer:
        writer.write(batches[1])
        os.truncate(path, 0)
        assert read_recording(tmp_path).gaps == []
    assert [(gap.row, gap.rows, gap.cause) for gap in read_recording(tmp_path).gaps] == [(3, 3, Cause.DISK)]


def test_a_real_filewriters_file_that_ends_inside_a_row_has_a_gap(tmp_path):
    (tmp_path / "a.bin").write_bytes((DATA / "supply/shot1.bin").read_bytes()[:-5])
    recording = read_recording(tmp_path / "a.bin")
    assert [(gap.row, gap.rows, gap.cause) for gap in recording.gaps] == [(len(recording), None, Cause.DISK)]


def test_a_sidecar_cut_at_any_offset_loses_no_row(tmp_path):
    path = gapped(tmp_path / "a.bin")
    for size in range(sidecar_path(path).stat().st_size - 1, -1, -3):
        os.truncate(sidecar_path(path), size)
        recording = read_recording(path)
        assert sum(batch.rows for batch in recording.batches()) == len(recording["n"]) == 8
        assert recording.files[0].timed_rows in (0, 4)
        if recording.clock == "unix":
            assert (np.diff(recording.times_ns()) >= 0).all()


def test_a_rotated_run_reads_as_one_and_apart_from_other_runs(tmp_path):
    batches = [random_batch(MIXED, 3, first_packet=3 * i) for i in range(3)]
    paths = [
        write_recording(tmp_path / recording_name("rig", i), [batch], before=RunTotals(3 * i))
        for i, batch in enumerate(batches)
    ]
    assert len(read_recording(tmp_path)) == 9
    write_recording(tmp_path / recording_name("rig", 9), batches[:1], run=1)
    for run in (read_recording(reversed(paths)), read_recording(paths[1], whole_run=True)):
        assert run["n"].tolist() == concat_batches(batches).blocks[0].values[0].tolist()
        assert run.times_ns("x", 2, 7).tolist() == [T0_NS + i * CYCLE_NS for i in range(2, 7)]
    assert len(read_recording(paths[1])) == 3
    assert read_recording(paths[::2]).gaps == [
        (3, 3, None, T0_NS + 2 * CYCLE_NS, T0_NS + 6 * CYCLE_NS, Cause.DISK)
    ]
    with pytest.raises(BadRecording, match="2 recordings"):
        read_recording(tmp_path)


def test_a_run_whose_signals_changed_is_read_by_segment(tmp_path):
    for index, type_ in enumerate(["int16", "float64"]):
        layout = Layout((Signal("same"), Signal("changed", type_)))
        write_recording(tmp_path / recording_name("rig", index), [random_batch(layout, 2)])
    run = read_recording(tmp_path)
    assert len(run["same"]) == 4
    with pytest.raises(BadRecording, match="segments"):
        run["changed"]
    assert [segment["changed"].dtype.name for segment in run.segments()] == ["int16", "float64"]
    with pytest.raises(KeyError, match="did you mean 'same'"):
        run["sam"]


def test_other_files_are_refused_by_name_and_cause(tmp_path):
    with pytest.raises(BadRecording, match=r"arrays\.cfg.*signals"):
        read_recording(DATA / "filewriter/arrays.cfg")
    path = gapped(tmp_path / "a.bin")
    shutil.copy(REAL[0], path)
    with pytest.raises(BadRecording, match="describes other signals"):
        read_recording(path)
