"""The recorder's commands, and `recStatus`."""

from collections.abc import Mapping
from typing import Annotated

import msgspec

from ...bus.messages.recorder import (
    DEFAULT_LISTED_RUNS,
    MAX_LISTED_RUNS,
    Recorded,
    RecorderStatus,
    RunStatus,
    SourceProgress,
    StoredRun,
)
from ...client import catalog, recording
from ...client.connection import Connection
from ...signals.timeaxis import SECOND_NS
from ..outbox import missing_field
from ..read_budget import LISTED_BYTES
from ..session import Session
from .base import Broadcast, Command, Json, Signals, api_fields

# A decimal string, since JavaScript would round the number.
RunId = Annotated[str, msgspec.Meta(pattern="^[0-9]{1,19}$")]


class RecStart(Command):
    changes = True

    signals: Signals | None = None
    label: str = ""

    async def run(self, session: Session) -> Json:
        report = await recording.start(session.client, self.signals, self.label, session.name)
        return _status("recStatus", report)


class RecStop(Command):
    changes = True

    id: RunId | None = None  # None: every run

    async def run(self, session: Session) -> Json:
        run = None if self.id is None else int(self.id)
        return _status("recStatus", await recording.stop(session.client, session.name, run))


class RecInfo(Command):
    async def run(self, session: Session) -> Json:
        return _status("recInfo", await recording.status(session.client))


class RecList(Command):
    reads = True

    limit: int = DEFAULT_LISTED_RUNS
    before: RunId | None = None

    async def run(self, session: Session) -> Json:
        await session.reserve(min(max(self.limit, 1), MAX_LISTED_RUNS) * LISTED_BYTES)
        before = None if self.before is None else int(self.before)
        runs, more, missing = await recording.runs(session.client, self.limit, before)
        return {
            "type": "recList",
            "runs": [_run(run) for run in runs],
            "more": more,
            **missing_field(missing),
        }


def _status(type_: str, report: recording.RecorderReport) -> Json:
    status = report.status
    return {
        "type": type_,
        **api_fields(status, "enabled", "recording"),
        **_run_status(status),
        "runs": [_run_status(run) for run in status.runs],
        **missing_field(report.missing),
    }


def _run_status(status: RecorderStatus | RunStatus) -> Json:
    return {
        **api_fields(status, "label", "problem", "changed_by"),
        "run": str(status.run) if status.run else None,
        "perSource": _per_source(status.sources),
    }


def _per_source(sources: Mapping[str, SourceProgress]) -> list[Json]:
    return [
        {
            "id": source,
            "file": progress.file,
            "bytesWritten": progress.bytes,
            "rowsWritten": progress.rows,
            "droppedRows": progress.dropped_rows,
            "freeMB": progress.free_mb,
        }
        for source, progress in sorted(sources.items())
    ]


def _run(run: StoredRun) -> Json:
    return {
        "id": str(run.run),
        "label": run.label,
        "started": run.run / SECOND_NS,
        "t0": run.t0_ns and run.t0_ns / SECOND_NS,
        "t1": run.t1_ns and run.t1_ns / SECOND_NS,
        "bytes": sum(file.bytes for file in run.files),
        "files": run.files,
    }


def _recorded(client: Connection) -> Json:
    found = catalog.recorded_signals(client).items()
    signals = {key: {"unit": each.unit, "t0": each.t0_ns / SECOND_NS} for key, each in found}
    return {"type": "recorded", "signals": signals}


RECORDED = Broadcast("recorded", (Recorded,), _recorded)
REC_STATUS = Broadcast(
    "recStatus", (RecorderStatus,), lambda client: _status("recStatus", recording.known_status(client))
)
