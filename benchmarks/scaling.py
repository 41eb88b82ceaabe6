"""Every API command, Hub method and hub-facing CLI command, at a usual size and at ten times it.

The size is the number of signals, each at 10 kS/s, and every operation takes all of them.
`check`, `sim` and `replay` are timed at several sizes by configuration.py and simulator.py.
"""

import contextlib
import os
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
from rig.hubs import running_hub
from rig.load import Load, sender
from rig.machine import isolate
from rig.worker import Worker

# isort: split
from harness import STREAMHUB, free_port

from streamhub import Hub
from streamhub.sim.workload import Workload

SIZES = (40, 400)
RATE_HZ = 10_000
REPEATS = 3
LIMIT = 12.5  # ten times the job, and a quarter for noise
FLOOR_MB = 4  # less than this is the allocator's doing


def api_commands(ws, t0, t1, capture):
    span = {"signals": "all", "t0": t0, "t1": t1}
    commands = {
        **{name: {} for name in ("ping", "getSources", "saveSources", "historyInfo", "recInfo", "recList")},
        **dict.fromkeys(("zoom", "historyZoom", "measure", "spectrum"), span),
        "captureList": {},
        "saveCapture": {"id": capture, "label": "kept"},
        "setName": {"name": "bench"},
        "setWindow": {"seconds": 10},
        "setMaxPoints": {"maxPoints": 20_000},
        "setHistoryBudget": {"maxMPtsPerSignal": 16},
        "setTrigger": {"threshold": 1e6},
        "trigStop": {"stopped": False},
        **{name: {} for name in ("arm", "rearm", "disarm")},
    }
    jobs = {
        name: lambda name=name, fields=fields: ws.call(name, **fields) for name, fields in commands.items()
    }
    return jobs | {
        "addSource, removeSource": lambda: ws.call(
            "removeSource", id=ws.call("addSource", addr="127.0.0.1", port=free_port())["id"]
        ),
        "subscribe, getCapture": lambda: [
            ws.call("subscribe", signals="all"),
            ws.call("getCapture", id=capture),
            ws.call("subscribe", signals=[]),
            ws.frames.clear(),
        ],
        "recStart, recStop": lambda: [ws.call("recStart"), ws.call("recStop")],
    }


def hub_methods(hub, t0_ns, t1_ns, capture, run, signals, directory):
    def stream():
        with hub.stream() as blocks:
            missing = signals * RATE_HZ // 5
            while missing > 0:
                missing -= len(next(blocks).t_ns)

    def publish():
        with hub.publish("calc", {f"x{n}": "" for n in range(signals)}) as calc:
            calc.send(time.time_ns() + np.arange(1000), {f"x{n}": np.zeros(1000) for n in range(signals)})
        hub.remove_source("calc")

    return {
        "status, sources": lambda: [hub.status(), hub.sources()],
        "zoom": lambda: hub.zoom("all", t0_ns, t1_ns),
        "measure": lambda: hub.measure("all", t0_ns, t1_ns),
        "spectrum": lambda: hub.spectrum("all", t0_ns, t1_ns),
        "capture": lambda: hub.capture(capture),
        "captures, save_capture": lambda: hub.save_capture(hub.captures()[-1].window.id, "kept"),
        "recordings, fetch": lambda: hub.fetch(run, directory / "fetched"),
        "record": lambda: hub.record().stop(),
        "stream, 0.2 s": stream,
        "arm, force_trigger, wait_capture, disarm": lambda: [take_capture(hub), hub.disarm()],
        "add_source, remove_source": lambda: hub.remove_source(hub.add_source("127.0.0.1", free_port())),
        "publish": publish,
    }


def take_capture(hub):
    hub.arm("s0:ch0", threshold=1e6, window_s=0.5, pre_percent=100, mode="single")
    hub.force_trigger()
    return hub.wait_capture(timeout_s=30)


def peak_mb(pids):
    fields = [Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2] for pid in pids]
    return sum(int(field.split()[0]) for field in fields) / 1024


def time_in_hub(job, processes):
    """Its median seconds, and by how much it raised the peak memory of the hub and of this process."""
    pids = [os.getpid(), *(process.pid for process in processes)]
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    before_mb, times_s = peak_mb(pids), []
    for _ in range(REPEATS):
        start_s = time.monotonic()
        job()
        times_s.append(time.monotonic() - start_s)
    return statistics.median(times_s), peak_mb(pids) - before_mb


def time_command(*args):
    """Its seconds, and its peak memory."""
    start_s = time.monotonic()
    with subprocess.Popen([*STREAMHUB, *map(str, args)], stdout=subprocess.DEVNULL) as command:
        most_mb = 0.0
        while command.poll() is None:
            with contextlib.suppress(OSError, IndexError):  # it has just ended
                most_mb = peak_mb([command.pid])
            time.sleep(0.005)
    if command.returncode:
        raise RuntimeError(f"{args[0]} failed")
    return time.monotonic() - start_s, most_mb


def measure(signals):
    load = Load(Workload(signals=signals, rows=20, rate_hz=RATE_HZ))
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(Worker(sender, load, 600))
        plant, processes = stack.enter_context(running_hub(source.answer() + "RetainSec = 1 RingMPts = 0.1"))
        ws, hub = plant.connect(max_queue=None), stack.enter_context(Hub(plant.bus))
        ws.connected()
        ws.call("subscribe", signals=[])
        source.start(time.monotonic())
        with hub.record() as run:
            time.sleep(1)
        time.sleep(10)  # until the rings are full, so that their growth counts against no operation
        capture, found = take_capture(hub).id, {}

        def time_all(prefix, make_jobs):
            for name in make_jobs(0, 0):
                now_ns = time.time_ns()
                job = make_jobs(now_ns - 15 * 10**8, now_ns - 5 * 10**8)[name]
                found[prefix + name] = time_in_hub(job, processes.values())

        time_all("", lambda t0_ns, t1_ns: api_commands(ws, t0_ns / 1e9, t1_ns / 1e9, capture))
        time_all("Hub: ", lambda *span: hub_methods(hub, *span, capture, run.id, signals, plant.directory))
        files = run.fetch(plant.directory / "fetched")
        return found | {
            "streamhub status": time_command("status", "--bus", plant.bus),
            "streamhub tap": time_command("tap", "all", "--count", signals * 2000, "--bus", plant.bus),
            "streamhub export, .h5": time_command("export", *files, "-o", plant.directory / "out.h5"),
            "streamhub export, .csv": time_command("export", *files, "-o", plant.directory / "out.csv"),
        }


def main():
    usual, large = map(measure, SIZES)
    print(
        f"| operation | ms, {SIZES[0]} signals | ms, {SIZES[1]} | ratio | MB, {SIZES[0]} | MB, {SIZES[1]} | |"
    )
    for name, (usual_s, usual_mb) in usual.items():
        large_s, large_mb = large[name]
        met = large_s <= LIMIT * usual_s and large_mb <= LIMIT * max(usual_mb, FLOOR_MB)
        times = f"{usual_s * 1e3:.1f} | {large_s * 1e3:.1f} | {large_s / usual_s:.1f}"
        print(f"| {name} | {times} | {usual_mb:.0f} | {large_mb:.0f} | {'met' if met else 'MISSED'} |")


if __name__ == "__main__":
    isolate()
    main()
