"""The `stats` broadcast."""

import msgspec

from ...bus.messages.stats import SourceStats, Statistics
from ...client.connection import Connection
from .base import Broadcast, Json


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
    counts, rates, recent = stats.counts, stats.rates, msgspec.to_builtins(stats.recent)
    fields = {
        "packets": stats.packets,
        "rows": stats.rows,
        "lostPackets": counts.lost_packets,
        "badPackets": counts.bad_packets,
        "latePackets": counts.late_packets,
        "reorderedPackets": counts.reordered_packets,
        "repeatedPackets": counts.repeated_packets,
        "kernelDrops": counts.kernel_drops,
        "rewinds": counts.rewinds,
        "restarts": counts.restarts,
        "rateHz": rates and rates.packets,
        "rowsPerSec": rates and rates.rows,
        "bytesPerSec": rates and rates.bytes,
        "driftSec": counts.drift_s,
        "idleSec": stats.idle_s,
        "retainedSec": stats.retained_s,
        "cycleMs": recent["cycle_ms"],
        "fragments": recent["fragments"],
        "bytes": recent["bytes"],
        "cycleHist": recent["cycle_histogram"],
    }
    return fields | {"missingCycles": counts.missing_cycles} if counts_cycles else fields


STATS = Broadcast("stats", (Statistics,), stats_message, greeting=False)
