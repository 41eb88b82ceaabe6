"""Runs that are stopped or replaced while their receiver, or the recorder, is out of reach."""

import time

import pytest
from msgspec.structs import replace
from recorded import SteppedRecorder
from test_overlapping_runs import batch, change, recorded, rows, start, stop

from streamhub.actors.registry.rules import apply_change
from streamhub.bus.messages.recorder import StartRecording, StopRecording
from streamhub.bus.messages.samples import Position
from streamhub.bus.sources import DerivedSource


def deliver(recorder, made, after):
    recorder.actor.on_batch("rig", made, after, recorder.now)


@pytest.mark.parametrize("knows_end", [False, True])
def test_a_run_gets_its_last_rows_when_the_receiver_is_back(tmp_path, knows_end):
    with SteppedRecorder(tmp_path) as recorder:
        run = start(recorder, "cut")
        recorder.send(batch(0))
        after = recorder.publish(last := batch(1))
        recorder.cut_off = set() if knows_end else {"rig"}
        status = change(recorder, StopRecording(run=run), run)
        assert (status.recording, status.sources["rig"].awaited) == (False, True)
        assert "the last rows of rig are out of reach" in status.problem
        assert recorded(tmp_path) == {"cut": (rows(0, 10), [])}
        after_late = recorder.publish(late := batch(2))
        recorder.step(600)
        recorder.cut_off = set()
        deliver(recorder, last, after)
        deliver(recorder, late, after_late)
        progress = stop(recorder, run)
        assert (progress.awaited, progress.incomplete, progress.dropped_rows) == (False, None, 0)
        assert not recorder.link.followed
    assert recorded(tmp_path) == {"cut": (rows(0, 20), [])}


def test_a_run_that_waits_for_one_receiver_takes_no_more_from_another(tmp_path):
    with SteppedRecorder(tmp_path, sources=("rig", "far")) as recorder:
        run = start(recorder, "cut")
        recorder.send(batch(0))
        recorder.cut_off = {"far"}
        assert not stop(recorder, run).awaited
        assert list(recorder.link.followed) == ["far"]


@pytest.mark.parametrize("sends", [False, True])
def test_a_receiver_that_comes_back_restarted_leaves_the_run_incomplete(tmp_path, sends):
    with SteppedRecorder(tmp_path) as recorder:
        run = start(recorder, "cut")
        recorder.send(batch(0))
        recorder.cut_off = {"rig"}
        assert stop(recorder, run).awaited
        recorder.cut_off, recorder.heads["rig"] = set(), Position(2, 0, 0, 0)
        if sends:
            recorder.send(batch(5))
        progress = stop(recorder, run)
    assert not progress.awaited
    assert "receiver restarted" in progress.incomplete


@pytest.mark.parametrize("is_recorder_cut_off", [False, True])
def test_a_silent_tool_is_awaited_only_if_the_recorder_is_cut_off(tmp_path, is_recorder_cut_off):
    with SteppedRecorder(tmp_path) as recorder:
        recorder.adopt(replace(recorder.plan, sources=(DerivedSource(id="rig"),)))
        run = start(recorder, "cut")
        recorder.send(batch(0))
        recorder.cut_off = {"rig"}
        recorder.link.connected_at = float("inf") if is_recorder_cut_off else 0
        assert stop(recorder, run).awaited == is_recorder_cut_off


def test_rows_that_a_replaced_run_did_not_get_go_to_the_next(tmp_path):
    with SteppedRecorder(tmp_path) as recorder:
        recorder.start(label="first")
        recorder.send(batch(0))
        after = recorder.publish(last := batch(1))
        recorder.start(label="second")
        deliver(recorder, last, after)
        recorder.stop()
    assert recorded(tmp_path) == {"first": (rows(0, 10), []), "second": (rows(10, 20), [])}


@pytest.mark.parametrize(("paused_s", "last_row"), [(60, 10), (0, 20)])
def test_only_a_recorder_that_was_paused_ends_a_run_by_the_time_of_its_stop(tmp_path, paused_s, last_row):
    """Otherwise an old stop time means that the registry's clock is behind."""
    stopped_ns = time.time_ns() - 60 * 10**9
    with SteppedRecorder(tmp_path) as recorder:
        recorder.adopt(apply_change(recorder.plan, StartRecording(label="run"), stopped_ns - 10**9))
        recorder.settle()
        recorder.step(paused_s)
        recorder.adopt(apply_change(recorder.plan, StopRecording(), stopped_ns))
        recorder.send(batch(0, stopped_ns - 1))
        recorder.send(batch(1, stopped_ns + 10**9))
        recorder.settle()
    assert recorded(tmp_path) == {"run": (rows(0, last_row), [])}
