"""What users have asked of the trigger: its part of the plan."""

from typing import Literal

import msgspec

from ...signals.detectors import Criterion, to_ns
from ..errors import Refused
from .captures import Window

MIN_WINDOW_S = 1e-6
MAX_SPAN_S = 86_400.0
MAX_LEVEL = 1e300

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

    def check(self) -> None:
        """Raise `Refused` unless a trigger can work this way."""
        _check_range("the window", self.window_s, MIN_WINDOW_S, MAX_SPAN_S, " s")
        _check_range("the part before the trigger", self.pre_percent, 0, 100, " %")
        _check_range("the hold-off", self.holdoff_s, 0, MAX_SPAN_S, " s")
        _check_range("the threshold", self.threshold, -MAX_LEVEL, MAX_LEVEL)
        _check_range("the upper threshold", self.threshold_high, -MAX_LEVEL, MAX_LEVEL)
        _check_range("the hysteresis", self.hysteresis, 0, MAX_LEVEL)
        _check_range("the least pulse width", self.min_width_s, 0, MAX_SPAN_S, " s")
        _check_range("the greatest pulse width", self.max_width_s, 1e-9, MAX_SPAN_S, " s")
        _check_range("the timeout", self.timeout_s, 1e-9, MAX_SPAN_S, " s")
        if self.kind == "window":
            self._check_band()
        if self.kind == "pulse" and (self.min_width_s or 0) > (self.max_width_s or MAX_SPAN_S):
            raise Refused(f"no pulse is at least {self.min_width_s} s and at most {self.max_width_s} s wide")
        if self.kind == "dropout" and self.timeout_s is None:
            raise Refused("a dropout trigger needs a timeout")

    def _check_band(self) -> None:
        low, high = self.threshold, self.threshold_high
        if high is None or high < low:
            raise Refused(f"a window trigger needs an upper threshold of {low} or more")
        if self.edge != "rising" and 2 * self.hysteresis > high - low:
            raise Refused(f"a hysteresis of {self.hysteresis} leaves no room between {low} and {high}")


class TriggerPlan(msgspec.Struct, frozen=True, kw_only=True):
    setup: TriggerSetup = msgspec.field(default_factory=TriggerSetup)
    armed: bool = False
    # Counts each arm and disarm, so that arming again is a change too.
    arm_generation: int = msgspec.field(default=0, name="switches")
    stopped: bool = False  # automatic rearming is paused
    shot: Window | None = None  # it has fired here and waits to be rearmed, also after a restart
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


def _check_range(what: str, value: float | None, least: float, most: float, unit: str = "") -> None:
    if value is not None and not least <= value <= most:
        raise Refused(f"{what} must be from {least:g} to {most:g}{unit}, not {value}")
