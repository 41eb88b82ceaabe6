"""Many large reads at once on a real hub, whose budget has room for one at a time."""

import contextlib
import json
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from harness import PATIENCE_S, parse_frame, streamhub, wait_until
from websockets.exceptions import ConnectionClosed

from streamhub import Hub
from streamhub.gateway.large_pushes import MAX_BYTES_PER_S, MIN_BYTES_PER_S, SharedRate, StoreTurns

ROWS = 600_000
ORIGIN = int(time.time())
T0_NS, T1_NS = ORIGIN * 10**9, (ORIGIN + 1) * 10**9
SMALL = {"signals": ["a:x"], "origin": ORIGIN, "t0": 0, "t1": 1}
LARGE = SMALL | {"n": 2_000_000}
VALUES = np.sin(np.arange(ROWS))


@pytest.fixture(scope="module")
def hub(shared_plant):
    shared_plant.up(config="ReadMB = 64 History = { Enabled = 0 }")
    with Hub(shared_plant.bus) as hub:
        with hub.publish("a", {"x": "V"}) as publisher, hub.record():
            publisher.send(T0_NS + np.arange(ROWS) * 1000, {"x": VALUES})
        yield hub


def send_large(client, count):
    for number in range(count):
        client.socket.send(json.dumps({"type": "zoom", "reqId": f"large{number}", **LARGE}))


def slow_client(plant):
    """A client whose buffers take little of what it does not read."""
    client = plant.connect(max_queue=1)
    client.socket.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 256 << 10)
    return client


def test_one_client_gets_all_of_its_reads_whole_and_its_other_commands_overtake_them(hub, shared_plant):
    client = shared_plant.connect()
    send_large(client, 6)
    client.call("ping")
    assert sum(message["type"] == "zoom" for message in client.messages) < 2
    for _ in range(6):
        trace = client.message("zoom")["signals"]["a:x"]
        assert trace["exact"]
        assert np.array_equal(trace["v"], VALUES)
    client.close()


def test_past_the_queue_viewers_are_refused_while_small_reads_and_scripts_are_answered(hub, shared_plant):
    greedy = [shared_plant.connect() for _ in range(8)]
    for client in greedy:
        send_large(client, 4)
    modest = shared_plant.connect()
    assert len(modest.call("zoom", **SMALL)["signals"]["a:x"]["v"]) > 1000
    assert modest.call("measure", **SMALL)["signals"]["a:x"]["count"] == ROWS
    assert np.array_equal(hub.zoom("a:x", T0_NS, T1_NS, 2_000_000)["a:x"].v, VALUES)
    refusal = greedy[-1].message("error")
    assert (refusal["busy"], refusal["command"]) == (True, "zoom")
    assert "the hub is busy" in refusal["message"]
    for client in greedy:
        client.close()
    # Their reads have gone with them, or this one would be refused.
    wait_until(lambda: b"streamhub_clients 1.0" in shared_plant.get("metrics")[1])
    assert modest.call("zoom", **LARGE)["signals"]["a:x"]["exact"]
    modest.close()


def test_a_client_that_does_not_take_its_reply_is_disconnected_once_it_holds_up_another(hub, shared_plant):
    stalled, other = slow_client(shared_plant), shared_plant.connect()
    send_large(stalled, 1)
    other.call("zoom", **SMALL)
    wait_until(lambda: other.ask("zoom", **LARGE)["type"] == "zoom")
    with pytest.raises(ConnectionClosed):
        stalled.message("zoom")
    other.close()


def test_a_script_with_more_threads_than_the_broker_has_slots_waits_its_turn(hub):
    with ThreadPoolExecutor(320) as pool:
        found = pool.map(lambda _: hub.measure("a:x", T0_NS, T0_NS + 999_000)["a:x"].count, range(320))
        assert set(found) == {1000}


def test_pushes_with_many_different_numbers_of_points_stay_within_each(hub, shared_plant):
    clients = {points: shared_plant.connect() for points in range(100, 1300, 100)}
    for points, client in clients.items():
        client.call("subscribe", signals="all", points=points)
    with hub.publish("b", {"x": "V"}) as publisher:
        publisher.send(time.time_ns() + np.arange(50_000) * 1000, {"x": VALUES[:50_000]})
        sizes = {n: len(client.frame().traces["x"][0]) for n, client in clients.items()}
    for client in clients.values():
        client.close()
    hub.remove_source("b")
    assert all(points / 3 < size <= points for points, size in sizes.items())
    assert len(set(sizes.values())) <= 8


def test_of_the_clients_that_keep_old_captures_in_memory_the_oldest_is_disconnected(hub, shared_plant):
    names, stalled = [f"x{number}" for number in range(40)], []
    watcher = shared_plant.connect(max_queue=None)
    watcher.call("subscribe", signals=[])
    with hub.publish("c", dict.fromkeys(names, "V"), dtype="float32") as publisher:
        for number in range(4):
            stalled.append(slow_client(shared_plant))
            hub.arm("c:x0", threshold=0.5, window_s=0.02, pre_percent=0, mode="single")
            step = dict.fromkeys(names, np.arange(25_000) > 1000)
            publisher.send(T1_NS + number * 10**9 + np.arange(25_000) * 1000, step)
            hub.wait_capture("c:x0", timeout_s=PATIENCE_S)
            watcher.message("capture")
            stalled[-1].frame(lambda frame: frame.version == 2)
    with pytest.raises(ConnectionClosed):
        stalled[0].message("capture")
    assert [each.message("capture")["missed"] for each in stalled[1:3]] == [0, 0]
    for client in [watcher, *stalled]:
        client.close()


def test_large_pushes_take_turns_and_each_client_gets_a_frame_or_is_told_of_it(hub, shared_plant):
    names, rows, steps = [f"x{number}" for number in range(8)], 50_000, 6
    ordinary, *greedy = (shared_plant.connect(max_queue=None) for _ in range(4))
    for number, client in enumerate(greedy):
        client.call("subscribe", signals="all", points=100_000 - number)

    def is_accounted_for(client, t_s):
        with contextlib.suppress(TimeoutError):
            client.read(0.05)
        dropped = client.latest.get("dropped", {"t1": 0})
        newest_s = parse_frame(client.frames[-1]).traces["x0"][0][-1] if client.frames else 0
        return max(dropped["t1"], newest_s) >= t_s

    with hub.publish("d", dict.fromkeys(names, "V"), dtype="float32") as publisher:
        for step in range(steps):
            t_ns = T1_NS + (step * rows + np.arange(rows)) * 1000
            publisher.send(t_ns, dict.fromkeys(names, VALUES[:rows]))
            for client in [ordinary, *greedy]:
                wait_until(partial(is_accounted_for, client, t_ns[-1] / 1e9 - 0.01))
    assert "dropped" not in ordinary.latest
    assert any("dropped" in client.latest for client in greedy)
    for client in greedy:
        assert max(len(parse_frame(frame).traces["x0"][0]) for frame in client.frames) > 1000
    for client in [ordinary, *greedy]:
        client.close()
    hub.remove_source("d")


def test_a_store_is_asked_for_costly_pushes_in_turn_and_for_cheap_ones_always():
    turns, room = StoreTurns(SharedRate(), 30), int(MAX_BYTES_PER_S / 30)
    costs = {100: room // 10, 1000: room // 2, 2000: room // 2, 3000: room // 2}
    served = Counter(n for _ in range(30) for n in costs.keys() - turns.skipped(costs, is_shared=True))
    assert served == {100: 30, 1000: 10, 2000: 10, 3000: 10}
    assert not any(turns.skipped({1000: 4 * room}, is_shared=False) for _ in range(100))
    assert 70 <= sum(bool(turns.skipped({1000: 4 * room}, is_shared=True)) for _ in range(100)) <= 80


def test_large_pushes_get_less_while_ticks_are_late_but_never_nothing():
    rate = SharedRate()
    turns, costs = StoreTurns(rate, 30), {1000: 2_000_000}
    assert not any(turns.skipped(costs, is_shared=True) for _ in range(60))
    rate.cut(lost_ticks=20)
    assert rate.bytes_per_s == MIN_BYTES_PER_S
    assert 9 <= sum(not turns.skipped(costs, is_shared=True) for _ in range(60)) <= 12
    rate.recover(10)
    assert rate.bytes_per_s == MAX_BYTES_PER_S


def test_check_states_the_budget(tmp_path):
    (tmp_path / "hub.cfg").write_text("ReadMB = 300")
    assert "up to 300 MB (ReadMB)" in streamhub("check", tmp_path / "hub.cfg").stdout
