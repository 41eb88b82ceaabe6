"""The scope in Chromium, with every trace at 1 MS/s: script time, zoom latency, and the heap over time."""

import argparse
import time

import numpy as np
from rig.hubs import running_hub
from rig.load import Load, sender
from rig.worker import Worker

from streamhub.sim.workload import Workload

# isort: split
from browser import ScopePage, chromium, link  # from tests/, which `rig` puts on the path

SPAN_S = 10
PLOTS = 4

COUNT_FRAMES = """{
  const begin = stack.timeAxis.begin.bind(stack.timeAxis);
  window.framesDrawn = 0;
  stack.timeAxis.begin = () => (window.framesDrawn++, begin());
  scope.traces.loaded.listen(() => window.onLoaded?.());
}"""

# From a turn of the wheel until a frame with the hub's answer has been drawn and painted.
WHEEL = """new Promise((resolve) => {
  const { canvas } = stack.plots[0].surface, box = canvas.getBoundingClientRect(), start = performance.now();
  window.onLoaded = () => requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start)));
  canvas.dispatchEvent(new WheelEvent("wheel", { deltaY: %d, clientX: box.x + box.width / 2 }));
})"""


def page_metrics(devtools):
    return {metric["name"]: metric["value"] for metric in devtools.send("Performance.getMetrics")["metrics"]}


def script_ms_per_frame(user, devtools, seconds=10):
    """Return the script time per frame drawn, including the handling of pushes, and the frame rate."""

    def read():
        metrics = page_metrics(devtools)
        return np.array([metrics["ScriptDuration"], user.page.evaluate("framesDrawn"), metrics["Timestamp"]])

    before = read()
    user.page.wait_for_timeout(seconds * 1000)
    script_s, frames, elapsed_s = read() - before
    return 1000 * script_s / frames, frames / elapsed_s


def zoom_ms(user, devtools):
    """Zoom from ten seconds to single samples and back.

    Return the duration of each step, and the page's mean CPU time per step.
    """
    user.click("Pause")
    user.page.wait_for_timeout(1500)
    start_s = page_metrics(devtools)["ThreadTime"]
    steps_ms = [user.evaluate(WHEEL % delta) for delta in [-300] * 13 + [300] * 12]
    return steps_ms, 1000 * (page_metrics(devtools)["ThreadTime"] - start_s) / len(steps_ms)


def heap_mb(devtools):
    """Return the heap's size after a garbage collection, typed arrays included."""
    devtools.send("HeapProfiler.collectGarbage")
    usage = devtools.send("Runtime.getHeapUsage")
    return (usage["usedSize"] + usage["backingStorageSize"]) / 2**20


def watch(user, minutes):
    devtools = user.context.new_cdp_session(user.page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})  # CPU time
    user.evaluate(COUNT_FRAMES)
    user.page.wait_for_timeout(SPAN_S * 1000)
    print(
        "script: {:.2f} ms a frame (target 8), at {:.0f} frames/s".format(
            *script_ms_per_frame(user, devtools)
        )
    )
    steps_ms, cpu_ms = zoom_ms(user, devtools)
    median, p90, most = np.percentile(steps_ms, [50, 90, 100])
    print(f"zoom: median {median:.0f} ms, 90 % within {p90:.0f}, slowest {most:.0f} (target 100)", flush=True)
    print(f"zoom: {cpu_ms:.0f} ms of the page's CPU a step, painting included", flush=True)
    user.click("Live")
    for step in range(11 if minutes else 0):
        user.page.wait_for_timeout(minutes * 6000 if step else 2000)
        print(f"heap at {minutes * step / 10:4.1f} min: {heap_mb(devtools):.2f} MB", flush=True)
    print(f"the page says {user['#showing'].inner_text()}; console errors: {user.errors or 'none'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="how long to watch the heap")
    parser.add_argument("--traces", type=int, default=16)
    parser.add_argument("--size", type=int, nargs=2, default=(1920, 1080), metavar=("WIDTH", "HEIGHT"))
    arguments = parser.parse_args()
    load = Load(Workload(signals=arguments.traces, rows=336 // arguments.traces, rate_hz=1e6))
    keys = [f"s0:ch{index}" for index in range(arguments.traces)]
    with (
        Worker(sender, load, 60 * arguments.minutes + 300) as source,
        running_hub(source.answer()) as (plant, _),
        chromium() as browser,
    ):
        source.start(time.monotonic())
        user = ScopePage(browser, viewport=dict(zip(("width", "height"), arguments.size, strict=True)))
        user.page.goto(link(plant.url, *(keys[plot::PLOTS] for plot in range(PLOTS)), span=SPAN_S))
        watch(user, arguments.minutes)


if __name__ == "__main__":
    main()
