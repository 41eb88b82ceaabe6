"""A UDPSender's counter: its step, and the wraps that only the clock can show."""

import struct

import numpy as np
import pytest
from msgspec.structs import replace
from supply import FOLDER, captured
from wire import MS, US, S, Wire

from streamhub.actors.receiver.source_stream import FlushMode
from streamhub.cli.options import load_settings
from streamhub.signals.batch import Cause
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.rows import packed_row

FLUSHES = pytest.mark.parametrize("flush_ns", [0, 12 * MS, 100 * S], ids=["one by one", "usual", "at once"])


def played(cycles, flush_ns=12 * MS, *, type_="uint32", step=1, period_ns=MS, times=None, **fields):
    """A row for each of these cycles, whose counter adds `step` a cycle. `times` replaces their stamps."""
    row = replace(packed_row(Layout((Signal("Counter", type_), Signal("Time", "uint32")))), **fields)
    cycles = np.array(cycles)
    stamps = (cycles * period_ns // US if times is None else np.array(times)).astype(np.uint32)
    rows = [c.tobytes() + t.tobytes() for c, t in zip((cycles * step).astype(type_), stamps, strict=True)]
    return Wire(row).play(zip((np.sort(cycles) * period_ns).tolist(), rows, strict=True), flush_ns)


def supply(shot, port, **fields):
    (row,) = (s.row for s in load_settings(marte=[FOLDER / "shot1.cfg"]).sources if s.port == port)
    return Wire(replace(row, **fields)).play(
        (t, datagram) for t, to, datagram in captured(shot) if to == port
    )


@pytest.mark.parametrize("fields", [{}, {"counter_step": None}], ids=["from the cfg", "learned"])
def test_a_thread_that_takes_every_tenth_cycle_has_no_gaps(fields):
    wire = supply("shot1", 44612, **fields)
    assert (wire.packets, wire.gaps, wire.counts.missing_cycles) == (138, [], 0)


@pytest.mark.parametrize("flush_ns", [0, 12 * MS])
def test_losing_every_other_row_for_a_long_time_stays_a_loss(flush_ns):
    wire = played([*range(10), *range(11, 1000, 2)], flush_ns)
    assert wire.counts.missing_cycles == len(wire.gaps) == 495


@pytest.mark.parametrize(("port", "step"), [(44611, 1), (44612, 10)])
def test_a_busy_application_has_gaps_just_where_cycles_are_missing(port, step):
    wire = supply("busy", port)
    steps = np.diff(wire.values("Counter")).tolist()
    assert wire.packets == sum(to == port for _, to, _ in captured("busy"))
    assert wire.gaps == [(i + 1, Cause.SKIPPED, (s - 1) // step) for i, s in enumerate(steps) if s > step]


@FLUSHES
@pytest.mark.parametrize("type_", ["uint8", "int16", "uint32", "uint64"])
@pytest.mark.parametrize("step", [1, 2, 10, 50])
@pytest.mark.parametrize("lost", [[], [1], [2, 3], [30]])
def test_the_step_is_learned_and_a_loss_is_counted_in_rows(flush_ns, type_, step, lost):
    wire = played(np.delete(np.arange(60), lost), flush_ns, type_=type_, step=step)
    assert wire.gaps == [(lost[0], Cause.SKIPPED, len(lost))] if lost else not wire.gaps
    assert wire.packets == 60 - len(lost)


def test_a_slow_sources_step_is_learned_from_its_second_row():
    assert played([0, 1, 2, 4], step=500, period_ns=S).gaps == [(3, Cause.SKIPPED, 1)]


def test_first_rows_do_not_wait_for_their_step_when_a_recording_stops():
    wire = Wire(packed_row(Layout((Signal("Counter", "uint32"),))))
    assert wire.arrive([struct.pack("<I", counter) for counter in (0, 2, 4)]).flush().packets == 0
    assert (wire.flush(mode=FlushMode.FIRST_PACKET).values("Counter"), wire.gaps) == ([0, 2, 4], [])


def test_a_given_step_holds_even_if_no_row_shows_it():
    assert played([0, 2, 4], step=5, counter_step=5).gaps == [(1, Cause.SKIPPED, 1), (2, Cause.SKIPPED, 1)]


@FLUSHES
def test_one_short_step_does_not_make_gaps_of_the_others(flush_ns):
    assert played([*range(0, 500, 10), *range(493, 900, 10)], flush_ns).gaps == []


@FLUSHES
def test_swapped_rows_of_a_stepping_counter_are_put_in_order(flush_ns):
    wire = played([1, 0, 2, 3, 4, 5, 6, 8, 7, 9][2 * (flush_ns == 0) :], flush_ns, step=10)
    assert (set(np.diff(wire.values("Counter"))), wire.gaps) == ({10}, [])


@pytest.mark.parametrize("flush_ns", [12 * MS, 100 * S])
def test_swapped_rows_are_put_in_order_on_both_sides_of_a_restart(flush_ns):
    row, run = packed_row(Layout((Signal("Counter", "uint32"),))), list(range(500))
    for at in (2, 250, 497):
        run[at : at + 2] = at + 1, at
    wire = Wire(row).play(((n * MS, struct.pack("<I", c)) for n, c in enumerate(run * 2)), flush_ns)
    assert (wire.values("Counter"), wire.gaps) == (sorted(run) * 2, [(500, Cause.SOURCE_RESTART, -1)])


def test_the_step_is_learned_again_after_a_restart():
    row = packed_row(Layout((Signal("Counter", "uint32"),)))
    counters = [*range(500), *range(0, 500, 5)]
    wire = Wire(row).play((n * MS + (n >= 500) * S, struct.pack("<I", c)) for n, c in enumerate(counters))
    assert wire.gaps == [(500, Cause.SOURCE_RESTART, -1)]


@FLUSHES
@pytest.mark.parametrize(("type_", "step"), [("uint8", 1), ("int8", 1), ("uint8", 2), ("uint16", 256)])
@pytest.mark.parametrize("lost", [100, 127, 200, 255, 256, 300, 512, 5000])
def test_an_outage_longer_than_the_counter_is_the_right_gap(flush_ns, type_, step, lost):
    wire = played([*range(100), *range(100 + lost, 200 + lost)], flush_ns, type_=type_, step=step)
    assert (wire.gaps, wire.packets, wire.counts.restarts) == ([(100, Cause.SKIPPED, lost)], 200, 0)


@pytest.mark.parametrize("lost", [200, 300, 1000])
def test_with_no_time_signal_the_arrivals_size_the_outage(lost):
    wire = played([*range(100), *range(100 + lost, 200 + lost)], type_="uint8", time_signal=None)
    assert wire.gaps == [(100, Cause.SKIPPED, lost)]


def test_an_outage_in_which_the_time_wraps_too_is_the_right_gap():
    wire = played([*range(50), *range(50_000, 50_050)], type_="uint8", period_ns=100 * MS)
    assert wire.gaps == [(50, Cause.SKIPPED, 49_950)]


@FLUSHES
def test_a_stamp_that_is_one_wrap_ahead_is_no_outage(flush_ns):
    times = np.arange(200) * 1000
    times[100] += 256_000
    wire = played(range(200), flush_ns, type_="uint8", times=times)
    assert (wire.gaps, wire.packets) == ([], 200)


def test_a_narrow_counter_that_restarts_with_its_time_is_a_restart():
    wire = played([*range(200), *range(512, 600)], type_="uint8", times=np.r_[:200, :88] * 1000)
    assert wire.gaps == [(200, Cause.SOURCE_RESTART, -1)]
