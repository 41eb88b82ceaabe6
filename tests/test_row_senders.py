"""Applications that run twice, restart, or restart with an edited file."""

import random
import struct

import pytest
from msgspec.structs import replace
from wire import MS, S, Wire

from streamhub.actors.receiver.application_watcher import ApplicationWatcher
from streamhub.actors.receiver.sender_addresses import describe_sender, pack_sender
from streamhub.cli.options import load_settings
from streamhub.signals.batch import Cause
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.rows import packed_row

ROW = packed_row(Layout((Signal("Counter", "uint32"), Signal("Time", "uint32"), Signal("x", "int32"))))
FLUSHES = pytest.mark.parametrize("flush_ns", [0, 12 * MS, 100 * S], ids=["one by one", "usual", "at once"])


def run(start_ns, count, port, *values, period_ns=2 * MS):
    """The datagrams of one run of an application, as (arrival, content, port)."""
    pack = struct.Struct(f"<II{len(values)}i").pack
    return [
        (start_ns + n * period_ns, pack(n + 1, n * period_ns // 1000, *values), port) for n in range(count)
    ]


@pytest.mark.parametrize("address", ["10.1.2.3:44488", "[fd00::1:2]:5"])
def test_a_senders_address_is_named_as_it_was_given(address):
    host, _, port = address.rpartition(":")
    assert describe_sender(pack_sender(host.strip("[]"), int(port))) == address


@FLUSHES
@pytest.mark.parametrize("period_ns", [2 * MS, 50 * MS])
def test_of_two_copies_one_is_followed_whole_and_the_other_is_named(flush_ns, period_ns):
    first, second = (run(at, 300, port, port, period_ns=period_ns) for at, port in [(0, 7), (41 * MS, 8)])
    wire = Wire(ROW).play(first + second[:250], flush_ns)
    assert (wire.values("x"), wire.gaps, wire.counts.bad_packets) == ([7] * 300, [], 250)
    problem = "127.0.0.1:8 also sends to this port, and only 127.0.0.1:7 is followed"
    assert wire.condition.problem == (problem if period_ns == 2 * MS else None)  # it has stopped since


def test_the_other_copy_takes_over_only_after_a_silence():
    first = run(0, 500, 7, 7)
    wire = Wire(ROW).play(first[:100] + first[400:] + run(MS, 3000, 8, 8))
    assert wire.values("x") == [7] * 200 + [8] * 1501
    assert wire.condition.problem is None


@FLUSHES
@pytest.mark.parametrize("pause_ns", [2 * MS, 5 * S])
def test_a_restart_from_another_port_loses_nothing(flush_ns, pause_ns):
    wire = Wire(ROW).play(run(0, 100, 7, 7) + run(200 * MS + pause_ns, 200, 8, 8), flush_ns)
    assert (wire.values("x"), wire.condition.problem) == ([7] * 100 + [8] * 200, None)
    assert wire.gaps == [(100, Cause.SOURCE_RESTART, -1)]


@FLUSHES
def test_a_program_may_open_a_socket_for_each_datagram(flush_ns):
    wire = Wire(ROW).play([(at, row, 1000 + n) for n, (at, row, _) in enumerate(run(0, 300, 0, 1))], flush_ns)
    assert (wire.packets, wire.gaps, wire.condition.problem) == (300, [], None)


@pytest.mark.parametrize(
    "fields", [{}, {"counter_signal": None, "time_signal": None}], ids=["stamps", "bare"]
)
def test_the_kernel_may_give_such_a_program_a_recent_port_again(fields):
    ports = [*range(100), *random.Random(1).choices(range(300), k=2900)]
    rows = [(at, row, port) for (at, row, _), port in zip(run(0, 3000, 0, 1), ports, strict=True)]
    wire = Wire(replace(ROW, **fields)).play(rows)
    assert (wire.packets, wire.gaps, wire.condition.problem) == (3000, [], None)


@FLUSHES
@pytest.mark.parametrize("counter", [0, None], ids=["counter", "time"])
@pytest.mark.parametrize(("sockets", "burst"), [(2, 1), (4, 1), (2, 20), (3, 70)])
def test_a_program_may_use_several_sockets_in_turn(flush_ns, counter, sockets, burst):
    rows = [(at, row, n // burst % sockets) for n, (at, row, _) in enumerate(run(0, 600, 0, 1))]
    wire = Wire(replace(ROW, counter_signal=counter)).play(rows[:300] + rows[301:], flush_ns)
    assert (wire.packets, wire.counts.bad_packets, wire.condition.problem) == (599, 0, None)
    assert wire.gaps == ([] if counter is None else [(300, Cause.SKIPPED, 1)])


@FLUSHES
@pytest.mark.parametrize("lag_ns", [MS, 3 * MS])
def test_two_copies_that_start_together_are_told_apart(flush_ns, lag_ns):
    wire = Wire(ROW).play(run(0, 300, 7, 7) + run(lag_ns, 250, 8, 8), flush_ns)
    assert (wire.values("x"), wire.gaps) == ([7] * 300, [])


def test_datagrams_of_the_wrong_size_do_not_choose_the_sender():
    assert Wire(ROW).play(run(0, 100, 7, 1, 1) + run(MS, 100, 8, 8)).values("x") == [8] * 100


class Application:
    """A file with one sender, and a wire that follows it."""

    def __init__(self, directory):
        self.path = directory / "app.cfg"
        self.write("Imeas", "Vout")
        (directory / "hub.cfg").write_text('Sources = { Out = { Application = "app.cfg" } }')
        (source,) = load_settings(config=directory / "hub.cfg").sources
        self.wire = Wire(source.row, watcher=ApplicationWatcher(source.application, source.row))

    def write(self, *names, port=44611):
        signals = " ".join(f"{name} = {{ Type = int32 }}" for name in ("Counter", "Time", *names))
        sender = f'Class = UDPSender Address = "127.0.0.1" Port = {port} ExecutionMode = RealTimeThread'
        data = f"+Data = {{ +Out = {{ {sender} Signals = {{ {signals} }} }} }}"
        new = self.path.with_suffix(".new")
        new.write_text(f"$App = {{ Class = RealTimeApplication {data} }}")
        new.replace(self.path)


@pytest.fixture
def app(tmp_path):
    return Application(tmp_path)


@FLUSHES
@pytest.mark.parametrize("port", [7, 8], ids=["same port", "new port"])
@pytest.mark.parametrize("names", [("Vout", "Imeas"), ("Vout", "Extra", "Imeas")])
def test_an_edited_file_applies_from_the_first_row_of_the_next_start(app, flush_ns, port, names):
    first = run(0, 200, 7, 1, 2)
    app.wire.play(first[:100], flush_ns)
    app.write(*names)
    values = [{"Imeas": 1, "Vout": 2, "Extra": 3}[name] for name in names]
    wire = app.wire.play(first[100:] + run(S, 100, port, *values), flush_ns)
    assert (wire.values("Imeas"), wire.values("Vout")) == ([1] * 300, [2] * 300)
    assert (wire.gaps, wire.counts.restarts) == ([(200, Cause.SOURCE_RESTART, -1)], 1)
    assert wire.condition.problem is None


def test_a_file_edited_before_the_first_row_applies_to_it(app):
    app.write("Vout", "Imeas")
    wire = app.wire.play(run(0, 10, 7, 2, 1))
    assert (wire.values("Imeas"), wire.gaps) == ([1] * 10, [])


def test_a_file_that_no_longer_parses_is_a_problem_until_it_does(app):
    app.wire.play(run(0, 10, 7, 1, 2))
    app.path.write_text("$App = {")
    wire = app.wire.play(run(S, 10, 8, 1, 2))
    assert "app.cfg" in wire.condition.problem and wire.values("Imeas") == [1] * 20
    app.path.unlink()
    assert wire.flush(5 * S).condition.problem.startswith("cannot read")
    app.write("Imeas", "Vout", port=5)
    assert "now sends to port 5" in wire.condition.problem
    app.write("Imeas", "Vout")
    assert wire.play(run(10 * S, 10, 9, 1, 2)).condition.problem is None


def test_a_receiver_whose_host_lacks_the_file_has_no_problem(app):
    app.path.unlink()
    assert app.wire.play(run(0, 10, 7, 1, 2)).condition.problem is None
