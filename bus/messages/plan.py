"""The plan: everything that users have asked for. The registry keeps it, and the others follow it."""

from typing import ClassVar

import msgspec
from msgspec.structs import replace

from ...signals.descriptions import Description
from ..sources import Source
from .base import Ok, Request, State
from .recording_plan import RecordingPlan
from .trigger_plan import TriggerPlan

DEFAULT_WINDOW_S = 10.0


class UserDescription(msgspec.Struct, frozen=True):
    """What users have set for a signal. It overrides each key of the hub's file until that key is edited."""

    chosen: Description
    configured: Description  # what the hub's file said when they set it

    def over(self, configured: Description) -> Description:
        """The part that still applies, given what the hub's file says now."""
        then, now = self.configured.given, configured.given
        edited = (field for field in then.keys() | now.keys() if then.get(field) != now.get(field))
        return replace(self.chosen, **dict.fromkeys(edited))


class Unarchived(msgspec.Struct, frozen=True):
    """A time of which history may lack a source's samples, as their publisher ended while it was down."""

    source: str
    t0_ns: int
    t1_ns: int


class Plan(State, frozen=True, kw_only=True, tag="Plan"):
    topic = "plan"

    version: int = 0  # grows with each change
    sources: tuple[Source, ...] = ()
    last_source_number: int = 0  # of the ids s1, s2, …, which are never reused
    descriptions: dict[str, tuple[UserDescription, ...]] = msgspec.field(default_factory=dict)  # by source
    trigger: TriggerPlan = msgspec.field(default_factory=TriggerPlan)
    recording: RecordingPlan = msgspec.field(default_factory=RecordingPlan)  # the latest shared run
    other_runs: tuple[RecordingPlan, ...] = ()  # the owned runs that are on, and the last runs that ended
    max_points: int = 20_000
    history_mpts: float = 16.0
    unarchived: tuple[Unarchived, ...] = ()  # the latest
    live_window_s: float = DEFAULT_WINDOW_S  # the widest time span that a client displays

    @property
    def window_s(self) -> float:
        """The active window: the time span that the ring buffers should hold."""
        return max(self.live_window_s, self.trigger.window_s)

    @property
    def runs(self) -> dict[int, RecordingPlan]:
        """The runs that are on or have lately ended, by id."""
        return {run.run: run for run in (self.recording, *self.other_runs) if run.run}

    @property
    def is_recording(self) -> bool:
        return any(run.on for run in self.runs.values())

    @property
    def main_run(self) -> RecordingPlan:
        """The run that a status tells of: the shared one, else the newest that is on, else the last."""
        if self.recording.on:
            return self.recording
        runs = (self.recording, *self.other_runs)
        return max(runs, key=lambda run: (run.on, run.run if run.on else run.stopped_ns))

    def descriptions_of(self, source: Source) -> tuple[Description, ...]:
        """A source's descriptions in the order to apply them: the hub's file's, and then the users'."""
        users = self.descriptions.get(source.id, ())
        return (*source.descriptions, *(each.over(source.configured(each.chosen.name)) for each in users))


class Change(Request[Plan], frozen=True):
    """A request to the registry, which applies it, saves the result, publishes it and replies with it."""

    affects: ClassVar[tuple[str, ...]] = ()  # a client waits until the actors of these roles follow it


class Adopt(Request[Ok], frozen=True, tag="Adopt"):
    """For tools that do not subscribe: hand an actor a plan, and get the reply once it follows it."""

    plan: Plan
