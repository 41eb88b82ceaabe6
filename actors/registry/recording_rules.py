"""What starting and stopping runs does to the plan."""

from msgspec.structs import replace

from ...bus.errors import Refused
from ...bus.messages.plan import Change, Plan
from ...bus.messages.recorder import AutoStartRecording, HoldRun, StartRecording, StopRecording
from ...bus.messages.recording_plan import MAX_OWNED_RUNS, RecordingPlan

MAX_LABEL_CHARS = 1000
MAX_ENDED_RUNS = 32  # kept, so that a recorder that was down completes them and owners learn how they ended
MAX_CONTINUED_RUNS = 100


def change_recording(plan: Plan, change: Change, now_ns: int) -> Plan:
    """Return the plan with a change made at the Unix time `now_ns`. Raises `Refused` if it is not allowed."""
    shared = plan.recording
    match change:
        case StartRecording(owned=True):
            _check_room(plan)
            return replace(plan, other_runs=(*plan.other_runs, _new_run(plan, change, now_ns)))
        case StartRecording():
            return _replace_shared(plan, _new_run(plan, change, now_ns), now_ns)
        case AutoStartRecording() if not shared.on and shared.stopped_ns <= change.launched_ns:
            # The receiver may have started first, so the run includes the batches that it still retains.
            run = replace(_new_run(plan, StartRecording(by="AutoStart"), now_ns), since_ns=shared.stopped_ns)
            return _replace_shared(plan, run, now_ns)
        case StopRecording():
            shared, *others = (_stopped(run, change, now_ns) for run in (shared, *plan.other_runs))
            return replace(plan, recording=shared, other_runs=_without_oldest(others))
        case HoldRun():
            runs = (replace(run, held=True) if run.run == change.run else run for run in plan.other_runs)
            return replace(plan, other_runs=tuple(runs))
    return plan


def _check_room(plan: Plan) -> None:
    owners = [run.changed_by for run in plan.other_runs if run.on]
    if len(owners) >= MAX_OWNED_RUNS:
        names = ", ".join(dict.fromkeys(owners))
        raise Refused(f"scripts are recording {len(owners)} runs, which is the limit; they belong to {names}")


def _new_run(plan: Plan, change: StartRecording, now_ns: int) -> RecordingPlan:
    if len(change.label) > MAX_LABEL_CHARS:
        raise Refused(f"a label has at most {MAX_LABEL_CHARS} characters, not {len(change.label)}")
    if change.signals == ():
        raise Refused("there is nothing to record in an empty list of signals")
    return RecordingPlan(
        on=True,
        run=max(now_ns, max(plan.runs, default=0) + 1),
        owned=change.owned,
        since_ns=now_ns,
        signals=change.signals,
        label=change.label,
        changed_by=change.by,
    )


def _replace_shared(plan: Plan, run: RecordingPlan, now_ns: int) -> Plan:
    old = plan.recording
    if old.on and old.signals == run.signals:
        continues = (*old.continues, old.run)[-MAX_CONTINUED_RUNS:]
        return replace(plan, recording=replace(run, continues=continues, stopped_ns=now_ns))
    ended = _stopped(old, StopRecording(by=run.changed_by), now_ns)
    others = _without_oldest([*plan.other_runs, ended]) if old.run else plan.other_runs
    return replace(plan, recording=replace(run, stopped_ns=ended.stopped_ns), other_runs=others)


def _stopped(run: RecordingPlan, change: StopRecording, now_ns: int) -> RecordingPlan:
    if not run.on or change.run not in (None, run.run):
        return run
    return replace(
        run,
        on=False,
        stopped_ns=now_ns,
        changed_by=change.by,
        stopped_by_owner=run.run in change.own_runs,
        problem=change.problem,
    )


def _without_oldest(runs: list[RecordingPlan]) -> tuple[RecordingPlan, ...]:
    """Keep the runs that are on, and the last `MAX_ENDED_RUNS` to end."""
    ended = sorted((run for run in runs if not run.on), key=lambda run: run.stopped_ns)
    dropped = {run.run for run in ended[:-MAX_ENDED_RUNS]}
    return tuple(run for run in runs if run.run not in dropped)
