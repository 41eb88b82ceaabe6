"""Controlling the trigger, and what it says about itself."""

from typing import Any, Literal

import msgspec

from .base import Request, State
from .captures import Window
from .plan import Change
from .trigger_plan import TriggerSetup

Phase = Literal["idle", "armed", "collecting", "triggered"]


class Fill(msgspec.Struct, frozen=True):
    """Progress of the pre-trigger buffer. Edges are ignored until it covers the pre-trigger span."""

    fraction: float
    need_s: float


class TriggerStatus(State, frozen=True, kw_only=True, tag="TriggerStatus"):
    topic = "trigger"

    phase: Phase = "idle"
    setup: TriggerSetup = msgspec.field(default_factory=TriggerSetup)
    stopped: bool = False
    window: Window | None = None  # of the last time that it fired
    forced: bool = False  # it last fired by command or in auto mode, without an edge
    edges: int = 0  # accepted since the actor started
    skipped: int = 0  # how many of those a newer edge replaced before they were captured
    fill: Fill | None = None
    exact: bool = True  # false: the window is too long for the raw rings, and captures are envelopes
    waiting: bool = False  # it has been armed, but its signal does not arrive; `problem` says why
    problem: str | None = None  # why it cannot fire, or what was wrong with the last capture
    notes: tuple[str, ...] = ()  # what may have kept an event from firing since it was armed
    changed_by: str = ""
    plan_version: int = 0  # of the plan that it follows


class GetTrigger(Request[TriggerStatus], frozen=True, tag="GetTrigger"):
    """To `trigger`."""


class ForceTrigger(Request[TriggerStatus], frozen=True, tag="ForceTrigger"):
    """To `trigger`: fire now, armed or not, unless it is collecting."""


class TriggerChange(Change, frozen=True, kw_only=True):
    affects = ("store", "trigger")
    by: str = ""


class SetTrigger(TriggerChange, frozen=True, kw_only=True, tag="SetTrigger"):
    fields: dict[str, Any]  # of TriggerSetup; those left out keep their value


class ArmTrigger(TriggerChange, frozen=True, kw_only=True, tag="ArmTrigger"):
    """Arms or disarms, and changes settings in the same step."""

    armed: bool
    fields: dict[str, Any] = msgspec.field(default_factory=dict)  # of TriggerSetup
    from_defaults: bool = False  # the settings left out get their defaults, and rearming is not paused


class StopTrigger(TriggerChange, frozen=True, kw_only=True, tag="StopTrigger"):
    stopped: bool


class NameTriggerUser(TriggerChange, frozen=True, kw_only=True, tag="SignTrigger"):
    """Changes only `changed_by`, before the trigger is forced."""


class SaveFiredWindow(Change, frozen=True, tag="NoteShot"):
    """From the trigger: the window at which it fired and stays until it is rearmed, or None."""

    switches: int  # as in the plan under which it fired
    window: Window | None
