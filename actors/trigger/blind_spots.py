"""What may have kept an event from firing the trigger since it was armed, in words for its status."""

import numpy as np

from ...signals.arrays import Array, Ints
from ...signals.batch import Cause
from ...signals.interruptions import LOSSES

_FELL_BEHIND = (
    "the trigger did not get some samples that the hub received, and may have missed an event in them; "
    "a larger RetainMB gives it longer to catch up"
)

_LOST = "rows are missing, and an event that began and ended within them was not seen"
_BROKEN = "the source paused or restarted, or its receiver did, and a change across that is no edge"
_NOT_FINITE = "the signal was NaN or infinite, and a change across that is no edge"
WITHIN_HYSTERESIS = "the signal crossed the level, but was not seen beyond the hysteresis before that"
BEFORE_FILL = "an event was ignored, because memory did not yet hold the part of the window before it"
UNMEASURED = "a pulse ended whose start was not seen, so its width is unknown"
WAS_DOWN = "the trigger was not running for a while, and may have missed an event then"


class BlindSpots:
    """Collects one sentence for each kind of blind spot, however often it occurs."""

    def __init__(self) -> None:
        self.notes: tuple[str, ...] = ()
        self.problem: str | None = None  # a blind spot that is the hub's own fault

    def add(self, note: str) -> None:
        """Add a note, unless it is there already."""
        if note not in self.notes:
            self.notes += (note,)

    def note_gaps(self, causes: Ints) -> None:
        """Take the causes of gaps that the armed trigger has met."""
        for cause in np.unique(causes).tolist() if len(causes) else ():
            if cause == Cause.BUS:
                self.problem = _FELL_BEHIND
            else:
                self.add(_LOST if cause in LOSSES else _BROKEN)

    def note_values(self, values: Array) -> None:
        """Take samples that the armed trigger has examined."""
        if values.dtype.kind == "f" and _NOT_FINITE not in self.notes and not np.isfinite(values).all():
            self.add(_NOT_FINITE)
