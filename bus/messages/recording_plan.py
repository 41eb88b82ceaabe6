"""What users have asked of the recorder: its part of the plan."""

from typing import Literal

import msgspec

RecordedSignals = Literal["all"] | tuple[str, ...]


class RecordingPlan(msgspec.Struct, frozen=True, kw_only=True):
    on: bool = False
    run: int = 0  # names the run: the Unix nanosecond at which it was started
    since_ns: int = 0  # it takes the packets that arrived from then on
    # If not 0, the runs from that one on had these signals and no stop, and this begins where they end.
    follows: int = 0
    stopped_ns: int = 0  # when it, or while it is on the run before it, was stopped
    signals: RecordedSignals | None = None  # None: the recorder's configured ones
    label: str = ""
    changed_by: str = ""
    problem: str | None = None  # why the recorder stopped it
