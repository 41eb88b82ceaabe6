"""A stock UDPSender's rows, from real MARTe2 captures and written out."""

import json
import struct

import msgspec
import numpy as np
import pytest
from harness import DATA
from wire import MS, START_NS, US, S, Wire

from streamhub.cli.options import load_settings
from streamhub.signals.batch import Cause
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.rows import packed_row

CAPTURES = DATA / "udpsender"
# No cfg describes a compiled struct's padding, so that one is refused: see test_application.py.
NAMES = sorted({path.stem for path in CAPTURES.glob("*.udp")} - {"padded_struct"})

ROW = packed_row(Layout((Signal("Counter", "uint32"), Signal("Time", "uint32"), Signal("x", "int32"))))
BARE = msgspec.structs.replace(ROW, counter_signal=None, time_signal=None)


def captured(name):
    content, datagrams = (CAPTURES / f"{name}.udp").read_bytes(), []
    while content:
        size = int.from_bytes(content[:4], "little")
        datagrams.append(content[4 : 4 + size])
        content = content[4 + size :]
    return datagrams


def replayed(name, datagrams=None):
    wire = Wire(load_settings(marte=[CAPTURES / f"{name}.cfg"]).sources[0].row)
    for index, datagram in enumerate(datagrams or captured(name)):
        wire.arrive([datagram])
        if index % 7 == 0:
            wire.flush()
    return wire.flush(last=True)


def rebuilt(wire):
    """Packed rows, as a table of bytes."""
    tables = []
    for batch in wire.batches:
        columns = [batch.blocks[place.group].values[place.row] for place in batch.layout.places.values()]
        tables.append(np.hstack([column.view(np.uint8).reshape(batch.rows, -1) for column in columns]))
    return np.vstack(tables)


def rows(*counters):
    return [struct.pack("<IIi", counter % 2**32, counter * 1000 % 2**32, counter) for counter in counters]


@pytest.mark.parametrize("name", NAMES)
def test_a_capture_decodes_to_what_marte2_sent(name):
    facts, wire = json.loads((CAPTURES / f"{name}.json").read_text()), replayed(name)
    signals = [(s.name, s.type, s.elements) for s in wire.stream.layout.signals]
    assert signals == [(s["name"], s["type"], s["elements"]) for s in facts["signals"]]
    expected = np.fromfile(CAPTURES / f"{name}.bin", np.uint8)[facts["header_bytes"] :]
    expected = expected.reshape(facts["rows"], facts["row_bytes"])
    if name == "independent_gated":
        expected = expected[expected[:, 0] != 0]
    if name == "unwritten":  # the file has uninitialised memory where the wire has zeros
        expected[:, [4, 5, 8, 9, 10, 11, 16, 17]] = 0
    assert rebuilt(wire).tolist() == expected.tolist()
    counters = wire.values("Counter")
    assert wire.counts.missing_cycles == counters[-1] - counters[0] + 1 - len(counters)
    assert (wire.counts.lost_packets, wire.counts.bad_packets) == (None, 0)


def test_an_array_starts_at_its_rows_time_and_lasts_one_cycle():
    wire = replayed("array_1000")
    assert (wire.times("Wave")[::1000] == wire.times("Counter")).all()
    assert set(np.diff(wire.times("Wave")[:50_000]).tolist()) == {20 * US}
    assert (wire.times("Wave[7]") == wire.times("Counter")).all()


def test_an_array_of_a_gated_sender_does_not_reach_across_the_gap():
    wave = Signal("w", "uint8", (4,), time_mode="FIRST_SAMPLE")
    row = msgspec.structs.replace(packed_row(Layout((*ROW.layout.signals[:2], wave))), counter_step=1)
    wire = Wire(row).arrive(rows(0, 10, 20), 0).flush(last=True)
    assert (wire.times("w") // US).tolist() == [
        ms * 1000 + us for ms in (0, 10, 20) for us in (0, 250, 500, 750)
    ]


@pytest.mark.parametrize("lost", [[0], [0, 1, 2], [10], [11], [10, 11], [11, 12]])
def test_no_stale_datagram_of_two_gams_becomes_a_row(lost):
    wire = replayed("two_gams", [d for index, d in enumerate(captured("two_gams")) if index not in lost])
    assert wire.values("Ramp") == [counter / 2 for counter in wire.values("Counter")]
    assert wire.packets >= 29 - len(lost)


def test_the_last_datagram_is_found_when_the_second_gam_writes_the_counter():
    row = msgspec.structs.replace(ROW, datagrams_per_row=2, stamp_datagram=1)
    sent = [struct.pack("<IIi", n - stale, (n - stale) * 1000, n) for n in range(1, 6) for stale in (1, 0)]
    for skipped in (0, 1):
        assert Wire(row).arrive(sent[skipped:]).flush().values("Counter") == [1, 2, 3, 4, 5]


def test_with_no_counter_the_pauses_show_where_a_cycle_ends():
    wire = Wire(msgspec.structs.replace(BARE, datagrams_per_row=2))
    for n in range(1, 20):  # the hub starts between the two datagrams of a cycle
        wire.arrive(rows(n // 2 if n % 2 else -1), n // 2 * MS + n % 2 * 10 * US)
    assert wire.flush().values("x") == list(range(10))


def test_a_jump_of_the_counter_is_missing_cycles():
    wire = Wire(ROW).arrive(rows(1, 2, 6, 7)).flush(30 * MS)
    assert (wire.gaps, wire.counts.missing_cycles) == ([(2, Cause.SKIPPED, 3)], 3)


def test_swapped_rows_are_put_in_order_and_are_no_rewind():
    wire = Wire(ROW).arrive(rows(2, 1, 4)).flush().arrive(rows(3, 5)).flush()
    assert (wire.values("x"), wire.gaps) == ([1, 2, 3, 4, 5], [])
    assert (wire.counts.reordered_packets, wire.counts.rewinds, wire.counts.missing_cycles) == (2, 0, 0)


def test_a_row_that_comes_after_its_gap_is_late():
    wire = Wire(ROW).arrive(rows(1, 2, 4)).flush(30 * MS).arrive(rows(3, 5)).flush()
    assert (wire.values("x"), wire.counts.late_packets, wire.counts.restarts) == ([1, 2, 4, 5], 1, 0)


@pytest.mark.parametrize("counters", [[7] * 6, [1, 2, 3, 1, 2, 3], [900, 901, 902, 1, 2, 3]])
@pytest.mark.parametrize("flush_at", [0, 2, 3, 4])
def test_every_row_is_kept_when_the_counter_stands_loops_or_restarts(counters, flush_at):
    wire = Wire(ROW).arrive(rows(*counters[:flush_at])).flush().arrive(rows(*counters[flush_at:])).flush()
    assert (wire.values("x"), wire.counts.missing_cycles) == (counters, 0)
    assert wire.counts.restarts == (counters[0] != 7)


def test_the_counter_and_the_time_wrap():
    for counters in (range(4294965, 4294971), range(-3, 3)):
        wire = Wire(ROW).arrive(rows(*counters)).flush()
        assert (np.diff(wire.times("x")).tolist(), wire.gaps) == ([MS] * 5, [])


def test_the_time_unit_holds_whatever_the_type():
    row = msgspec.structs.replace(packed_row(Layout((Signal("Time", "float64"),))), time_unit_ns=S)
    wire = Wire(row).arrive([struct.pack("<d", t) for t in (1.0, 1.25, 1.5)], 0).flush()
    assert wire.times("Time").tolist() == [0, 250 * MS, 500 * MS]


def test_with_no_time_signal_a_rows_time_is_its_arrival():
    wire = Wire(BARE).arrive(rows(1), 5 * MS).arrive(rows(9), 7 * MS).flush()
    assert (wire.times("x").tolist(), wire.counts.missing_cycles) == ([5 * MS, 7 * MS], None)


def test_a_datagram_of_the_wrong_size_is_reported_with_both_sizes():
    wire = Wire(ROW).arrive([b"12345"]).flush()
    assert "5 bytes" in wire.condition.problem and "12 bytes" in wire.condition.problem
    wire.arrive(rows(1)).flush()
    assert (wire.values("x"), wire.counts.bad_packets, wire.condition.problem) == ([1], 1, None)


def test_with_no_counter_the_kernels_drops_place_and_size_the_gaps():
    wire = Wire(BARE).arrive(rows(1, 2))
    wire.stream.dropped(5, START_NS + wire.now_ns)
    wire.arrive(rows(8)).flush()
    wire.stream.dropped(3, START_NS + wire.now_ns)
    assert wire.flush(S).gaps == [(2, Cause.OVERFLOW, 5), (3, Cause.OVERFLOW, 3)]
    assert [gap["rows"] for batch in wire.batches for gap in batch.gaps] == [5, 3]
