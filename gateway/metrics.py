"""`/metrics`, for Prometheus."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.registry import Collector

from ..bus.messages.stats import SourceStats, Statistics
from ..client import history, recording, trigger
from .gateway import Gateway

Item = TypeVar("Item")

_SOURCE_METRICS: list[tuple[type[Counter | Gauge], str, str, Callable[[SourceStats], float | None]]] = [
    (Counter, "packets", "DATA messages published.", lambda s: s.packets),
    (Counter, "rows", "Rows published.", lambda s: s.rows),
    (Counter, "received_bytes", "Bytes of those messages.", lambda s: s.bytes),
    (Counter, "lost_packets", "DATA messages that never came.", lambda s: s.counts.lost_packets),
    (Counter, "bad_packets", "Messages that could not be read.", lambda s: s.counts.bad_packets),
    (Counter, "kernel_drops", "Datagrams that a full socket dropped.", lambda s: s.counts.kernel_drops),
    (Counter, "missing_cycles", "UDPSender cycles not sent or lost.", lambda s: s.counts.missing_cycles),
    (Counter, "rewinds", "Steps back of the source's clock.", lambda s: s.counts.rewinds),
    (Gauge, "drift_seconds", "How far the source's clock is behind.", lambda s: s.counts.drift_s),
    (Gauge, "idle_seconds", "Time since the last message.", lambda s: s.idle_s),
    (Gauge, "retained_seconds", "Time span retained for repair.", lambda s: s.retained_s),
]


def render(gateway: Gateway) -> tuple[bytes, str]:
    """Return the body and the content type of the response."""
    return generate_latest(_HubCollector(gateway)), CONTENT_TYPE_LATEST


class _HubCollector(Collector):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def collect(self) -> Iterator[Metric]:
        gateway, client = self._gateway, self._gateway.client
        up = {member.name: member.up for member in client.roster.members} | {"broker": client.broker_up}
        yield _family(Gauge, "actor_up", "1 while the actor answers.", "actor", up, float)
        yield Gauge("streamhub_clients", "WebSocket clients.", len(gateway.sessions))
        yield Counter("streamhub_refused_commands", "Commands that got an error.", gateway.dispatcher.refused)
        yield Counter("streamhub_trigger_edges", "Accepted triggers.", trigger.status(client).edges)
        yield Gauge("streamhub_history_paused", "1 while paused.", history.announced_history(client).paused)

        states = {source: info.condition.state for source, info in client.directory.sources.items()}
        yield _family(Gauge, "source_connected", "1 while connected.", "source", states, "connected".__eq__)
        statistics = client.state(Statistics)
        for kind, name, text, read in _SOURCE_METRICS:
            yield _family(kind, name, text, "source", statistics.sources if statistics else {}, read)

        status = recording.known_status(client).status
        yield Gauge("streamhub_recording", "1 while recording.", status.recording)
        yield Gauge("streamhub_runs", "Runs that are being recorded.", len(status.runs))
        runs = status.sources
        yield _family(Gauge, "recorded_rows", "Written in this run.", "source", runs, lambda run: run.rows)
        yield _family(
            Gauge, "dropped_rows", "Not written in this run.", "source", runs, lambda run: run.dropped_rows
        )


def _family(
    kind: type[Counter | Gauge],
    name: str,
    text: str,
    label: str,
    items: Mapping[str, Item],
    read: Callable[[Item], float | None],
) -> Metric:
    """Return a metric with one labelled value per item. An unknown value is left out, not reported as 0."""
    family = kind(f"streamhub_{name}", text, labels=[label])
    for key, item in items.items():
        if (value := read(item)) is not None:
            family.add_metric([key], value)
    return family
