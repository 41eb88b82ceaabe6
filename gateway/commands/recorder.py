"""The recorder's commands, and `recStatus`."""

from ...bus.messages.recorder import Recorded, RecorderStatus, StoredRun
from ...client import catalog, recording
from ...client.connection import Connection
from ...signals.timeaxis import SECOND_NS
from ..outbox import missing_field
from ..session import Session
from .base import Broadcast, Command, Json, Signals, api_fields


class RecStart(Command):
    changes = True

    signals: Signals | None = None
    label: str = ""

    async def run(self, session: Session) -> Json:
        report = await recording.start(session.client, self.signals, self.label, session.name)
        return _status("recStatus", report)


class RecStop(Command):
    changes = True

    async def run(self, session: Session) -> Json:
        return _status("recStatus", await recording.stop(session.client, session.name))


class RecInfo(Command):
    async def run(self, session: Session) -> Json:
        return _status("recInfo", await recording.status(session.client))


class RecList(Command):
    reads = True

    async def run(self, session: Session) -> Json:
        runs, missing = await recording.runs(session.client)
        return {"type": "recList", "runs": [_run(run) for run in runs], **missing_field(missing)}


def _status(type_: str, report: recording.RecorderReport) -> Json:
    status = report.status
    per_source = [
        {
            "id": source,
            "file": progress.file,
            "bytesWritten": progress.bytes,
            "rowsWritten": progress.rows,
            "droppedRows": progress.dropped_rows,
            "freeMB": progress.free_mb,
        }
        for source, progress in sorted(status.sources.items())
    ]
    return {
        "type": type_,
        **api_fields(status, "enabled", "recording", "label", "problem", "changed_by"),
        "run": str(status.run) if status.run else None,
        "perSource": per_source,
        **missing_field(report.missing),
    }


def _run(run: StoredRun) -> Json:
    return {
        "id": str(run.run),  # as a number, JavaScript would round it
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
