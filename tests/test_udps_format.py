import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamhub.formats.datagrams import udps
from streamhub.formats.datagrams.udps import DataFormat, Header, Kind, UdpsError, decode_config, encode_config
from streamhub.signals.layout import MAX_SIGNALS, Layout, Signal

CONFIG = (
    bytes.fromhex("02000000")
    + b"Time".ljust(64, b"\0")
    + bytes.fromhex("06 00 00 01000000 01000000 0000000000000000 0000000000000000")
    + bytes.fromhex("00 0000000000000000 ffffffff")
    + b"ns".ljust(32, b"\0")
    + b"I\xc2\xb5".ljust(64, b"\0")
    + bytes.fromhex("08 04 02 02000000 03000000 000000000000f0bf 0000000000000040")
    + bytes.fromhex("02 0000000000408f40 00000000")
    + b"A".ljust(32, b"\0")
    + bytes.fromhex("01 40420f0000000000")
)
LAYOUT = Layout(
    (
        Signal("Time", "uint64", unit="ns"),
        Signal("Iµ", "float32", (2, 3), "A", "int16", -1.0, 2.0, "FIRST_SAMPLE", 1000.0, 0),
    ),
    accumulate=True,
)
SECOND = 4 + 136  # where the second descriptor begins


def patched(offset, data):
    return CONFIG[:offset] + data + CONFIG[offset + len(data) :]


def test_control_packets_are_bare_headers():
    tail = bytes.fromhex("00000000 0000 0100 00000000")
    assert [b"UDPS\2" + tail, b"UDPS\3" + tail, b"UDPS\4" + tail] == [udps.ACK, udps.CONNECT, udps.DISCONNECT]


def test_a_message_is_cut_into_numbered_fragments():
    datagrams = udps.encode_message(Kind.DATA, 2**32 + 0x0102, b"abcde", 3)
    assert datagrams == [
        b"UDPS" + bytes.fromhex("00 02010000 0000 0200 03000000") + b"abc",
        b"UDPS" + bytes.fromhex("00 02010000 0100 0200 02000000") + b"de",
    ]
    assert udps.decode_datagram(datagrams[1]) == (Header(Kind.DATA, 0x0102, 1, 2, 2), b"de")
    assert np.frombuffer(datagrams[1], udps.HEADER, 1).tolist() == [(b"UDPS", 0, 0x0102, 1, 2, 2)]


@pytest.mark.parametrize(
    ("datagram", "cause"),
    [
        (b"UDPS", "too few"),
        (b"HTTP" + udps.ACK[4:], "begins with"),
        (b"UDPS\5" + udps.ACK[5:], "type 5"),
        (Header(Kind.DATA, fragments=0).encode(), "0 fragments"),
        (Header(Kind.DATA, size=2**31).encode(), "limit"),
        (udps.ACK + b"x", "announces 0"),
    ],
)
def test_a_malformed_datagram_is_refused_with_its_cause(datagram, cause):
    with pytest.raises(UdpsError, match=cause):
        udps.decode_datagram(datagram)


def test_packets_come_out_of_a_stream_however_it_is_cut():
    stream, packets = bytearray(), []
    for byte in udps.encode_message(Kind.CONFIG, 7, CONFIG)[0] + udps.ACK:
        stream.append(byte)
        if packet := udps.take_packet(stream):
            packets.append(packet)
    assert packets == [(Header(Kind.CONFIG, 7, size=len(CONFIG)), CONFIG), (Header(Kind.ACK), b"")]


def test_config_has_the_documented_bytes():
    assert decode_config(CONFIG) == (LAYOUT, 1_000_000)
    assert encode_config(LAYOUT, 1_000_000) == CONFIG


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"", "too short"),
        (CONFIG[:-1], "takes 285 bytes"),
        (patched(0, b"\0"), "0 signals"),
        (patched(SECOND + 64, b"\x0a"), "'Iµ' has unknown type 10"),
        (patched(SECOND + 65, b"\5"), "quantType 5"),
        (patched(SECOND + 66, b"\3"), "3 dimensions"),
        (patched(SECOND + 67, b"\0"), "0 rows"),
        (patched(SECOND + 67, b"\xff" * 8), "limit of 16777216"),
        (patched(SECOND + 75, struct.pack("<d", np.nan)), "not finite"),
        (patched(SECOND + 91, b"\4"), "timeMode 4"),
        (patched(SECOND + 92, struct.pack("<d", -1)), "samplingRate"),
        (patched(SECOND + 100, b"\2"), "time signal 2"),
        (patched(SECOND + 136, b"\2"), "publishMode 2"),
    ],
)
def test_an_unreadable_config_is_refused_with_its_cause(payload, cause):
    with pytest.raises(UdpsError, match=cause):
        decode_config(payload)


def test_the_limits_hold_from_both_sides():
    def decode(*signals):
        return decode_config(encode_config(Layout(signals), 0)).layout

    assert len(decode(*[Signal("")] * MAX_SIGNALS).places) == MAX_SIGNALS
    with pytest.raises(UdpsError, match="4096"):
        decode(*[Signal("")] * (MAX_SIGNALS + 1))
    assert DataFormat(decode(Signal("a", "uint8", (2**24 - 8,)))).size() == 2**24
    with pytest.raises(UdpsError, match="limit"):
        decode(Signal("a", "uint8", (2**24 - 7,)))


def test_names_that_the_wire_makes_equal_stay_distinct():
    layout = Layout((Signal("x" * 63 + "µ1"), Signal("x" * 63 + "µ2")))
    assert list(decode_config(encode_config(layout, 0)).layout.places) == ["x" * 63, "x" * 63 + "_1"]


@given(st.integers(0, len(CONFIG) - 1), st.binary(min_size=1, max_size=8))
def test_a_damaged_config_is_refused_or_decodes_the_same_each_time(offset, damage):
    try:
        config = decode_config(patched(offset, damage))
    except UdpsError:
        return
    assert config == decode_config(patched(offset, damage))


def test_only_scalars_grow_with_num_samples():
    data = DataFormat(Layout((*LAYOUT.signals, Signal("b", "int8")), accumulate=True))
    assert (data.offsets(5), data.counts(5), data.size(5)) == ([12, 52, 64], [5, 6, 5], 69)
    assert data.encode_prefix(0x0102, 5) == bytes.fromhex("0201000000000000 05000000")
    strict = DataFormat(Layout(LAYOUT.signals))
    assert (strict.offsets(), strict.size(), strict.encode_prefix(1)) == ([8, 16], 28, b"\1" + bytes(7))
