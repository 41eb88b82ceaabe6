"""Controlling the trigger, and what it says about itself."""

import time
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from ..errors import Refused
from .base import Request, State
from .captures import Window
from .plan import Change, Plan
from .trigger_plan import TriggerPlan, TriggerSetup

Phase = Literal["idle", "armed", "collecting", "triggered"]


class Fill(msgspec.Struct, frozen=True):
    """Edges are ignored until memory reaches back over the pre-trigger span."""

    fraction: float
    need_s: float


class TriggerStatus(State, frozen=True, kw_only=True, tag="TriggerStatus"):
    topic = "trigger"

    phase: Phase = "idle"
    setup: TriggerSetup = msgspec.field(default_factory=TriggerSetup)
    stopped: bool = False
    window: Window | None = None  # as latched when it last fired
    forced: bool = False  # that was by command or by auto mode, with no edge
    edges: int = 0  # accepted since the actor started
    skipped: int = 0  # of those, how many a newer one overtook before they were captured
    fill: Fill | None = None
    exact: bool = True  # false: the window is too long for the raw rings, and captures are envelopes
    problem: str | None = None
    changed_by: str = ""
    since_ns: int = 0  # replies and announcements travel apart, and this tells which is the newer


class GetTrigger(Request[TriggerStatus], frozen=True, tag="GetTrigger"):
    """To `trigger`."""


class ForceTrigger(Request[TriggerStatus], frozen=True, tag="ForceTrigger"):
    """To `trigger`: fire now, armed or not, unless it is collecting."""


class TriggerChange(Change, frozen=True, kw_only=True):
    by: str = ""

    def amend(self, order: TriggerPlan) -> TriggerPlan:
        raise NotImplementedError

    def apply(self, plan: Plan) -> Plan:
        order = replace(self.amend(plan.trigger), changed_by=self.by, changed_ns=time.time_ns())
        return replace(plan, trigger=order)


class SetTrigger(TriggerChange, frozen=True, kw_only=True, tag="SetTrigger"):
    fields: dict[str, Any]  # of TriggerSetup; those left out keep their value

    def amend(self, order: TriggerPlan) -> TriggerPlan:
        try:
            setup = msgspec.convert(asdict(order.setup) | self.fields, TriggerSetup)
        except msgspec.ValidationError as error:
            raise Refused(f"these are no trigger settings: {error}") from None
        setup.check()
        if order.armed and not setup.signal:
            raise Refused("an armed trigger needs a signal; disarm it first")
        return replace(order, setup=setup)


class ArmTrigger(TriggerChange, frozen=True, kw_only=True, tag="ArmTrigger"):
    armed: bool

    def amend(self, order: TriggerPlan) -> TriggerPlan:
        if self.armed and not order.setup.signal:
            raise Refused("the trigger has no signal yet; set one before arming it")
        return replace(order, armed=self.armed, arm_generation=order.arm_generation + 1, shot=None)


class StopTrigger(TriggerChange, frozen=True, kw_only=True, tag="StopTrigger"):
    stopped: bool

    def amend(self, order: TriggerPlan) -> TriggerPlan:
        return replace(order, stopped=self.stopped)


class NameTriggerUser(TriggerChange, frozen=True, kw_only=True, tag="SignTrigger"):
    """Names who is about to force the trigger."""

    def amend(self, order: TriggerPlan) -> TriggerPlan:
        return order


class SaveFiredWindow(Change, frozen=True, tag="NoteShot"):
    """From the trigger: it has fired and does not rearm, or has rearmed after all."""

    arm_generation: int
    shot: Window | None

    def apply(self, plan: Plan) -> Plan:
        if plan.trigger.arm_generation != self.arm_generation:
            return plan
        return replace(plan, trigger=replace(plan.trigger, shot=self.shot))
