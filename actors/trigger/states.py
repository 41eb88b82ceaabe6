"""The trigger's states, and the transitions between them."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ...bus.messages.captures import Window
from ...bus.messages.trigger import Phase


@dataclass(frozen=True)
class Idle:
    """It is disarmed, or its signal is gone."""

    phase: ClassVar[Phase] = "idle"


@dataclass(frozen=True)
class Armed:
    phase: ClassVar[Phase] = "armed"


@dataclass(frozen=True)
class Capturing:
    """It has fired, and the stores have yet to answer."""

    phase: ClassVar[Phase] = "collecting"
    window: Window


@dataclass(frozen=True)
class Triggered:
    phase: ClassVar[Phase] = "triggered"
    since: float  # monotonic seconds


TriggerState = Idle | Armed | Capturing | Triggered
Transition = Literal["arm", "disarm", "fire", "finish", "rearm", "lose signal", "find signal"]

# For each transition: the states that it may start from, and the state that it leads to. It can fire in any
# state, since it can be forced, and since one batch can both end the hold-off and bring the next edge.
TRANSITIONS: dict[Transition, tuple[Any, type]] = {
    "arm": (TriggerState, Armed),
    "disarm": (TriggerState, Idle),
    "fire": (TriggerState, Capturing),
    "finish": (Capturing, Triggered),
    "rearm": (Triggered, Armed),
    "lose signal": (Armed, Idle),
    "find signal": (Idle, Armed),
}


class InvalidTransition(RuntimeError):
    """A fault in the trigger actor. No command of a user can cause it."""


def advance(state: TriggerState, transition: Transition, *fields: object) -> TriggerState:
    """Return the next state, made from `fields`. Raises `InvalidTransition` if `state` does not allow it."""
    origins, target = TRANSITIONS[transition]
    if not isinstance(state, origins):
        raise InvalidTransition(f"the trigger cannot {transition} while it is {state.phase}")
    return target(*fields)
