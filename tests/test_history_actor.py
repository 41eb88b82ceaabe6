import math
import os
import shutil
import threading
import time

import numpy as np
import psutil
import pytest
from fakes import FakeLink
from history_rig import T0, Rig, S, batch_of, reference_file, scalars

from streamhub.actors.history import space
from streamhub.actors.history.actor import MAX_BUFFERED_BYTES
from streamhub.actors.history.schedule import WriteSchedule
from streamhub.bus.errors import Refused
from streamhub.bus.messages.base import Failure
from streamhub.bus.messages.captures import Captured, SourceCoverage, Window
from streamhub.bus.messages.history import Archived, HistoryState
from streamhub.bus.messages.members import Member, Roster
from streamhub.bus.messages.reads import Traces
from streamhub.bus.settings import MB, HistorySettings, RecorderSettings, Settings
from streamhub.signals.batch import Cause, empty_batch, make_gap
from streamhub.signals.coverage import Detail, Stretch
from streamhub.signals.layout import Layout, Signal
from streamhub.signals.trace import Trace

X = scalars("x")
MS = S // 1000


def spiky(count, at):
    values = np.sin(np.arange(count) / 50)
    values[at : at + 2] = 7, -7
    return values


def stored(trace):
    return [each for each in trace.coverage if each.detail != Detail.UNKNOWN]


def extremes(trace):
    return trace.v.min(), trace.v.max()


# Sizing


def test_a_file_is_sized_from_the_measured_rate_and_has_the_first_sample(tmp_path):
    with Rig(tmp_path) as rig:
        rig.stream(X, np.arange(2000), 1000, batch_s=0.1)
        assert rig.file().v.tolist() == list(range(2000))
        info = rig.link.states[HistoryState].signals["s:x"]
        assert (info.t0_ns, info.count, info.capacity, info.bucket) == (T0, 2000, 3_600_000, 1)
        trace = rig.zoom(t0_ns=T0 + 10 * MS, t1_ns=T0 + 12 * MS)
        assert (trace.v.tolist(), trace.exact) == ([10, 11, 12], True)
        assert trace.coverage == (Stretch(T0 + 10 * MS, T0 + 12 * MS, rounding_ns=120),)
        assert not rig.zoom(points=100).exact


def test_a_lone_sample_is_written_within_the_flush_interval(tmp_path):
    with Rig(tmp_path, flush_interval_s=1) as rig:
        rig.give(batch_of(X, [5], T0, 1))
        assert rig.zoom() is None
        for _ in range(4):
            rig.step(0.25)
        assert rig.file().v.tolist() == [5]


@pytest.mark.parametrize("batch_s", [0.05, 1])
def test_many_files_are_written_once_a_flush_interval_and_when_the_source_stops(batch_s):
    schedule, writes = WriteSchedule(5), []
    for tick in range(600):
        now = tick * 0.05
        if now < 21 and tick % round(batch_s / 0.05) == 0:
            schedule.on_batch(now)
        if now >= schedule.due_at and now < 21 + 3 * batch_s + 0.3:
            schedule.on_write(now, 2000, more=False)
            writes.append(now)
    assert len([at for at in writes if 1 < at < 21]) == 4
    assert writes[-1] > 21


def test_a_read_that_reaches_unwritten_samples_is_not_exact(tmp_path):
    with Rig(tmp_path) as rig:
        next_ns = rig.stream(X, np.arange(10), 10)
        rig.give(batch_of(X, [10], next_ns, 10))
        trace = rig.zoom()
        assert not trace.exact
        assert stored(trace)[-1].t1_ns < next_ns


def test_decimation_keeps_the_extremes_of_each_2n_samples(tmp_path):
    with Rig(tmp_path, decimation=10) as rig:
        rig.stream(X, spiky(3000, 1234), 1000, batch_s=0.03)
        file = rig.file()
        assert (file.count, file.capacity, file.decimation, file.exact) == (300, 360_000, 10, False)
        assert extremes(file) == (-7, 7)
        assert rig.state().signals["s:x"].bucket == 1


def test_spikes_side_by_side_keep_their_height_and_time_at_every_zoom(tmp_path):
    values = spiky(2_000_000, 1_234_567)
    values[[1_234_566, 1_234_569]] = np.nan, np.inf
    spike_ns = T0 + 1_234_567_000
    with Rig(tmp_path, mpts=0.5, span_s=2) as rig:
        rig.stream(X, values, 1e6, batch_s=0.1, rows=50)
        assert rig.state().signals["s:x"].bucket == 8
        assert (tmp_path / "s/x.shist.sum").exists()
        for before, after in [(S, S), (S, 2000), (500, S), (MS, MS), (500, 2000)]:
            for points in (2, 100, 2000):
                trace = rig.zoom(t0_ns=spike_ns - before, t1_ns=spike_ns + after, points=points)
                assert (extremes(trace), trace.exact) == ((-7, 7), False)
                assert len(trace.v) <= points
                assert abs(trace.t_ns[trace.v.argmax()] - spike_ns) <= 120


def test_a_spike_just_outside_a_wide_read_does_not_mask_the_one_inside(tmp_path):
    values = np.zeros(200_000)
    values[[1000, 1002, 150_010, 150_012]] = 9, 3, -3, -9
    with Rig(tmp_path) as rig:
        rig.stream(X, values, 1000, batch_s=50)
        assert extremes(rig.zoom(t0_ns=T0 + 1001 * MS, t1_ns=T0 + 150_011 * MS, points=20)) == (-3, 3)


def test_a_read_beside_an_envelope_s_outermost_points_is_empty_and_not_exact(tmp_path):
    with Rig(tmp_path, decimation=50) as rig:
        rig.stream(X, spiky(100, 50), 100)
    with Rig(tmp_path) as rig:
        for trace in rig.zoom(t1_ns=T0 + 100 * MS), rig.zoom(t0_ns=T0 + 900 * MS):
            assert (len(trace.v), trace.exact) == (0, False)


def test_values_are_stored_as_plots_see_them(tmp_path):
    layout = Layout((Signal("x", quant="uint8", range_min=-1, range_max=1),))
    with Rig(tmp_path) as rig:
        rig.stream(layout, [0, 255], 2)
        rig.stream(X, [np.nan, np.inf], 2, t0_ns=T0 + S)
        np.testing.assert_array_equal(rig.zoom().v, [-1, 1, np.nan, np.inf])


# Carrying over


def test_a_new_budget_carries_the_samples_over_and_knows_which_are_still_exact(tmp_path):
    with Rig(tmp_path, span_s=100) as rig:
        next_ns = rig.stream(X, spiky(90_000, 4321), 1000, batch_s=10)
        rig.replan(history_mpts=0.002)
        file = rig.file()
        assert (file.capacity, file.decimation, extremes(file)) == (2000, 100, (-7, 7))
        assert file.t1 - file.t0 > 89
        rig.replan(history_mpts=0)
        assert rig.file().v.tolist() == file.v.tolist()
        rig.stream(X, np.arange(1000), 1000, t0_ns=next_ns)
    with Rig(tmp_path, span_s=100) as rig:
        assert (rig.file().capacity, rig.file().decimation, rig.file().exact) == (100_000, 1, False)
        assert not rig.zoom(t1_ns=T0 + S).exact
        assert rig.zoom(t0_ns=next_ns).exact


def test_a_new_budget_also_shrinks_the_files_of_a_source_that_is_gone(tmp_path):
    with Rig(tmp_path) as rig:
        rig.stream(X, spiky(50_000, 99), 1000, batch_s=10)
    with Rig(tmp_path, sources=()) as rig:
        assert rig.link.states[Archived].keys == ("s:x",)
        rig.replan(history_mpts=0.01)
        assert (rig.file().capacity, extremes(rig.zoom())) == (10_000, (-7, 7))
        assert not rig.zoom(t1_ns=T0 + 50 * MS).exact


def test_a_rate_resizes_only_when_it_is_off_by_more_than_two(tmp_path):
    with Rig(tmp_path, span_s=20) as rig:
        next_ns = rig.stream(X, np.arange(500), 100)
        next_ns = rig.stream(X, np.arange(500, 1400), 180, t0_ns=next_ns)
        assert rig.file().capacity == 2000
        rig.stream(X, np.arange(1400, 11_400), 5000, t0_ns=next_ns)
        assert rig.file().capacity > 90_000
        assert rig.file().v.tolist() == list(range(11_400))


def test_window_sec_follows_the_active_window_and_leaves_an_exact_file_alone(tmp_path):
    with Rig(tmp_path, span_s=5, follow_window=True) as rig:
        next_ns = rig.stream(X, np.arange(1000), 1000)
        assert rig.file().capacity == 12_500
        rig.replan(live_window_s=60)
        next_ns = rig.stream(X, np.arange(1000, 2000), 1000, t0_ns=next_ns)
        assert rig.file().capacity == 75_000
        rig.replan(live_window_s=1)
        rig.stream(X, np.arange(2000, 3000), 1000, t0_ns=next_ns)
        assert (rig.file().capacity, rig.file().count) == (75_000, 3000)


# The trend and gaps


def test_the_trend_keeps_a_glitch_that_the_archive_has_wrapped_over(tmp_path):
    with Rig(tmp_path, span_s=20) as rig:
        rig.stream(X, spiky(30_000, 555), 100, batch_s=10)
        assert rig.file().t0 == T0 / S + 280
        trace = rig.zoom(points=10_000)
        assert (extremes(trace), trace.exact) == ((-7, 7), False)
        trend, archive = stored(trace)
        assert (archive.t0_ns, archive.detail) == (trend.t1_ns + 1, Detail.RAW)
        assert 0.5 * S < trend.cell_ns < 2 * S
        assert rig.state().signals["s:x"].trend_t0_ns < T0 + S


def test_a_trend_cell_longer_than_the_archive_hides_no_glitch(tmp_path):
    with Rig(tmp_path, span_s=10, total_mb=0.1) as rig:
        rig.stream(X, spiky(6000, 555), 100, batch_s=5)
        assert (rig.file("s/x.trend").count, extremes(rig.zoom())) == (2, (-7, 7))


def test_without_a_trend_a_read_past_the_oldest_sample_is_not_exact(tmp_path):
    with Rig(tmp_path, span_s=10, trend_days=0) as rig:
        rig.stream(X, np.arange(3000), 100, batch_s=10)
        assert [path.name for path in tmp_path.glob("s/*")] == ["x.shist"]
        assert (len(rig.zoom().v), rig.zoom().exact) == (1000, False)


def test_pulses_shorter_than_a_bucket_keep_their_times_and_their_gaps(tmp_path):
    with Rig(tmp_path, mpts=0.1) as rig:
        for pulse in range(3):
            rig.give(batch_of(X, np.full(50, pulse), T0 + pulse * 120 * S, 1000, after_gap=True))
        rig.settle()
        trace = rig.zoom()
        assert {(round((t - T0) / S), v) for t, v in zip(trace.t_ns, trace.v, strict=True)} == {
            (0, 0),
            (120, 1),
            (240, 2),
        }
        assert np.rint((trace.gaps_ns - T0) / MS).tolist() == [[49, 120_000], [120_049, 240_000]]


def test_a_gap_that_comes_alone_ends_at_the_next_sample(tmp_path):
    with Rig(tmp_path) as rig:
        rig.stream(X, [1, 2], 2)
        rig.give(empty_batch(X, make_gap(Cause.LOST, T0, T0 + S)))
        rig.stream(X, [3, 4], 2, t0_ns=T0 + 5 * S)
        assert rig.zoom().gaps_ns.tolist() == [[T0 + S // 2, T0 + 5 * S]]


def test_more_gaps_than_their_file_holds_are_joined_and_none_is_hidden(tmp_path):
    with Rig(tmp_path, total_mb=0.1) as rig:
        for second in range(400):
            rig.give(batch_of(X, [0, 1], T0 + second * S, 2, after_gap=True))
            rig.step(0.01)
        rig.settle()
        gaps = rig.zoom().gaps_ns
        middles = T0 + np.arange(399) * S + 3 * S // 4
        assert len(gaps) < 399
        assert ((gaps[:, :1] < middles) & (middles < gaps[:, 1:])).any(axis=0).all()


# Restarts and trouble


def test_a_restart_takes_from_the_retained_batches_only_what_is_new_though_times_repeat(tmp_path):
    batches = [batch_of(X, np.arange(n, n + 50), T0 + n * 20, 5e7) for n in range(0, 200, 50)]
    for retained in (batches[:2], batches[1:]):
        with Rig(tmp_path, span_s=0.001, stream_ns=T0) as rig:
            assert rig.link.followed == {"s": 0}
            for batch in retained:
                rig.give(batch)
            rig.settle()
            assert rig.state().problem is None
    assert rig.file().v.tolist() == list(range(200))
    assert not len(rig.file().gaps)


def test_the_time_that_the_hub_was_down_is_a_gap(tmp_path):
    for t0_ns in (T0, T0 + 60 * S):
        with Rig(tmp_path) as rig:
            rig.stream(X, [1, 2], 1, t0_ns=t0_ns)
    assert (rig.file().gaps - T0 / S).tolist() == [[1, 60]]


def test_samples_from_before_the_newest_are_left_out_and_reported(tmp_path):
    with Rig(tmp_path) as rig:
        rig.stream(X, np.arange(10), 10)
        rig.give(batch_of(X, np.arange(10, 20), T0 + 450 * MS, 10))
        rig.step(1)
        assert rig.file().v.tolist() == [*range(10), *range(15, 20)]
        assert "older than its history" in rig.state().problem


@pytest.mark.parametrize("clock_set_back_s", [0, 30])
def test_after_a_hub_restart_older_samples_are_reported_for_as_long_as_they_come(tmp_path, clock_set_back_s):
    with Rig(tmp_path) as rig:
        rig.stream(X, np.arange(10), 1)
    os.utime(tmp_path / "s/x.shist", (0, time.time() + clock_set_back_s))
    with Rig(tmp_path) as rig:
        for second, late in [(2, True), (4, True), (10, False)]:
            rig.stream(X, [1, 2], 1, t0_ns=T0 + second * S)
            assert ("older than its history" in (rig.state().problem or "")) == late


@pytest.mark.parametrize("after_gap", [False, True])
def test_a_new_layout_is_a_gap_only_where_samples_are_missing(tmp_path, after_gap):
    with Rig(tmp_path) as rig:
        t_ns = rig.stream(scalars("x", "y"), np.ones((2, 2)), 1)
        t_ns = rig.stream(scalars("x", type_="int16"), [2, 2], 1, t0_ns=t_ns, after_gap=after_gap)
        rig.stream(scalars("y", "x"), np.ones((2, 2)), 1, t0_ns=t_ns)
    assert (rig.file().gaps - T0 / S).tolist() == [[1, 2]] * after_gap
    assert (rig.file("s/y.shist").gaps - T0 / S).tolist() == [[1, 4]]


def test_a_sample_at_the_time_of_the_last_one_is_kept_after_a_break(tmp_path):
    with Rig(tmp_path) as rig:
        rig.stream(X, [1, 2], 1)
        rig.stream(scalars("x", "y"), [[3, 4], [0, 0]], 1, t0_ns=T0 + S, after_gap=True)
    assert rig.file().v.tolist() == [1, 2, 3, 4]


def test_an_element_of_an_archived_array_is_not_called_exact(tmp_path):
    with Rig(tmp_path) as rig:
        rig.stream(X, np.arange(10), 1)
        assert (rig.zoom("s:x[1]").exact, len(rig.zoom("s:x[1]").v)) == (False, 0)
        assert rig.zoom("s:x[1]", t1_ns=T0 - S).exact


def test_history_that_ends_in_the_future_is_set_aside_for_the_present(tmp_path):
    for t0_ns in (time.time_ns() + 86_400 * S, T0):
        with Rig(tmp_path) as rig:
            rig.stream(X, [1, 2], 1, t0_ns=t0_ns)
    assert rig.file().t0 == T0 / S
    assert rig.file("s/x.shist.aside1").count == 2


def test_a_reference_file_is_browsed_and_continued(tmp_path):
    slots = np.column_stack([T0 / S + np.roll(np.arange(40_000), 7), np.roll(spiky(40_000, 5), 7)])
    reference_file(tmp_path / "s/x.shist", slots, head=7, count=40_000, oldest=T0 / S, newest=T0 / S + 39_999)
    with Rig(tmp_path) as rig:
        assert extremes(rig.zoom(points=10)) == (-7, 7)
        rig.stream(X, [100, 101], 1, t0_ns=T0 + 40_000 * S)
        assert rig.file().count == 40_000
        assert extremes(rig.zoom(points=10)) == (-7, 101)


def test_damage_inside_a_file_leaves_the_rest_readable(tmp_path):
    slots = [[11, 1], [12, 2], [np.nan, 0], [3, 0], [15, 5]]
    reference_file(tmp_path / "s/x.shist", slots, head=0, count=5, oldest=11, newest=15)
    with Rig(tmp_path) as rig:
        trace = rig.zoom()
        assert (trace.v.tolist(), trace.exact, (trace.gaps_ns // S).tolist()) == (
            [1, 2, 5],
            False,
            [[12, 15]],
        )


def test_the_summary_of_a_file_that_was_replaced_is_not_believed(tmp_path):
    with Rig(tmp_path, trend_days=0) as rig:
        rig.stream(X, spiky(40_000, 20_000), 1000, batch_s=10)
    slots = np.column_stack([rig.file().t, np.full(40_000, 3)])
    reference_file(
        tmp_path / "s/x.shist", slots, head=0, count=40_000, oldest=slots[0, 0], newest=slots[-1, 0]
    )
    with Rig(tmp_path) as rig:
        assert extremes(rig.zoom(points=10)) == (3, 3)


@pytest.mark.parametrize("name", ["x.shist", "x.trend", "x.gaps", "x.notes", "x.cap"])
def test_an_unreadable_file_is_set_aside_and_never_overwritten(tmp_path, name):
    (tmp_path / "s").mkdir()
    for round_, junk in enumerate([b"junk", b"more junk"]):
        (tmp_path / "s" / name).write_bytes(junk)
        with Rig(tmp_path) as rig:
            rig.stream(X, [1, 2], 1, t0_ns=T0 + round_ * 9 * S)
            assert rig.zoom().v[-2:].tolist() == [1, 2]
    assert [path.read_bytes() for path in sorted(tmp_path.glob(f"s/{name}.aside*"))] == [
        b"junk",
        b"more junk",
    ]


def test_history_goes_on_after_its_directory_is_deleted(tmp_path):
    with Rig(tmp_path / "history") as rig:
        next_ns = rig.stream(X, [1, 2], 1)
        shutil.rmtree(rig.root)
        assert (len(rig.zoom().v), rig.zoom().exact) == (0, False)
        rig.stream(X, [3, 4, 5, 6], 1, t0_ns=next_ns)
        assert rig.zoom().v[-2:].tolist() == [5, 6]


def test_a_directory_that_cannot_be_made_stops_start_up(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Refused, match="cannot write to the history directory"):
        Rig(tmp_path / "file/history")


def test_a_full_disk_pauses_history_and_the_pause_is_a_gap(tmp_path, monkeypatch):
    with Rig(tmp_path, min_free_mb=1) as rig:
        rig.stream(X, [1, 2], 1)
        with monkeypatch.context() as patch:
            usage = shutil.disk_usage(tmp_path)
            patch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=0))
            rig.stream(X, [3, 4], 1, t0_ns=T0 + 2 * S)
        assert rig.link.states[HistoryState].paused
        rig.stream(X, [5, 6], 1, t0_ns=T0 + 4 * S)
        assert not rig.link.states[HistoryState].paused
        assert (rig.zoom().v.tolist(), rig.zoom().gaps_ns.tolist()) == ([1, 2, 5, 6], [[T0 + S, T0 + 4 * S]])


def test_history_pauses_well_before_the_recorder_would_stop(tmp_path):
    recorder = RecorderSettings(min_free_mb=shutil.disk_usage(tmp_path).free / MB * 0.75)
    for min_free_mb, paused in [(1, True), (0, False)]:
        history = HistorySettings(min_free_mb=min_free_mb)
        settings = Settings(data_dir=str(tmp_path), history=history, recorder=recorder)
        assert bool(space.lack_of_space(tmp_path, settings)) == paused


def test_a_stalled_disk_bounds_memory_and_loses_nothing_that_was_taken(tmp_path):
    with Rig(tmp_path, span_s=1000) as rig:
        next_ns = rig.stream(X, [0], 1)
        disk = threading.Event()
        rig.writer.submit(disk.wait)
        taken = 1
        try:
            while rig.actor.accepts_batches:
                rig.give(batch_of(X, np.zeros(100_000), next_ns, 10_000, rows=100))
                rig.now, next_ns, taken = rig.now + 1, next_ns + 10 * S, taken + 100_000
                rig.actor.tick(rig.now)
                assert taken * 16 < 1.1 * MAX_BUFFERED_BYTES
            assert rig.state().signals["s:x"].count == rig.zoom().v.size == 1
        finally:
            disk.set()
        rig.settle()
        assert (rig.actor.accepts_batches, rig.file().count) == (True, taken)
    shutil.rmtree(tmp_path / "s")


# Names and owners


def test_awkward_names_stay_distinct_inside_their_folder_and_survive_a_restart(tmp_path):
    names = ["µ", "a:b", "a/b", "a%2Fb", "..", "../../up", "[0]", "<b>", "=1", "Ip", "IP", "x.shist", "x"]
    names += ["µ" * 200 + "a", "µ" * 200 + "b"]
    sources = ["..", "%" * 100]
    with Rig(tmp_path / "history", sources=sources) as rig:
        for source in sources:
            rig.stream(scalars(*names), np.arange(len(names))[:, None], 1, source=source)
    with Rig(tmp_path / "history") as rig:
        for source in sources:
            assert [rig.zoom(f"{source}:{name}").v[0] for name in names] == list(range(len(names)))
    assert {path.parent.parent for path in tmp_path.rglob("[!.]*") if path.is_file()} == {rig.root}


def test_two_hubs_cannot_share_a_directory(tmp_path):
    with Rig(tmp_path), pytest.raises(Refused, match="two hubs cannot share"):
        Rig(tmp_path)


def test_many_signals_hold_no_descriptors(tmp_path):
    with Rig(tmp_path) as rig:
        before = psutil.Process(os.getpid()).num_fds()
        rig.stream(scalars(*map(str, range(300))), np.ones((300, 2)), 2)
        assert len(rig.link.states[Archived].keys) == 300
        assert psutil.Process(os.getpid()).num_fds() < before + 10


def test_actors_that_share_a_directory_each_keep_to_their_own_sources(tmp_path):
    with Rig(tmp_path, sources="ab") as rig:
        for source in "ab":
            rig.stream(X, [1], 1, source=source)
    roster = Roster((Member("history"), Member("history", ("a",))))
    for name, source in [("history", "b"), ("history@a", "a")]:
        with Rig(tmp_path, link=FakeLink(name, roster), sources=source) as rig:
            assert rig.link.states[Archived].keys == (f"{source}:x",)


def test_switched_off_it_touches_nothing(tmp_path):
    with Rig(tmp_path / "history", enabled=False) as rig:
        assert (rig.state().enabled, rig.zoom(), rig.link.followed) == (False, None, {})
        assert rig.wake_at == math.inf
    assert not rig.root.exists()


# The newest capture


def capture(rig, number, t0_ns, t1_ns):
    coverages = {"s": SourceCoverage(1, True, t0_ns, t1_ns, False)}
    rig.actor.on_event("trigger", Captured(Window(number, t0_ns, t0_ns, t1_ns), coverages), rig.now)
    rig.step()


def answer(rig, reply):
    address, zoom, on_reply = rig.link.requests.pop()
    on_reply(reply)
    rig.step()
    return address, zoom.capture


def test_the_newest_capture_is_kept_exactly_beside_an_envelope(tmp_path):
    values = spiky(10_000, 5100)
    none = np.zeros((0, 2), np.int64)
    held = Trace(T0 + np.arange(5000, 5200) * MS, values[5000:5200], True, none, none)
    with Rig(tmp_path, mpts=0.1) as rig:
        rig.stream(X, values, 1000)
        capture(rig, 1, T0 + 5 * S - MS // 2, T0 + 5200 * MS - MS // 2)
        assert answer(rig, Traces({"s:x": held})) == ("store/s", 1)
    assert (tmp_path / "s/x.cap").read_bytes()[8:20] == np.array([200, 0, 200], "<u4").tobytes()
    with Rig(tmp_path, mpts=0.1) as rig:
        trace = rig.zoom(t0_ns=T0 + 5 * S - MS // 2, t1_ns=T0 + 5200 * MS - MS // 2)
        assert (trace.v.tolist(), trace.exact) == (held.v.tolist(), True)
        wide = rig.zoom()
        assert [each.detail for each in stored(wide)] == [Detail.ENVELOPE, Detail.RAW, Detail.ENVELOPE]
        assert (np.diff(wide.t_ns) >= 0).all()


def test_captures_are_copied_once_a_flush_interval_and_from_the_archive_if_need_be(tmp_path):
    with Rig(tmp_path) as rig:
        rig.stream(X, np.arange(100), 10)
        for number in (1, 2, 3):
            capture(rig, number, T0 + number * S, T0 + number * S + 100 * MS)
        assert answer(rig, Failure("no such capture")) == ("store/s", 1)
        rig.step(4.9)
        assert not rig.link.requests
        rig.step(0.2)
        assert answer(rig, Failure("no such capture")) == ("store/s", 3)
        assert rig.file("s/x.cap").v.tolist() == [30, 31]
