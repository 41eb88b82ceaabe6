"""The `stats` broadcast."""

from ...bus.messages.stats import SourceStats, Statistics
from ...client.connection import Connection
from .base import Broadcast, Json, api_fields


def stats_message(client: Connection) -> Json | None:
    newest = client.state(Statistics)
    if newest is None:
        return None
    known = client.directory.sources
    sources = {
        id_: _source(stats, counts_cycles=known[id_].source.counts_cycles)
        for id_, stats in newest.sources.items()
        if id_ in known
    }
    return {"type": "stats", "time": newest.time_ns / 1e9, "sources": sources}


def _source(stats: SourceStats, *, counts_cycles: bool) -> Json:
    rates, recent = stats.rates, stats.recent
    fields = {
        **api_fields(stats, "packets", "rows", "idle_s", "retained_s"),
        **api_fields(stats.counts),
        **api_fields(recent, "cycle_ms", "fragments", "bytes"),
        "cycleHist": recent.cycle_histogram,
        "rateHz": rates and rates.packets,
        "rowsPerSec": rates and rates.rows,
        "bytesPerSec": rates and rates.bytes,
    }
    if not counts_cycles:
        del fields["missingCycles"]
    return fields


STATS = Broadcast("stats", (Statistics,), stats_message, on_connect=False)
