"""The plan: everything that users have asked for. The registry keeps it, and the others follow it."""

from typing import ClassVar

import msgspec

from ..sources import Source
from .base import Ok, Request, State
from .recording_plan import RecordingPlan
from .trigger_plan import TriggerPlan

DEFAULT_WINDOW_S = 10.0


class Plan(State, frozen=True, kw_only=True, tag="Plan"):
    topic = "plan"

    version: int = 0  # grows with each change
    sources: tuple[Source, ...] = ()
    last_source_number: int = 0  # of the ids s1, s2, …, which are never reused
    trigger: TriggerPlan = msgspec.field(default_factory=TriggerPlan)
    recording: RecordingPlan = msgspec.field(default_factory=RecordingPlan)
    max_points: int = 20_000
    history_mpts: float = 16.0
    live_window_s: float = DEFAULT_WINDOW_S  # the widest time span that a client displays

    @property
    def window_s(self) -> float:
        """The active window: the time span that the ring buffers should hold."""
        return max(self.live_window_s, self.trigger.window_s)


class Change(Request[Plan], frozen=True):
    """A request to the registry, which applies it, saves the result, publishes it and replies with it."""

    affects: ClassVar[tuple[str, ...]] = ()  # a client waits until the actors of these roles follow it


class Adopt(Request[Ok], frozen=True, tag="Adopt"):
    """For tools that do not subscribe: hand an actor a plan, and get the reply once it follows it."""

    plan: Plan
