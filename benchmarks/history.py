"""What history costs: taking samples in, and `historyZoom` against a scan of the same file.

uv run python benchmarks/history.py [ingest] [zoom]
"""

import contextlib
import json
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from harness import Plant, wait_until
from history_rig import T0, Rig, S, batch_of, scalars
from rig.machine import scratch

from streamhub.formats.history.reader import read_history
from streamhub.formats.history.shist import RingFile


class Shape(NamedTuple):
    name: str
    sources: int
    signals: int
    rate_hz: float
    batch_rows: int
    packet_rows: int
    seconds: float


SHAPES = [
    Shape("8 scalars at 12.5 MHz", 1, 8, 12.5e6, 42 * 1560, 42, 5),
    Shape("2000 scalars at 1 kHz", 1, 2000, 1e3, 33, 1, 60),
    Shape("32 x 50 scalars at 1 kHz", 32, 50, 1e3, 33, 1, 60),
    Shape("256 x 8 scalars at 10 Hz", 256, 8, 10, 1, 1, 60),
]


def ingest(shape):
    """The actor and its threads alone, syncs included, on a clock that runs as fast as they do."""
    layout = scalars(*(f"ch{i}" for i in range(shape.signals)), type_="float32")
    pool = np.random.default_rng(0).standard_normal((16, shape.signals, shape.batch_rows), np.float32)
    sources = [f"s{i}" for i in range(shape.sources)]
    batch_s = shape.batch_rows / shape.rate_hz
    warm_up, rounds = round(shape.seconds / 5 / batch_s), round(shape.seconds / batch_s)
    spent_s = []
    with scratch() as directory, Rig(directory, sources=sources) as rig:
        for n in range(warm_up + rounds):
            batch = batch_of(
                layout, pool[n % 16], T0 + round(n * batch_s * S), shape.rate_hz, rows=shape.packet_rows
            )
            start_s = time.process_time()
            for source in sources:
                rig.give(batch, source)
                rig.actor.tick(rig.now)
            rig.step(batch_s)
            spent_s.append(time.process_time() - start_s)
    cpu_s, samples = sum(spent_s[warm_up:]), rounds * shape.sources * pool[0].size
    print(
        f"{shape.name:26} {cpu_s / shape.seconds:6.1%} of a core  {cpu_s / samples * 1e9:8.2f} ns a sample"
        f"  {cpu_s / rounds / shape.sources * 1e6:6.0f} us a batch  {sum(spent_s[:warm_up]):5.2f} s to start"
    )


def median_ms(action, times):
    spent_s = []
    for _ in range(times):
        start_s = time.perf_counter()
        action()
        spent_s.append(time.perf_counter() - start_s)
    return np.median(spent_s) * 1e3


def scan(path):
    """The least that a read with no summary must do: every value's part in a minimum and a maximum."""
    return [(chunk.v.min(), chunk.v.max()) for chunk in read_history(path).chunks()]


def zoom(count):
    """Through the WebSocket API of a real hub, until the reply's text has arrived. The page cache is warm."""
    with scratch() as directory, contextlib.closing(Plant(directory)) as plant:
        path = plant.data_dir / "history/psu/I.shist"
        path.parent.mkdir(parents=True)
        t = T0 / S + np.arange(count) / 4000
        v = np.random.default_rng(0).standard_normal(count, np.float32)
        RingFile.create(path, count, 1, [np.column_stack([t, v])])
        plant.up()
        ws = plant.connect()
        ws.state("historyInfo", lambda info: "psu:I" in info["signals"])
        wait_until(path.with_suffix(".shist.sum").exists)
        time.sleep(2)

        def ask(t0, t1):
            ws.socket.send(json.dumps({"type": "historyZoom", "signals": ["psu:I"], "t0": t0, "t1": t1}))
            while "historyZoom" not in (reply := ws.socket.recv())[:100]:
                pass
            return reply

        found = json.loads(ask(t[0], t[-1]))["signals"]["psu:I"]["v"]
        assert (min(found), max(found)) == (v.min(), v.max())
        scan_ms, whole_ms = median_ms(lambda: scan(path), 5), median_ms(lambda: ask(t[0], t[-1]), 50)
        print(f"{count:>10}: scan {scan_ms:.1f} ms, zoom {whole_ms:.2f} ms, {scan_ms / whole_ms:.1f} times")
        for part in (5, 130, 1000):
            ms = median_ms(lambda part=part: ask(t[count // 3], t[count // 3 + count // part]), 20)
            print(f"{'':11} 1/{part} of it {ms:.2f} ms")


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["ingest", "zoom"]
    if "ingest" in wanted:
        for shape in SHAPES:
            ingest(shape)
    if "zoom" in wanted:
        for count in (1_600_000, 16_000_000):
            zoom(count)
