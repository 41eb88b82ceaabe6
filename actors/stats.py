"""The stats actor: rates, cycle times and losses, from the publishers' `Traffic`."""

from typing import NamedTuple

import msgspec
import numpy as np

from ..bus.actor import Actor, Link
from ..bus.messages.base import Event
from ..bus.messages.plan import Plan
from ..bus.messages.samples import Feeds, SourceTraffic, Traffic
from ..bus.messages.stats import Histogram, Rates, Recent, SourceStats, Spread, Statistics
from ..bus.settings import Settings
from ..signals.arrays import Array, Floats, Ints
from ..signals.clock import SILENCE_NS, SILENT_CYCLES
from ..signals.ticks import median
from ..signals.timeaxis import SECOND_NS

BINS = 20
_MIN_RATE_PACKETS = 8  # between two reports, to take rates from the totals
_MISSED_REPORTS = 3


class _LastReport(NamedTuple):
    stats: SourceStats
    arrival_ns: int  # of the newest message
    received_at: float


class Stats(Actor):
    role = "stats"
    listens_to = (Traffic, Feeds)

    def __init__(self, link: Link, settings: Settings) -> None:
        super().__init__(link, settings)
        self._interval_s = 1 / settings.stats_rate_hz
        self._reports: dict[str, _LastReport] = {}
        self._plan = Plan()
        self._disconnected: dict[str, bool] = {}
        self._due_at = 0.0  # when the next report is expected
        self._timeout_at = 0.0  # when to announce without it

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        self._plan, ids = plan, {source.id for source in plan.sources}
        self._reports = {id_: last for id_, last in self._reports.items() if id_ in ids}
        self._disconnected = {id_: down for id_, down in self._disconnected.items() if id_ in ids}

    def on_event(self, sender: str, event: Event, now: float) -> None:
        if isinstance(event, Feeds):
            for id_, feed in event.sources.items():
                self._disconnected[id_] = feed.condition.state == "disconnected"
        elif isinstance(event, Traffic):
            for source, traffic in event.sources.items():
                self._reports[source] = self._update(self._reports.get(source), traffic, event.time_ns, now)
            # Announce in step with one publisher, so that its figures are fresh, and not once for each.
            slack_s = self._interval_s / 4
            if now >= self._due_at - slack_s:
                self._due_at = max(self._due_at, now - slack_s) + self._interval_s
                self._announce(now, self._due_at + 2 * slack_s)

    def tick(self, now: float) -> float:
        if now >= self._timeout_at:
            self._announce(now, now + self._interval_s)
        return self._timeout_at

    def _announce(self, now: float, timeout_at: float) -> None:
        self._timeout_at, sources = timeout_at, {}
        for source in self._plan.sources:
            if (last := self._reports.get(source.id)) is None:
                continue
            stats = last.stats
            if now - last.received_at > _MISSED_REPORTS * max(self._interval_s, 1):
                stats = msgspec.structs.replace(stats, rates=None, idle_s=None)
            elif source.has_heartbeat and self._disconnected.get(source.id):
                # Only a source that answers between its pulses can be known to be disconnected, not silent.
                stats = msgspec.structs.replace(stats, rates=Rates(0.0, 0.0, 0.0))
            sources[source.id] = stats
        self.link.announce(Statistics(self.link.clock.time_ns(), sources))

    def _update(
        self, last: _LastReport | None, traffic: SourceTraffic, time_ns: int, now: float
    ) -> _LastReport:
        arrival_ns = int(traffic.recent["arrival_ns"].max(initial=0))
        if last and (last.stats.packets, last.arrival_ns) == (traffic.packets, arrival_ns):
            recent, rates = last.stats.recent, last.stats.rates
        else:
            recent = _summarise_packets(traffic.recent)
            rates = self._rates_since(last, traffic, arrival_ns) or _recent_rates(recent, traffic.recent)
        stats = SourceStats(
            counts=traffic.counts,
            packets=traffic.packets,
            rows=traffic.rows,
            bytes=traffic.bytes,
            rates=rates,
            recent=recent,
            idle_s=max(time_ns - arrival_ns, 0) / SECOND_NS if arrival_ns else None,
            retained_s=traffic.retained_s,
        )
        return _LastReport(stats, arrival_ns, now)

    def _rates_since(self, last: _LastReport | None, traffic: SourceTraffic, arrival_ns: int) -> Rates | None:
        """Return rates from the totals, unless they may span a silence. Recent packets may be one burst."""
        if last is None:
            return None
        before, elapsed_s = last.stats, (arrival_ns - last.arrival_ns) / SECOND_NS
        packets = traffic.packets - before.packets
        max_elapsed_s = max(SILENCE_NS / SECOND_NS, 1.1 * self._interval_s)
        if packets < _MIN_RATE_PACKETS or not 0 < elapsed_s <= max_elapsed_s:
            return None
        rows, bytes_ = traffic.rows - before.rows, traffic.bytes - before.bytes
        return Rates(packets / elapsed_s, rows / elapsed_s, bytes_ / elapsed_s)


def _recent_rates(recent: Recent, packets: Array) -> Rates | None:
    if not len(packets):
        return Rates(0.0, 0.0, 0.0)
    if not recent.cycle_ms or not recent.cycle_ms.avg or not recent.bytes:
        return None
    rate_hz = 1000 / recent.cycle_ms.avg
    return Rates(rate_hz, rate_hz * int(packets["rows"].sum()) / len(packets), rate_hz * recent.bytes.avg)


def _summarise_packets(packets: Array) -> Recent:
    if not len(packets):
        return Recent()
    fragments, bytes_ = _spread(packets["fragments"].astype(float)), _spread(packets["bytes"].astype(float))
    if len(packets) < 2:
        return Recent(fragments, bytes_)
    cycles_ms = _cycles_ns(packets["arrival_ns"]) / 1e6
    cycle = _spread(cycles_ms)
    bins = (cycles_ms - cycle.min) * (BINS / ((cycle.max - cycle.min) or 1))
    counts = np.bincount(np.minimum(bins.astype(np.int64), BINS - 1), minlength=BINS)
    return Recent(fragments, bytes_, cycle, Histogram(cycle.min, cycle.max, tuple(counts.tolist())))


def _cycles_ns(arrival_ns: Ints) -> Ints:
    """Return the intervals between arrivals, leaving out silences."""
    cycles = np.diff(np.sort(arrival_ns))
    return cycles[cycles <= max(SILENCE_NS, SILENT_CYCLES * median(cycles))]


def _spread(values: Floats) -> Spread:
    average = float(values.sum()) / len(values)
    deviations = values - average
    deviation = (float(deviations @ deviations) / len(values)) ** 0.5
    return Spread(average, deviation, float(values.min()), float(values.max()))
