"""Published times: calibration, snaps, slew, wraps, silences, and each time mode."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from wire import MS, START_NS, US, S, Wire, config, data

from streamhub.actors.receiver.timeline import Decoded, Timeline
from streamhub.signals.batch import Cause
from streamhub.signals.clock import Clock
from streamhub.signals.layout import Layout, Signal
from streamhub.signals.ticks import ticks_to_ns

SCALAR = Layout((Signal("a"),))
ARRAY = Layout((Signal("a", shape=(4,)),))
FOUR = [0] * 4


def timed(mode, time_type="uint32", rate=0.0, time_elements=4):
    wave = Signal("a", shape=(4,), time_mode=mode, sampling_rate=rate, time_signal=0)
    return Layout((Signal("t", time_type, (time_elements,)), wave))


@pytest.fixture(params=[1, 3, 10**6], ids=["one by one", "in threes", "at once"])
def play(request):
    """Sends (arrival, hrt, values…) packets; None is a lost one. Times may not depend on the batches."""

    def play(layout, packets, hrt_freq=S):
        wire = Wire().arrive(config(layout, hrt_freq=hrt_freq))
        for counter, packet in enumerate(packets):
            if packet:
                arrival, hrt, *values = packet
                wire.arrive(
                    data(layout, counter, hrt, *values or [np.zeros(layout.signals[0].elements)]), arrival
                )
            if (counter + 1) % request.param == 0:
                wire.flush()
        return wire.flush(last=True)

    return play


def in_ms(wire, name="a"):
    return (wire.times(name) / MS).tolist()


def test_the_first_packet_is_anchored_to_its_arrival_and_bursts_stay_even(play):
    wire = play(ARRAY, [(100 * MS + n // 10 * 40 * MS, 777 * S + n * 4 * MS) for n in range(30)])
    assert in_ms(wire) == list(range(97, 217))


def test_any_clock_frequency_is_followed_without_error():
    ticks = np.array([2**63, 2**63 + 2_893_437_000 * 86_400, 2**63 + 2_893_437], np.uint64)
    readings = ticks_to_ns(ticks, 2_893_437_000)
    assert (readings[1:] - readings[0]).tolist() == [86_400 * S, MS]


def test_a_step_back_is_a_rewind_and_snaps_to_arrival(play):
    wire = play(SCALAR, [(0, 20 * S), (MS, 20 * S + MS), (5 * MS, 10 * S), (9 * MS, 10 * S + MS)])
    assert (in_ms(wire), wire.counts.rewinds, wire.gaps) == ([0, 1, 5, 6], 1, [])


def test_one_packet_an_hour_ahead_shifts_nothing(play):
    wire = play(ARRAY, [(n * 4 * MS, n * 4 * MS + (n == 3) * 3600 * S) for n in range(6)])
    assert in_ms(wire) == list(range(-3, 21))


def test_a_source_that_runs_ahead_snaps_to_its_last_time(play):
    wire = play(SCALAR, [(0, 0), (MS, 500 * MS), (2 * MS, S), (3 * MS, 0), (4 * MS, 500 * MS)])
    assert in_ms(wire) == [0, 500, 1000, 1500, 2000]


@pytest.mark.parametrize("pace", [0.5, 0.95, 1.05, 2])
def test_drift_is_followed_and_tears_no_hole(play, pace):
    wire = play(SCALAR, [(n * 200 * MS, round(n * 200 * MS * pace)) for n in range(400)])
    assert np.abs(wire.times("a") - np.arange(400) * 200 * MS)[100:].max() < 5 * MS
    assert wire.counts.drift_s == pytest.approx(0, abs=0.005)
    assert wire.batches[-1].blocks[0].stretch == pytest.approx(1 / pace, rel=0.002)
    assert (wire.gaps, wire.counts.rewinds) == ([], 0)


@pytest.mark.parametrize("clock_runs", [False, True])
def test_pulses_are_at_their_true_times_and_not_joined(play, clock_runs):
    starts = [0, 300 * S, 600 * S]
    packets = [
        (start + n * 4 * MS, (start if clock_runs else pulse * 20 * MS) + n * 4 * MS)
        for pulse, start in enumerate(starts)
        for n in range(5)
    ]
    wire = play(ARRAY, packets)
    assert in_ms(wire) == [start / MS + n for start in starts for n in range(-3, 17)]
    assert (wire.gaps, wire.counts.lost_packets) == ([(5, Cause.SILENCE, 0), (10, Cause.SILENCE, 0)], 0)


def test_a_slow_source_is_not_silent(play):
    assert play(SCALAR, [(n * 5 * S, n * 5 * S) for n in range(5)]).gaps == []


def test_two_equal_timestamps_stay_equal(play):
    assert in_ms(play(SCALAR, [(0, 0), (MS, MS), (2 * MS, MS), (3 * MS, 3 * MS)])) == [0, 1, 1, 3]


def test_a_clock_that_stands_still_gives_way_to_arrival_until_it_moves(play):
    wire = play(SCALAR, [(n * 100 * MS, 5 * S + max(n - 6, 0) * 101 * MS) for n in range(10)])
    assert in_ms(wire) == [0, 0, 0, 300, 400, 500, 600, 700, 801, 902]


def test_with_no_clock_a_packets_time_is_its_arrival(play):
    wire = play(SCALAR, [(0, 9), (7 * MS, 5), (8 * MS, 0)], hrt_freq=0)
    assert (in_ms(wire), wire.counts.rewinds, wire.counts.drift_s) == ([0, 7, 8], 0, None)


@pytest.mark.parametrize("hrt_freq", [0, S])
def test_time_goes_on_when_the_hosts_clock_steps_back(hrt_freq):
    wire = Wire().arrive(config(SCALAR, hrt_freq=hrt_freq))
    for n in range(6):
        wire.arrive(data(SCALAR, n, n * 10 * MS, 0), n * 10 * MS - (n >= 3) * 3600 * S).flush()
    assert (in_ms(wire), wire.counts.rewinds) == ([0, 10, 20, 30, 40, 50], 0)


def test_after_a_loss_a_waveform_keeps_its_length(play):
    wire = play(ARRAY, [(0, 0), (4 * MS, 4 * MS), None, (12 * MS, 12 * MS), (20 * MS, 20 * MS)])
    assert in_ms(wire) == [*range(-3, 5), *range(9, 13), 14, 16, 18, 20]
    assert in_ms(wire, "a[2]") == [0, 4, 12, 20]


def test_a_loss_after_the_first_packet_stretches_nothing(play):
    assert in_ms(play(ARRAY, [(0, 0), None, (8 * MS, 8 * MS)])) == [*range(-3, 1), *range(5, 9)]


def test_a_lone_first_packet_is_published_in_the_end():
    wire = Wire().arrive(config(ARRAY) + data(ARRAY, 0, 0, [1, 2, 3, 4])).flush(S)
    assert (wire.values("a"), wire.stream.waiting) == ([], True)
    assert wire.flush(2 * S).values("a") == [1, 2, 3, 4]


def test_accumulated_scalars_are_spread_whatever_their_count(play):
    layout = Layout(SCALAR.signals, accumulate=True)
    wire = play(
        layout,
        [
            (0, 0, [0] * 2),
            (3 * MS, 3 * MS, [0] * 3),
            (4 * MS, 4 * MS, [0]),
            None,
            (30 * MS, 30 * MS, [0] * 2),
        ],
    )
    assert in_ms(wire) == [-1, 0, 1, 2, 3, 4, 29, 30]


@pytest.mark.parametrize(("time_type", "unit_ns"), [("uint64", 1), ("uint32", US), ("float64", US)])
def test_full_array_takes_a_time_for_each_sample(play, time_type, unit_ns):
    offsets = np.array([0, 1, 5, 6]) * MS
    packets = [(n * 10 * MS, 0, (S + n * 10 * MS + offsets) // unit_ns, FOUR) for n in range(3)]
    assert in_ms(play(timed("FULL_ARRAY", time_type), packets)) == [
        -6,
        -5,
        -1,
        0,
        4,
        5,
        9,
        10,
        14,
        15,
        19,
        20,
    ]


@pytest.mark.parametrize(("mode", "first_ms"), [("FIRST_SAMPLE", 0), ("LAST_SAMPLE", -3)])
def test_first_and_last_sample_follow_the_rate_from_their_value(play, mode, first_ms):
    only = np.array([1, 0, 0, 0] if mode == "FIRST_SAMPLE" else [0, 0, 0, 1])
    wire = play(
        timed(mode, rate=1000), [(n * MS, 0, only * (9_000_000 + n * 10_000), FOUR) for n in range(3)]
    )
    assert in_ms(wire) == [first_ms + n * 10 + k for n in range(3) for k in range(4)]


def test_with_no_time_signal_they_take_the_packets_time(play):
    layout = Layout((Signal("a", shape=(4,), time_mode="FIRST_SAMPLE", sampling_rate=1000),))
    assert in_ms(play(layout, [(0, 0), (MS, 10 * MS)])) == [0, 1, 2, 3, 10, 11, 12, 13]


def test_a_declared_rate_evens_out_the_bursts_of_a_source_with_no_clock(play):
    layout = Layout((Signal("a", shape=(4,), time_mode="FIRST_SAMPLE", sampling_rate=1000),))
    assert in_ms(play(layout, [(n // 5 * 20 * MS, 0) for n in range(10)], hrt_freq=0)) == list(range(40))


@pytest.mark.parametrize("layout", [timed("FIRST_SAMPLE"), timed("FULL_ARRAY", time_elements=3)])
def test_an_array_with_no_usable_time_is_spread(play, layout):
    junk = [5] * layout.signals[0].elements
    assert in_ms(play(layout, [(n * 4 * MS, n * 4 * MS, junk, FOUR) for n in range(3)])) == list(range(-3, 9))


@pytest.mark.parametrize("time_type", ["uint32", "int32"])
@pytest.mark.parametrize("before_wrap", [4, 6])
@pytest.mark.parametrize("mode", ["FULL_ARRAY", "LAST_SAMPLE"])
def test_a_32_bit_clock_wraps_with_no_gap_and_no_snap(play, mode, before_wrap, time_type):
    ticks = (np.iinfo(time_type).max + 1 + (np.arange(16) - before_wrap) * 1000).astype(time_type)
    wire = play(timed(mode, time_type, 1000), [(n * 9 * MS, 0, ticks[4 * n :][:4], FOUR) for n in range(4)])
    assert (in_ms(wire), wire.gaps, wire.counts.rewinds) == (list(range(-3, 13)), [], 0)


def test_a_32_bit_clock_that_restarts_after_40_minutes_has_not_wrapped(play):
    ticks = [2_400_000_000, 2_400_004_000, 0, 4000]
    packets = [(at * MS, 0, [t], FOUR) for at, t in zip([0, 4, 900, 904], ticks, strict=True)]
    wire = play(timed("FIRST_SAMPLE", rate=1000, time_elements=1), packets)
    assert in_ms(wire) == [*range(8), *range(900, 908)]


def test_a_wild_time_inside_an_array_moves_nothing(play):
    ticks = np.arange(12) * 1000
    ticks[5] = 3_600_000_000
    wire = play(timed("FULL_ARRAY"), [(n * 4 * MS, 0, ticks[4 * n :][:4], FOUR) for n in range(3)])
    assert in_ms(wire) == list(range(-3, 9))


def test_time_goes_on_from_an_earlier_receivers():
    wire = Wire(after_ns=START_NS + S).arrive(
        config(ARRAY) + data(ARRAY, 0, 0, FOUR) + data(ARRAY, 1, 4 * MS, FOUR)
    )
    assert in_ms(wire.flush()) == [(1000 * ms + 1) / 1000 for ms in range(1001, 1009)]  # a microsecond apart


_STEPS = st.one_of(st.integers(0, 10 * MS), st.integers(-5 * S, 5 * S), st.integers(-(2**62), 2**62))


@given(st.lists(st.tuples(_STEPS, st.integers(-MS, 3 * S)), min_size=1, max_size=30), st.integers(1, 8))
def test_whatever_a_clock_reads_time_never_goes_back_nor_runs_away(steps, batch):
    readings, arrivals = np.array(steps).cumsum(axis=0).T
    clock = Clock(period_ns=2**32 * US)
    cuts = itertools.pairwise([*range(0, len(steps), batch), len(steps)])
    times = np.concatenate([clock.times(readings[a:b], START_NS + arrivals[a:b]) for a, b in cuts])
    assert (np.diff(times) >= 0).all()
    assert np.abs(times - START_NS - arrivals).max() <= 5 * S


def test_after_a_restart_time_goes_on_far_enough_past_the_floor_for_float64_to_show_the_gap():
    floor_ns, one = 1_800_000_000 * 10**9, np.ones(1, np.int64)
    timeline = Timeline(floor_ns)
    timeline.begin(Layout((Signal("x"),)), clocked=True)
    timeline.add(Decoded((floor_ns - 10**9) * one, one, one, one, one, one, [np.zeros((1, 1), np.float32)]))
    timeline.release()
    assert timeline.batches[0].blocks[0].axis.first_ns / 1e9 > floor_ns / 1e9
