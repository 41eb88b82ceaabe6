"""The mean and the RMS of a signal, weighted by time."""

import math

import numpy as np

from .arrays import Floats
from .waveform import Waveform


class Averages:
    """Takes a signal's blocks in turn. Each finite value counts for the time until the next sample.

    Samples with one timestamp share that time. Before a gap and at the end, the previous interval is used.
    """

    def __init__(self) -> None:
        self._origin = self._rounding_ns = 0
        self._last_ns = math.nan
        self._interval_ns = math.nan  # the latest that is known
        self._shortest_ns, self._longest_ns = math.inf, -math.inf
        # Each of these sums 1, v and v² over finite values.
        self._plain = np.zeros(3)
        self._weighted = np.zeros(3)
        self._early = np.zeros(3)  # before any interval is known
        self._open = np.zeros(3)  # at the latest timestamp, whose interval is still to come
        self._open_samples = 0

    def take(self, block: Waveform) -> None:
        """Add the next block."""
        self._origin, self._rounding_ns = block.origin, block.rounding_ns
        steps_ns, v = np.diff(block.t_ns, prepend=self._last_ns), block.v
        self._last_ns = block.t_ns[-1]
        self._shortest_ns = float(np.fmin.reduce(steps_ns, initial=self._shortest_ns))
        self._longest_ns = float(np.fmax.reduce(steps_ns, initial=self._longest_ns))
        if self._open_samples == 1 and self._interval_ns > 0 and self._take_usual(steps_ns, v):
            return
        terms = np.empty((3, len(v) + 1))
        terms[:, 0], terms[0, 1:], terms[1, 1:] = self._open, np.isfinite(v), v
        if not terms[0, 1:].all():
            terms[1, 1:][~np.isfinite(v)] = 0
        np.square(terms[1, 1:], out=terms[2, 1:])
        self._plain += terms[:, 1:].sum(axis=1)
        if self._open_samples > 1 or not steps_ns.all():
            starts = np.append(0, steps_ns.nonzero()[0] + 1)
            samples = np.diff(starts, append=len(v) + 1)
            samples[0] += max(self._open_samples - 1, 0)
            terms, steps_ns = np.add.reduceat(terms, starts, axis=1), steps_ns[starts[1:] - 1]
            terms[:, :-1] /= samples[:-1]
            self._open_samples = int(samples[-1])
        else:
            self._open_samples = 1
        self._open = terms[:, -1]
        self._weigh(terms[:, :-1], steps_ns)

    def _take_usual(self, steps_ns: Floats, v: Floats) -> bool:
        """Add a block without copying it and return true, if it is finite and its time always advances."""
        plain = np.array([len(v), v.sum(), np.einsum("i,i", v, v)])
        if not (np.isfinite(plain).all() and steps_ns.min() > 0):
            return False
        held, held_ns = v[:-1], steps_ns[1:]
        sums = held_ns.sum(), np.einsum("i,i", held, held_ns), np.einsum("i,i,i", held, held, held_ns)
        self._plain += plain
        self._weighted += self._open * steps_ns[0] + sums
        self._open, self._interval_ns = np.array([1, v[-1], v[-1] ** 2]), steps_ns[-1]
        return True

    def _weigh(self, terms: Floats, steps_ns: Floats) -> None:
        if (unknown := np.isnan(steps_ns)).any():
            latest = np.maximum.accumulate(np.where(unknown, 0, np.arange(1, len(steps_ns) + 1)))
            steps_ns = np.append(self._interval_ns, steps_ns)[latest]
            early = int(np.isnan(steps_ns).sum())
            self._early += terms[:, :early].sum(axis=1)
            terms, steps_ns = terms[:, early:], steps_ns[early:]
        if len(steps_ns):
            if math.isnan(self._interval_ns):
                self._weighted += self._early * steps_ns[0]
            self._weighted += np.einsum("ij,j", terms, steps_ns)
            self._interval_ns = steps_ns[-1]

    def mean_and_rms(self) -> tuple[float, float]:
        """Return both for the blocks so far. They are NaN with no finite value, or infinite on overflow."""
        sums = self._weighted + self._open / max(self._open_samples, 1) * self._interval_ns
        is_even = self._longest_ns - self._shortest_ns <= 4 * self._rounding_ns + 1
        if is_even or not sums[0] > 0:
            sums = self._plain
        mean, square = (sums[1:] / sums[0]).tolist()
        origin = float(self._origin)
        return self._origin + mean, math.sqrt(max(square + origin * (2 * mean + origin), 0))
