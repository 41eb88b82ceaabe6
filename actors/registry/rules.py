"""What each change does to the plan, and which changes are refused."""

import math

import msgspec
from msgspec.structs import asdict, replace

from ...bus.errors import Refused
from ...bus.messages.history import NoteUnarchived, SetHistoryBudget
from ...bus.messages.plan import Change, Plan, UserDescription
from ...bus.messages.recorder import AutoStartRecording, HoldRun, StartRecording, StopRecording
from ...bus.messages.sources import AddSource, DescribeSignal, RemoveSource, SetLiveWindow, SetMaxPoints
from ...bus.messages.trigger import ArmTrigger, SaveFiredWindow, SetTrigger, StopTrigger, TriggerChange
from ...bus.messages.trigger_plan import TriggerPlan, TriggerSetup
from ...bus.sources import MAX_SOURCES
from ...signals.detectors import KINDS, LIMITS, MAX_SPAN_S
from ...signals.layout import MAX_SIGNALS
from .recording_rules import change_recording

MAX_UNIT_CHARS = 100
MAX_UNARCHIVED = 2 * MAX_SOURCES

_TRIGGER_LIMITS = {
    "window_s": ("the window", 1e-6, MAX_SPAN_S, " s"),
    "pre_percent": ("the part before the trigger", 0, 100, " %"),
    "holdoff_s": ("the hold-off", 0, MAX_SPAN_S, " s"),
    **LIMITS,
}


def apply_change(plan: Plan, change: Change, now_ns: int) -> Plan:
    """Return the plan with a change made at the Unix time `now_ns`. Raises `Refused` if it is not allowed."""
    match change:
        case AddSource():
            return _add_source(plan, change)
        case RemoveSource():
            rest = tuple(source for source in plan.sources if source.id != change.id)
            _require(len(rest) < len(plan.sources), f"there is no source {change.id!r}")
            descriptions = {id_: each for id_, each in plan.descriptions.items() if id_ != change.id}
            return replace(plan, sources=rest, descriptions=descriptions)
        case DescribeSignal():
            return _describe(plan, change)
        case SetLiveWindow(seconds):
            _require(0 < seconds < 1e9, f"a window is more than 0 and less than 1e9 seconds, not {seconds}")
            return replace(plan, live_window_s=seconds)
        case SetMaxPoints(points):
            _require(points >= 1, f"maxPoints is at least 1, not {points}")
            return replace(plan, max_points=points)
        case SetHistoryBudget(mpts):
            _require(
                0 <= mpts < math.inf, f"the history budget is 0 (none) or more million points, not {mpts}"
            )
            return replace(plan, history_mpts=mpts)
        case NoteUnarchived(times):
            return replace(plan, unarchived=(*plan.unarchived, *times)[-MAX_UNARCHIVED:])
        case TriggerChange():
            old, trigger = plan.trigger, _change_trigger(plan.trigger, change)
            if _arming(trigger) != _arming(old):
                # It comes from the clock, so that none is used twice even if the saved plan is lost.
                trigger = replace(trigger, arm_generation=max(old.arm_generation + 1, now_ns // 1000))
            return replace(plan, trigger=replace(trigger, changed_by=change.by, changed_ns=now_ns))
        case SaveFiredWindow(switches, window):
            is_current = plan.trigger.switches == switches
            return replace(plan, trigger=replace(plan.trigger, fired_window=window)) if is_current else plan
        case StartRecording() | AutoStartRecording() | StopRecording() | HoldRun():
            return change_recording(plan, change, now_ns)
    raise Refused(f"the registry has no rule for {type(change).__name__}")


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise Refused(problem)


def _add_source(plan: Plan, change: AddSource) -> Plan:
    source, number = change.source, plan.last_source_number
    taken = {other.id: other for other in plan.sources}
    if change.numbered:
        number += 1
        while f"s{number}" in taken:
            number += 1
        source = replace(source, id=f"s{number}")
    if source.from_tool and source.id in taken and taken[source.id].from_tool:
        del taken[source.id]  # its tool has restarted
    _require(source.id not in taken, f"there is already a source with the id {source.id!r}")
    for other in taken.values():
        _require(not other.same_stream(source), f"that address is already the source {other.id!r}")
    _require(len(taken) < MAX_SOURCES, f"the hub has {len(taken)} sources, and the limit is {MAX_SOURCES}")
    return replace(plan, sources=(*taken.values(), source), last_source_number=number)


def _describe(plan: Plan, change: DescribeSignal) -> Plan:
    source, new = next((each for each in plan.sources if each.id == change.source), None), change.description
    if source is None:
        raise Refused(f"there is no source {change.source!r}")
    unit = new.unit or ""
    _require(len(unit) <= MAX_UNIT_CHARS, f"a unit has at most {MAX_UNIT_CHARS} characters, not {len(unit)}")
    by_name = {each.chosen.name: each for each in plan.descriptions.get(source.id, ())}
    configured = source.configured(new.name)
    if old := by_name.get(new.name):
        new = replace(old.over(configured), **new.given)
    by_name[new.name] = UserDescription(new, configured)
    _require(len(by_name) <= MAX_SIGNALS, f"at most {MAX_SIGNALS} signals of a source can be described")
    return replace(plan, descriptions=plan.descriptions | {source.id: tuple(by_name.values())})


def _arming(trigger: TriggerPlan) -> tuple[object, ...]:
    """What makes one arming: a change of only the window, hold-off or mode still catches the same event."""
    return trigger.switches, trigger.setup.signal, trigger.setup.criterion


def _change_trigger(old: TriggerPlan, change: TriggerChange) -> TriggerPlan:
    match change:
        case SetTrigger():
            setup = _checked_setup(asdict(old.setup) | change.fields)
            _require(setup.signal or not old.armed, "an armed trigger needs a signal; disarm it first")
            return replace(old, setup=setup)
        case ArmTrigger(armed=armed):
            setup = _checked_setup(({} if change.from_defaults else asdict(old.setup)) | change.fields)
            _require(setup.signal or not armed, "the trigger has no signal yet; set one before arming it")
            stopped = old.stopped and not change.from_defaults
            return replace(
                old, setup=setup, armed=armed, stopped=stopped, switches=old.switches + 1, fired_window=None
            )
        case StopTrigger():
            return replace(old, stopped=change.stopped)
    return old


def _checked_setup(fields: dict[str, object]) -> TriggerSetup:
    try:
        setup = msgspec.convert(fields, TriggerSetup)
    except msgspec.ValidationError as error:
        raise Refused(f"these trigger settings are not valid: {error}") from None
    for field, (name, low, high, unit) in _TRIGGER_LIMITS.items():
        if (value := getattr(setup, field)) is not None:
            _require(low <= value <= high, f"{name} must be from {low:g} to {high:g}{unit}, not {value}")
    if problem := KINDS[setup.kind].problem(setup):
        raise Refused(problem)
    return setup
