"""The sections of run.py. Each adds its rows to the report, with their targets."""

import functools
import statistics
import time
from dataclasses import dataclass

from stock_kernel import STOCK_RMEM_MAX

from streamhub.sim.workload import Workload

from .companions import crowd, stream_reader, websocket_reader
from .hubs import running_hub
from .load import Load
from .machine import MB, Meter, disk_mb_per_s
from .peers import FOXGLOVE, FOXGLOVE_DRAINED, PYLSL, peer_trial
from .report import Report
from .search import Search
from .shapes import SCALARS, SHAPES, VARIANTS
from .trial import LAG_LIMIT_S, hub_trial

HUB = "StreamHub"
_HEADLINE = SHAPES["headline"]


@dataclass
class Bench:
    report: Report
    search: Search

    @property
    def headline_msps(self):
        if not (msps := self.report.value("headline", HUB)):
            raise LookupError("this section needs a lossless rate from the section `headline`")
        return msps

    def hub_rate(self, name, load, guess_msps, **options):
        print(name)
        outcome = self.search.highest(_hub(load, **options), guess_msps)
        self.report.add_rate(name, outcome)
        return outcome.msps if outcome.lossless else None

    def peer_rate(self, name, ways, load, guess_msps):
        """Only the way of using it that probes best is confirmed."""
        probed = {}
        for label, way in ways.items():
            print(f"{name}, {label}")
            probed[label] = self.search.bracket(_peer(way, load), guess_msps)
        best = max(probed, key=probed.get)
        outcome = self.search.settle(_peer(ways[best], load), probed[best] or guess_msps / 30)
        self.report.add_rate(f"{name}, {best}", outcome)
        return outcome.msps if outcome.lossless else None

    def ratio(self, name, ours, theirs, least):
        self.report.add(name, ours / theirs if ours and theirs else None, "times", (">=", least))


def _hub(load, **options):
    return lambda msps, seconds, verify: hub_trial(load.at(msps), seconds, verify=verify, **options)


def _peer(way, load):
    return lambda msps, seconds, _: peer_trial(way, load.at(msps), seconds)


def headline(bench):
    """The hub with everything on, pylsl, and foxglove-sdk with MCAP."""
    ours = bench.hub_rate(HUB, _HEADLINE, 150)
    pylsl = bench.peer_rate("pylsl", PYLSL, _HEADLINE, 15)
    foxglove = bench.peer_rate("foxglove-sdk + MCAP", FOXGLOVE, _HEADLINE, 90)
    drained = bench.peer_rate("foxglove-sdk + MCAP", FOXGLOVE_DRAINED, _HEADLINE, 100)
    bench.ratio("against pylsl", ours, pylsl, 2)
    bench.ratio("against foxglove-sdk", ours, foxglove, 2)
    bench.ratio("against foxglove-sdk with a byte-counting client", ours, drained, 2)
    # Last, because the machine takes some seconds to get over it.
    bench.report.add("disk, written and synced", disk_mb_per_s(round(100 * bench.search.seconds)), "MB/s")


def stock(bench):
    """The headline without privileges where rmem_max is 208 KB, in joined and in single datagrams."""
    name = f"{HUB}, 208 KB socket buffer"
    bench.hub_rate(name, _HEADLINE, bench.headline_msps, rmem_max=STOCK_RMEM_MAX)
    for shape in ("single", "single-udpsender", "single-multicast"):
        bench.hub_rate(f"{name}, {shape}", SHAPES[shape], 40, rmem_max=STOCK_RMEM_MAX)


def large(bench):
    """256 KB messages in 60 KB fragments, against foxglove-sdk with MCAP."""
    ours = bench.hub_rate(HUB, SHAPES["large"], 150)
    theirs = bench.peer_rate("foxglove-sdk + MCAP", FOXGLOVE | FOXGLOVE_DRAINED, SHAPES["large"], 200)
    bench.ratio("against foxglove-sdk", ours, theirs, 1)


def variants(bench):
    """Other types, modes and protocols, at half the headline's packets a second, or below if need be."""
    target_hz = _HEADLINE.at(bench.headline_msps).message_hz / 2
    for name, load in VARIANTS.items():
        print(name)
        outcome = bench.search.settle(_hub(load), target_hz * load.samples_per_message / 1e6)
        packets_hz = round(load.at(outcome.msps).message_hz) if outcome.lossless else None
        bench.report.add(name, packets_hz, "packets/s", (">=", int(target_hz)), outcome)


def scalars(bench):
    """A wide source, and many sources."""
    for name, (load, cores) in SCALARS.items():
        print(name)
        outcome = bench.search.confirm(_hub(load), load.msps)
        bench.report.add(
            name, outcome.hub_cores if outcome.lossless else None, "cores", ("<=", cores), outcome
        )


def clients(bench):
    """64 clients, four of them zooming, at half the headline rate."""
    outcome = bench.search.confirm(_hub(_HEADLINE, companions=[crowd]), bench.headline_msps / 2)
    found, add = outcome.extras["crowd"], bench.report.add
    add("losses and errors", len(outcome.problems) + found["complaints"], "", ("<=", 0), outcome)
    add("pushes to the slowest client", round(found["slowest_push_hz"]), "Hz", (">=", 30))
    add("zoom, 99th percentile", found["zoom_p99_ms"], "ms", ("<=", 50))
    add("zooms", found["zooms"] / outcome.seconds, "a second")


def latency(bench):
    """From a datagram to a WebSocket frame, and to Hub.stream."""
    load, seconds = Load(Workload(signals=8)), bench.search.seconds
    limits_ms = {websocket_reader: 75, stream_reader: 40}
    readers = [functools.partial(reader, load.workload.rate_hz) for reader in limits_ms]
    outcome = hub_trial(load, seconds, companions=readers)
    print(f"  {outcome}")
    for (reader, limit_ms), name in zip(limits_ms.items(), ("a WebSocket frame", "Hub.stream"), strict=True):
        found = outcome.extras[reader.__name__]
        whole = found["samples"] == round(load.workload.rate_hz * seconds)
        bench.report.add(
            f"to {name}, 99th percentile", found["p99_ms"] if whole else None, "ms", ("<=", limit_ms)
        )


def tcp(bench):
    """A process for each actor, over TCP: alone, with Hub.stream, and with CURVE."""
    half_msps = bench.headline_msps / 2
    msps = bench.hub_rate("a process an actor", _HEADLINE, half_msps, placement="tcp")
    bench.ratio("against streamhub up", msps, bench.headline_msps, 0.5)
    print("with Hub.stream")
    outcome = bench.search.settle(_streamed, msps or half_msps)
    bench.report.add_rate("a process an actor, with Hub.stream", outcome)
    bench.ratio(
        "with Hub.stream, against streamhub up", outcome.lossless * outcome.msps, bench.headline_msps, 0.5
    )
    bench.hub_rate("a process an actor, with CURVE", _HEADLINE, half_msps / 3, placement="curve")


def _streamed(msps, seconds, verify):
    load = _HEADLINE.at(msps)
    reader = functools.partial(stream_reader, load.workload.rate_hz)
    outcome = hub_trial(load, seconds, placement="tcp", companions=[reader], verify=verify)
    found = outcome.extras["stream_reader"]
    if found["samples"] != outcome.rows or found["lag_s"] > LAG_LIMIT_S:
        outcome.problems.append(f"Hub.stream had {found['samples']} of {outcome.rows} rows in time")
    return outcome


def idle(bench):
    """The time to ready, and the CPU of a hub with nothing to do."""
    ready_s = []
    for _ in range(3):
        start_s = time.monotonic()
        with running_hub():
            ready_s.append(time.monotonic() - start_s)
    bench.report.add("ready, median of three", statistics.median(ready_s), "s", ("<=", 2))
    with running_hub() as (_, processes):
        time.sleep(1)
        meter = Meter(processes)
        time.sleep(bench.search.seconds)
        bench.report.add("idle", 100 * meter.cores(), "% of a core", ("<=", 3))


def memory(bench):
    """Memory levels off within its budgets."""
    budgets_mb = {"RingTotalMB": 256, "RetainMB": 64}
    config = "".join(f"{key} = {mb}\n" for key, mb in budgets_mb.items())
    load = _HEADLINE.at(bench.headline_msps / 5)
    outcome = hub_trial(load, 5 * bench.search.seconds, config=config)
    print(f"  {outcome}")
    totals_mb = [sum(second.values()) for second in outcome.rss_mb]
    split = len(totals_mb) * 2 // 3
    growth = 100 * (max(totals_mb[split:]) / max(totals_mb[:split]) - 1)
    bench.report.add("growth in the last third", growth, "%", ("<=", 2), outcome)
    bench.report.add("resident at the start", totals_mb[0], "MB")
    bench.report.add("peak above that", max(totals_mb) - totals_mb[0], "MB", ("<=", sum(budgets_mb.values())))


def ring(bench):
    """The store's growth in resident memory, over the samples that it can still show one by one."""
    load = _HEADLINE.at(bench.headline_msps / 4)
    outcome = hub_trial(load, bench.search.seconds, placement="tcp", then=_exact_span_s, verify=False)
    print(f"  {outcome}")
    samples = outcome.extras["_exact_span_s"] * load.msps * 1e6
    grown_mb = outcome.rss_mb[-1]["store"] - outcome.rss_mb[0]["store"]
    bench.report.add("ring memory", grown_mb * MB / samples, "bytes a sample", ("<=", 4.5), outcome)


def _exact_span_s(client):
    """How far back from the end of the run a zoom is exact, by bisection."""
    end_s = client.latest["triggerState"]["trigTime"]
    exact_s, coarse_s = 0.0, 1000.0
    while coarse_s - exact_s > 0.001:
        ago_s = (exact_s + coarse_s) / 2
        reply = client.call("zoom", signals=["s0:ch1"], t0=end_s - ago_s, t1=end_s - ago_s + 1e-4, n=20_000)
        trace = reply["signals"]["s0:ch1"]
        exact_s, coarse_s = (ago_s, coarse_s) if trace["exact"] and trace["t"] else (exact_s, ago_s)
    return exact_s


SECTIONS = {
    section.__name__: section
    for section in (headline, stock, large, variants, scalars, clients, latency, tcp, idle, memory, ring)
}
