"""Recording, as if there were one recorder however many share the sources."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ..bus.errors import Refused, Unavailable
from ..bus.messages.base import Reply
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
    missing: list[str]  # in words, for each recorder that did not answer


class RunList(NamedTuple):
    runs: list[StoredRun]  # the newest first
    missing: list[str]


async def start(
    client: Connection, signals: catalog.Signals | None = None, label: str = "", by: str = ""
) -> RecorderReport:
    """Return once every row that arrives is recorded. With no `signals`, the configured ones are.

    A run that is on goes on if it is what was asked for; otherwise it is completed and a new one begins.
    """
    chosen = (
        None if signals is None else "all" if signals == "all" else tuple(catalog.resolve(client, signals))
    )
    ready = _some(await client.ask_all(ROLE, CheckRecorder()))
    order = client.plan.recording
    is_on = order.on and all(status.recording for status in ready.replies)
    if not (is_on and (order.signals, order.label) == (chosen, label)):
        await client.change(StartRecording(signals=chosen, label=label, by=by))
    report = await _settled(client)
    if not report.status.recording and report.status.problem:
        raise Refused(report.status.problem)
    return report


async def stop(client: Connection, by: str = "", run: int | None = None) -> RecorderReport:
    """Return once every row received so far is in complete, closed files. `run`: stop no other than that."""
    await client.change(StopRecording(run=run, by=by))
    try:
        return await _settled(client)
    except Unavailable as error:
        raise Unavailable(f"the recording is turned off, but its files may be incomplete: {error}") from None


async def status(client: Connection) -> RecorderReport:
    return _report(await client.ask_all(ROLE, GetRecorder()))


def known_status(client: Connection) -> RecorderReport:
    """From what the recorders last announced, without asking."""
    order = client.plan.recording
    states = list(client.states(RecorderStatus, include_down=True).values())
    unheard = RecorderStatus(enabled=False, run=order.run, label=order.label, changed_by=order.changed_by)
    down = [f"the {member.name} is down" for member in client.roster.of(ROLE) if not member.up]
    return RecorderReport(_merge(states or [unheard]), down)


async def runs(client: Connection) -> RunList:
    answers = _some(await client.ask_all(ROLE, ListRuns(), DISK_TIMEOUT_S))
    parts: dict[int, list[StoredRun]] = {}
    for reply in answers.replies:
        for run in reply.runs:
            parts.setdefault(run.run, []).append(run)
    return RunList([_join(parts[run]) for run in sorted(parts, reverse=True)], answers.missing)


def _join(parts: Sequence[StoredRun]) -> StoredRun:
    files = {file.name: file for part in parts for file in part.files}  # recorders may share a directory
    t0_ns = min((part.t0_ns for part in parts if part.t0_ns is not None), default=None)
    t1_ns = max((part.t1_ns for part in parts if part.t1_ns is not None), default=None)
    return replace(parts[0], files=tuple(files[name] for name in sorted(files)), t0_ns=t0_ns, t1_ns=t1_ns)


async def _settled(client: Connection) -> RecorderReport:
    return _report(await client.ask_all(ROLE, AwaitRecorder(), DISK_TIMEOUT_S))


def _some(answers: Answers[Reply]) -> Answers[Reply]:
    if not answers.replies:
        answers.complete()
    return answers


def _report(answers: Answers[RecorderStatus]) -> RecorderReport:
    return RecorderReport(_merge(_some(answers).replies), answers.missing)


def _merge(states: Sequence[RecorderStatus]) -> RecorderStatus:
    newest = max(states, key=lambda state: state.run)
    current = [state for state in states if state.run == newest.run]
    return replace(
        newest,
        enabled=any(state.enabled for state in states),
        recording=any(state.recording for state in current),
        problem=_distinct(state.problem for state in current),
        sources={source: progress for state in current for source, progress in state.sources.items()},
    )


def _distinct(problems: Iterable[str | None]) -> str | None:
    return "; ".join(dict.fromkeys(filter(None, problems))) or None
