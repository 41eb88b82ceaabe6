"""What many greedy viewers do to `streamhub up`, while it records a live source.

uv run python benchmarks/readers.py [CASE…]
"""

import asyncio
import collections
import contextlib
import json
import sys
import threading
import time
from typing import NamedTuple

import numpy as np
import rig  # noqa: F401 (it puts the harness on the path)
from harness import Plant
from recorded_reads import SHAPES, T0_NS, scalars, write_run
from rig.machine import isolate, scratch
from rig.worker import Worker, sleep_until
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from streamhub import Hub
from streamhub.signals.layout import Layout

SECONDS = 15
LIVE_SIGNALS = [f"ch{n}" for n in range(8)]
CONTROL_TOKEN, VIEW_TOKEN = "control-token-of-the-benchmark", "view-token-of-the-benchmark"
RUN = {"signals": ["rig:s0"], "origin": T0_NS // 10**9, "t0": 0, "t1": 3000}  # 50 minutes at 1 kHz


class Case(NamedTuple):
    clients: int
    command: dict
    reads_replies: bool = True
    live_hz: int = 1000


CASES = {
    "idle": Case(0, {}),
    "spectra": Case(16, RUN | {"type": "spectrum"}),
    "measures": Case(64, RUN | {"type": "measure", "signals": [f"rig:s{n}" for n in range(20)]}),
    "zooms": Case(64, RUN | {"type": "zoom", "n": 2_000_000}),
    "medium": Case(64, RUN | {"type": "zoom", "n": 100_000}),
    "unread": Case(64, RUN | {"type": "zoom", "n": 2_000_000}, reads_replies=False),
    "fast-idle": Case(0, {}, live_hz=500_000),
    "unread-pushes": Case(64, {"type": "subscribe", "signals": "all"}, reads_replies=False, live_hz=500_000),
    "pushes": Case(64, {"type": "subscribe", "signals": "all"}, live_hz=500_000),
}


def viewers(port, case):
    """Each keeps four reads going, and asks again at once after a reply or a refusal."""
    counts = collections.Counter()

    async def view(number):
        url = f"ws://127.0.0.1:{port}/ws?token={VIEW_TOKEN}"
        async with connect(url, max_size=None, proxy=None, ping_interval=None, close_timeout=0) as ws:
            is_read = case.command["type"] != "subscribe"
            text = json.dumps(case.command | ({"reqId": 1} if is_read else {"points": 100_000 - number}))
            for _ in range(4):
                await ws.send(text)
            if not case.reads_replies:
                ws.transport.pause_reading()
                await asyncio.Future()
            with contextlib.suppress(ConnectionClosed):
                while True:
                    reply = await ws.recv(decode=False)
                    if not is_read:
                        counts["frames"] += reply[0] == 1
                    elif b'"reqId"' in reply[-30:]:
                        counts["refused" if reply.startswith(b'{"type":"error"') else "answered"] += 1
                        await ws.send(text)
            counts["disconnected"] += 1

    async def view_all():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*map(view, range(case.clients))), SECONDS)

    yield
    asyncio.run(view_all())
    yield dict(counts)


def source(bus, rate_hz):
    with Hub(bus) as hub, hub.publish("live", dict.fromkeys(LIVE_SIGNALS, "V"), dtype="float32") as publisher:
        start_s = yield
        start_ns, rows = time.time_ns(), rate_hz // 100
        values = dict.fromkeys(LIVE_SIGNALS, np.sin(np.arange(rows)))
        for step in range(100 * SECONDS):
            sleep_until(start_s + step / 100)
            publisher.send(start_ns + (step * rows + np.arange(rows)) * (10**9 // rate_hz), values)
    yield 100 * SECONDS * rows


def repeat(until_s, action):
    """Start doing something ten times a second. The list gets how long each took, in milliseconds."""
    times_ms = []

    def run():
        while (start_s := time.monotonic()) < until_s:
            try:
                action()
            finally:
                times_ms.append((time.monotonic() - start_s) * 1e3)
            time.sleep(0.1)

    thread = threading.Thread(target=run)
    thread.start()
    return thread, times_ms


def run(name):
    case = CASES[name]
    with contextlib.ExitStack() as closing:
        plant = closing.enter_context(contextlib.closing(Plant(closing.enter_context(scratch()))))
        write_run(plant.data_dir / "recordings", "50-minutes", 3_000_000 * 80)
        tokens = {"STREAMHUB_TOKEN": CONTROL_TOKEN, "STREAMHUB_VIEW_TOKEN": VIEW_TOKEN}
        process = plant.up(env=tokens).family()[0]
        workers = Worker(source, plant.bus, case.live_hz), Worker(viewers, plant.port, case)
        for worker in workers:
            closing.enter_context(worker).answer()
        watcher, control, zoomer, measurer = (plant.connect(f"?token={CONTROL_TOKEN}") for _ in range(4))
        zoomer.call("zoom", **RUN)
        control.call("recStart")
        before, start_s = process.memory_info().rss, time.monotonic() + 0.2
        cpu_s = sum(process.cpu_times()[:2])
        end_s, peak, pushes_s = start_s + SECONDS, before, []
        for worker in workers:
            worker.start(start_s)
        probes = {
            "control": repeat(end_s, lambda: control.call("setTrigger", threshold=time.time())),
            "small zoom": repeat(end_s, lambda: zoomer.call("zoom", **RUN)),
            "small measure": repeat(end_s, lambda: measurer.call("measure", **RUN | {"t1": 5})),
        }
        while time.monotonic() < end_s:
            with contextlib.suppress(TimeoutError):
                watcher.frame(timeout_s=0.2)
                pushes_s.append(time.monotonic())
            peak = max(peak, process.memory_info().rss)
        cores = (sum(process.cpu_times()[:2]) - cpu_s) / SECONDS
        sent, counts = (worker.answer() for worker in workers)
        for thread, _ in probes.values():
            thread.join()
        with Hub(plant.bus) as hub:
            lost = sent - hub.stop_recording().sources["live"].rows
        print(f"{name}: {case.clients} viewers, {counts}; {(peak - before) >> 20} MB more; {lost} rows lost")
        pause_ms = np.diff([*pushes_s, end_s]).max() * 1e3
        print(f"  {len(pushes_s) / SECONDS:.1f} pushes a second, at most {pause_ms:.0f} ms apart")
        print(f"  the hub used {cores:.2f} cores")
        for probe, (_, times_ms) in probes.items():
            print(f"  {probe}: median {np.median(times_ms):.0f} ms, longest {max(times_ms):.0f} ms")


if __name__ == "__main__":
    isolate()
    SHAPES["50-minutes"] = (Layout(scalars(20)), 1, 10_000, 10**6)
    for each in sys.argv[1:] or CASES:
        run(each)
