"""The store: a zoom against tsdownsample, what a batch costs, and reads through the WebSocket."""

import contextlib
import json
import statistics
import threading
import time

import numpy as np
import psutil
from rig.hubs import running_hub
from rig.machine import isolate, scratch
from store_rig import START_NS, Bench, Source
from tsdownsample import MinMaxDownsampler

from streamhub import Hub
from streamhub.bus.messages.reads import Zoom
from streamhub.signals.layout import Layout, Signal

POINTS = 2000
ROWS = 42


def median_ms(work, repeats):
    times_ms = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times_ms.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times_ms)


@contextlib.contextmanager
def stepped_store(**settings):
    with scratch() as directory, contextlib.closing(Bench(directory, **settings)) as store:
        yield store


def against_tsdownsample(samples):
    """From the store's request to its reply. Both ends of the range lie inside cells and packets."""
    values = np.random.default_rng(0).standard_normal(samples + 20_000, np.float32)
    source, step = Source(step_ns=100, keep=False), 6000 * ROWS
    with stepped_store(ring_max_mb=1024) as store:
        for first in range(0, len(values), step):
            store.feed(source.batch(values[first : first + step], ROWS))
        chosen = values[12_345 : 12_345 + samples]
        request = Zoom(("a:x",), START_NS + 12_345 * 100, START_NS + (12_344 + samples) * 100, POINTS)
        trace, downsample = store.ask(request).traces["a:x"], MinMaxDownsampler().downsample
        assert (trace.v.min(), trace.v.max()) == (chosen.min(), chosen.max())
        assert (values[(trace.t_ns - START_NS) // 100] == trace.v).all()
        ours_ms = median_ms(lambda: store.ask(request), 500)
        theirs_ms = median_ms(lambda: downsample(chosen, n_out=POINTS), 15)
    print(
        f"{samples / 1e6:4.0f} M samples: {ours_ms:.3f} ms for {len(trace.v)} points; "
        f"tsdownsample {theirs_ms:.1f} ms, {theirs_ms / ours_ms:.0f} times as long"
    )


def ingest(packets):
    """The headline's shape, once the ring is full."""
    layout = Layout(tuple(Signal(f"ch{n}") for n in range(8)), accumulate=True)
    source, process = Source(layout=layout, step_ns=80, keep=False), psutil.Process()
    values = np.random.default_rng(0).standard_normal((8, packets * ROWS), np.float32)
    before_bytes, costs_s = process.memory_info().rss, []
    with stepped_store(ring_total_mb=256) as store:
        for _ in range(600 * 1000 // packets):
            sent = source.batch(values.copy(), ROWS)
            start = time.thread_time()
            store.feed(sent)
            costs_s.append(time.thread_time() - start)
        coverage = store.zoom(t1_ns=source.now_ns, key="a:ch0").coverage
        held = 8 * (coverage[-1].t1_ns - coverage[-1].t0_ns) / source.step_ns
        grown_bytes = process.memory_info().rss - before_bytes
    cost_ns = statistics.fmean(costs_s[len(costs_s) // 2 :]) * 1e9 / values.size
    print(
        f"batches of {values.nbytes >> 10} kB: {cost_ns:.2f} ns and {grown_bytes / held:.2f} bytes a sample"
    )


@contextlib.contextmanager
def longest_pause(client, **ping):
    """Another client zooms all the while. The list gets the longest that one of its zooms took."""
    done, longest_ms = threading.Event(), [0.0]

    def run():
        while not (longest_ms[0] and done.wait(0.01)):
            longest_ms[0] = max(longest_ms[0], median_ms(lambda: client.call("zoom", **ping), 1))

    thread = threading.Thread(target=run)
    thread.start()
    yield longest_ms
    done.set()
    thread.join()


def through_the_websocket():
    with running_hub("History = { Enabled = 0 }") as (plant, _), Hub(plant.bus) as hub:
        origin, names = int(time.time()), [f"ch{n}" for n in range(10)]
        with hub.publish("a", dict.fromkeys(names, "V"), dtype="float32") as publisher:
            for n in np.arange(10**7).reshape(100, -1):
                publisher.send(origin * 10**9 + n * 1000, dict.fromkeys(names, np.sin(n / 100)))
                time.sleep(0.03)  # rings grow at a limited pace
        client, other = plant.connect(), plant.connect()
        small = {"signals": ["a:ch0"], "t0": 9, "t1": 10, "origin": origin}
        assert client.call("measure", **small | {"t0": 0})["signals"]["a:ch0"]["count"] == 10**7
        ten = {"signals": [f"a:{name}" for name in names]}
        jobs = {"1 M samples": {}, "10 M samples": {"t0": 0}, "10 signals of 1 M": ten}
        points = {f"{n} points": {"t0": 0, "n": n} for n in (20_000, 200_000, 2_000_000)}
        for command, sizes in {"zoom": jobs | points, "measure": jobs, "spectrum": jobs}.items():
            for name, fields in sizes.items():
                text = json.dumps({"type": command} | small | fields)

                def ask(text=text, command=command):
                    client.socket.send(text)
                    while not client.socket.recv(decode=False).startswith(f'{{"type":"{command}"'.encode()):
                        pass

                taken_ms = median_ms(ask, 3)
                with longest_pause(other, **small) as pause_ms:
                    ask()
                print(f"{command:9}{name:18}{taken_ms:8.1f} ms; another's slowest zoom {pause_ms[0]:4.0f} ms")


if __name__ == "__main__":
    isolate()
    print("taking samples in")
    ingest(1000)
    print(f"\na zoom of {POINTS} points (the target is 50 times, at 100 M)")
    against_tsdownsample(10**7)
    against_tsdownsample(10**8)
    print("\nthrough the WebSocket")
    through_the_websocket()
