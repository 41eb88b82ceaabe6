"""UDPS as the receiver reads it: order, loss, fragments, layouts, restarts and the handshake."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from wire import MS, START_NS, S, Wire, config, data

from streamhub.actors.receiver.source_stream import FlushMode
from streamhub.bus.messages.samples import Condition
from streamhub.formats.datagrams import udps
from streamhub.signals.batch import UNKNOWN, Cause
from streamhub.signals.layout import Layout, Signal

A = Layout((Signal("a", "int64"),))
B = Layout((Signal("b", "int64"),))  # the same size as A, so that only the counter tells them apart
WAVE = Layout((Signal("a", "int64"), Signal("wave", "int16", (50,))))


def message(counter, layout=A, hrt=None):
    return data(layout, counter, counter * MS if hrt is None else hrt, counter)


def messages(*counters, layout=A):
    return [datagram for counter in counters for datagram in message(counter, layout)]


def fragments(counter):
    return data(WAVE, counter, counter * MS, counter, np.arange(50) + counter, fragment_bytes=40)


def started(*counters, layout=A):
    return Wire().arrive(config(layout, counters[0] if counters else 0) + messages(*counters)).flush()


def nonzero_counts(wire):
    counts = wire.counts
    names = (
        "lost_packets",
        "bad_packets",
        "late_packets",
        "reordered_packets",
        "repeated_packets",
        "restarts",
    )
    return {name.removesuffix("_packets"): getattr(counts, name) for name in names if getattr(counts, name)}


def test_every_type_arrives_exactly():
    extremes = {t: (np.iinfo if "int" in t else np.finfo)(t) for t in udps.TYPES}
    layout = Layout(tuple(Signal(t, t) for t in udps.TYPES), accumulate=True)
    sent = {t: np.array([limits.min, limits.max, 1], t).tolist() for t, limits in extremes.items()}
    sent["int64"][2] = 2**53 + 1
    wire = Wire().arrive(config(layout) + data(layout, 0, 0, *sent.values())).flush(last=True)
    assert {t: wire.values(t) for t in udps.TYPES} == sent


def test_quantised_values_stay_as_sent():
    layout = Layout((Signal("q", "float64", quant="int8", range_min=-1, range_max=1),))
    wire = Wire().arrive(config(layout) + data(layout, 0, 0, -127) + data(layout, 1, MS, 127)).flush()
    assert wire.values("q") == [-127, 127]


@pytest.mark.parametrize("counts", [[3] * 700, [1, 7, 2, 40] * 5, [1] * 50 + [900], [1] * 3000])
def test_accumulated_scalars_may_vary_in_count_around_an_array(counts):
    signals = Signal("x", "uint16"), Signal("v", "uint8", (3,)), Signal("y", "uint16"), Signal("z", "float64")
    layout, rows = Layout(signals, accumulate=True), np.arange(sum(counts))
    wire = Wire().arrive(config(layout))
    for counter, part in enumerate(np.split(rows, np.cumsum(counts)[:-1])):
        wire.arrive(data(layout, counter, counter * MS, part, [counter % 256, 1, 2], part + 1, part / 2))
    wire.flush()
    assert (wire.values("x"), wire.values("y")) == (rows.tolist(), (rows + 1).tolist())
    assert wire.values("z") == (rows / 2).tolist()
    assert wire.values("v[0]") == [counter % 256 for counter in range(len(counts))]


def test_a_swap_and_a_repeat_are_neither_lost_nor_bad():
    wire = started(0, 1, 3).arrive(messages(2, 3, 4, 1)).flush()
    assert wire.values("a") == [0, 1, 2, 3, 4]
    assert (nonzero_counts(wire), wire.gaps, wire.counts.rewinds) == ({"reordered": 1, "repeated": 2}, [], 0)


def test_a_missing_message_is_waited_for_20_ms_and_is_late_afterwards():
    wire = started(0, 1, 4, 5).flush(19 * MS)
    assert wire.values("a") == [0, 1]
    wire.flush(2 * MS).arrive(messages(3, 6)).flush()
    assert wire.values("a") == [0, 1, 4, 5, 6]
    assert (nonzero_counts(wire), wire.gaps) == ({"lost": 2, "late": 1}, [(2, Cause.LOST, 2)])
    gap = wire.batches[1].gaps[0]
    assert (gap["rows"], [gap["t0_ns"], gap["t1_ns"]]) == (2, list(wire.times("a")[1:3] + START_NS))


def test_the_rows_of_a_lost_accumulated_message_are_unknown():
    layout = Layout(A.signals, accumulate=True)
    wire = Wire().arrive(config(layout) + messages(0, 2, layout=layout)).flush(last=True)
    assert [gap["rows"] for batch in wire.batches for gap in batch.gaps] == [UNKNOWN]


def test_messages_before_the_first_received_are_no_loss():
    wire = Wire().arrive(messages(500)).flush().arrive(config(A) + messages(502)).flush()
    wire.arrive(messages(501)).flush(30 * MS)
    assert (wire.values("a"), wire.gaps, wire.counts.lost_packets) == ([501, 502], [], 0)


def test_the_counter_wraps():
    wire = started(2**32 - 2, 2**32 - 1).arrive(messages(2**32 + 1, 2**32, 2**32 - 1)).flush()
    assert wire.values("a") == list(range(2**32 - 2, 2**32 + 2))
    assert nonzero_counts(wire) == {"reordered": 1, "repeated": 1}


@pytest.mark.parametrize("flushed", [False, True])
@pytest.mark.parametrize("first", [0, 3_000_000_000])
def test_a_counter_that_falls_back_with_another_hrt_is_a_restart(first, flushed):
    wire = Wire().arrive(config(A, first) + messages(first, first + 1, first + 2))
    if flushed:
        wire.flush()
    wire.arrive(config(A) + message(0, hrt=7) + message(1, hrt=7 + MS)).flush()
    assert wire.values("a") == [first, first + 1, first + 2, 0, 1]
    assert (nonzero_counts(wire), wire.gaps) == ({"restarts": 1}, [(3, Cause.SOURCE_RESTART, UNKNOWN)])


def test_a_source_that_restarts_with_the_very_same_hrt_is_not_ignored_for_long():
    wire = started(*range(1000))
    for counter in range(40):
        wire.arrive(message(counter), S + counter * 50 * MS).flush()
    assert wire.values("a")[-15:] == list(range(25, 40))
    assert wire.counts.restarts == 1


def test_a_source_with_no_clock_restarts_though_its_hrt_is_always_0():
    run = [datagram for counter in range(3) for datagram in message(counter, hrt=0)]
    wire = (
        Wire().arrive(config(A, hrt_freq=0) + run).flush().arrive(run[1:2]).flush().arrive(run, 2 * S).flush()
    )
    assert (wire.values("a"), nonzero_counts(wire)) == ([0, 1, 2, 0, 1, 2], {"repeated": 1, "restarts": 1})


def test_one_wild_counter_does_not_stop_what_follows():
    wire = started(0, 1).arrive(message(100_000, hrt=2 * MS)).flush(30 * MS)
    wire.arrive(messages(3, 4)).flush(30 * MS)
    assert wire.values("a")[-2:] == [3, 4]


def test_a_message_that_lacks_a_fragment_is_one_lost_packet():
    wire = (
        Wire().arrive(config(WAVE) + fragments(0)[::-1] + fragments(1)[1:] + fragments(2) * 2).flush(30 * MS)
    )
    assert wire.values("wave") == [*range(50), *range(2, 52)]
    assert nonzero_counts(wire) == {"lost": 1, "repeated": 1}
    packets = np.concatenate([batch.packets for batch in wire.batches])
    assert packets[["fragments", "bytes"]].tolist() == [(3, sum(map(len, fragments(0))))] * 2


def test_fragments_may_have_any_sizes():
    payload = b"".join(datagram[udps.HEADER_BYTES :] for datagram in fragments(0))
    parts = payload[:9], b"", payload[9:100], payload[100:]
    uneven = [udps.Header(udps.Kind.DATA, 0, i, 4, len(part)).encode() + part for i, part in enumerate(parts)]
    wire = Wire().arrive(config(WAVE) + uneven + fragments(1)).flush()
    assert wire.values("wave") == [*range(50), *range(1, 51)]


def test_a_last_partial_message_expires_after_a_second():
    wire = Wire().arrive(config(WAVE) + fragments(0) + fragments(1) + fragments(2)[:2]).flush(990 * MS)
    assert (nonzero_counts(wire), wire.stream.waiting) == ({}, True)
    wire.flush(20 * MS)
    assert (nonzero_counts(wire), wire.stream.waiting) == ({"lost": 1}, False)
    wire.arrive(fragments(3)).flush(30 * MS)
    assert (nonzero_counts(wire), wire.gaps) == ({"lost": 1}, [(2, Cause.LOST, 1)])


@pytest.mark.parametrize("counter", [1000, 2**31, -1000])
def test_a_stray_fragment_does_not_disturb_the_messages(counter):
    wire = started(0, 1).arrive(fragments(counter % 2**32)[:1] + messages(2)).flush().flush(2 * S)
    assert (wire.arrive(messages(3)).flush().values("a"), wire.gaps) == ([0, 1, 2, 3], [])


@pytest.mark.parametrize("extra", [0, 1])
def test_a_message_may_have_16_mib(extra):
    layout = Layout((Signal("a", "uint8"),), accumulate=True)
    rows = udps.MAX_MESSAGE_BYTES - 12 + extra
    wire = Wire().arrive(config(layout))
    for datagram in data(layout, 0, 0, np.ones(rows, np.uint8)):
        wire.arrive([datagram]).flush()
    batches = wire.stream.receive(wire.buffer.take(), START_NS, 0.0, FlushMode.ALL)
    assert (sum(batch.rows for batch in batches), wire.counts.bad_packets) == ((0, 1) if extra else (rows, 0))


def test_data_with_no_config_is_a_problem_in_words():
    assert Wire().arrive(messages(0)).flush().condition.problem == "DATA comes, but no CONFIG"


def test_partial_messages_take_at_most_64_mib():
    wire = started(0, 1)
    payload = bytes(65_000)
    for counter in range(2, 1102):
        wire.arrive([udps.Header(udps.Kind.DATA, counter, 0, 2, len(payload)).encode() + payload])
    assert len(wire.flush().stream.held) == 64 * 2**20 // len(payload)


def test_a_config_may_come_in_reordered_fragments_and_its_repeats_change_nothing():
    pieces = config(A, fragment_bytes=50)
    wire = Wire().arrive(pieces[::-1] + messages(0) + pieces + messages(1)).flush()
    assert (wire.values("a"), len(wire.batches), nonzero_counts(wire)) == ([0, 1], 1, {})


def test_a_new_layout_is_in_force_before_any_data():
    assert started(0, 1).arrive(config(B, 2)).flush().stream.layout == B


def test_a_source_that_runs_ahead_gives_its_new_layout_a_time_of_its_own():
    wire = started(0, 1, 2).arrive(config(B, 3) + messages(3)).flush()  # 2 ms of its time came in 1 µs
    assert wire.times("b")[0] - wire.times("a")[-1] == 1000


def test_a_config_of_too_many_signals_is_refused_by_that_limit():
    wire = Wire().arrive(udps.encode_message(udps.Kind.CONFIG, 0, bytes(udps.MAX_CONFIG_BYTES + 136), 60_000))
    assert "CONFIG of 10 fragments" in wire.flush().warnings[0] and "4096 signals" in wire.warnings[0]


def test_old_data_that_follows_the_new_config_keeps_the_old_layout():
    wire = started(0, 1).arrive(config(B, 3) + messages(3)).flush().arrive(messages(2, 4)).flush()
    assert (wire.values("a"), wire.values("b"), wire.gaps) == ([0, 1, 2], [3, 4], [])


def test_old_data_long_after_the_new_config_is_not_decoded():
    wire = started(0, 1).arrive(config(B, 3) + messages(3)).flush(30 * MS).flush(20 * S)
    wire.arrive(messages(2) + message(1, hrt=5) + messages(4)).flush()
    assert (wire.values("a"), wire.values("b")) == ([0, 1], [3, 4])
    assert nonzero_counts(wire) == {"lost": 1, "late": 2}


def test_new_data_that_overtakes_its_config_gets_the_new_layout():
    wire = started(0, 1).arrive(fragments(2) + config(WAVE, 2) + fragments(3)).flush()
    assert (wire.values("wave[0]"), nonzero_counts(wire)) == ([2, 3], {})


def test_an_old_config_that_follows_the_new_one_changes_nothing():
    wire = started(0).arrive(config(B, 1) + messages(1) + config(A) + messages(2)).flush()
    assert (wire.values("a"), wire.values("b")) == ([0], [1, 2])


def test_a_restart_with_another_layout_does_not_get_the_old_runs_data():
    wire = started(*range(50)).arrive(messages(50) + config(B) + messages(0, 51, 1)).flush(30 * MS)
    assert (wire.values("a"), wire.values("b")) == (list(range(51)), [0, 1])
    assert nonzero_counts(wire) == {"restarts": 1, "late": 1}


def test_data_of_the_wrong_size_is_counted_and_prompts_a_connect():
    wire = started(0, 1)
    assert wire.stream.outgoing(0.0) == [udps.ACK]
    wire.arrive(data(WAVE, 2, 2 * MS, 2, range(50)) + fragments(3)).flush(30 * MS)
    assert wire.stream.outgoing(0.04) == [udps.CONNECT]
    assert "116 bytes" in wire.warnings[0] and "takes 16" in wire.warnings[0]
    wire.arrive(config(WAVE, 2) + fragments(4) + fragments(5)).flush(30 * MS)
    assert (wire.values("wave[0]"), nonzero_counts(wire)) == ([4, 5], {"bad": 2})
    assert sum(messages for *_, messages in wire.gaps) == 2


def _accumulated(rows, values):
    payload = bytes(8) + rows.to_bytes(4, "little") + bytes(8 * values)
    return udps.encode_message(udps.Kind.DATA, 1, payload)[0]


BAD = {
    "empty": b"",
    "short": b"UDPS\0",
    "magic": b"XDPS" + _accumulated(1, 1)[4:],
    "kind": b"UDPS\x09" + _accumulated(1, 1)[5:],
    "cut": _accumulated(2, 2)[:-8],
    "no fragments": udps.Header(udps.Kind.DATA, 1, 0, 0, 0).encode(),
    "fragment index": udps.Header(udps.Kind.DATA, 1, 2, 2, 0).encode(),
    "no payload": udps.Header(udps.Kind.DATA, 1).encode(),
    "no rows": _accumulated(0, 0),
    "too many rows": _accumulated(2**32 - 1, 1),
    "too few rows": _accumulated(1, 2),
    "config": udps.encode_message(udps.Kind.CONFIG, 1, b"\1\0\0\0junk")[0],
}


@pytest.mark.parametrize("bad", BAD)
@pytest.mark.parametrize("following", [1, 2])
def test_a_bad_datagram_is_counted_and_good_data_flows_on(bad, following):
    layout = Layout(A.signals, accumulate=True)
    wire = Wire().arrive(config(layout) + message(0, layout) + [BAD[bad]]).flush()
    wire.arrive(messages(following, following + 1, layout=layout)).flush(30 * MS)
    assert (wire.values("a"), wire.counts.bad_packets) == ([0, following, following + 1], 1)
    assert (len(wire.warnings), wire.counts.restarts, wire.condition.problem) == (1, 0, None)


def test_the_problem_shows_the_size_and_first_bytes_of_what_cannot_be_read():
    condition = Wire().arrive([b"hello"]).flush().condition
    assert condition.state == "connecting"
    assert "5 bytes (68 65 6c 6c 6f)" in condition.problem


def test_the_handshake():
    wire = Wire()
    stream = wire.stream
    assert [stream.outgoing(now) for now in (0.0, 0.5, 1.0)] == [[udps.CONNECT], [], [udps.CONNECT]]
    assert wire.flush(1100 * MS).condition == Condition("connecting", "no answer")
    wire.arrive(config(A), 1500 * MS).flush()
    assert [stream.outgoing(now) for now in (2.0, 3.0)] == [[udps.ACK], [udps.CONNECT, udps.ACK]]
    assert wire.condition.state == "connected"
    assert wire.flush(3 * S).condition.state == "disconnected"
    assert wire.arrive(config(A)).flush().condition.state == "connected"
    assert wire.arrive([udps.DISCONNECT]).flush().condition.state == "disconnected"


def test_an_overflow_that_no_packet_follows_becomes_a_gap():
    wire = started(0, 1)
    wire.stream.dropped(40, START_NS + wire.now_ns)
    assert (wire.flush(S).gaps, wire.counts.kernel_drops) == ([(2, Cause.OVERFLOW, UNKNOWN)], 40)
    assert wire.counts.lost_packets == 0


def test_an_overflow_that_the_counter_shows_is_one_gap():
    wire = started(0, 1)
    wire.stream.dropped(40, START_NS + wire.now_ns)
    assert wire.arrive(messages(42)).flush(S).gaps == [(2, Cause.LOST, 40)]


@given(st.data(), st.sampled_from([0, 2**32 - 10]), st.sampled_from([40, 60_000]))
def test_whatever_comes_in_time_is_published_once_and_in_order(draws, first, fragment_bytes):
    sent = [
        data(WAVE, first + n, n * MS, n, np.arange(50) + n, fragment_bytes=fragment_bytes) for n in range(20)
    ]
    middle = [datagram for parts in sent[1:-1] for datagram in parts]
    lost = draws.draw(st.sets(st.sampled_from(middle), max_size=4))
    kept = [datagram for datagram in middle if datagram not in lost]
    arriving = draws.draw(st.permutations(kept + draws.draw(st.lists(st.sampled_from(kept), max_size=5))))
    flushes = draws.draw(st.sets(st.integers(0, len(arriving))))
    wire = Wire().arrive(config(WAVE, first) + sent[0])
    for index, datagram in enumerate(arriving):
        if index in flushes:
            wire.flush()
        wire.arrive([datagram])
    wire.arrive(sent[-1]).flush(30 * MS)
    whole = [n for n, parts in enumerate(sent) if not lost.intersection(parts)]
    assert wire.values("wave") == [value for n in whole for value in range(n, n + 50)]
    assert wire.counts.lost_packets == sum(count for *_, count in wire.gaps) == 20 - len(whole)
    assert nonzero_counts(wire).keys() <= {"lost", "reordered", "repeated"}
