"""What users have asked of the recorder: its part of the plan."""

from typing import Literal

import msgspec

MAX_OWNED_RUNS = 16  # that go on at once, beside the shared run

RecordedSignals = Literal["all"] | tuple[str, ...]


class RecordingPlan(msgspec.Struct, frozen=True, kw_only=True):
    """One run. Anybody's `recStart` replaces the shared run, while an owned run goes on beside all others."""

    on: bool = False
    run: int = 0  # the run's id: the Unix time in nanoseconds at which it was started
    owned: bool = False
    held: bool = False  # its owner keeps sending `HoldRun`, and it is stopped if that ceases
    since_ns: int = 0  # the run includes the packets that arrived from this time on
    # The latest shared runs before it that had these signals, with no stop between them, the oldest first.
    # This run starts where they end.
    continues: tuple[int, ...] = ()
    stopped_ns: int = 0  # when this run was stopped; while it is on, when the previous run was
    signals: RecordedSignals | None = None  # None: the recorder's configured ones
    label: str = ""
    changed_by: str = ""  # who started it or, once it is off, who stopped it
    stopped_by_owner: bool = False
    problem: str | None = None  # why the hub stopped it
