"""What users have asked of the trigger: its part of the plan."""

from typing import Literal

import msgspec

from ...signals.detectors import Criterion, to_ns
from .captures import Window

Mode = Literal["single", "normal", "auto"]


class TriggerSetup(Criterion, frozen=True, kw_only=True, forbid_unknown_fields=True):
    signal: str = ""  # a key; empty: none is chosen
    window_s: float = 1.0
    pre_percent: float = 20.0
    mode: Mode = "normal"
    holdoff_s: float = 0.2  # from the end of one window to the next edge that counts

    @property
    def pre_s(self) -> float:
        return self.window_s * self.pre_percent / 100

    @property
    def pre_ns(self) -> int:
        return to_ns(self.pre_s)

    @property
    def post_ns(self) -> int:
        return to_ns(self.window_s) - self.pre_ns


class TriggerPlan(msgspec.Struct, frozen=True, kw_only=True):
    setup: TriggerSetup = msgspec.field(default_factory=TriggerSetup)
    armed: bool = False
    switches: int = 0  # counts each arm and disarm, so that arming again is a change too
    # Identifies an arming. It grows at each arm and disarm, and when the signal or criterion changes.
    arm_generation: int = 0
    stopped: bool = False  # automatic rearming is paused
    # The window at which it fired, while it waits to be rearmed. Saved so that a restart does not rearm it.
    fired_window: Window | None = msgspec.field(default=None, name="shot")
    changed_ns: int = 0
    changed_by: str = ""

    @property
    def window_s(self) -> float:
        """The span that rings must hold for this trigger; 0 with none set."""
        return self.setup.window_s if self.setup.signal else 0.0

    @property
    def repeats(self) -> bool:
        """Whether it rearms by itself."""
        return self.armed and self.setup.mode != "single" and not self.stopped


def channels_problem(key: str) -> str:
    """Say why an array of channels cannot be the trigger's signal."""
    return (
        f"{key} is an array of channels: trigger on one of them, {key}[i], such as {key}[0]. "
        "If its elements are consecutive samples, describe it as Kind = Waveform"
    )
