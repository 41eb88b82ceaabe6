"""Several runs at once in a stepped recorder, and reading and listing what they leave on disk."""

import errno
import os
import stat
import time

import numpy as np
from recorded import CYCLE_NS, T0_NS, SteppedRecorder, random_batch, write_recording

from streamhub.actors.registry.rules import apply_change
from streamhub.bus.messages.recorder import AwaitRecorder, ListRuns, StartRecording, StopRecording
from streamhub.bus.messages.samples import Position
from streamhub.formats.recording.library import IndexCache, RecordingFolder
from streamhub.formats.recording.names import recording_name
from streamhub.formats.recording.reader import read_recordings
from streamhub.formats.recording.sidecar import Checkpoint, RunTotals
from streamhub.signals.batch import Cause, make_gap
from streamhub.signals.coverage import Detail
from streamhub.signals.layout import Layout, Signal
from streamhub.signals.range_reader import FinestReader

LAYOUT = Layout((Signal("n", "uint64"), Signal("x", "int16")))


def batch(number, arrival_ns=None, **options):
    """Ten rows that arrive now."""
    made = random_batch(LAYOUT, 10, first_packet=10 * number, **options)
    made.packets["arrival_ns"] = arrival_ns or time.time_ns()
    return made


def change(recorder, request, run=None):
    recorder.adopt(apply_change(recorder.plan, request, time.time_ns()))
    reply = recorder.actor.on_request(AwaitRecorder(run), recorder.now)
    recorder.until(reply.done)
    return reply.result()


def start(recorder, label, **options):
    change(recorder, StartRecording(owned=True, label=label, **options))
    return recorder.plan.other_runs[-1].run


def stop(recorder, run):
    return change(recorder, StopRecording(run=run), run).sources["rig"]


def recorded(directory):
    """By label: the numbers of its rows, and its gaps."""
    return {
        each.files[0].origin.label: (
            ((each.times_ns() - T0_NS) // CYCLE_NS).tolist(),
            [(gap.row, gap.rows, gap.cause) for gap in each.gaps],
        )
        for each in read_recordings([directory])
    }


def rows(first, stop):
    return list(range(first, stop))


def test_a_run_that_joins_a_late_reader_leaves_out_what_arrived_before_it(tmp_path):
    with SteppedRecorder(tmp_path) as recorder:
        outer = start(recorder, "outer")
        early = batch(0)
        after = recorder.publish(early)
        inner = start(recorder, "inner")
        recorder.actor.on_batch("rig", early, after, recorder.now)
        recorder.send(batch(1, arrival_ns=1))  # the receiver's clock is far behind
        stop(recorder, inner)
        recorder.send(batch(2))
        stop(recorder, outer)
    assert recorded(tmp_path) == {"outer": (rows(0, 30), []), "inner": (rows(10, 20), [])}


def test_a_run_whose_first_rows_went_by_reads_them_again_and_no_other_run_repeats_them(tmp_path):
    with SteppedRecorder(tmp_path) as recorder:
        start(recorder, "outer")
        recorder.send(batch(0))
        plan = apply_change(recorder.plan, StartRecording(owned=True, label="inner"), time.time_ns())
        recorder.send(missed := batch(1))
        recorder.adopt(plan)
        recorder.settle()
        assert recorder.link.followed == {"rig": plan.other_runs[-1].since_ns}
        recorder.actor.on_batch("rig", missed, recorder.heads["rig"], recorder.now)
        recorder.send(batch(2))
        recorder.stop()
    assert recorded(tmp_path) == {"outer": (rows(0, 30), []), "inner": (rows(10, 30), [])}


def test_runs_resume_from_their_own_places_and_each_counts_only_its_own_loss(tmp_path):
    with SteppedRecorder(tmp_path) as recorder:
        behind, ahead = start(recorder, "behind"), start(recorder, "ahead")
        recorder.send(batch(0))
        recorder.step(0.1)
        recorder.send(batch(1))
    (path,) = [
        each.files[0].path for each in read_recordings([tmp_path]) if each.files[0].origin.run == behind
    ]
    os.truncate(path, path.stat().st_size - 100)
    with SteppedRecorder(tmp_path, plan=recorder.plan) as recorder:
        recorder.settle()
        assert recorder.link.followed["rig"].row == 10
        recorder.heads["rig"] = Position(1, 2, 20, 0)
        recorder.send(batch(2, gaps=make_gap(Cause.BUS, 1, 2, rows=10)))
        assert [stop(recorder, run).dropped_rows for run in (behind, ahead)] == [10, 0]
    assert recorded(tmp_path) == {
        "behind": (rows(0, 10) + rows(20, 30), [(10, 10, Cause.BUS)]),
        "ahead": (rows(0, 30), []),
    }


def test_a_run_whose_first_rows_were_not_retained_says_so_also_after_a_restart(tmp_path):
    with SteppedRecorder(tmp_path) as recorder:
        run = start(recorder, "late")
        recorder.send(batch(1, gaps=make_gap(Cause.BUS, 1, 2)))
    with SteppedRecorder(tmp_path, plan=recorder.plan) as restarted:
        restarted.heads = recorder.heads
        assert "first rows" in stop(restarted, run).incomplete


def test_pruning_spares_other_runs_that_go_on_and_a_run_that_prunes_itself_says_so(tmp_path):
    with SteppedRecorder(tmp_path, keep_files=2, max_file_mb=250 / 2**20) as recorder:
        narrow, wide = start(recorder, "narrow", signals=("rig:x",)), start(recorder, "wide")
        for number in range(8):
            recorder.send(batch(number))
        assert stop(recorder, narrow).incomplete is None
        assert "KeepFiles is 2" in stop(recorder, wide).incomplete
    assert recorded(tmp_path)["narrow"] == (rows(0, 80), [])


def test_recording_goes_on_where_a_directory_cannot_be_synced(tmp_path, monkeypatch):
    def sync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    monkeypatch.setattr(os, "fsync", sync)
    monkeypatch.setattr(os, "fdatasync", sync)
    with SteppedRecorder(tmp_path) as recorder:
        recorder.start()
        recorder.send(batch(0))
        assert recorder.stop().problem is None


def write(directory, run, first, stop, before=0, names=None):
    """Write the batches from `first` up to `stop` as a file of a run, which had `before` batches."""
    path = directory / recording_name("rig", T0_NS // 1000 + 100 * first + run)
    origin = {"run": run, "before": RunTotals(10 * before), "checkpoint": Checkpoint(1, first, 10 * first, 0)}
    write_recording(path, map(batch, range(first, stop)), names, **origin)


def test_a_read_over_overlapping_runs_has_each_sample_once_and_no_gap(tmp_path):
    write(tmp_path, 1, 0, 4)
    write(tmp_path, 2, 1, 2, names={"x"})
    write(tmp_path, 3, 2, 3)
    write(tmp_path, 1, 4, 6, before=4)
    write(tmp_path, 4, 5, 9)
    write(tmp_path, 1, 7, 8, before=7)  # the file before it is gone, but run 4 has those rows
    times_ns = (T0_NS + CYCLE_NS * np.arange(90)).tolist()
    files = RecordingFolder(tmp_path).files(time.time_ns())
    for key in ("rig:n", "rig:x"):
        reader = FinestReader(IndexCache().readers(files, [key], times_ns[0], times_ns[-1]))
        trace = reader.traces(1000, "minmax")[key]
        assert (trace.t_ns.tolist(), trace.gaps_ns.tolist(), trace.exact) == (times_ns, [], True)
        assert {stretch.detail for stretch in reader.coverage()[key]} == {Detail.RAW}
        assert sum(len(page.values) for page in reader.pages(key, times_ns[0], times_ns[-1])) == 90


def test_runs_are_listed_in_pages(tmp_path):
    for run in range(1, 6):
        write(tmp_path, run, run, run + 1)
    with SteppedRecorder(tmp_path) as recorder:
        pages = [recorder.actor.on_request(ListRuns(2, before), 0).result(30) for before in (None, 4, 2)]
    assert [([run.run for run in page.runs], page.more) for page in pages] == [
        ([5, 4], True),
        ([3, 2], True),
        ([1], False),
    ]
