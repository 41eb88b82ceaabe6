import errno
import os
import threading
import time
from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace
from recorded import SteppedRecorder, plain_rows, random_batch

from streamhub.actors.recorder import disk
from streamhub.actors.registry.rules import apply_change
from streamhub.bus.errors import Refused
from streamhub.bus.messages.files import ReadFile
from streamhub.bus.messages.recorder import (
    AwaitRecorder,
    CheckRecorder,
    ListRuns,
    StartRecording,
    StopRecording,
)
from streamhub.bus.settings import MB
from streamhub.formats.recording.filewriter import header_bytes
from streamhub.formats.recording.reader import read_recording
from streamhub.formats.recording.sidecar import sidecar_path
from streamhub.signals.batch import Batch, Cause, concat_batches, make_gap
from streamhub.signals.layout import Layout, Signal

LAYOUT = Layout((Signal("n", "uint64"), Signal("x", "int16"), Signal("wave", "uint8", (6,))), accumulate=True)
ROW_BYTES = 16
SMALL_FILES = {"max_file_mb": (header_bytes(3) + 25 * ROW_BYTES) / MB}


def batches(count, packets=10):
    return [random_batch(LAYOUT, packets, first_packet=i * packets, rows=2) for i in range(count)]


def arriving(batch, arrivals_ns):
    packets = batch.packets.copy()
    packets["arrival_ns"] = arrivals_ns
    return Batch(batch.layout, packets, batch.blocks, batch.gaps)


def files(directory, source="rig"):
    return sorted(directory.glob(f"{source}_2*.bin"))


def rows_on_disk(directory):
    return b"".join(path.read_bytes()[header_bytes(3) :] for path in files(directory))


def ask(recorder, request):
    return recorder.actor.on_request(request, recorder.now).result(30)


def test_it_follows_nothing_until_a_run_and_nothing_after(tmp_path):
    with SteppedRecorder(tmp_path) as recorder:
        assert (recorder.link.followed, recorder.actor.tick(recorder.now)) == ({}, np.inf)
        assert recorder.start(label="shot", by="ana").recording
        assert recorder.link.followed == {"rig": recorder.plan.recording.since_ns}
        for batch in batches(3):
            recorder.send(batch)
        status = recorder.stop()
        assert (recorder.link.followed, recorder.actor.tick(recorder.now + 9)) == ({}, np.inf)
    (path,) = files(tmp_path)
    assert (status.recording, status.label) == (False, "shot")
    assert (status.sources["rig"].file, status.sources["rig"].bytes) == (str(path), path.stat().st_size)
    assert rows_on_disk(tmp_path) == plain_rows(concat_batches(batches(3)))


def test_a_run_begins_with_the_first_packet_that_arrived_after_its_start(tmp_path):
    with SteppedRecorder(tmp_path) as recorder:
        recorder.start()
        (batch,) = batches(1)
        recorder.send(arriving(batch, recorder.plan.recording.since_ns + np.arange(-3, 7)))
        recorder.stop()
    assert rows_on_disk(tmp_path) == plain_rows(batch.cut(3, 10))


def test_a_stop_waits_for_the_rows_that_the_receiver_has(tmp_path):
    first, last = batches(2)
    with SteppedRecorder(tmp_path) as recorder:
        recorder.start()
        recorder.send(first)
        after = recorder.publish(last)
        recorder.adopt(apply_change(recorder.plan, StopRecording(), time.time_ns()))
        reply = recorder.actor.on_request(AwaitRecorder(), recorder.now)
        for _ in range(3):
            recorder.step(0.2)
        assert recorder.status.recording
        assert not reply.done()
        recorder.actor.on_batch("rig", last, after, recorder.now)
        recorder.until(reply.done)
    assert reply.result().sources["rig"].rows == 40


def test_rows_that_a_receiver_never_hands_over_are_counted_and_noted(tmp_path):
    first, last = batches(2)
    with SteppedRecorder(tmp_path) as recorder:
        recorder.start()
        recorder.send(first)
        recorder.publish(last)
        progress = recorder.give_up().sources["rig"]
    assert (progress.rows, progress.dropped_rows) == (20, 20)
    assert [(gap.row, gap.rows, gap.cause) for gap in read_recording(tmp_path).gaps] == [(20, 20, Cause.BUS)]


def test_only_rows_that_were_received_count_as_dropped(tmp_path):
    with SteppedRecorder(tmp_path) as recorder:
        recorder.start()
        for index, cause in enumerate([Cause.LOST, Cause.BUS]):
            gap = make_gap(cause, 1, 2, packet=3, rows=7)
            recorder.send(random_batch(LAYOUT, 5, first_packet=10 * index, gaps=gap))
        assert recorder.stop().sources["rig"].dropped_rows == 7
    assert [(gap.row, gap.cause) for gap in read_recording(tmp_path).gaps] == [
        (3, Cause.LOST),
        (8, Cause.BUS),
    ]


def test_rotation_keeps_files_under_the_cap_in_name_order(tmp_path):
    with SteppedRecorder(tmp_path, **SMALL_FILES) as recorder:
        recorder.start()
        for batch in batches(20):
            recorder.send(batch)
        progress = recorder.stop().sources["rig"]
    sizes = [path.stat().st_size for path in files(tmp_path)]
    assert sizes[:-1] == [header_bytes(3) + 24 * ROW_BYTES] * 16
    assert (progress.rows, progress.bytes, progress.file) == (400, sum(sizes), str(files(tmp_path)[-1]))
    assert rows_on_disk(tmp_path) == plain_rows(concat_batches(batches(20)))


def test_a_packet_larger_than_a_file_gets_a_file_of_its_own(tmp_path):
    with SteppedRecorder(tmp_path, max_file_mb=1e-6) as recorder:
        recorder.start()
        recorder.send(batches(1, packets=3)[0])
        recorder.stop()
    assert [len(read_recording(path)) for path in files(tmp_path)] == [2, 2, 2]


def test_pruning_takes_only_that_sources_oldest_recordings(tmp_path):
    (tmp_path / "a_notes.bin").touch()
    with SteppedRecorder(tmp_path, ("a", "a_b"), keep_files=2, **SMALL_FILES) as recorder:
        recorder.start()
        recorder.send(batches(1)[0], "a_b")
        for batch in batches(6):
            recorder.send(batch, "a")
        recorder.stop()
    assert (len(files(tmp_path, "a")), len(files(tmp_path, "a_b")), len(list(tmp_path.iterdir()))) == (
        2,
        1,
        7,
    )
    assert read_recording(files(tmp_path, "a"))["n"][-1] == batches(6)[-1].blocks[0].values[0, -1]


def test_a_subset_leaves_out_other_signals_and_sources_and_names_what_is_not_sent(tmp_path):
    (batch,) = batches(1)
    with SteppedRecorder(tmp_path, ("rig", "other"), signals=("other:n",)) as recorder:
        recorder.start(signals=("rig:wave[2]", "rig:n", "rig:gone", "nobody:x"))
        assert list(recorder.link.followed) == ["rig"]
        recorder.send(batch)
        assert recorder.stop().problem.endswith(": rig:gone, nobody:x")
        assert list(recorder.start().sources) == ["other"]
    assert files(tmp_path)[0].read_bytes()[header_bytes(2) :] == plain_rows(batch, {"n", "wave"})


def test_a_new_layout_begins_a_new_file(tmp_path):
    with SteppedRecorder(tmp_path) as recorder:
        recorder.start()
        for layout in (LAYOUT, Layout((Signal("y"),)), LAYOUT):
            recorder.send(random_batch(layout, 2))
        recorder.stop()
    assert [len(segment.signals) for segment in read_recording(tmp_path).segments()] == [3, 1, 3]


def test_a_source_that_is_removed_and_added_again_goes_on_in_a_new_file(tmp_path):
    first, second = batches(2)
    with SteppedRecorder(tmp_path, ("..",)) as recorder:
        recorder.start()
        recorder.send(first, "..")
        recorder.actor.on_plan(recorder.plan, frozenset(), recorder.now)
        assert recorder.link.followed == {}
        recorder.adopt(recorder.plan)
        recorder.settle()
        recorder.send(second, "..")
        assert recorder.stop().sources[".."].rows == 40
    assert len(read_recording(tmp_path).files) == 2


def interrupted(directory, sent, **settings):
    """Record, and end as a killed recorder would. Returns the plan and each batch's position."""
    with SteppedRecorder(directory, **settings) as recorder:
        recorder.start()
        positions = []
        for batch in sent:
            recorder.send(batch)
            recorder.step(0.1)
            positions.append(recorder.heads["rig"])
    return recorder.plan, positions


@pytest.mark.parametrize("cut_bytes", [0, 1, 16, 33, 100, 191, 192, 193, 200, 310])
def test_a_restart_after_a_write_cut_anywhere_loses_no_row_and_repeats_none(tmp_path, cut_bytes):
    sent = batches(4)
    plan, positions = interrupted(tmp_path, sent[:3], **SMALL_FILES)
    newest = files(tmp_path)[-1]
    os.truncate(newest, newest.stat().st_size - cut_bytes)
    with SteppedRecorder(tmp_path, plan=plan, **SMALL_FILES) as recorder:
        recorder.settle()
        for batch, after in list(zip(sent, positions, strict=False))[recorder.link.followed["rig"].seq :]:
            recorder.actor.on_batch("rig", batch, after, recorder.now)
        recorder.heads["rig"] = positions[-1]
        recorder.send(sent[3])
        progress = recorder.stop().sources["rig"]
    assert rows_on_disk(tmp_path) == plain_rows(concat_batches(sent))
    assert (progress.rows, progress.bytes) == (80, sum(path.stat().st_size for path in files(tmp_path)))
    assert np.array_equal(read_recording(tmp_path).times_ns(), concat_batches(sent).blocks[0].axis.times())


def test_a_start_keeps_emptied_files_so_that_their_loss_still_shows(tmp_path):
    interrupted(tmp_path, batches(1))
    paths = [*tmp_path.glob("*.bin"), *tmp_path.glob("*.sidecar")]
    for path in paths:
        os.truncate(path, 0)
    with SteppedRecorder(tmp_path):
        pass
    assert [path.exists() for path in paths] == [True, True]


def test_a_start_cuts_files_back_to_whole_rows_but_not_those_being_written(tmp_path):
    interrupted(tmp_path, batches(1))
    with SteppedRecorder(tmp_path, ("live",)) as writing:
        writing.start()
        writing.send(batches(1)[0], "live")
        writing.until(lambda: writing.status.sources["live"].rows)
        for path in tmp_path.glob("*.bin"):
            os.truncate(path, path.stat().st_size - 5)
        with SteppedRecorder(tmp_path):
            pass
        assert [
            read_recording(path).files[0].partial_row_bytes for path in sorted(tmp_path.glob("*.bin"))
        ] == [
            11,
            0,
        ]


def test_a_run_that_was_stopped_while_the_recorder_was_down_is_completed(tmp_path):
    first, second = batches(2)
    plan, (position,) = interrupted(tmp_path, [first])
    plan = apply_change(plan, StopRecording(), time.time_ns())
    with SteppedRecorder(tmp_path, plan=plan) as recorder:
        recorder.heads["rig"] = position
        recorder.link.run_until(lambda: recorder.link.followed)
        recorder.send(arriving(second, plan.recording.stopped_ns + np.arange(-3, 7)))
        assert not recorder.settle().recording
    assert rows_on_disk(tmp_path) == plain_rows(first) + plain_rows(second.cut(0, 4))
    with SteppedRecorder(tmp_path, plan=plan) as recorder:
        assert recorder.settle().sources["rig"].rows == 28
        assert recorder.link.followed == {}


def test_a_start_during_a_run_completes_it_and_begins_another(tmp_path):
    with SteppedRecorder(tmp_path) as recorder:
        for label, batch in zip("ab", batches(2), strict=True):
            assert recorder.start(label=label).sources["rig"].rows == 0
            recorder.send(batch)
        recorder.stop()
        runs = ask(recorder, ListRuns()).runs
    assert [(run.label, len(run.files)) for run in runs] == [("b", 2), ("a", 2)]


def test_a_run_that_replaces_another_begins_at_the_row_where_that_ends(tmp_path):
    sent = batches(3)
    with SteppedRecorder(tmp_path) as recorder:
        recorder.start(label="a")
        recorder.adopt(apply_change(recorder.plan, StartRecording(label="overtaken"), time.time_ns()))
        recorder.send(sent[0])  # the first run is still settling
        for label, batch in zip("bc", sent[1:], strict=True):
            recorder.start(label=label)
            recorder.send(batch)
        recorder.start(signals=("rig:x",))
    assert rows_on_disk(tmp_path) == plain_rows(concat_batches(sent))
    assert [read_recording(path).files[0].origin.label for path in files(tmp_path)] == ["a", "b", "c"]


def test_a_run_that_was_replaced_while_the_recorder_was_down_loses_no_row(tmp_path):
    with SteppedRecorder(tmp_path) as first:
        first.start(label="a")
        first.send(batches(1)[0])
    with SteppedRecorder(
        tmp_path, plan=apply_change(first.plan, StartRecording(label="b"), time.time_ns())
    ) as second:
        second.settle()
        assert second.link.followed == first.heads


def test_a_stalled_disk_makes_it_refuse_batches_yet_answer(tmp_path, monkeypatch):
    flowing, pwrite = threading.Event(), os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda *args: flowing.wait() and pwrite(*args))
    with SteppedRecorder(tmp_path, staging_mb=0.01) as recorder:
        recorder.start()
        sent = iter(batches(30))
        while recorder.actor.accepts_batches:
            recorder.send(next(sent))
            recorder.step(0.1)
        status = recorder.status
        flowing.set()
        assert (status.recording, status.sources["rig"].rows) == (True, 0)
        for batch in sent:
            recorder.send(batch)
        recorder.stop()
    assert rows_on_disk(tmp_path) == plain_rows(concat_batches(batches(30)))


def test_files_are_synced_at_the_interval_and_a_slow_sync_holds_no_write(tmp_path, monkeypatch):
    entered, leave = threading.Event(), threading.Event()
    monkeypatch.setattr(os, "fdatasync", lambda _: entered.set() or leave.wait())
    with SteppedRecorder(tmp_path, flush_interval_s=1000) as recorder:
        try:
            recorder.start()
            recorder.send(batches(1)[0])
            recorder.until(lambda: recorder.status.sources["rig"].rows == 20)
            assert not entered.is_set()
            recorder.step(1000)
            assert entered.wait(30)
            recorder.send(batches(2)[1])
            recorder.until(lambda: recorder.status.sources["rig"].rows == 40)
        finally:
            leave.set()


def test_a_run_whose_stop_was_never_saved_goes_on_after_the_rows_that_it_counted(tmp_path):
    first, second = batches(2)
    with SteppedRecorder(tmp_path) as recorder:
        recorder.start()
        saved = recorder.plan
        recorder.send(first)
        recorder.publish(second)  # it never arrives, and ends the run as a gap
        assert recorder.give_up().sources["rig"].dropped_rows == 20
    with SteppedRecorder(tmp_path, plan=saved) as again:
        again.settle()
        assert (again.link.followed["rig"].stream, again.link.followed["rig"].row) == (1, 40)


def test_a_full_disk_stops_the_run_and_accounts_for_every_row(tmp_path, monkeypatch):
    pwrite = os.pwrite

    def filling(descriptor, data, offset):
        if os.fstat(descriptor).st_ino != files(tmp_path)[0].stat().st_ino:
            return pwrite(descriptor, data, offset)
        if offset >= 500:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return pwrite(descriptor, data[: 500 - offset], offset)

    first, *rest = batches(3)
    with SteppedRecorder(tmp_path) as recorder:
        recorder.start()
        recorder.send(first)
        recorder.until(lambda: recorder.status.sources["rig"].rows)
        monkeypatch.setattr(os, "pwrite", filling)
        for batch in rest:
            recorder.send(batch)
        recorder.until(lambda: not recorder.plan.recording.on)
        status = recorder.status
    assert not status.recording
    assert "No space left" in status.problem
    assert (status.sources["rig"].rows, status.sources["rig"].dropped_rows) == (20, 40)
    assert rows_on_disk(tmp_path) == plain_rows(first)
    assert [(gap.row, gap.rows, gap.cause) for gap in read_recording(tmp_path).gaps] == [(20, 40, Cause.DISK)]


def test_too_little_free_space_refuses_a_start_and_stops_a_run(tmp_path):
    with SteppedRecorder(tmp_path, min_free_mb=1e12) as recorder:
        with pytest.raises(Refused, match="MinDiskFreeMB"):
            ask(recorder, CheckRecorder())
        status = recorder.start()
    assert not status.recording
    assert "MinDiskFreeMB" in status.problem


def test_a_disabled_recorder_refuses_and_makes_no_directory(tmp_path):
    with SteppedRecorder(tmp_path / "none", enabled=False) as recorder:
        with pytest.raises(Refused, match="Enabled"):
            ask(recorder, CheckRecorder())
        assert not recorder.start().recording
    assert not (tmp_path / "none").exists()


def test_auto_start_takes_what_is_retained_but_respects_a_stop_since_the_launch(tmp_path):
    with SteppedRecorder(tmp_path, auto_start=True) as recorder:
        recorder.until(lambda: recorder.link.followed)
        assert recorder.link.followed == {"rig": 0}
        recorder.stop()
    with SteppedRecorder(tmp_path, plan=recorder.plan, auto_start=True) as restarted:
        assert not restarted.settle().recording
    yesterday = replace(recorder.plan.recording, stopped_ns=time.time_ns() - 86_400 * 10**9)
    with SteppedRecorder(
        tmp_path, plan=replace(recorder.plan, recording=yesterday), auto_start=True
    ) as launched:
        launched.until(lambda: launched.status.recording)


def test_only_recordings_can_be_downloaded(tmp_path):
    interrupted(tmp_path, batches(1))
    (tmp_path / "private.bin").touch()
    (path,) = files(tmp_path)
    with SteppedRecorder(tmp_path) as recorder:
        for served in (path, sidecar_path(path)):
            assert ask(recorder, ReadFile(served.name)).data.tobytes() == served.read_bytes()
        for name in ("private.bin", f"../{tmp_path.name}/{path.name}", str(path)):
            with pytest.raises(Refused):
                ask(recorder, ReadFile(name))


def test_a_disk_that_cannot_keep_up_with_direct_writes_gets_the_page_cache():
    slow, fast = disk.DirectWritePolicy(), disk.DirectWritePolicy()
    for began, ended in pairwise(np.arange(100, 103, 0.01)):
        slow.note(MB, began, ended)
        fast.note(MB, began, began + 0.001)
    assert (slow.direct(103), slow.direct(120), fast.direct(103)) == (False, True, True)
