"""Receiver cases that need a private network. test_receiver_actor.py runs this inside one."""

import logging
import logging.handlers
import select
import socket
import subprocess
import sys

import numpy as np
from harness import free_port
from queue_traffic import WIDE, counting_sender, send_evenly, send_joined, send_unidentified
from stepped import SteppedReceiver
from stock_kernel import capped_setsockopt
from wire import MS, config, data

from streamhub.bus.sources import RowSource, UdpsSource
from streamhub.formats.datagrams import udps
from streamhub.signals.batch import Cause
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.batch_sender import BatchSender
from streamhub.sim.rows import RowSender, packed_row
from streamhub.sim.server import UdpsServer

DIRECTORY, ETHERNET = sys.argv[1:]
LOOPBACK = "127.0.0.1"
GROUP, OTHER_GROUP, DATA_PORT = "239.1.1.1", "239.1.1.2", 44503
A, B = Layout((Signal("a", "int32"),)), Layout((Signal("b", "int32"),))


def multicast(port, id_="s", addr=LOOPBACK, group=GROUP, interface=None):
    return UdpsSource(
        id=id_, addr=addr, port=port, multicast_group=group, data_port=DATA_PORT, interface=interface
    )


def groups_on_one_port_and_a_group_on_two_interfaces_do_not_mix():
    with (
        UdpsServer(A, multicast=(GROUP, DATA_PORT)) as first,
        UdpsServer(A, multicast=(OTHER_GROUP, DATA_PORT)) as second,
        UdpsServer(A, multicast=(GROUP, DATA_PORT), host=ETHERNET) as third,
        SteppedReceiver(
            DIRECTORY,
            multicast(first.port, "1"),
            multicast(second.port, "2", group=OTHER_GROUP),
            multicast(third.port, "3", ETHERNET),
            multicast(first.port, "named", interface="eth0"),
        ) as receiver,
    ):
        for id_ in receiver.published:
            receiver.reach("connected", id_)
        for number, source in enumerate((first, second, third), 1):
            source.send({"a": [number] * 2}, hrt=[number, number + MS])
        found = {id_: receiver.receive(2, id_).values("a") for id_ in receiver.published}
        assert found == {"1": [1, 1], "2": [2, 2], "3": [3, 3], "named": [3, 3]}, found


def a_source_may_come_back_with_another_layout():
    port = free_port()
    with SteppedReceiver(DIRECTORY, multicast(port)) as receiver:
        assert "Connection refused" in receiver.problem()
        for run, layout in enumerate((A, B), 1):
            with UdpsServer(layout, port=port, multicast=(GROUP, DATA_PORT)) as source:
                receiver.until(lambda: source.hubs)
                source.send([[run, run]], hrt=[run, run + MS])
                published = receiver.receive(2 * run)
            receiver.reach("disconnected")
        assert (published.values("a"), published.values("b")) == ([1, 1], [2, 2])
        assert published.gaps == [(2, Cause.SOURCE_RESTART, -1)]


def a_read_may_hold_part_of_a_packet_or_several():
    with (
        socket.create_server((LOOPBACK, 0)) as door,
        SteppedReceiver(DIRECTORY, multicast(door.getsockname()[1])) as receiver,
    ):
        receiver.until(lambda: select.select([door], [], [], 0)[0])
        connection, outlet = door.accept()[0], BatchSender((LOOPBACK, 0), [(GROUP, DATA_PORT)])
        receiver.until(lambda: select.select([connection], [], [], 0)[0])
        assert connection.recv(udps.HEADER_BYTES) == udps.CONNECT
        outlet.transmit(data(A, 0, 0, 5) + data(B, 1, MS, 6))  # ahead of their CONFIGs
        stream = b"".join(config(A, fragment_bytes=100) + config(B, 1))
        for part in (stream[:10], stream[10:]):
            connection.sendall(part)
            receiver.counts()
        published = receiver.receive(2)
        assert (published.values("a"), published.values("b")) == ([5], [6])
        connection.sendall(b"HTTP/1.1 400 Bad Request\r\n")
        assert "48 54 54 50" in receiver.problem()


def a_udpsender_may_send_to_a_group():
    row = RowSource(id="s", addr=GROUP, port=DATA_PORT, row=packed_row(A), interface=LOOPBACK)
    with (
        SteppedReceiver(DIRECTORY, row, socket_buffer_mb=0.1) as receiver,
        RowSender(row.row, (GROUP, DATA_PORT)) as sender,
    ):
        receiver.reach("connecting")
        sender.send({"a": [1, 2]})
        assert receiver.receive(2).values("a") == [1, 2]


def rows_to_a_group(layout=A):
    return RowSource(id="s", addr=GROUP, port=DATA_PORT, row=packed_row(layout), interface=LOOPBACK)


def a_group_holds_4_mb_in_order_and_counts_no_drop():
    """The datagrams come singly, in bursts, and with no IP identification."""
    source = rows_to_a_group(WIDE)
    for style, count in ((send_evenly, 3200), (send_joined, 1900), (send_unidentified, 2500)):
        with (
            SteppedReceiver(DIRECTORY, source) as receiver,
            RowSender(source.row, (GROUP, DATA_PORT)) as sender,
        ):
            receiver.reach("connecting")
            style(sender.outlet)
            sender.send({"a": np.arange(count)})
            published = receiver.receive(count)
            assert (published.values("a"), published.gaps) == (list(range(count)), [])
            assert receiver.counts().kernel_drops == 0


def a_udps_group_holds_4_mb():
    with (
        UdpsServer(WIDE, multicast=(GROUP, DATA_PORT)) as source,
        SteppedReceiver(DIRECTORY, multicast(source.port)) as receiver,
    ):
        receiver.reach("connected")
        send_evenly(source.outlet)
        source.send({"a": np.arange(3000)}, hrt=np.arange(3000) * 1000)
        assert receiver.receive(3000).values("a") == list(range(3000))
        assert receiver.counts().kernel_drops == 0


def an_overflow_of_a_group_is_one_gap_of_the_exact_size():
    source = rows_to_a_group(WIDE)
    with SteppedReceiver(DIRECTORY, source) as receiver, RowSender(source.row, (GROUP, DATA_PORT)) as sender:
        receiver.reach("connecting")
        sender.outlet.segments = False
        sender.send({"a": np.arange(6000)})
        published = receiver.published["s"]
        receiver.until(lambda: published.gaps)
        drops = receiver.counts().kernel_drops
        assert published.gaps == [(6000 - drops, Cause.OVERFLOW, drops)], (published.gaps, drops)
        assert published.values("a") == list(range(6000 - drops))


def a_group_that_is_joined_while_it_flows_has_no_hole():
    source = rows_to_a_group()
    with counting_sender(GROUP, DATA_PORT), SteppedReceiver(DIRECTORY, source) as receiver:
        values = receiver.receive(3000).values("a")
        assert values == list(range(values[0], values[0] + len(values)))
        assert receiver.counts().kernel_drops == 0


def sources_wait_for_their_address_and_their_route():
    late_address = "10.78.0.1"
    own = RowSource(id="s", addr=late_address, port=DATA_PORT, row=packed_row(A))
    group = RowSource(id="group", addr=GROUP, port=DATA_PORT, row=own.row)
    subprocess.run(["ip", "route", "del", "default"], check=True)
    with SteppedReceiver(DIRECTORY, own, group) as receiver:
        assert receiver.problem().startswith(f"cannot listen on UDP {late_address}:{DATA_PORT}")
        assert receiver.problem("group").startswith(f"cannot listen on UDP {GROUP}:{DATA_PORT}")
        subprocess.run(["ip", "address", "add", late_address, "dev", "lo"], check=True)
        subprocess.run(["ip", "route", "add", "224.0.0.0/4", "dev", "lo"], check=True)
        for source in (own, group):
            with RowSender(own.row, (source.addr, DATA_PORT)) as sender:
                receiver.until(lambda s=source: sender.send({"a": [7]}) or receiver.published[s.id].packets)


def a_smaller_queue_than_asked_is_one_warning():
    logging.getLogger("streamhub").addHandler(log := logging.handlers.BufferingHandler(100))
    sources = [UdpsSource(id=id_, addr=LOOPBACK, port=free_port()) for id_ in "st"]
    with SteppedReceiver(DIRECTORY, *sources, socket_buffer_mb=1000) as receiver:
        receiver.counts()
    (warning,) = (record.getMessage() for record in log.buffer)
    assert f"sysctl -w net.core.rmem_max={1000 << 20}" in warning


socket.socket.setsockopt = capped_setsockopt()
groups_on_one_port_and_a_group_on_two_interfaces_do_not_mix()
a_source_may_come_back_with_another_layout()
a_read_may_hold_part_of_a_packet_or_several()
a_udpsender_may_send_to_a_group()
a_group_holds_4_mb_in_order_and_counts_no_drop()
a_udps_group_holds_4_mb()
an_overflow_of_a_group_is_one_gap_of_the_exact_size()
a_group_that_is_joined_while_it_flows_has_no_hole()
sources_wait_for_their_address_and_their_route()
a_smaller_queue_than_asked_is_one_warning()
