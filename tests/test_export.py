import csv
import os
import pty
import subprocess
import time
from decimal import Decimal

import h5py
import numpy as np
import pytest
from harness import DATA, STREAMHUB
from recorded import CYCLE_NS, T0_NS, random_batch, write_recording

from streamhub.bus.errors import HubError, Refused
from streamhub.cli.export import export
from streamhub.formats.export.spreadsheet import seconds_text, values_text
from streamhub.formats.history.reader import read_history
from streamhub.formats.recording.names import recording_name
from streamhub.formats.recording.reader import read_recording
from streamhub.formats.recording.sidecar import RunTotals
from streamhub.signals.batch import Batch, Block, Cause, make_gap
from streamhub.signals.layout import Layout, Signal

PLANT = Layout(
    (
        Signal("x", "int32", unit="A"),
        Signal("wave", "int16", (2, 2), kind="waveform"),
        Signal("stamped", "uint8", (3,), time_mode="FULL_ARRAY", time_signal=0),
    ),
    accumulate=True,
)
NAMES = [
    "µ",
    "a:b",
    "a/b",
    "a%2Fb",
    ".",
    "..",
    "w[0]",
    "a,b",
    "<b>",
    "=1+1",
    "'=1+1",
    "t",
    "time_ns",
    "gaps",
    "gap",
]


@pytest.fixture
def run(tmp_path):
    """Two files of 10 packets of 2 rows, with 3 packets lost between them."""
    gap = make_gap(Cause.LOST, T0_NS + 9 * CYCLE_NS, T0_NS + 13 * CYCLE_NS, messages=3)
    batches = [random_batch(PLANT, 10, rows=2), random_batch(PLANT, 10, first_packet=13, rows=2, gaps=gap)]
    return [
        write_recording(tmp_path / recording_name("rig", i), [batch], before=RunTotals(20 * i), label="shot")
        for i, batch in enumerate(batches)
    ]


def as_csv(files, directory, **options):
    export(files, directory / "out.csv", **options)
    with (directory / "out.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def as_hdf5(files, directory, **options):
    export(files, directory / "out.h5", **options)
    return h5py.File(directory / "out.h5")


def nanoseconds(cells):
    return [int(Decimal(cell) * 10**9) for cell in cells]


def test_hdf5_has_native_values_exact_times_and_gaps(run, tmp_path):
    recording = read_recording(run)
    with as_hdf5(run, tmp_path) as file:
        rig = file["rig"]
        for name in recording:
            assert rig[name].dtype == recording[name].dtype
            assert np.array_equal(rig[name], recording[name])
        assert (rig.attrs["label"], rig["x"].attrs["unit"]) == ("shot", "A")
        for name in ("x", "stamped"):
            assert np.array_equal(
                rig[rig[name].attrs.get("time", rig.attrs["time"])], recording.times_ns(name)
            )
        start, span = (rig[rig["wave"].attrs[role]][:][:, None] for role in ("start", "span"))
        assert np.array_equal(start + np.arange(4) * span // 4, recording.times_ns("wave").reshape(-1, 4))
        assert rig["gaps"][:][["row", "rows", "messages", "cause"]].tolist() == [(20, -1, 3, b"lost")]


def test_hdf5_of_many_parts_is_whole(tmp_path):
    layout = Layout((Signal("a", "uint8"), Signal("b", "uint64"), Signal("c", "uint8")), True)
    path = write_recording(
        tmp_path / "a.bin", [random_batch(layout, 9000, first_packet=i * 9000, rows=42) for i in range(3)]
    )
    with as_hdf5([path], tmp_path, t0="+1") as file:
        rows = len(file["rig/a"])
        assert rows == (read_recording(path).times_ns() >= T0_NS + 10**9).sum()
        assert np.array_equal(file["rig/time_ns"], read_recording(path).times_ns()[-rows:])
        assert all(np.array_equal(file["rig"][name], read_recording(path)[name][-rows:]) for name in "abc")


def test_csv_has_a_column_for_each_element_and_notes_gaps(run, tmp_path):
    header, *rows = as_csv(run[:1], tmp_path, signal=["wave", "rig:x"], whole_run=True)
    assert header == ["t", "x", "wave[0]", "wave[1]", "wave[2]", "wave[3]", "gap"]
    recording = read_recording(run)
    assert nanoseconds(row[0] for row in rows) == recording.times_ns().tolist()
    assert [list(map(int, row[2:6])) for row in rows] == recording["wave"].reshape(-1, 4).tolist()
    assert {index: row[-1] for index, row in enumerate(rows) if row[-1]} == {20: "lost 3 messages"}


def test_long_csv_gives_each_sample_its_own_time(run, tmp_path):
    header, *rows = as_csv(run, tmp_path, signal=["wave"], long=True)
    assert header == ["key", "t", "v", "gap"]
    assert nanoseconds(row[1] for row in rows) == read_recording(run).times_ns("wave").ravel().tolist()
    assert [row[3] for row in rows if row[3]] == [rows[80][3]]


@pytest.mark.parametrize(
    ("t0", "t1", "rows", "gap_rows"),
    [
        ("+0.002000006", "+0.014000042", 19, [16]),
        ("1800000000.014", None, 18, []),
        (None, "2027-01-15T08:00:00.001+00:00", 2, []),
        ("+60", None, 0, []),
        ("1800000000.014", "9999-12-31", 18, []),
    ],
)
def test_a_time_range_selects_rows_and_gaps(run, tmp_path, t0, t1, rows, gap_rows):
    with as_hdf5(run, tmp_path, t0=t0, t1=t1) as file:
        assert len(file["rig/x"]) == rows
        assert file["rig/gaps"]["row"].tolist() == gap_rows


@pytest.mark.parametrize("form", ["{}Z", "{}+00:00"])
def test_two_rows_own_times_in_nanoseconds_select_both(run, tmp_path, form):
    times_ns = read_recording(run).times_ns()[3:8]
    t0, t1 = (form.format(np.datetime64(int(each), "ns")) for each in times_ns[[0, -1]])
    assert nanoseconds(row[0] for row in as_csv(run, tmp_path, t0=t0, t1=t1)[1:]) == times_ns.tolist()
    t0, t1 = (form.format(np.datetime64(int(each), "ns")) for each in (times_ns[0] + 1, times_ns[-1] - 1))
    assert nanoseconds(row[0] for row in as_csv(run, tmp_path, t0=t0, t1=t1)[1:]) == times_ns[1:-1].tolist()


@pytest.fixture
def central_european_time():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def test_a_local_time_needs_its_zone_where_the_clocks_change(run, tmp_path, central_european_time):
    with pytest.raises(Refused, match=r"happens twice .* zone: \+02:00 or \+01:00"):
        as_csv(run, tmp_path, t0="2026-10-25T02:30")
    with pytest.raises(Refused, match=r"is skipped .* zone"):
        as_csv(run, tmp_path, t1="2027-03-28 02:00:00.5")
    assert len(as_csv(run, tmp_path, t0="2026-10-25T02:30+01:00", t1="2027-01-15T09:00:00,001000003")) == 4
    assert len(as_csv(run, tmp_path, t0="2026-10-25T03:00")) == 41


@pytest.mark.parametrize(
    ("name", "source", "long", "marked"),
    [("Temp °C", "rig", False, True), ("Temp", "Kühler", True, True), ("Temp", "Kühler", False, False)],
)
def test_a_csv_that_is_not_ascii_has_a_byte_order_mark(tmp_path, name, source, long, marked):
    path = write_recording(tmp_path / "a.bin", [random_batch(Layout((Signal(name),)), 2)], source=source)
    export([path], tmp_path / "out.csv", long=long)
    text = (tmp_path / "out.csv").read_text(encoding="utf-8")
    assert (text.startswith("\ufeff"), name in text) == (marked, True)


def test_an_element_of_an_array_is_a_signal_with_its_packets_times(run, tmp_path):
    recording = read_recording(run)
    wave, times_ns = recording["wave"].reshape(-1, 4), recording.times_ns()[::2].repeat(2).tolist()
    header, *rows = as_csv(run, tmp_path, signal=["wave[3]", "rig:wave[0]", "x", "rig:wave[3]"])
    assert header == ["t", "x", "wave[0]", "wave[3]", "gap"]
    assert [list(map(int, row[2:4])) for row in rows] == wave[:, [0, 3]].tolist()
    _, *rows = as_csv(run, tmp_path, signal=["wave[3]"], long=True)
    assert ({row[0] for row in rows}, nanoseconds(row[1] for row in rows)) == ({"rig:wave[3]"}, times_ns)
    with as_hdf5(run, tmp_path, signal=["wave", "wave[3]"]) as file:
        assert np.array_equal(file["rig/wave[3]"], wave[:, 3])
        assert np.array_equal(file["rig/wave"], recording["wave"])


def test_any_float32_is_written_exactly_and_with_no_noise():
    values = np.random.default_rng(0).integers(0, 2**32, 20_000, np.uint32).view(np.float32)
    values = values[np.isfinite(values)]
    cells = values_text(values)
    assert np.array_equal(np.array(cells).astype(np.float32), values)
    assert list(map(float, cells)) == values.astype(str).astype(float).tolist()


def test_times_keep_their_nanoseconds_and_their_sign():
    times_ns = np.array([0, -5, 1_700_000_000_000_000_001])
    assert seconds_text(times_ns) == ["0.000000000", "-0.000000005", "1700000000.000000001"]


def test_extreme_values_are_exact(tmp_path):
    layout = Layout((Signal("u", "uint64"), Signal("i", "int64"), Signal("f", "float32")))
    values = [[2**53 + 1, 2**64 - 1, 0], [-(2**63), 2**53 + 1, -1], [np.nan, -np.inf, np.float32(0.1)]]
    shell = random_batch(layout, 3)
    blocks = [Block(np.array([v], b.values.dtype), b.axis) for v, b in zip(values, shell.blocks, strict=True)]
    path = write_recording(tmp_path / "a.bin", [Batch(layout, shell.packets, blocks, shell.gaps)])
    _, u, i, f = zip(*as_csv([path], tmp_path)[1:], strict=True)
    assert [list(map(int, u)), list(map(int, i))] == values[:2]
    assert f == ("nan", "-inf", "0.1")
    with as_hdf5([path], tmp_path) as file:
        assert [file["rig"][name][:].tolist() for name in "ui"] == values[:2]


def test_awkward_names_stay_text_and_distinct(tmp_path):
    layout = Layout((*(Signal(name, "int8") for name in NAMES), Signal("w", "int8", (2,))))
    path = write_recording(
        tmp_path / "a.bin", [random_batch(layout, 2, gaps=make_gap(Cause.BUS, 0, 1))], source="=.."
    )
    header = as_csv([path], tmp_path)[0]
    assert len(set(header)) == len(header) == len(NAMES) + 4
    assert not any(
        cell.startswith("=") for row in [header, *as_csv([path], tmp_path, long=True)] for cell in row
    )
    with as_hdf5([path], tmp_path) as file:
        named = {data.attrs.get("name", name): data[:] for name, data in file["=.."].items()}
        assert all(np.array_equal(named[name], read_recording(path)[name]) for name in NAMES)


def test_real_files_export_with_their_own_time_or_row_numbers(tmp_path):
    files = sorted((DATA / "filewriter").glob("*.bin"))
    with as_hdf5(files, tmp_path) as file:
        assert sorted(file) == [path.stem for path in files]
        assert file["arrays/time_ns"][0] == 20_000_000
        assert file["scalars/U64"][0] == 2**64 - 1
    assert as_csv([DATA / "filewriter/matrix.bin"], tmp_path)[2][:3] == ["1", "2", "11.0"]


def test_history_exports_beside_recordings(run, tmp_path):
    path = min((DATA / "stored/history-v1").rglob("*.shist"))
    history = read_history(path)
    with as_hdf5([path, *run], tmp_path) as file:
        group = file[history.key.replace("/", "%2F")]
        assert np.array_equal(
            group[history.key.partition(":")[2].replace("/", "%2F")], history.v, equal_nan=True
        )
        assert np.array_equal(group["time_ns"], history.read().t_ns)
        assert len(group["gaps"]) == len(history.gaps)
    assert len(as_csv([path], tmp_path, t0=repr(float(history.t[2])))) == len(history) - 1
    assert len(as_csv([path], tmp_path, t0="+0", t1="+0")) == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"signal": ["wav"]}, "did you mean 'wave'"),
        ({"signal": ["wave[4]"]}, r"no signal 'wave\[4\]'"),
        ({"t0": "noon"}, "is no time"),
        ({"t0": "+2", "t1": "+1"}, "is after"),
        ({"files": [DATA / "nothing.bin"]}, "cannot read .*nothing.bin"),
        ({"files": [DATA / "filewriter/arrays.cfg"]}, "arrays.cfg"),
        ({"files": [DATA / "filewriter/scalars.bin"], "t0": "+1"}, "no times"),
    ],
)
def test_a_bad_request_is_refused_and_leaves_the_output_alone(run, tmp_path, options, words):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(Refused, match=words):
        export(**{"files": run, "output": tmp_path / "out.csv", **options})
    assert (tmp_path / "out.csv").read_text() == "old"


def test_an_output_that_cannot_be_written_is_named(run, tmp_path):
    with pytest.raises(HubError, match=r"cannot write .*out\.h5: No such file"):
        export(run, tmp_path / "nowhere/out.h5")


def test_the_command_shows_progress_on_a_terminal(run, tmp_path):
    screen, terminal = pty.openpty()
    command = [*STREAMHUB, "export", *tmp_path.glob("rig_*"), "-o", tmp_path / "out.h5"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True)
    assert b"40 rows, 1 gap" in done.stdout
    assert b"100%" in os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(("kept", "note"), [(0, "is damaged"), (0.9, "later times are estimates")])
def test_a_cut_sidecar_is_named(tmp_path, capsys, kept, note):
    batches = [random_batch(Layout((Signal("x"),)), 100, first_packet=first) for first in (0, 100)]
    path = write_recording(tmp_path / "rig.bin", batches)
    content = path.with_suffix(".sidecar").read_bytes()
    path.with_suffix(".sidecar").write_bytes(content[: int(kept * len(content))])
    export([path], tmp_path / "out.csv")
    _, said = capsys.readouterr().out.splitlines()
    assert note in said
