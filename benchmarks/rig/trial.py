"""One run of a hub under load, with everything on, judged by the definition of lossless."""

import contextlib
import time
from dataclasses import dataclass, field

import numpy as np
import psutil
from harness import parse_frame

from .hubs import running_hub
from .load import Sent, check_recordings, sender
from .machine import Meter
from .worker import Worker

LAG_LIMIT_S = 1.0
PUSH_HZ = 15
_THRESHOLD = 120  # above the waves and below the step at the end, so the trigger looks at every sample
_TRIGGER = {
    "signal": "s0:ch0",
    "edge": "rising",
    "threshold": _THRESHOLD,
    "mode": "single",
    "windowSec": 0.01,
    "prePercent": 50,
}


@dataclass
class Outcome:
    msps: float
    seconds: float
    rows: int = 0  # that were sent
    problems: list = field(default_factory=list)
    cpu_s: dict = field(default_factory=dict)  # of every process, by name
    thread_cpu_s: dict = field(default_factory=dict)
    hub: list = field(default_factory=list)  # the names that are the system under test
    lag_s: dict = field(default_factory=dict)  # from the end of the run until each consumer had the last row
    push_hz: float | None = None  # in the worst second
    rss_mb: list = field(default_factory=list)  # of the hub's processes, each second
    extras: dict = field(default_factory=dict)  # what each companion reported

    @property
    def lossless(self):
        return not self.problems

    @property
    def ns_per_sample(self):
        return sum(self.cpu_s.values()) / (self.msps * self.seconds) * 1e3

    @property
    def hub_cores(self):
        return sum(self.cpu_s[name] for name in self.hub) / self.seconds

    def judge_lags(self):
        """A short probe may lag less: it has had less time to build a backlog."""
        limit_s = LAG_LIMIT_S * min(max(self.seconds / 10, 0.5), 1)
        for name, lag_s in self.lag_s.items():
            if lag_s is None or lag_s > limit_s:
                self.problems.append(f"{name} was not done within {limit_s:g} s")

    def __str__(self):
        verdict = "; ".join(self.problems[:3]) or "lossless"
        return (
            f"{self.msps:7.2f} MS/s for {self.seconds:g} s, {self.ns_per_sample:5.1f} ns a sample: {verdict}"
        )


def hub_trial(
    load,
    seconds,
    *,
    placement="up",
    config="",
    rmem_max=None,
    watch="all",
    companions=(),
    verify=True,
    then=None,
):
    """Each companion is a `Worker` job that takes (port, bus, seconds). `then(client)` asks the hub last."""
    outcome = Outcome(load.msps, seconds)
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(Worker(sender, load, seconds))
        sent = {f"s{n}": Sent(generator, seconds) for n, generator in enumerate(load.generators(seconds))}
        plant, processes = stack.enter_context(running_hub(source.answer() + config, placement, rmem_max))
        others = [stack.enter_context(Worker(job, plant.port, plant.bus, seconds)) for job in companions]
        watcher = _Watcher(plant.connect(max_queue=None), load, watch)
        for other in others:
            other.answer()
        workers = {worker.name: worker.process for worker in (source, *others)}
        meter = Meter(processes | workers | {"watcher": psutil.Process()})
        outcome.hub, outcome.rows = list(processes), sum(expected.rows for expected in sent.values())
        outcome.rss_mb.append(meter.rss_mb(outcome.hub))
        start_s = time.monotonic() + 0.05
        for worker in (source, *others):
            worker.start(start_s)
        watcher.watch(start_s, seconds, meter, outcome)
        watcher.await_consumers(start_s + seconds, sent, outcome)
        outcome.cpu_s, outcome.thread_cpu_s = meter.cpu_s(), meter.thread_cpu_s()
        outcome.rss_mb.append(meter.rss_mb(outcome.hub))
        outcome.lag_s["sender"] = source.answer(10 * seconds + 30)
        outcome.judge_lags()
        outcome.extras = {other.name: other.answer() for other in others}
        if then:
            outcome.extras[then.__name__] = then(watcher.client)
        if verify and outcome.lossless:
            watcher.client.call("recStop")
            outcome.problems += check_recordings(plant.data_dir / "recordings", sent)
        if "Traceback" in plant.log:
            raise RuntimeError(f"the hub failed:\n{plant.log}")
    return outcome


class _Watcher:
    """The WebSocket client: it arms the trigger, starts the recorder, and watches."""

    def __init__(self, client, load, watch):
        self.client, self._load = client, load
        self._last_s0_frame = None
        if not load.workload.bare:  # a UDPSender is silent until it sends
            client.connected(load.sources)
        client.call("subscribe", signals=watch)
        client.call("setTrigger", **_TRIGGER)
        client.call("arm")
        client.call("recStart")

    def _take_pushes(self):
        """How many of the waiting frames are pushes of s0."""
        pushes = [frame for frame in self.client.frames if frame.startswith(b"\x01\x02s0")]
        self.client.frames.clear()
        self.client.messages.clear()
        if pushes:
            self._last_s0_frame = pushes[-1]
        return len(pushes)

    def watch(self, start_s, seconds, meter, outcome):
        pushed_s = []
        while (now_s := time.monotonic() - start_s) < seconds:
            if now_s >= len(outcome.rss_mb):
                outcome.rss_mb.append(meter.rss_mb(outcome.hub))
            with contextlib.suppress(TimeoutError):
                self.client.read(seconds - now_s)
            pushed_s += [time.monotonic() - start_s] * self._take_pushes()
        outcome.push_hz = worst_second(pushed_s, seconds)
        if outcome.push_hz <= min(PUSH_HZ, self._load.message_hz / 2):
            outcome.problems.append(f"pushes fell to {outcome.push_hz} Hz")
        if "dropped" in self.client.latest:
            outcome.problems.append("the client was told that it lost frames")

    def await_consumers(self, end_s, sent, outcome):
        """Note when each consumer first shows the last row."""
        rows = {source: expected.rows for source, expected in sent.items()}
        checks = {
            "recorder": lambda: self._recorded() == rows,
            "trigger": lambda: "trigTime" in self._trigger_state(),
            "store": self._step_was_pushed,
            "history": self._step_is_in_history,
        }
        outcome.lag_s = dict.fromkeys(checks)
        while checks and time.monotonic() < end_s + LAG_LIMIT_S:
            for name in [name for name, check in checks.items() if check()]:
                outcome.lag_s[name] = time.monotonic() - end_s
                del checks[name]
            time.sleep(0.03)
            self.client.call("ping")  # to read what has come meanwhile
        outcome.problems += self._check_stats(sent)

    def _recorded(self):
        sources = self.client.ask("recInfo").get("perSource", ())  # a swamped hub may answer with an error
        return {source["id"]: source["rowsWritten"] for source in sources}

    def _trigger_state(self):
        return {key: value for key, value in self.client.latest["triggerState"].items() if value is not None}

    def _step_was_pushed(self):
        self._take_pushes()
        return (
            self._last_s0_frame and np.nanmax(parse_frame(self._last_s0_frame).traces["ch0"][1]) > _THRESHOLD
        )

    def _step_is_in_history(self):
        if not (step_s := self._trigger_state().get("trigTime")):
            return False
        reply = self.client.ask("historyZoom", signals=["s0:ch0"], t0=step_s - 1, t1=step_s + 1, n=10)
        traces = reply.get("signals", {}).values()
        return any(value and value > _THRESHOLD for trace in traces for value in trace["v"])

    def _check_stats(self, sent):
        """They are broadcast once a second, so this does not time them."""

        def counted(message):
            return sum(source["packets"] for source in message["sources"].values())

        messages = sum(expected.messages for expected in sent.values())
        try:
            self.client.state("stats", lambda message: counted(message) == messages, 1.5)
        except TimeoutError:
            stats = self.client.latest.get("stats", {"sources": {}})
            drops = sum(source["kernelDrops"] or 0 for source in stats["sources"].values())
            return [f"stats counted {counted(stats)} of {messages} messages, and {drops} kernel drops"]
        return []


def worst_second(times_s, seconds):
    """The fewest events in any whole second of a run."""
    return int(np.histogram(times_s, np.arange(max(int(seconds), 1) + 1))[0].min())
