"""The gaps in one signal, as a trigger detector needs them.

During a *loss* the signal went on, but its samples are missing, so the samples on both sides can be compared.
After a *break*, which is a silence or a restart, the earlier samples say nothing about the signal.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arrays import Ints
from .batch import Cause
from .crossings import NO_SAMPLES
from .gaplog import gap_times
from .timeaxis import TimeAxis

LOSSES = (Cause.LOST, Cause.SKIPPED, Cause.OVERFLOW, Cause.BUS, Cause.DISK)


class Interruptions(NamedTuple):
    """The gaps in one block of samples. Each is given by the index of the sample that follows it."""

    breaks: Ints
    losses: Ints
    losses_ns: Ints  # for each loss, the times of the samples before and after it
    earlier_loss_ns: int  # the time of the sample after the last loss in earlier blocks, or -1

    def earliest_ns(self, samples: Ints, times_ns: Ints) -> Ints:
        """Return how early a change may have happened that was first seen at these samples and times."""
        if not len(self.losses):
            return times_ns
        loss = self.losses.searchsorted(samples).clip(max=len(self.losses) - 1)
        after_previous_ns = np.minimum(self.losses_ns[loss, 0] + 1, times_ns)
        return np.where(self.losses[loss] == samples, after_previous_ns, times_ns)

    def lost_since(self, since_ns: Ints, samples: Ints) -> NDArray[np.bool_]:
        """Return whether a loss ended between each time and its sample, both included."""
        ends_ns = np.append(self.earlier_loss_ns, self.losses_ns[:, 1])
        return ends_ns[self.losses.searchsorted(samples, "right")] >= since_ns


class InterruptionTracker:
    """Sorts one stream's gaps into losses and breaks. A gap at the end of a block moves to the next block."""

    def __init__(self) -> None:
        self._open_causes = NO_SAMPLES  # of the gaps that no sample has followed yet
        self._last_ns: int | None = None
        self._last_loss_ns = -1

    def place(self, axis: TimeAxis, at: Ints, causes: Ints) -> Interruptions:
        """Return the next block's interruptions, given gaps with `causes` before its samples `at`."""
        breaks, losses, losses_ns = NO_SAMPLES, NO_SAMPLES, NO_SAMPLES.reshape(0, 2)
        earlier_loss_ns = self._last_loss_ns
        if len(at) or len(self._open_causes):
            at = np.append(np.zeros_like(self._open_causes), at)
            causes = np.append(self._open_causes, causes)
            is_closed, is_loss = at < len(axis), np.isin(causes, LOSSES)
            self._open_causes = np.unique(causes[~is_closed])
            breaks, losses = np.unique(at[is_closed & ~is_loss]), np.unique(at[is_closed & is_loss])
        if len(losses):
            losses_ns = gap_times(axis, losses, axis.first_ns if self._last_ns is None else self._last_ns)
            self._last_loss_ns = int(losses_ns[-1, 1])
        if len(axis):
            self._last_ns = axis.last_ns
        return Interruptions(breaks, losses, losses_ns, earlier_loss_ns)
