"""Reading recordings through their index, against every sample that was written."""

import gc
import os
import tempfile
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from recorded import T0_NS, random_batch, write_recording

from streamhub import read_recording
from streamhub.formats.recording.index import IndexedFile
from streamhub.formats.recording.library import IndexCache, RecordingFolder
from streamhub.formats.recording.names import recording_name
from streamhub.formats.recording.sidecar import Checkpoint, Origin, RunTotals, sidecar_path
from streamhub.formats.recording.writer import RecordingWriter
from streamhub.signals.batch import NO_GAPS, Batch, Block, Cause, concat_batches, make_gap
from streamhub.signals.coverage import Detail
from streamhub.signals.layout import Layout, Signal
from streamhub.signals.measurements import measure
from streamhub.signals.range_reader import FinestReader

MIXED = (
    Signal("x"),
    Signal("y"),
    Signal("big", "uint64"),
    Signal("coils", "int16", (8,)),
    Signal("wave", "float32", (100,), time_mode="FULL_ARRAY"),
)
ONE = Layout((Signal("x", "int32"),), accumulate=True)
END_NS = 1 << 62
pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered in cast")


class Folder:
    def __init__(self, directory, reserve_bytes=0):
        self.directory = Path(directory)
        self._folder, self._cache = RecordingFolder(self.directory, reserve_bytes), IndexCache()

    def path(self, number):
        return self.directory / recording_name("rig", T0_NS // 1000 + number)

    def reader(self, key, t0_ns=0, t1_ns=END_NS):
        files = self._folder.files(time.time_ns())
        return FinestReader(self._cache.readers(files, [key], int(t0_ns), int(t1_ns)))

    def zoom(self, key="rig:x", t0_ns=0, t1_ns=END_NS, points=2000, method="minmax"):
        return self.reader(key, t0_ns, t1_ns).traces(points, method).get(key)

    def pages(self, key="rig:x", t0_ns=0, t1_ns=END_NS):
        reader = self.reader(key, t0_ns, t1_ns)
        return [page for s in reader.coverage().get(key, ()) for page in reader.pages(key, s.t0_ns, s.t1_ns)]


def finite_extremes(v):
    v = v[np.isfinite(v)]
    return (v.min(), v.max()) if len(v) else None


def check(folder, sent, name, rng):
    """Zooms and pages of random ranges agree with the batches that were written."""
    whole = concat_batches(sent)
    v, axis, breaks = whole.column(whole.layout.locate(name))
    t, key = axis.times(), f"rig:{name}"
    gaps = [[t[at - 1], t[at]] for at in breaks]
    for _ in range(4):
        t0_ns = rng.choice(t) + rng.integers(-1, 2)
        t1_ns, points = t0_ns + int(10 ** rng.uniform(0, 11)), int(rng.choice([2, 3, 50, 2000]))
        inside = (t >= t0_ns) & (t <= t1_ns)
        trace, pages = folder.zoom(key, t0_ns, t1_ns, points), folder.pages(key, t0_ns, t1_ns)
        if trace is None:
            assert not inside.any()
            continue
        at = t.searchsorted(trace.t_ns)
        assert len(at) <= points and inside[at].all() and (np.diff(at) >= 0).all()
        np.testing.assert_array_equal(trace.t_ns, t[at])
        np.testing.assert_array_equal(trace.v, v[at].astype(np.float64))
        assert trace.exact == (inside.sum() <= points) and (not trace.exact or len(at) == inside.sum())
        assert finite_extremes(trace.v) == finite_extremes(v[inside].astype(np.float64))
        expected_gaps = [gap for gap in gaps if gap[1] > t0_ns and gap[0] < t1_ns]
        assert trace.gaps_ns.tolist() == expected_gaps
        assert b"".join(page.values.tobytes() for page in pages) == v[inside].tobytes()
        assert [t_ns for page in pages for t_ns in page.times()] == t[inside].tolist()
        assert sum(len(page.gaps) for page in pages) == len(expected_gaps)


STEP = st.tuples(st.sampled_from([1, 7, 130, 3000]), st.booleans(), st.sampled_from(["", "read", "rotate"]))


@settings(max_examples=40)
@given(st.lists(STEP, min_size=1, max_size=10), st.booleans(), st.integers(0, 99))
def test_reads_agree_with_what_was_written_while_it_grows_and_after_a_restart(steps, accumulate, seed):
    layout, rng, sent = Layout(MIXED, accumulate), np.random.default_rng(seed), []
    names = ["y", "big", "coils", "coils[5]", "wave", "wave[99]"]
    with tempfile.TemporaryDirectory() as directory:
        folder, writer, packet = Folder(directory), None, 0
        for number, (packets, lossy, then) in enumerate(steps):
            before = RunTotals(sum(batch.rows for batch in sent))
            writer = writer or RecordingWriter(folder.path(number), layout, Origin(run=1, before=before))
            gaps = make_gap(Cause.LOST, 0, END_NS) if lossy and number else NO_GAPS
            rows = rng.integers(1, 4, packets) if accumulate else 1
            sent.append(
                random_batch(layout, packets, first_packet=packet + 3 * len(gaps), rows=rows, gaps=gaps)
            )
            packet += packets + 3 * len(gaps)
            writer.write(sent[-1], Checkpoint(1, number, before.rows + sent[-1].rows, 0))
            if then == "read":
                check(folder, sent, rng.choice(names).item(), rng)
            elif then == "rotate":
                writer = writer.close()
        if writer:
            writer.close()
        for name in names:
            check(folder if seed % 2 else Folder(directory), sent, name, rng)


def ramp(first_packet, packets=1000, gaps=NO_GAPS, stretch=1.0):
    batch = random_batch(ONE, packets, first_packet=first_packet, rows=500, gaps=gaps)
    values = np.arange(500 * first_packet, 500 * (first_packet + packets), dtype=np.int32)[None]
    return Batch(ONE, batch.packets, [Block(values, batch.blocks[0].axis, stretch)], gaps)


@pytest.fixture
def folder(tmp_path):
    """One file of 500 000 rows that count up, with its index made."""
    folder = Folder(tmp_path)
    write_recording(folder.path(0), [ramp(0)])
    assert finite_extremes(folder.zoom().v) == (0, 499_999)
    return folder


def index_file(folder):
    (path,) = (folder.directory / ".index").iterdir()
    return path


def test_indexing_leaves_the_recording_as_it_is_and_a_restart_reuses_the_index(folder, tmp_path_factory):
    again = write_recording(tmp_path_factory.mktemp("again") / "x.bin", [ramp(0)])
    made = index_file(folder).stat()
    assert finite_extremes(Folder(folder.directory).zoom().v) == (0, 499_999)
    assert index_file(folder).stat().st_ino == made.st_ino
    assert folder.path(0).read_bytes() == again.read_bytes()


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("harm", ["delete", "empty", "cut", "zero", "version"])
def test_a_damaged_index_is_made_again(folder, harm, restart):
    path = index_file(folder)
    good = path.read_bytes()
    path.unlink()
    harmed = {"empty": b"", "cut": good[:-999], "zero": good[:5000].ljust(len(good), b"\0")}
    if harm != "delete":
        path.write_bytes(harmed.get(harm, good[:8] + b"\2" + good[9:]))
    assert finite_extremes((Folder(folder.directory) if restart else folder).zoom().v) == (0, 499_999)
    assert path.read_bytes() == good


@pytest.mark.parametrize("restart", [False, True])
def test_an_index_follows_a_recording_that_was_changed_or_cut(folder, restart):
    def zoom():
        return finite_extremes((Folder(folder.directory) if restart else folder).zoom().v)

    with folder.path(0).open("r+b") as file:
        file.seek(-4000, os.SEEK_END)
        file.write(np.int32(-7).tobytes())
    os.utime(folder.path(0), ns=(0, 12345))  # the file system's own stamp may not have moved yet
    assert zoom() == (-7, 499_999)
    os.truncate(folder.path(0), folder.path(0).stat().st_size - 4 * 250_100)
    assert zoom() == (0, 249_499)  # its whole packets


def test_the_index_of_a_deleted_recording_is_deleted(folder):
    folder.path(0).unlink()
    assert folder.zoom() is None
    assert not list((folder.directory / ".index").iterdir())


@pytest.mark.parametrize("obstacle", ["a file", "a full disk"])
def test_a_directory_that_cannot_hold_an_index_is_read_all_the_same(tmp_path, obstacle):
    folder = Folder(tmp_path, reserve_bytes=1e18 * (obstacle == "a full disk"))
    if obstacle == "a file":
        (tmp_path / ".index").touch()
    write_recording(folder.path(0), [ramp(0)])
    assert finite_extremes(folder.zoom().v) == (0, 499_999)
    assert not (tmp_path / ".index").is_dir()


def test_a_file_that_is_no_recording_hides_no_other(folder):
    write_recording(folder.path(1), [ramp(2000, 1)], run=2).write_bytes(b"\xff" * 100)
    sidecar_path(write_recording(folder.path(2), [ramp(3000, 1)], run=3)).write_bytes(b"not a sidecar at all")
    trace = folder.zoom()
    assert (finite_extremes(trace.v), trace.coverage[-1].detail) == ((0, 499_999), Detail.GONE)


def write_three_files(folder):
    """One run of 15 000 rows that count up. Returns their times."""
    batches = [[ramp(10 * number + at, 1) for at in range(10)] for number in range(3)]
    t_ns = np.concatenate([batch.blocks[0].axis.times() for each in batches for batch in each])
    paths = [folder.directory / recording_name("rig", int(t_ns[5000 * n]) // 1000) for n in range(3)]
    for number, path in enumerate(paths):
        write_recording(path, batches[number], before=RunTotals(5000 * number))
    return paths, t_ns


@pytest.mark.parametrize("number", [0, 1, 2])
@pytest.mark.parametrize("harm", ["cut rows", "cut sidecar", "flipped sidecar", "no sidecar"])
def test_the_lost_part_of_a_damaged_file_is_a_gap_in_a_range_of_any_width(tmp_path, number, harm):
    folder = Folder(tmp_path)
    paths, t_ns = write_three_files(folder)
    path = paths[number] if harm == "cut rows" else sidecar_path(paths[number])
    content = bytearray(path.read_bytes())
    content[-len(content) // 3] ^= 0xFF * (harm == "flipped sidecar")
    path.write_bytes(content[: -len(content) // 3] if harm.startswith("cut") else content)
    if harm == "no sidecar":
        path.unlink()
        os.utime(paths[number], ns=(0, int(t_ns[5000 * number + 4999])))
    wide = folder.zoom(points=20_000)
    assert (len(wide.v) < 15_000, wide.exact, len(wide.gaps_ns)) == (True, False, 1)
    lost = 5000 * number + 4800
    narrow = folder.zoom("rig:x", t_ns[lost], t_ns[lost + 10])
    assert (len(narrow.v), narrow.exact, len(narrow.gaps_ns)) == (0, False, 1)


def test_a_file_that_was_still_being_copied_is_read_whole_once_it_is_there(tmp_path):
    folder = Folder(tmp_path)
    paths, t_ns = write_three_files(folder)
    content = sidecar_path(paths[2]).read_bytes()
    sidecar_path(paths[2]).write_bytes(content[: -len(content) // 3])
    assert not folder.zoom(points=20_000).exact
    sidecar_path(paths[2]).write_bytes(content)
    assert folder.zoom("rig:x", t_ns[-100], t_ns[-1]).v.tolist() == list(range(14_900, 15_000))


def test_overlapping_runs_give_each_sample_once_and_the_time_between_runs_is_a_gap(tmp_path):
    folder = Folder(tmp_path)
    for run, first in enumerate([0, 3, 20]):
        write_recording(folder.path(run), [ramp(first, 5)], run=run)
    trace, expected = folder.zoom(points=10_000), [*range(4000), *range(10_000, 12_500)]
    assert (trace.v.tolist(), trace.gaps_ns.tolist()) == (expected, [trace.t_ns[3999:4001].tolist()])
    assert [value for page in folder.pages() for value in page.values] == expected


def test_a_run_that_took_over_from_another_follows_it_with_no_gap(tmp_path):
    folder, handover = Folder(tmp_path), Checkpoint(1, 1, 2500, 0)
    with RecordingWriter(folder.path(0), ONE, Origin(run=1, checkpoint=Checkpoint(1, 0, 0, 0))) as writer:
        writer.write(ramp(0, 5), handover)
    write_recording(folder.path(1), [ramp(5, 5)], run=2, checkpoint=handover)
    trace = folder.zoom(points=5000)
    assert (trace.v.tolist(), trace.exact, len(trace.gaps_ns)) == (list(range(5000)), True, 0)


@pytest.mark.parametrize("loss", ["dropped rows", "deleted file"])
def test_rows_that_were_received_but_are_not_on_disk_make_a_trace_inexact(tmp_path, loss):
    folder, is_dropped = Folder(tmp_path), loss == "dropped rows"
    gaps = make_gap(Cause.BUS, T0_NS, T0_NS, rows=500) if is_dropped else NO_GAPS
    for number, first, rows_before in [(0, 0, 0), (1, 2, 500 if is_dropped else 1000)]:
        batch, checkpoint = ramp(first, 1, gaps if number else NO_GAPS), Checkpoint(1, 0, 500 * first, 0)
        write_recording(folder.path(number), [batch], before=RunTotals(rows_before), checkpoint=checkpoint)
    trace = folder.zoom()
    assert (len(trace.v), trace.exact, trace.gaps_ns.tolist()) == (
        1000,
        False,
        [trace.t_ns[499:501].tolist()],
    )


def test_measurements_use_the_sources_own_intervals_where_its_clock_was_slewed(tmp_path):
    folder, batches = Folder(tmp_path), [ramp(0, 10), ramp(10, 10, stretch=1.1)]
    for batch in batches:
        batch.blocks[0].values[:] = batch.blocks[0].values // 50 % 2
    write_recording(folder.path(0), batches)
    t_ns = read_recording(folder.path(0)).times_ns("x")
    for first, hz in [(0, 5000), (5000, 5500)]:
        pages = folder.pages("rig:x", t_ns[first], t_ns[first + 4999])
        assert measure(pages.__iter__).frequency_hz == pytest.approx(hz, rel=1e-4)


def test_the_index_of_a_file_that_nobody_lists_any_more_is_freed(tmp_path):
    batch = random_batch(Layout((Signal("x"),)), 100)
    cache, file = IndexCache(), IndexedFile(write_recording(tmp_path / "a.bin", [batch]))
    assert cache.readers({"a": [file]}, ["a:x"], 0, 1 << 62)[0].coverage()
    file = weakref.ref(file)
    gc.collect()
    assert file() is None


def test_a_file_that_is_closed_during_a_read_has_lost_nothing(tmp_path):
    layout = Layout((Signal("x"),))
    with RecordingWriter(tmp_path / "a.bin", layout, Origin(source="a")) as writer:
        writer.write(random_batch(layout, 100))
        file = IndexedFile(writer.path)
        sections = file.sections()
        writer.write(random_batch(layout, 100, first_packet=100))
    file.refresh()
    assert file.lost_range(sections) is None
