"""The faults. Each takes the scenario, its own random generator and a duration, and undoes itself."""

import contextlib
import json
import signal
import time
from functools import partial

from faults.audit import SCRIPT_LABEL
from faults.clients import REPLY_S
from faults.damage import DAMAGE_FAULTS
from faults.deployment import ACTORS
from faults.injected_faults import FaultKind, record_period
from faults.sources import UdpsSource
from harness import wait_until

from streamhub import Hub, HubError, Refused, Unavailable

LONG_OUTAGE_S = 12, 24  # the default RetainSec is 5


def _udps(scenario):
    return [source for source in scenario.sources if isinstance(source, UdpsSource)]


def _set_for(seconds, source, name, value, usual=0.0):
    with record_period(source.injected_faults, *[FaultKind.SOURCE] * (name in ("loss", "swaps"))):
        setattr(source, name, value)
        time.sleep(seconds)
        setattr(source, name, usual)


def loss(scenario, random, seconds):
    _set_for(seconds, random.choice(scenario.sources), "loss", random.choice([0.01, 0.2, 1]))


def reordering(scenario, random, seconds):
    _set_for(seconds, random.choice(scenario.sources), "swaps", 0.2)


def duplicates(scenario, random, seconds):
    """Duplicate datagrams of a UDPS source.

    A UDPSender is left out, because the hub counts its repeated row as a new row.
    """
    _set_for(seconds, random.choice(_udps(scenario)), "repeats", 0.2)


def drift(scenario, random, seconds):
    _set_for(
        seconds, random.choice(scenario.sources), "clock_rate", random.choice([0, 0.5, 0.99, 1.01, 2]), 1.0
    )


def clock_step(scenario, random, seconds):
    source = random.choice(scenario.sources)
    with source.lock:
        source.clock_ns = abs(source.clock_ns + int(1e9 * random.choice([-3600, -3, -0.05, 1, 3600])))


def silence(scenario, random, seconds):
    source = random.choice(scenario.sources)
    with source.lock, record_period(source.injected_faults, FaultKind.SOURCE):
        time.sleep(seconds)


def config_change(scenario, random, seconds):
    random.choice(_udps(scenario)).change_layout(announce=random.random() < 0.7)


def description(scenario, random, seconds):
    """Give a signal a unit, which changes its source's layout within the hub."""
    with contextlib.suppress(HubError), Hub(scenario.plant.bus) as hub:
        hub.describe(random.choice(scenario.keys), unit=f"u{random.randrange(1000)}")


def source_restart(scenario, random, seconds):
    random.choice(scenario.sources).restart(random.choice([0, seconds]))


def slow_disk(scenario, random, seconds):
    with scenario.disk.stalled():
        time.sleep(seconds)


def full_disk(scenario, random, seconds):
    with scenario.disk.full():
        time.sleep(seconds)


def slow_client(scenario, random, seconds):
    def stall(ws):
        ws.ask("subscribe", signals="all", points=100_000)
        time.sleep(2 * seconds)

    scenario.clients.run_session(stall, max_queue=1)


def new_run(scenario, random, seconds):
    scenario.clients.run_session(lambda ws: ws.ask("recStart", label=f"run {random.random()}"))


def two_scripts(scenario, random, seconds):
    """Record one script's run inside another's. The audit checks each run whose stop did not raise."""

    def record(meanwhile):
        with contextlib.suppress(HubError), Hub(scenario.plant.bus) as hub:
            run = hub.record(label=SCRIPT_LABEL)
            firsts = {source.name: source.rows for source in scenario.sources}
            time.sleep(seconds / 2)
            meanwhile()
            sent = {source.name: (firsts[source.name], source.rows) for source in scenario.sources}
            wait_until(lambda: _has_stopped(run), REPLY_S, "a script's run to stop")
            scenario.whole_runs[run.id] = sent
            scenario.clients.counts["scripts' whole runs"] += 1

    record(lambda: record(lambda: None))


def _has_stopped(run):
    try:
        run.stop()
    except Unavailable:
        return False
    return True


def two_armings(scenario, random, seconds):
    """Two scripts arm the trigger in turn. Each must get an edge of its own signal, or be refused."""
    until, counts = time.monotonic() + seconds, scenario.clients.counts

    def script(key, level, pause_s):
        with contextlib.suppress(HubError, TimeoutError), Hub(scenario.plant.bus) as hub:
            while True:
                hub.arm(key, threshold=level, window_s=0.05)
                try:
                    capture = hub.wait_capture(key, timeout_s=2)
                except Refused:
                    counts["armings refused"] += 1
                else:
                    _check_crossing(capture, key, level)
                    counts["armings captured"] += 1
                if time.monotonic() > until:
                    return
                time.sleep(pause_s)

    scripts = [
        scenario.clients.spawn(script, key, level, random.uniform(0.1, 0.5))
        for key, level in (("fast:Wave", 0.5), ("bare:Wave", -0.5))
    ]
    for thread in scripts:
        thread.join()


def _check_crossing(capture, key, level):
    if capture.exact and not capture.window.forced and not capture.in_gap:
        block = capture[key]
        at = block.t_ns.searchsorted(capture.trigger_ns)
        near = block.values[max(at - 2, 0) : at + 2]
        is_own = len(near) and abs(near - level).min() < 0.05
        assert is_own or block.gaps, f"a script that armed {key} at {level} got a capture at {near}"


def greedy_readers(scenario, random, seconds):
    """Many clients ask for the largest reads, four at a time. Each must get a reply, if only a refusal."""

    def read(ws, commands):
        for number, command in enumerate(commands):
            ws.socket.send(
                json.dumps({"reqId": number, "t0": time.time() - 3000, "t1": time.time(), **command})
            )
        for _ in commands:
            reply = ws.reply()
            scenario.clients.counts[f"greedy reads {'refused' if reply['type'] == 'error' else 'done'}"] += 1

    def command():
        kind = random.choice([{"type": "zoom", "n": 2_000_000}, {"type": "spectrum"}, {"type": "measure"}])
        return kind | {"signals": [random.choice(scenario.keys)]}

    clients = scenario.clients
    readers = [
        clients.spawn(clients.run_session, read, [command() for _ in range(4)])
        for _ in range(min(round(8 * seconds), 16))
    ]
    for thread in readers:
        thread.join()


def _end(target, signal, scenario, random, seconds):
    scenario.hub.end(target, signal, random.choice([0, seconds / 2]))


def _pause(target, scenario, random, seconds):
    scenario.hub.pause(target, seconds)


def _long_outage(target, scenario, random, seconds):
    """Pause an actor, or kill it where that leaves the receiver running, for far longer than `RetainSec`."""
    seconds = random.uniform(*LONG_OUTAGE_S)
    if scenario.hub.runs_alone(target) and random.random() < 0.5:
        scenario.hub.end(target, signal.SIGKILL, seconds)
    else:
        scenario.hub.pause(target, seconds)


ENVIRONMENT_FAULTS = {
    fault.__name__: fault
    for fault in (
        *(loss, reordering, duplicates, drift, clock_step, silence, config_change, source_restart),
        *(slow_disk, full_disk, slow_client, new_run, two_scripts, two_armings, greedy_readers),
        *(description, *DAMAGE_FAULTS),
    )
}
PROCESS_FAULTS = {
    f"{verb} {target}": fault
    for target in (*ACTORS, "hub")
    for verb, fault in (
        ("kill", partial(_end, target, signal.SIGKILL)),
        ("pause", partial(_pause, target)),
    )
} | {
    f"terminate {target}": partial(_end, target, signal.SIGTERM) for target in ("receiver", "recorder", "hub")
}
LONG_OUTAGES = {
    f"long outage of {actor}": partial(_long_outage, actor) for actor in ACTORS if actor != "receiver"
}
FAULTS = ENVIRONMENT_FAULTS | PROCESS_FAULTS | LONG_OUTAGES
