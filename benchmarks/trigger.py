"""The trigger: what detecting costs, and how long a capture takes to reach a WebSocket client."""

import contextlib
import time

import numpy as np
from rig.hubs import running_hub
from rig.load import HEADLINE, Load, sender
from rig.machine import isolate
from rig.worker import Worker

from streamhub.actors.trigger.trigger_search import TriggerSearch
from streamhub.bus.messages.trigger_plan import TriggerSetup
from streamhub.signals.batch import NO_GAPS, PACKET, Batch, Block
from streamhub.signals.layout import Layout, Signal
from streamhub.signals.timeaxis import TimeAxis
from streamhub.sim.workload import Workload

ROWS = 42
STEP_NS = 100
LAYOUT = Layout((Signal("x"),), accumulate=True)

SETUPS = {
    "edge": {},
    "edge, hysteresis": {"hysteresis": 0.5},
    "both edges, no hold-off": {"edge": "both", "holdoff_s": 0, "pre_percent": 100},
    "edge, 1 us dead time": {"holdoff_s": 0, "window_s": 1e-6, "pre_percent": 0},
    "pulse": {"kind": "pulse", "min_width_s": 1e-6},
    "window": {"kind": "window", "threshold_high": 1},
    "dropout": {"kind": "dropout", "timeout_s": 1e-3},
}


def batch_of(values, number):
    packets = np.zeros(len(values) // ROWS, PACKET)
    starts = (number * len(packets) + np.arange(len(packets))) * ROWS * STEP_NS + 1
    packets["time_ns"], packets["rows"] = starts, ROWS
    axis = TimeAxis(starts, np.full(len(starts), ROWS * STEP_NS), np.full(len(starts), ROWS))
    return Batch(LAYOUT, packets, [Block(values[None], axis)], NO_GAPS)


def detect_s(fields, values):
    """The thread's CPU time for one batch. No hold-off is carried between them, so each one fires."""
    hunt = TriggerSearch(TriggerSetup(signal="a:x", **fields), 0)
    batches = [batch_of(values, number) for number in range(60)]
    start = time.thread_time()
    for batch in batches:
        hunt.feed(batch, 0, once=False)
    return (time.thread_time() - start) / len(batches)


def detectors():
    for samples in (ROWS, 2000 * ROWS):
        noise = np.random.default_rng(0).standard_normal(samples, np.float32)
        signals = {
            "quiet": noise - 100,
            "sine": np.sin(np.arange(samples, dtype=np.float32) / 1000),
            "noise": noise,
        }
        print(f"\nbatches of {samples} samples: us a batch (ns a sample of the trigger's signal)")
        print(f"{'':26}" + "".join(f"{name:>20}" for name in signals))
        for name, fields in SETUPS.items():
            costs = [detect_s(fields, values) for values in signals.values()]
            print(f"{name:26}" + "".join(f"{f'{s * 1e6:.0f} ({s * 1e9 / samples:.2f})':>20}" for s in costs))


def capture_delays(load, window_s, seconds=5):
    """From each window's end to its `capture` message, in normal mode with everything else on."""
    with (
        Worker(sender, load, seconds) as source,
        running_hub(source.answer()) as (plant, _),
    ):
        client = plant.connect(max_queue=None)
        client.connected()
        client.call("setTrigger", signal="s0:ch0", hysteresis=20, windowSec=window_s, holdoffSec=0)
        client.call("arm")
        client.call("recStart")
        source.start(time.monotonic())
        delays_s, end_s = [], time.monotonic() + seconds
        with contextlib.suppress(TimeoutError):
            while True:
                capture = client.message("capture", timeout_s=end_s - time.monotonic())
                delays_s.append(time.time() - capture["trigTime"] - capture["postSec"])
                client.frames.clear()
        listed = client.call("captureList")
        dropped = client.call("recStop")["perSource"][0]["droppedRows"]
    median_ms, worst_ms = np.percentile(delays_s or [np.nan], [50, 100]) * 1e3
    print(
        f"{load.workload.signals:4} signals, {load.msps:3g} MS/s, window {window_s:5g} s: "
        f"{len(delays_s):3} captures, median {median_ms:4.0f} ms, worst {worst_ms:4.0f} ms; "
        f"{listed['total']} on disk, {listed['skipped']} skipped; the recorder dropped {dropped} rows"
    )


if __name__ == "__main__":
    isolate()
    detectors()
    print("\nfrom a window's end to its capture at a WebSocket client (the target is 300 ms)")
    for msps, window_s in [(0.1, 0.1), (8, 0.001), (8, 1), (40, 1)]:
        capture_delays(Load(HEADLINE).at(msps), window_s)
    capture_delays(Load(Workload(signals=2000, rows=1)).at(2), 1)
