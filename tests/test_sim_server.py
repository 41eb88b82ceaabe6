import socket
import time

import numpy as np
import pytest

from streamhub.formats.datagrams import udps
from streamhub.formats.datagrams.udps import Header, Kind
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.rows import RowSender, packed_row
from streamhub.sim.server import UdpsServer

ONE = Layout((Signal("a", "uint8"),))
MIXED = Layout((Signal("a", "uint8"), Signal("w", "int16", (2,)), Signal("b", "uint8")), accumulate=True)


@pytest.fixture
def ear():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.settimeout(20)
        yield udp


def hear(ear):
    return udps.decode_datagram(ear.recv(65536))


def connect(ear, source):
    ear.sendto(udps.CONNECT, ("127.0.0.1", source.port))
    source.wait_for_hub()
    return hear(ear)


def wait_until_alone(source):
    deadline = time.monotonic() + 20
    while source.hubs:
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("segments", [True, False])
def test_messages_of_varying_counts_have_the_documented_bytes(ear, segments):
    with UdpsServer(MIXED, hrt_freq=50, counter=2**32 - 1) as source:
        source.outlet.segments &= segments
        header, config = connect(ear, source)
        assert (header.counter, udps.decode_config(config)) == (2**32 - 1, (MIXED, 50))
        source.send({"a": [1, 2, 3], "w": [-1, 4, 5, 6], "b": [7, 8, 9]}, hrt=[2**64 - 1, 1], rows=[2, 1])
        assert [ear.recv(99), ear.recv(99)] == [
            b"UDPS"
            + bytes.fromhex("00 ffffffff 0000 0100 14000000 ffffffffffffffff 02000000 0102 ffff0400 0708"),
            b"UDPS"
            + bytes.fromhex("00 00000000 0000 0100 12000000 0100000000000000 01000000 03 05000600 09"),
        ]


def test_fragments_join_up_to_their_messages():
    with UdpsServer(Layout(ONE.signals, accumulate=True), fragment_bytes=10) as source:
        sent = source.encode([np.arange(30)], hrt=[5, 6, 7], rows=[21, 1, 8]).tolist()
    payloads = [(5, range(21)), (6, [21]), (7, range(22, 30))]
    data = udps.DataFormat(source.layout)
    assert sent == [
        datagram
        for counter, (hrt, values) in enumerate(payloads)
        for datagram in udps.encode_message(
            Kind.DATA, counter, data.encode_prefix(hrt, len(values)) + bytes(values), 10
        )
    ]


def test_chosen_packets_are_dropped_swapped_and_repeated(ear):
    with UdpsServer(ONE) as source:
        connect(ear, source)
        source.send({"a": [1]}, hrt=0, order=[])
        source.send({"a": range(100)}, hrt=range(100), order=[0, 3, 2, 2, *range(4, 100)])
        assert [hear(ear)[0].counter for _ in range(100)] == [1, 4, 3, 3, *range(5, 101)]


def test_a_repeated_config_keeps_the_counter_at_which_its_layout_began(ear):
    with UdpsServer(ONE) as source:
        source.send([[1, 2]], hrt=[0, 1])
        connect(ear, source)
        source.set_layout(MIXED)
        changed = hear(ear)
        source.send({"a": [1]}, hrt=2)
        assert hear(ear)[0].counter == changed[0].counter == 2
        ear.sendto(b"junk", ("127.0.0.1", source.port))
        ear.sendto(udps.ACK, ("127.0.0.1", source.port))
        assert hear(ear) == changed


def test_a_hub_that_leaves_or_falls_silent_is_forgotten(ear):
    with UdpsServer(ONE) as source:
        connect(ear, source)
        ear.sendto(udps.DISCONNECT, ("127.0.0.1", source.port))
        wait_until_alone(source)
    with UdpsServer(ONE, forget_after_s=0.05) as source:
        ear.sendto(udps.CONNECT, ("127.0.0.1", source.port))
        assert hear(ear)[0].kind == Kind.CONFIG
        wait_until_alone(source)
        with pytest.raises(TimeoutError, match="no hub"):
            source.wait_for_hub(0.01)


def test_with_tcp_control_config_comes_on_the_connection_and_data_goes_to_the_group(ear):
    # A loopback address stands in for the group, so that this needs no network namespace.
    with (
        UdpsServer(ONE, multicast=ear.getsockname()) as source,
        socket.create_connection(("127.0.0.1", source.port), 20) as control,
    ):
        control.sendall(udps.CONNECT[:5])
        control.sendall(udps.CONNECT[5:])
        source.wait_for_hub()
        header, config = udps.take_packet(bytearray(control.recv(999)))
        assert (header.kind, udps.decode_config(config).layout) == (Kind.CONFIG, ONE)
        source.send([[9]], hrt=0)
        assert hear(ear) == (Header(Kind.DATA, size=9), bytes(8) + b"\x09")
        control.close()
        wait_until_alone(source)


def test_a_row_sender_sends_bare_rows(ear):
    with RowSender(packed_row(Layout(MIXED.signals)), ear.getsockname()) as sender:
        sender.send({"w": [[1, 2], [3, 4]], "b": [5, 6]})
        assert [ear.recv(99).hex(), ear.recv(99).hex()] == ["000100020005", "000300040006"]
