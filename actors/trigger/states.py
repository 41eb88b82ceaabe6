"""The trigger's state machine. A cause that is not listed for a phase leaves it as it is."""

from typing import Literal

from ...bus.messages.trigger import Phase

Cause = Literal[
    "arm",
    "disarm",
    "fire",  # an edge was accepted, or the trigger was forced
    "harvest",  # the stores have answered for the latched window, or have been given up on
    "rearm",  # the hold-off is over, in a mode that repeats
    "lose signal",
    "find signal",
]

TRANSITIONS: dict[Phase, dict[Cause, Phase]] = {
    "idle": {"arm": "armed", "fire": "collecting", "find signal": "armed"},
    "armed": {"disarm": "idle", "fire": "collecting", "lose signal": "idle"},
    "collecting": {"arm": "armed", "disarm": "idle", "harvest": "triggered"},
    # The hold-off runs on the data's clock, so one batch can both end it and bring the next edge.
    "triggered": {"arm": "armed", "disarm": "idle", "fire": "collecting", "rearm": "armed"},
}


def advance(phase: Phase, cause: Cause) -> Phase:
    return TRANSITIONS[phase].get(cause, phase)
