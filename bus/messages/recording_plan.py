"""What users have asked of the recorder: its part of the plan."""

from typing import Literal

import msgspec

RecordedSignals = Literal["all"] | tuple[str, ...]


class RecordingPlan(msgspec.Struct, frozen=True, kw_only=True):
    on: bool = False
    run: int = 0  # the run's id: the Unix time in nanoseconds at which it was started
    since_ns: int = 0  # the run includes the packets that arrived from this time on
    # If not 0, the id of an earlier run. All runs since that one had these signals with no stop between them,
    # and this run starts where they end.
    follows: int = 0
    stopped_ns: int = 0  # when this run was stopped; while it is on, when the previous run was
    signals: RecordedSignals | None = None  # None: the recorder's configured ones
    label: str = ""
    changed_by: str = ""
    problem: str | None = None  # why the recorder stopped it
