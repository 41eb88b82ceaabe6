"""Controls all recorders as one, however the sources are divided among them."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ..bus.actor import REQUEST_TIMEOUT_S
from ..bus.errors import Refused, Unavailable
from ..bus.messages.base import Reply, Request
from ..bus.messages.recorder import (
    AwaitRecorder,
    CheckRecorder,
    GetRecorder,
    ListRuns,
    RecorderStatus,
    StartRecording,
    StopRecording,
    StoredRun,
)
from . import catalog
from .connection import Answers, Connection

ROLE = "recorder"
DISK_TIMEOUT_S = 60.0  # closing a run waits for the disk, however slow


class RecorderReport(NamedTuple):
    status: RecorderStatus
    missing: list[str]  # an error message for each recorder that did not answer


async def start(
    client: Connection, signals: catalog.Signals | None = None, label: str = "", by: str = ""
) -> RecorderReport:
    """Start recording `signals` (None: the configured ones), and return once new rows are recorded.

    A run with the same signals and label continues; any other is completed first. `by` names the user. Raises
    `Refused` if a recorder cannot record, and `Unavailable` if none answers.
    """
    keys = "all" if signals == "all" else tuple(catalog.resolve(client, signals or ()))
    chosen = None if signals is None else keys
    ready = await _ask_recorders(client, CheckRecorder())
    plan = client.plan.recording
    is_on = plan.on and all(reply.recording for reply in ready.replies)
    if not (is_on and (plan.signals, plan.label) == (chosen, label)):
        await client.change(StartRecording(signals=chosen, label=label, by=by))
    report = await status(client, wait=True)
    if not report.status.recording and report.status.problem:
        raise Refused(report.status.problem)
    return report


async def stop(client: Connection, by: str = "", run: int | None = None) -> RecorderReport:
    """Stop recording (only `run`, if given), and return once all rows so far are in closed files."""
    await client.change(StopRecording(run=run, by=by))
    try:
        return await status(client, wait=True)
    except Unavailable as error:
        raise Unavailable(f"the recording is turned off, but its files may be incomplete: {error}") from None


async def status(client: Connection, *, wait: bool = False) -> RecorderReport:
    """Ask the recorders for their status. With `wait`, each first finishes starting or stopping its run."""
    request, timeout_s = (AwaitRecorder(), DISK_TIMEOUT_S) if wait else (GetRecorder(), REQUEST_TIMEOUT_S)
    replies, missing = await _ask_recorders(client, request, timeout_s)
    return RecorderReport(_merge(replies), missing)


def known_status(client: Connection) -> RecorderReport:
    """Return the status that the recorders last announced, without a request."""
    plan = client.plan.recording
    states = list(client.states(RecorderStatus, include_down=True).values())
    from_plan = RecorderStatus(enabled=False, run=plan.run, label=plan.label, changed_by=plan.changed_by)
    down = [f"the {member.name} is down" for member in client.roster.of(ROLE) if not member.up]
    return RecorderReport(_merge(states or [from_plan]), down)


async def runs(client: Connection) -> Answers[StoredRun]:
    """List the runs on disk, newest first. Raises `Unavailable` if no recorder answers."""
    answers = await _ask_recorders(client, ListRuns(), DISK_TIMEOUT_S)
    parts: dict[int, list[StoredRun]] = {}
    for reply in answers.replies:
        for run in reply.runs:
            parts.setdefault(run.run, []).append(run)
    return Answers([_join(parts[run]) for run in sorted(parts, reverse=True)], answers.missing)


def _join(parts: Sequence[StoredRun]) -> StoredRun:
    files = {file.name: file for part in parts for file in part.files}  # recorders may share a directory
    t0_ns = min((part.t0_ns for part in parts if part.t0_ns is not None), default=None)
    t1_ns = max((part.t1_ns for part in parts if part.t1_ns is not None), default=None)
    return replace(parts[0], files=tuple(files[name] for name in sorted(files)), t0_ns=t0_ns, t1_ns=t1_ns)


async def _ask_recorders(
    client: Connection, request: Request[Reply], timeout_s: float = REQUEST_TIMEOUT_S
) -> Answers[Reply]:
    answers = await client.ask_all(ROLE, request, timeout_s)
    if not answers.replies:
        raise Unavailable("; ".join(answers.missing))
    return answers


def _merge(states: Sequence[RecorderStatus]) -> RecorderStatus:
    newest = max(states, key=lambda state: state.run)
    current = [state for state in states if state.run == newest.run]
    return replace(
        newest,
        enabled=any(state.enabled for state in states),
        recording=any(state.recording for state in current),
        problem="; ".join(dict.fromkeys(state.problem for state in current if state.problem)) or None,
        sources={source: progress for state in current for source, progress in state.sources.items()},
    )
