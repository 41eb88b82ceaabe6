"""The receiver on real sockets."""

import select
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
from harness import DATA, free_port, streamhub
from msgspec.structs import replace
from namespaces import Network
from stepped import SteppedReceiver
from supply import Supply
from wire import MS, START_NS, S, config, data

from streamhub.actors.receiver.actor import flush_interval_s
from streamhub.actors.receiver.last_published_times import LastPublishedTimes
from streamhub.actors.receiver.socket_readers import LoopReader, best_reader
from streamhub.actors.registry.actor import LOCK_FILE
from streamhub.bus.clock import HostClock
from streamhub.bus.errors import Refused
from streamhub.bus.messages.samples import Flush
from streamhub.bus.sources import RowSource, UdpsSource
from streamhub.cli.options import load_settings
from streamhub.formats.datagrams import udps
from streamhub.formats.lockfile import LockFile
from streamhub.signals.batch import Cause
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.rows import RowSender, packed_row
from streamhub.sim.server import UdpsServer

LOOPBACK = "127.0.0.1"
A = Layout((Signal("a", "int32"),))
ACCUMULATED = Layout((Signal("a", "int32"), Signal("b", "int16")), accumulate=True)

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a socket's drops")
with_each_reader = pytest.mark.parametrize("reader", [best_reader, LoopReader])


def unicast(port, id_="s", addr=LOOPBACK):
    return UdpsSource(id=id_, addr=addr, port=port)


def bare(port):
    return RowSource(id="s", addr=LOOPBACK, port=port, row=packed_row(A))


def udp_socket(port=0):
    sock = socket.socket(type=socket.SOCK_DGRAM)
    sock.bind((LOOPBACK, port))
    return sock


@with_each_reader
@pytest.mark.parametrize("fragment_bytes", [1400, 60_000])
def test_datagrams_of_any_size_arrive_whole(tmp_path, reader, fragment_bytes):
    rows = [3, 3, 3, 9000, 1, 20_000, 200, 200, 200, 2]
    values = np.arange(sum(rows))
    with (
        UdpsServer(ACCUMULATED, fragment_bytes=fragment_bytes) as source,
        SteppedReceiver(tmp_path, unicast(source.port), reader=reader(HostClock())) as receiver,
    ):
        receiver.reach("connected")
        before_ns, sent = time.time_ns(), 0
        for index, count in enumerate(rows):  # one at a time, as a stock socket buffer holds little more
            source.send({"a": values[sent : sent + count]}, hrt=index * MS)
            sent += count
            receiver.receive(index + (index > 0))
        assert receiver.published["s"].values("a") == values.tolist()
        arrivals = np.concatenate([batch.packets["arrival_ns"] for batch in receiver.published["s"].batches])
        assert before_ns <= arrivals.min() <= arrivals.max() <= time.time_ns()


@with_each_reader
def test_a_lossy_stream_of_many_batches_keeps_every_other_value(tmp_path, reader):
    with (
        UdpsServer(ACCUMULATED) as source,
        SteppedReceiver(tmp_path, unicast(source.port), reader=reader(HostClock())) as receiver,
    ):
        receiver.reach("connected")
        order = [0, 2, 1, *range(4, 60)]
        values = np.arange(100 * 60 * 200).reshape(100, 60, 200)
        for number, burst in enumerate(values):
            source.send({"a": burst.ravel()}, hrt=(number * 60 + np.arange(60)) * 1000, order=order)
            receiver.actor.tick(time.monotonic() + 0.001)
            receiver.actor.on_request(Flush("s"), time.monotonic())
        published = receiver.receive(100 * 59)
        assert np.array_equal(published.values("a"), values[:, sorted(order)].ravel())
        assert (receiver.counts().lost_packets, len(published.gaps)) == (100, 100)


def test_the_hub_may_start_first_and_the_source_may_restart(tmp_path):
    port = free_port()
    with SteppedReceiver(tmp_path, unicast(port, addr="localhost")) as receiver:
        assert f"localhost:{port}: nothing listens" in receiver.problem()
        for run in (1, 2):
            with UdpsServer(A, port=port) as source:
                receiver.until(lambda: source.hubs)
                source.send({"a": [run, run]}, hrt=[run, run + MS])
                published = receiver.receive(2 * run)
        assert (published.values("a"), published.gaps) == ([1, 1, 2, 2], [(2, Cause.SOURCE_RESTART, -1)])


def test_a_removed_source_is_told_and_leaves_nothing_open(tmp_path):
    with UdpsServer(A) as source, SteppedReceiver(tmp_path) as receiver:
        descriptors = psutil.Process().num_fds()
        receiver.plan(unicast(source.port))
        receiver.reach("connected")
        receiver.plan()
        receiver.until(lambda: source.heard[udps.Kind.DISCONNECT] and not receiver.condition())
        assert psutil.Process().num_fds() <= descriptors


def test_a_source_whose_settings_change_goes_on_after_a_gap(tmp_path):
    ports = free_port(2)
    with SteppedReceiver(tmp_path) as receiver:
        for number in range(2):
            receiver.plan(bare(ports + number))
            receiver.actor.tick(time.monotonic())  # it listens from here on
            with RowSender(packed_row(A), (LOOPBACK, ports + number)) as sender:
                sender.send({"a": [number]})
            published = receiver.receive(number + 1)
        assert [gap[:2] for gap in published.gaps] == [(1, Cause.HUB_RESTART)]


def test_a_plan_that_comes_while_it_stops_opens_no_source_again(tmp_path):
    port = free_port()
    with SteppedReceiver(tmp_path, bare(port)) as receiver:
        receiver.actor.finish(time.monotonic())
        receiver.plan(bare(port))
        receiver.actor.tick(time.monotonic())
        udp_socket(port).close()  # the port is still free


def test_datagrams_from_another_address_are_never_decoded(tmp_path):
    with (
        udp_socket() as source,
        udp_socket() as stranger,
        SteppedReceiver(tmp_path, unicast(source.getsockname()[1])) as receiver,
    ):
        receiver.until(lambda: select.select([source], [], [], 0)[0])
        hello, hub = source.recvfrom(100)
        assert hello == udps.CONNECT
        source.sendto(*config(A), hub)
        stranger.sendto(*data(A, 0, 0, 666), hub)
        source.sendto(*data(A, 0, 0, 1), hub)
        assert receiver.receive(1).values("a") == [1]


def test_a_name_that_cannot_be_looked_up_is_a_problem_in_words(tmp_path):
    with SteppedReceiver(tmp_path, unicast(9, addr="a..b")) as receiver:  # no name server is asked for it
        assert receiver.problem().startswith("cannot find the address of a..b")


def test_asking_for_the_end_of_a_stream_publishes_what_has_come(tmp_path):
    with UdpsServer(ACCUMULATED) as source, SteppedReceiver(tmp_path, unicast(source.port)) as receiver:
        receiver.reach("connected")
        source.send({"a": [1, 2, 3]}, hrt=0)
        assert receiver.actor.on_request(Flush("s"), time.monotonic()).position.row == 3


def test_asking_for_the_end_of_a_stream_does_not_wait_for_the_time_unit(tmp_path):
    row = replace(packed_row(Layout((Signal("Time", "uint32"),))), learns_time_unit=True)
    source = replace(bare(free_port()), row=row)
    with SteppedReceiver(tmp_path, source) as receiver, RowSender(row, (LOOPBACK, source.port)) as sender:
        receiver.reach("connecting")
        sender.send({"Time": np.arange(10) * 100_000})
        assert receiver.actor.on_request(Flush("s"), time.monotonic()).position.row == 10


@on_linux
def test_an_overflow_shows_though_the_source_then_stops(tmp_path):
    port = free_port()
    with (
        SteppedReceiver(tmp_path, bare(port), socket_buffer_mb=0.01) as receiver,
        RowSender(packed_row(A), (LOOPBACK, port)) as sender,
    ):
        receiver.reach("connecting")
        sender.send({"a": np.arange(1000)})
        published = receiver.published["s"]
        receiver.until(lambda: published.gaps)
        drops = receiver.counts().kernel_drops
        assert published.gaps == [(1000 - drops, Cause.OVERFLOW, drops)]
        assert published.values("a") == list(range(1000 - drops))


def test_a_port_that_is_busy_later_is_a_problem_until_it_is_free(tmp_path):
    port = free_port()
    with SteppedReceiver(tmp_path) as receiver, RowSender(packed_row(A), (LOOPBACK, port)) as sender:
        with udp_socket(port):
            receiver.plan(bare(port))
            assert f"{port}: Address already in use" in receiver.problem()
        receiver.until(lambda: sender.send({"a": [7]}) or receiver.published["s"].packets)
        receiver.reach("connected")


def test_time_does_not_go_back_when_the_receiver_restarts(tmp_path):
    with UdpsServer(A) as source:
        times = []
        for _ in range(2):
            with SteppedReceiver(tmp_path, unicast(source.port)) as receiver:
                receiver.reach("connected")
                source.send({"a": np.zeros(20)}, hrt=np.arange(20) * S)  # it runs far ahead
                times += receiver.receive(20).times("a").tolist()
    assert times == sorted(times)


def test_a_killed_receivers_bound_covers_what_it_published_since_it_wrote(tmp_path):
    times, ahead_ns = LastPublishedTimes(tmp_path, "receiver@a", START_NS), 3600 * S
    for second in range(25):
        times.update("a", START_NS + second * S + ahead_ns, START_NS + second * S, second)
    times.close()  # with no `finish`, the file is as a kill leaves it
    successor, newest_ns = LastPublishedTimes(tmp_path, "receiver", START_NS), START_NS + 24 * S + ahead_ns
    assert successor.get("a", START_NS + 25 * S) == newest_ns + S
    assert newest_ns <= successor.get("a", START_NS - 86_400 * S) <= newest_ns + 10 * S
    assert successor.get("other", START_NS) == 0


def test_a_leap_ahead_survives_a_kill_that_comes_before_the_next_save(tmp_path):
    times = LastPublishedTimes(tmp_path, "receiver", START_NS)
    times.update("a", START_NS, START_NS, 0.0)
    assert not list(tmp_path.iterdir())  # a source that keeps to the host's clock never waits for the disk
    times.update("a", START_NS + 2 * S, START_NS + 1, 0.0)
    assert LastPublishedTimes(tmp_path, "receiver", START_NS).get("a", START_NS + S) == START_NS + 2 * S


def test_a_source_left_in_the_future_is_mended_by_the_command_that_the_warning_names(tmp_path, caplog):
    port, times = free_port(), LastPublishedTimes(tmp_path / "clocks", "receiver", time.time_ns())
    for source in ("s", "other"):
        times.update(source, time.time_ns() + 8989 * S, time.time_ns(), 0.0)
    times.close()
    with SteppedReceiver(tmp_path, bare(port)):
        assert "streamhub reset-time" in caplog.text
    with closing(LockFile(tmp_path / LOCK_FILE)):
        assert "stop it first" in streamhub("reset-time", "--data-dir", tmp_path).stderr
    assert streamhub("reset-time", "s", "--data-dir", tmp_path).stdout.startswith("s was 89")
    with (
        SteppedReceiver(tmp_path, bare(port)) as receiver,
        RowSender(packed_row(A), (LOOPBACK, port)) as sender,
    ):
        receiver.reach("connecting")
        sender.send({"a": [1]})
        assert START_NS + receiver.receive(1).times("a")[0] <= time.time_ns()
    assert streamhub("reset-time", "--data-dir", tmp_path).stdout.startswith("other was 89")


def test_the_senders_of_one_application_share_a_time_base(tmp_path):
    supply = Supply(tmp_path)
    with SteppedReceiver(tmp_path, *load_settings(marte=[supply.cfg]).sources) as receiver:
        receiver.reach("connecting", "Slow")
        supply.play(0.15)
        fast, slow = receiver.receive(71, "Fast"), receiver.receive(7, "Slow")
    assert (slow.gaps, slow.times("Time").tolist()) == ([], fast.times("Time")[:70:10].tolist())


@with_each_reader
def test_a_second_sender_is_named_and_ignored(tmp_path, reader):
    port = free_port()
    with (
        SteppedReceiver(tmp_path, bare(port), reader=reader(HostClock())) as receiver,
        udp_socket() as first,
        udp_socket() as second,
    ):
        receiver.reach("connecting")
        for value, sender in enumerate([first, second, first, second, first]):
            sender.sendto(np.int32(value).tobytes(), (LOOPBACK, port))
        assert receiver.receive(3).values("a") == [0, 2, 4]
        assert receiver.problem().startswith(f"{LOOPBACK}:{second.getsockname()[1]} also sends to this port")


def test_a_clock_file_of_version_1_opens_and_a_broken_one_is_ignored(tmp_path, caplog):
    shutil.copy(DATA / "stored" / "clocks_v1.json", tmp_path)
    (tmp_path / "broken.json").write_text("{")
    assert LastPublishedTimes(tmp_path, "receiver", START_NS).get("PSU", START_NS + S) == START_NS + 3 * S
    assert "broken.json" in caplog.text


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda content: content[:30], lambda content: bytes(len(content))],
    ids=["emptied", "cut", "zeroed"],
)
@pytest.mark.parametrize("names", [["receiver.json"], ["receiver.json", "leaps-receiver.json"]])
def test_time_does_not_go_backward_after_damage_to_the_clock_files(tmp_path, names, damage):
    times, newest_ns = LastPublishedTimes(tmp_path, "receiver", START_NS), START_NS + 3600 * S
    times.update("a", newest_ns - S, START_NS, 0.0)
    times.finish("a", newest_ns, START_NS + S)
    times.close()
    for name in names:
        (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    for _ in range(2):  # the second start reads what the first has saved
        times = LastPublishedTimes(tmp_path, "receiver", START_NS + 2 * S)
        assert times.get("a", START_NS + 2 * S) == newest_ns
        times.update("other", START_NS, START_NS + 2 * S, 0.0)
        times.close()


@pytest.mark.parametrize("name", ["receiver.json", "leaps-receiver.json", "receiver@other.json"])
@pytest.mark.parametrize("rest", ['"sources": {}', '"bounds": [1]'])
def test_a_clock_file_of_a_later_version_is_refused_and_kept(tmp_path, name, rest):
    path, content = tmp_path / "clocks" / name, f'{{"version": 2, {rest}}}'
    path.parent.mkdir()
    path.write_text(content)
    with pytest.raises(Refused, match=f"{name} has version 2, and this StreamHub reads up to version 1"):
        SteppedReceiver(tmp_path)
    assert path.read_text() == content


def test_a_clock_file_of_a_later_version_stops_start_up_with_one_line(plant):
    (plant.data_dir / "clocks").mkdir(parents=True)
    (plant.data_dir / "clocks" / "receiver.json").write_text('{"version": 2}')
    result = streamhub("up", "--bus", plant.bus, "--port", plant.port, "--data-dir", plant.data_dir)
    assert (result.returncode, result.stdout, "Traceback" in result.stderr) == (2, "", False)
    assert result.stderr.count("receiver.json has version 2") == 1


def test_the_receiver_reads_the_time_from_its_link(tmp_path):
    port, clock = free_port(), HostClock(time_ns=lambda: START_NS + 7 * S)
    with (
        SteppedReceiver(tmp_path, bare(port), reader=LoopReader(clock), clock=clock) as receiver,
        RowSender(packed_row(A), (LOOPBACK, port)) as sender,
    ):
        receiver.reach("connecting")
        sender.send({"a": [1]})
        assert receiver.receive(1).times("a").tolist() == [7 * S]
    assert f'"noted_ns":{START_NS + 7 * S}' in (tmp_path / "clocks" / "receiver.json").read_text()


def test_batches_come_less_often_with_more_sources():
    assert [flush_interval_s(count) for count in (1, 32, 256)] == pytest.approx([0.012, 0.033, 0.2])


def test_multicast_and_small_buffers_in_a_private_network(tmp_path):
    network = Network(tmp_path)
    try:
        host = network.add("plant")
        host.shell("ip link set lo multicast on")
        command = [*host.prefix, sys.executable, DATA.with_name("multicast_cases.py"), tmp_path, host.address]
        result = subprocess.run(command, capture_output=True, text=True, timeout=100, check=False)
    finally:
        network.close()
    assert result.returncode == 0, result.stderr
