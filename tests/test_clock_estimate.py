"""The time base over seconds to a week: faults, drift, shared timers, units and Unix time."""

import numpy as np
import pytest
from msgspec.structs import replace
from supply import FOLDER, captured
from wire import MS, START_NS, US, S, Wire, play_together

from streamhub.cli.options import load_settings
from streamhub.signals.clock import Clock, Timer
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.rows import packed_row

PERIOD_NS = 2**32 * US
TRUE_NS = np.arange(15_000) * MS  # of 15 s at 1 kHz


def jitter(count, mean_ns=200 * US, seed=0):
    return np.random.default_rng(seed).exponential(mean_ns, count).astype(np.int64)


def converted(*sources, flush_ns=30 * MS, after_ns=(0, 0)):
    """The times of (readings, arrivals) sources on one timer, whose readings wrap as a uint32 `Time` does."""
    timer, found = Timer(), [[] for _ in sources]
    clocks = [Clock(after, period_ns=PERIOD_NS, timer=timer) for after in after_ns]
    batches = []
    for index, (readings, arrivals) in enumerate(sources):
        arrivals = np.maximum.accumulate(arrivals)
        cuts = np.flatnonzero(np.diff(arrivals // flush_ns)) + 1
        for part, at in zip(np.split(readings % PERIOD_NS, cuts), np.split(arrivals, cuts), strict=True):
            batches.append((at.item(0) // flush_ns, index, part, START_NS + at))
    for _, index, readings, arrivals in sorted(batches, key=lambda batch: batch[:2]):
        found[index].append(clocks[index].times(readings, arrivals))
    times = [np.concatenate(parts) - START_NS for parts in found]
    assert all((np.diff(each) >= 0).all() for each in times)
    return times[0] if len(sources) == 1 else times


def stamped(ticks, type_, arrivals, after_ns=0, **fields):
    row = replace(packed_row(Layout((Signal("Time", type_),))), **fields)
    rows = [tick.tobytes() for tick in np.asarray(ticks).astype(type_)]
    return Wire(row, after_ns).play(zip(np.maximum.accumulate(arrivals).tolist(), rows, strict=True), 30 * MS)


def test_a_good_clock_keeps_its_exact_intervals():
    assert set(np.diff(converted((TRUE_NS, TRUE_NS + jitter(15_000))))) == {MS}


@pytest.mark.parametrize("late_ns", [30 * MS, 800 * MS, 1900 * MS, 3 * S])
@pytest.mark.parametrize("every", [1, 20, 500])
def test_late_first_packets_leave_no_error_ten_seconds_later(late_ns, every):
    true_ns = TRUE_NS[::every]
    times = converted((true_ns, np.maximum(true_ns + jitter(len(true_ns)), late_ns)))
    assert np.abs(times - true_ns)[true_ns >= late_ns + 10 * S].max() < 5 * MS


@pytest.mark.parametrize("flush_ns", [MS, 30 * MS])
@pytest.mark.parametrize("at", [100, 2999])
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("wrong_ns", [1500 * MS, 100 * MS, -100 * MS, -1500 * MS, 3600 * S])
def test_wrong_stamps_leave_the_later_rows_alone(flush_ns, at, count, wrong_ns):
    true_ns = TRUE_NS[:4000]
    readings = true_ns + 10 * S
    readings[at : at + count] += wrong_ns
    errors = converted((readings, true_ns + jitter(4000)), flush_ns=flush_ns) - true_ns
    assert np.abs(errors).max() < 3 * MS
    assert len(set(errors[at + count + 3 :]) | set(errors[:at])) == 1


@pytest.mark.parametrize("every", [1, 10, 100])
def test_swapped_rows_leave_the_later_rows_alone(every):
    true_ns = TRUE_NS[::every]
    readings, firsts = true_ns.copy(), np.arange(20) * 5 + 10
    readings[firsts], readings[firsts + 1] = true_ns[firsts + 1], true_ns[firsts]
    times = converted((readings, true_ns + jitter(len(true_ns))))
    assert np.abs(times - true_ns)[115:].max() < 2 * MS


@pytest.mark.parametrize("step_ns", [10 * MS, 1500 * MS, 60 * S, -10 * MS, -1500 * MS])
@pytest.mark.parametrize("of_host", [False, True])
def test_a_lasting_step_of_either_clock_is_gone_ten_seconds_later(step_ns, of_host):
    step = (TRUE_NS >= 3 * S) * step_ns
    arrivals, clock = TRUE_NS + step * of_host, Clock()
    pairs = zip(
        np.split(TRUE_NS + step * (not of_host), 500), np.split(START_NS + arrivals, 500), strict=True
    )
    times = np.concatenate([clock.times(*pair) for pair in pairs]) - START_NS
    assert np.abs(times - arrivals)[13_000:].max() < 5 * MS


def test_rows_that_the_network_held_up_keep_their_times():
    arrivals = np.where((TRUE_NS > 5 * S) & (TRUE_NS < 8 * S), 8 * S, TRUE_NS)
    assert (converted((TRUE_NS, arrivals)) == TRUE_NS).all()


@pytest.mark.parametrize("error", [100e-6, -100e-6, -0.001])
def test_a_week_stays_within_five_milliseconds(error):
    """Each hour has 20 s at 50 Hz and then a row a minute. One hour in five is an outage instead."""
    random = np.random.default_rng(1)
    hour = np.r_[0 : 20 * S : 20 * MS, 20 * S : 3600 * S : 60 * S]
    hours = [n for n in range(7 * 24) if n < 1 or random.random() > 0.2]
    true_ns = np.concatenate([hour + n * 3600 * S for n in hours])
    delays = jitter(len(true_ns), 500 * US) + (random.random(len(true_ns)) < 0.01) * 50 * MS
    delays[0] = 0
    readings = true_ns + (true_ns * error).astype(np.int64)
    times = converted((readings, true_ns + delays), flush_ns=S)
    assert np.abs(times - true_ns).max() < 5 * MS
    assert np.abs(np.diff(times) / np.diff(readings) - 1)[500:].max() < 0.002


def test_two_threads_of_the_supply_give_equal_times_for_equal_stamps():
    sources, timer = load_settings(marte=[FOLDER / "shot1.cfg"]).sources, Timer()
    assert sources[0].row.timer == sources[1].row.timer is not None
    for shot in ("shot1", "busy"):
        wires = {source.port: Wire(source.row, timer=timer) for source in sources}
        start_ns = 60 * S * (shot == "busy")
        play_together([(start_ns + t, wires[port], datagram) for t, port, datagram in captured(shot)])
        fast, slow = (dict(zip(w.values("Time"), w.times("Time"), strict=True)) for w in wires.values())
        assert max(abs(fast[stamp] - slow[stamp]) for stamp in slow) <= US


@pytest.mark.parametrize("fault", ["none", "late start", "joins later", "wrong stamp", "restart", "wrap"])
def test_sources_on_one_timer_agree_to_a_microsecond(fault):
    readings = TRUE_NS * 999 // 1000 + (PERIOD_NS - 5 * S) * (fault in ("wrap", "joins later"))
    if fault == "restart":
        readings[6000:] -= readings[6000]
    fast, arrivals = readings.copy(), TRUE_NS + jitter(15_000)
    fast[4005] += 1500 * MS * (fault == "wrong stamp")
    slow = slice(7000 * (fault == "joins later"), None, 10)
    late = np.maximum(arrivals, 800 * MS * (fault == "late start"))
    one, other = converted((fast, late), (readings[slow], arrivals[slow] + 18 * MS))
    assert np.abs(one[slow] - other).max() <= US
    assert np.abs(one - TRUE_NS)[12_000:].max() < 5 * MS


def test_sources_on_one_timer_meet_again_if_one_must_start_later():
    after_ns = (0, START_NS + 3 * S)
    one, other = converted((TRUE_NS, TRUE_NS), (TRUE_NS, TRUE_NS + 18 * MS), after_ns=after_ns)
    assert np.abs(one - other)[10_000:].max() <= US


@pytest.mark.parametrize("pace", [0.001, 0.1, 0.5, 0.9, 2, 10, 1000])
@pytest.mark.parametrize("every", [10, 1000])
def test_a_clock_far_from_real_time_is_a_problem_and_stays_near_the_hosts(pace, every):
    arrivals = np.arange(0, 30_000, every) * MS
    wire = stamped(arrivals * pace / US, "uint64", arrivals)
    assert np.abs(wire.times("Time") - arrivals).max() < 5 * S
    assert abs(wire.counts.drift_s) < 0.1
    fitting = {0.001: "TimeUnit = ms fits", 1000: "TimeUnit = ns fits"}
    assert fitting.get(pace, f"runs at {pace} times real time") in wire.condition.problem


def test_a_clock_that_changes_its_pace_is_followed_and_its_problem_ends():
    arrivals = np.arange(0, 200 * S, 50 * MS)
    readings = np.cumsum(np.where((arrivals > 100 * S) & (arrivals < 150 * S), 25 * MS, 50 * MS))
    wire = stamped(readings // US, "uint64", arrivals)
    errors = np.abs(wire.times("Time") - arrivals)
    assert (errors.max() < 5 * S, errors[[2990, -1]].max() < 5 * MS) == (True, True)
    assert wire.condition.problem is None


@pytest.mark.parametrize("every", [1, 50, 1000])
@pytest.mark.parametrize(
    ("type_", "unit_ns"),
    [("uint64", 1), ("uint32", 1), ("uint32", US), ("int32", MS), ("float64", MS), ("float64", S)],
)
def test_a_unit_that_is_not_given_is_worked_out(type_, unit_ns, every):
    true_ns = TRUE_NS[:6000:every]
    ticks = (true_ns + 4 * S) / unit_ns if type_ == "float64" else (true_ns + 4 * S) // unit_ns
    wire = stamped(ticks, type_, true_ns + jitter(len(true_ns)), learns_time_unit=True)
    assert np.abs(wire.times("Time") - true_ns).max() < 3 * MS
    assert (wire.condition.problem, wire.gaps) == (None, [])


@pytest.mark.parametrize("unit_ns", [1, MS])
def test_sources_on_one_timer_agree_when_their_unit_is_worked_out(unit_ns):
    row, timer = replace(packed_row(Layout((Signal("Time", "uint64"),))), learns_time_unit=True), Timer()
    fast, slow = Wire(row, timer=timer), Wire(row, timer=timer)
    rows = [(t, np.uint64((t + S) // unit_ns).tobytes()) for t in TRUE_NS[:2000:20].tolist()]
    play_together([(t, fast, row) for t, row in rows] + [(t + 18 * MS, slow, row) for t, row in rows[::5]])
    assert fast.times("Time").tolist() == TRUE_NS[:2000:20].tolist()
    assert slow.times("Time")[1:].tolist() == fast.times("Time")[5::5].tolist()


def test_the_samples_of_a_time_array_stay_even_while_its_clock_is_slewed():
    clock, counts = Clock(), np.full(10, 100)
    batches = np.arange(10**6).reshape(-1, 1000) * 10 * US
    times = np.concatenate(
        [clock.sample_times(b, counts, START_NS + b[99::100] * 1001 // 1000) for b in batches]
    )
    assert np.abs(np.diff(times)[-200_000:] - 10_010).max() <= 10


def test_rows_that_come_in_one_burst_are_taken_to_count_microseconds():
    wire = stamped(np.arange(500) * 1000, "uint32", np.arange(500) * US, learns_time_unit=True)
    assert set(np.diff(wire.times("Time"))) == {MS}


@pytest.mark.parametrize("spacing_ns", [20 * US, 14 * US, 6 * US])
def test_a_long_burst_of_microseconds_is_not_taken_for_nanoseconds(spacing_ns):
    rows = np.arange(20_000)
    wire = stamped(rows * 10_000, "uint32", rows * spacing_ns, learns_time_unit=True)
    assert set(np.diff(wire.times("Time"))[:400]) == {10 * MS}
    assert "squeezed" in wire.condition.problem


@pytest.mark.parametrize("period_ns", [MS, 10 * MS, 50 * MS])
def test_a_pause_after_the_first_row_does_not_change_the_unit(period_ns):
    true_ns = np.arange(40) * period_ns
    pause_ns = 1000 * period_ns * max(30 * MS // period_ns, 1)
    wire = stamped(true_ns // US, "uint32", true_ns + (true_ns > 0) * pause_ns, learns_time_unit=True)
    assert set(np.diff(wire.times("Time"))[1:]) == {period_ns}


def test_a_unit_that_the_first_rows_hid_is_found_later():
    true_ns = TRUE_NS[::5]
    ticks = true_ns // MS
    ticks[15:25] = 0
    wire = stamped(ticks, "uint32", true_ns, learns_time_unit=True)
    assert (set(np.diff(wire.times("Time"))[-1000:]), wire.condition.problem) == ({5 * MS}, None)


@pytest.mark.parametrize(("type_", "unit_ns"), [("uint64", 1), ("int64", US), ("uint64", MS)])
@pytest.mark.parametrize("offset_ns", [-3 * MS, 37 * S, -86_400 * S])
def test_unix_time_is_published_as_it_is(type_, unit_ns, offset_ns):
    true_ns = TRUE_NS[:300]
    ticks = (START_NS + true_ns + offset_ns) // unit_ns
    wire = stamped(ticks, type_, true_ns + jitter(300), unix_time=True, learns_time_unit=True)
    assert (wire.times("Time") == true_ns + offset_ns).all()
    problems = {37 * S: "its time is 37 s ahead of the host's clock", -3 * MS: None}
    assert wire.condition.problem == problems.get(offset_ns, "its time is 86000 s behind the host's clock")


@pytest.mark.parametrize("wrong_ns", [86_400 * S, -86_400 * S])
def test_one_wrong_unix_time_leaves_the_later_rows_alone(wrong_ns):
    ticks = START_NS + TRUE_NS[:100]
    ticks[50] += wrong_ns
    wire = stamped(ticks, "uint64", TRUE_NS[:100], unix_time=True, time_unit_ns=1)
    assert (np.delete(wire.times("Time") - TRUE_NS[:100], 50) == 0).all()


def test_a_source_left_in_the_future_goes_on_and_names_the_command():
    true_ns = TRUE_NS[::10]
    wire = stamped(true_ns // US, "uint32", true_ns, after_ns=START_NS + 8989 * S)
    assert np.diff(wire.times("Time")).min() >= 5 * MS - US
    assert "9000 s ahead" in wire.condition.problem and "streamhub reset-time" in wire.condition.problem
