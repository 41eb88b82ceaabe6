"""Outages and failing publishers in a real hub."""

import asyncio
import gc
import logging
import signal
import time
import tracemalloc
import weakref

import numpy as np
import pytest
from harness import wait_until
from test_recording_hub import LAYOUT, Counting

from streamhub import Hub, Refused, read_history, read_recording
from streamhub.bus.sockets import Bus
from streamhub.client.connection import Connection
from streamhub.sim.server import UdpsServer

DISKS = "History = { MinDiskFreeMB = 0 TotalMB = 500 DurationHours = 0.05 } Recorder = { MinDiskFreeMB = 0 }"


def test_a_paused_broker_and_killed_writers_lose_nothing_long_after_retain_sec(plant):
    with UdpsServer(LAYOUT) as server:
        source = Counting(server)
        config = (
            f'RetainSec = 0.1 Sources = {{ rig = {{ Addr = "127.0.0.1" Port = {server.port} }} }} {DISKS}'
        )
        broker = plant.start("run", "broker", "registry", "store", config=config)
        receiver, writers = plant.start("run", "receiver"), plant.start("run", "history", "recorder")
        for process in (broker, receiver, writers):
            process.line()
        server.wait_for_hub()

        def send_more(packets):
            rows = source.rows + 100 * packets
            wait_until(lambda: source.rows > rows)

        with Hub(plant.bus) as hub:
            run = hub.record()
            with source.streaming():
                send_more(100)
                writers.kill()
                broker.popen.send_signal(signal.SIGSTOP)
                send_more(700)
                broker.popen.send_signal(signal.SIGCONT)
                plant.run("history", "recorder")
            wait_until(lambda: {"store", "history"}.isdisjoint(hub.status().down))
            run.stop()
    assert np.array_equal(read_recording(plant.data_dir / "recordings")["n"], np.arange(source.rows))
    path = plant.data_dir / "history/rig/n.shist"
    wait_until(lambda: np.array_equal(read_history(path).v, np.arange(source.rows)))


@pytest.fixture(scope="module")
def hub(shared_plant):
    shared_plant.up(config=DISKS)
    with Hub(shared_plant.bus) as hub:
        yield hub


def test_a_source_that_is_reopened_at_once_refuses_earlier_times(hub):
    now_ns = time.time_ns()
    for number in range(5):
        with hub.publish("again", {"x": ""}) as publisher:
            if number:
                with pytest.raises(Refused, match="never go backward"):
                    publisher.send([now_ns + 10 * number - 11], {"x": [0]})
            publisher.send([now_ns + 10 * number], {"x": [number]})
    assert hub.read("again:x", now_ns, now_ns + 100)["again:x"].values.tolist() == list(range(5))


@pytest.mark.parametrize("sends_on", [True, False])
def test_a_publisher_whose_source_is_removed_raises_once(hub, sends_on):
    publisher = hub.publish("removed", {"x": ""})
    publisher.send([time.time_ns()], {"x": [1]})
    hub.remove_source("removed")
    with pytest.raises(Refused, match="has been removed"):
        wait_until(lambda: publisher.send([time.time_ns()], {"x": [2]})) if sends_on else publisher.close()
    publisher.close()


def test_closed_publishers_keep_no_samples(hub):
    count = 250_000
    tracemalloc.start()
    try:
        for _ in range(4):
            with hub.publish("bulk", {"x": ""}) as publisher:
                publisher.send(time.time_ns() + np.arange(count), {"x": np.zeros(count)})
        wait_until(lambda: gc.collect() >= 0 and tracemalloc.get_traced_memory()[0] < 8 * count, 5)
    finally:
        tracemalloc.stop()


def test_a_hub_lets_go_of_closed_streams_and_publishers(hub):
    closed = []
    for _ in range(3):
        with hub.publish("brief", {"x": ""}) as publisher, hub.stream("brief:x") as stream:
            closed += [weakref.ref(publisher), weakref.ref(stream)]
    gc.collect()
    assert [each() for each in closed[:4]] == [None] * 4


@pytest.mark.usefixtures("hub")
def test_short_lived_hubs_leave_no_loggers(shared_plant):
    loggers = set(logging.root.manager.loggerDict)
    Hub(shared_plant.bus).close()
    assert set(logging.root.manager.loggerDict) == loggers


@pytest.mark.usefixtures("hub")
def test_a_connection_goes_on_after_an_unexpected_error(shared_plant):
    async def run():
        errors = []
        asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
        client = Connection(Bus(shared_plant.bus))
        update = client.directory.update
        client.directory.update = lambda *args: update(*args) if errors else 1 / 0
        try:
            await client.open()
            await client.until(lambda: client.ready, 30)
        finally:
            client.close()
        return errors

    assert [type(context["exception"]) for context in asyncio.run(run())] == [ZeroDivisionError]


def test_a_tool_keeps_its_samples_for_a_reader_that_is_down(plant):
    plant.run("broker", "registry", "store", config=DISKS)
    history = plant.run("history")
    with Hub(plant.bus) as hub:
        history.stop()
        wait_until(lambda: "history" in hub.status().down)
        kept = hub.publish("kept", {"x": ""})
        kept.send(time.time_ns() + np.arange(100) * 10**6, {"x": np.arange(100)})
        history = plant.run("history")
        kept.close()
        history.stop()
    assert read_history(plant.data_dir / "history/kept/x.shist").v.tolist() == list(range(100))


def test_what_history_missed_of_a_closed_publisher_is_not_exact(plant):
    plant.run("broker", "registry", config=DISKS + " History.FlushIntervalSec = 0.1")
    store, history = plant.run("store"), plant.run("history")
    t_ns = time.time_ns() + np.arange(300) * 10**6

    def send(source, first):
        source.send(t_ns[first : first + 100], {"x": np.arange(first, first + 100)})

    with Hub(plant.bus) as hub:
        with hub.publish("a", {"x": ""}) as source:
            send(source, 0)
            wait_until((plant.data_dir / "history/a/x.shist").exists)
            history.stop()
            wait_until(lambda: "history" in hub.status().down)
            send(source, 100)
        store.stop()
        for process in (plant.start("run", "store"), plant.start("run", "history")):
            process.line()
        wait_until(lambda: {"store", "history"}.isdisjoint(hub.status().down))
        assert hub.zoom("a:x", t_ns[0], t_ns[99])["a:x"].exact
        trace = hub.zoom("a:x", t_ns[0], t_ns[199])["a:x"]
        assert (trace.v.tolist(), trace.exact, len(trace.gaps_ns)) == (list(range(100)), False, 1)
        assert not hub.measure("a:x", t_ns[0], t_ns[199])["a:x"].exact
        with hub.publish("a", {"x": ""}) as source:
            send(source, 200)
        block = hub.read("a:x", t_ns[0], t_ns[-1])["a:x"]
        assert (len(block), [gap.row for gap in block.gaps]) == (200, [100])
        assert not hub.zoom("a:x", t_ns[0], t_ns[-1])["a:x"].exact
