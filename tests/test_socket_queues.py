"""The queue of a receiver without privileges, where `net.core.rmem_max` is 208 KB."""

import platform
import re
import resource
import select
import socket
import subprocess
import sys

import numpy as np
import psutil
import pytest
from harness import free_port
from queue_traffic import WIDE, counting_sender, send_evenly, send_joined, send_unidentified
from stepped import SteppedReceiver
from stock_kernel import capped_setsockopt
from wire import config, data

from streamhub.bus.sources import RowSource, UdpsSource
from streamhub.signals.batch import Cause
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.rows import RowSender, packed_row
from streamhub.sim.server import UdpsServer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux steers datagrams to sockets")

LOOPBACK = "127.0.0.1"
NARROW = Layout((Signal("a", "int32"),))
HELD = 12_500  # of WIDE, which is 16 MB; one socket holds 184


@pytest.fixture(autouse=True)
def stock_kernel(monkeypatch):
    monkeypatch.setattr(socket.socket, "setsockopt", capped_setsockopt())


def rows(layout=WIDE, id_="s", addr=LOOPBACK):
    return RowSource(id=id_, addr=addr, port=free_port(), row=packed_row(layout))


def assert_whole(receiver, count):
    receiver.until(lambda: receiver.published["s"].packets >= count or receiver.published["s"].gaps)
    assert (receiver.published["s"].gaps, receiver.counts().kernel_drops) == ([], 0)
    assert receiver.published["s"].values("a") == list(range(count))


@pytest.mark.parametrize("joined", [False, True])
def test_a_udps_sources_first_burst_is_held_with_no_reading(tmp_path, joined):
    with (
        UdpsServer(WIDE) as source,
        SteppedReceiver(tmp_path, UdpsSource(id="s", addr=LOOPBACK, port=source.port)) as receiver,
    ):
        receiver.reach("connected")
        send_evenly(source.outlet, joined=joined)
        source.send({"a": np.arange(HELD)}, hrt=np.arange(HELD) * 1000)
        assert_whole(receiver, HELD)


@pytest.mark.parametrize(
    ("layout", "style", "count"),
    [
        (WIDE, send_evenly, HELD),
        (WIDE, send_joined, 7000),  # a socket has room for only a few bursts, so they fill less evenly
        (WIDE, send_unidentified, 8000),  # steered at random
        (NARROW, send_joined, 20_000),
        (Layout((Signal("a", "int32"), Signal("rest", "uint8", (60_000,)))), send_evenly, 280),
    ],
)
def test_a_udpsenders_first_burst_is_held_with_no_reading(tmp_path, layout, style, count):
    source = rows(layout)
    with (
        SteppedReceiver(tmp_path, source) as receiver,
        RowSender(source.row, (LOOPBACK, source.port)) as sender,
    ):
        receiver.reach("connecting")
        style(sender.outlet)
        sender.send({"a": np.arange(count)})
        assert_whole(receiver, count)


def test_datagrams_that_come_during_the_reads_stay_in_order(tmp_path):
    source = rows(NARROW)
    with SteppedReceiver(tmp_path, source) as receiver:
        receiver.reach("connecting")
        with counting_sender(LOOPBACK, source.port):
            values = receiver.receive(10_000).values("a")
    assert values == list(range(len(values)))


@pytest.mark.parametrize("goes_on", [False, True])
def test_an_overflow_with_no_counter_is_one_gap_of_the_exact_size(tmp_path, goes_on):
    source, sent = rows(), 20_000
    with (
        SteppedReceiver(tmp_path, source) as receiver,
        RowSender(source.row, (LOOPBACK, source.port)) as sender,
    ):
        receiver.reach("connecting")
        send_evenly(sender.outlet)
        sender.send({"a": np.arange(sent)})
        published = receiver.receive(1)
        if goes_on:
            sender.send({"a": [sent]})
        receiver.until(lambda: published.gaps)
        kept = sent - receiver.counts().kernel_drops
        assert kept >= HELD
        assert receiver.receive(kept + goes_on).values("a") == [*range(kept), *[sent] * goes_on]
        assert published.gaps == [(kept, Cause.OVERFLOW, sent - kept)]


def test_an_overflow_with_a_counter_keeps_every_row_that_was_queued(tmp_path):
    source, sent = rows(Layout((Signal("Counter", "uint32"), *WIDE.signals))), 20_000
    with (
        SteppedReceiver(tmp_path, source) as receiver,
        RowSender(source.row, (LOOPBACK, source.port)) as sender,
    ):
        receiver.reach("connecting")
        send_evenly(sender.outlet)
        sender.send({"Counter": np.arange(sent)})
        receiver.until(lambda: receiver.published["s"].gaps)
        receiver.until(lambda: receiver.published["s"].packets + receiver.counts().kernel_drops == sent)
        counters = receiver.published["s"].values("Counter")
    assert counters == sorted(set(counters))
    assert counters[:HELD] == list(range(HELD))


@pytest.mark.parametrize("option", [None, socket.SO_REUSEADDR, socket.SO_REUSEPORT])
@pytest.mark.parametrize("megabytes", [0.4, 16])
def test_nobody_else_can_bind_the_port(tmp_path, option, megabytes):
    source = rows()
    with (
        SteppedReceiver(tmp_path, source, socket_buffer_mb=megabytes) as receiver,
        socket.socket(type=socket.SOCK_DGRAM) as other,
    ):
        receiver.reach("connecting")
        if option:
            other.setsockopt(socket.SOL_SOCKET, option, 1)
        with pytest.raises(OSError, match="in use"):
            other.bind((LOOPBACK, source.port))


def test_a_second_hub_is_refused_the_port(tmp_path):
    source = rows()
    with SteppedReceiver(tmp_path / "first", source) as first:
        first.reach("connecting")
        with SteppedReceiver(tmp_path / "second", source) as second:
            assert "Address already in use" in second.problem()


@pytest.mark.parametrize(("family", "host"), [(socket.AF_INET, LOOPBACK), (socket.AF_INET6, "::1")])
def test_a_udps_queue_hears_only_its_source_and_says_when_nothing_listens(tmp_path, family, host):
    port = free_port()
    with (
        socket.socket(family, socket.SOCK_DGRAM) as source,
        socket.socket(family, socket.SOCK_DGRAM) as stranger,
    ):
        try:
            stranger.bind((host, 0))
        except OSError:
            pytest.skip(f"this host lacks {host}")
        with SteppedReceiver(tmp_path, UdpsSource(id="s", addr=host, port=port)) as receiver:
            assert "nothing listens" in receiver.problem()
            source.bind((host, port))
            receiver.until(lambda: select.select([source], [], [], 0)[0])
            hub = source.recvfrom(100)[1]
            source.sendto(*config(NARROW), hub)
            for number in range(2000):
                stranger.sendto(*data(NARROW, number, number * 1000, 666), hub)
                source.sendto(*data(NARROW, number, number * 1000, number), hub)
            assert_whole(receiver, 2000)


def test_256_sources_share_the_descriptors_and_each_still_holds_megabytes(tmp_path, request):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 8192:
        pytest.skip("the hard limit on open files is below 8192")
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, hard))  # as `streamhub up` does
    request.addfinalizer(lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard)))
    sources = [rows(id_=f"s{number}") for number in range(255)] + [last := rows()]
    with SteppedReceiver(tmp_path) as receiver, RowSender(last.row, (LOOPBACK, last.port)) as sender:
        before = psutil.Process().num_fds()
        receiver.plan(*sources)
        receiver.reach("connecting")
        assert psutil.Process().num_fds() - before <= 4100
        send_evenly(sender.outlet)
        sender.send({"a": np.arange(2000)})
        assert_whole(receiver, 2000)
        receiver.plan()
        assert psutil.Process().num_fds() - before < 4


_COUNT_FAULTS = """
import resource, numpy as np
from streamhub.actors.receiver.heap_prefault import HeapPrefaulter
from streamhub.cli.process import tune

def faults_of_a_batch():
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    kept.append(b"1" * (16 << 20))
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

tune(urgent=True)
kept = [b"1" * (16 << 20) for _ in range(3)]
cold, prefaulter = faults_of_a_batch(), HeapPrefaulter()
prefaulter.prefault(0.0)
prefaulter.close()
print(cold, faults_of_a_batch())
"""


def test_prefaulting_takes_the_page_faults_off_the_receivers_thread():
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (5, 14):
        pytest.skip("MADV_POPULATE_WRITE needs Linux 5.14")
    cold, warm = map(int, subprocess.check_output([sys.executable, "-P", "-c", _COUNT_FAULTS]).split())
    assert warm < cold / 4
