"""Controls all recorders as one, however the sources are divided among them."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from ..bus.actor import REQUEST_TIMEOUT_S
from ..bus.errors import Refused, Unavailable
from ..bus.messages.base import Reply, Request
from ..bus.messages.recorder import (
    DEFAULT_LISTED_RUNS,
    MAX_LISTED_RUNS,
    AwaitRecorder,
    CheckRecorder,
    GetRecorder,
    ListRuns,
    RecorderStatus,
    RunStatus,
    StartRecording,
    StopRecording,
    StoredRun,
)
from ..bus.messages.recording_plan import RecordedSignals
from . import catalog
from .connection import Answers, Connection, require_complete

ROLE = "recorder"
DISK_TIMEOUT_S = 60.0  # closing a run waits for the disk, however slow

Status = TypeVar("Status", RecorderStatus, RunStatus)


class RecorderReport(NamedTuple):
    status: RecorderStatus
    missing: list[str]  # an error message for each recorder that did not answer


class RunList(NamedTuple):
    runs: list[StoredRun]  # the newest first
    more: bool  # there are older ones
    missing: list[str]  # an error message for each recorder that did not answer


def chosen_signals(client: Connection, signals: catalog.Signals | None) -> RecordedSignals | None:
    """Return a choice of signals as the plan has it. Raises `Refused` for an unknown key."""
    if signals is None:
        return None
    return "all" if signals == "all" else tuple(catalog.resolve(client, signals))


async def check(client: Connection) -> Answers[RecorderStatus]:
    """Raise `Refused` if a recorder could not start a run now, and `Unavailable` if none answers."""
    return await _ask_recorders(client, CheckRecorder())


async def start(
    client: Connection, signals: catalog.Signals | None = None, label: str = "", by: str = ""
) -> RecorderReport:
    """Start the shared run of `signals` (None: the configured ones), and return once new rows are recorded.

    A shared run with the same signals and label continues; any other is completed first. `by` names the user.
    Raises as `check` does.
    """
    chosen = chosen_signals(client, signals)
    ready = await check(client)
    run = client.plan.recording
    is_on = run.on and all(reply.recording and reply.run == run.run for reply in ready.replies)
    if not (is_on and (run.signals, run.label) == (chosen, label)):
        await client.change(StartRecording(signals=chosen, label=label, by=by))
    return await started(client, client.plan.recording.run)


async def started(client: Connection, run: int) -> RecorderReport:
    """Return a run's status once its new rows are recorded. Raises `Refused` if it failed to start."""
    report = await _settled_status(client, run)
    if not report.status.recording and report.status.problem:
        raise Refused(report.status.problem)
    return report


async def stop(
    client: Connection, by: str = "", run: int | None = None, own_runs: Sequence[int] = ()
) -> RecorderReport:
    """Stop every run, or only `run`, and return once all its rows so far are in closed files.

    The owner of a run is told that it was cut short, unless it is among the caller's `own_runs`.
    """
    await client.change(StopRecording(run=run, by=by, own_runs=tuple(own_runs)))
    try:
        return await _settled_status(client, run)
    except Unavailable as error:
        raise Unavailable(f"the recording is turned off, but its files may be incomplete: {error}") from None


async def _settled_status(client: Connection, run: int | None) -> RecorderReport:
    replies, missing = await _ask_recorders(client, AwaitRecorder(run, client.plan.version), DISK_TIMEOUT_S)
    return RecorderReport(_merge(replies), missing)


async def status(client: Connection) -> RecorderReport:
    """Ask the recorders for their status. Raises `Unavailable` if none answers."""
    replies, missing = await _ask_recorders(client, GetRecorder())
    return RecorderReport(_merge(replies), missing)


def known_status(client: Connection) -> RecorderReport:
    """Return the status that the recorders last announced, without a request."""
    plan = client.plan.main_run
    states = list(client.states(RecorderStatus, include_down=True).values())
    from_plan = RecorderStatus(enabled=False, run=plan.run, label=plan.label, changed_by=plan.changed_by)
    down = [f"the {member.name} is down" for member in client.roster.of(ROLE) if not member.up]
    return RecorderReport(_merge(states or [from_plan], plan.run), down)


async def runs(client: Connection, limit: int = DEFAULT_LISTED_RUNS, before: int | None = None) -> RunList:
    """List the newest `limit` runs on disk with ids below `before`. Raises `Unavailable` with no recorder."""
    if not 1 <= limit <= MAX_LISTED_RUNS:
        raise Refused(f"a list has 1 to {MAX_LISTED_RUNS} runs, not {limit}")
    replies, missing = await _ask_recorders(client, ListRuns(limit, before), DISK_TIMEOUT_S)
    parts: dict[int, list[StoredRun]] = {}
    for run in chain.from_iterable(reply.runs for reply in replies):
        parts.setdefault(run.run, []).append(run)
    more = len(parts) > limit or any(reply.more for reply in replies)
    return RunList([_join(parts[run]) for run in sorted(parts, reverse=True)[:limit]], more, missing)


async def many_runs(client: Connection, limit: int | None, before: int | None) -> list[StoredRun]:
    """Like `runs`, for any `limit` (None: all). Raises `Unavailable` if any recorder is down."""
    found: list[StoredRun] = []
    while True:
        size = DEFAULT_LISTED_RUNS if limit is None else min(limit - len(found), DEFAULT_LISTED_RUNS)
        page = await runs(client, size, found[-1].run if found else before)
        found += require_complete(page.runs, page.missing)
        if not page.more or len(found) == limit:
            return found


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


def _merge(states: Sequence[RecorderStatus], main_run: int | None = None) -> RecorderStatus:
    """Join the recorders' states. One that is down or late may tell of another run than `main_run`."""
    main = max(states, key=lambda state: (state.run == main_run, state.run))
    current = [state for state in states if state.run == main.run]
    parts: dict[int, list[RunStatus]] = {}
    for run in chain.from_iterable(state.runs for state in current):
        parts.setdefault(run.run, []).append(run)
    return replace(
        _merge_run(current),
        enabled=any(state.enabled for state in states),
        recording=any(state.recording for state in current),
        runs=tuple(_merge_run(parts[run]) for run in sorted(parts)),
    )


def _merge_run(parts: Sequence[Status]) -> Status:
    return replace(
        parts[0],
        problem="; ".join(dict.fromkeys(part.problem for part in parts if part.problem)) or None,
        sources={source: progress for part in parts for source, progress in part.sources.items()},
    )
