"""Reading a counter signal: what it adds in each row, and how often it wrapped unseen."""

from collections import Counter

import numpy as np

from .arrays import Array, Ints
from .clock import JUMP_LIMIT_NS, STEP_LIMIT_NS
from .ticks import differences

_RARE = 10  # a step that is this many times rarer than the commonest is a glitch
_SIZES_KEPT = 64
_ENOUGH_STEPS = 4
_CERTAIN_STEPS = 8  # after this many of its size, larger steps are losses however common they become


class CounterStep:
    """What the counter adds in a row that lost nothing: as given, or else the smallest common step."""

    def __init__(self, given: int | None) -> None:
        self.size = given or 1
        self._is_given = given is not None
        self._seen: Counter[int] = Counter()

    @property
    def is_known(self) -> bool:
        return self._is_given or bool(self._seen)

    def needs_more(self, steps: Ints) -> bool:
        """Whether these first steps are too few to learn from."""
        return not (self.is_known or len(steps) >= _ENOUGH_STEPS or 1 in steps)

    def confirm(self, count: int) -> None:
        """Count steps of the current size."""
        self._seen[self.size] += count

    def learn(self, steps: Ints) -> None:
        if self._is_given or not len(steps := steps[steps > 0]):
            return
        sizes, counts = np.unique(steps, return_counts=True)
        self._seen.update(dict(zip(sizes[:_SIZES_KEPT].tolist(), counts.tolist(), strict=False)))
        commonest = self._seen.most_common(_SIZES_KEPT)
        self._seen = Counter(dict(commonest))
        common = min(size for size, count in commonest if count * _RARE >= commonest[0][1])
        self.size = min(common, self.size) if self._seen[self.size] >= _CERTAIN_STEPS else common

    def forget(self) -> None:
        """Learn the step again, because a restarted application may count differently."""
        self._seen.clear()


class CounterWraps:
    """Checks a counter's steps against a clock, to find the wraps that an outage has hidden.

    The clock is the time signal if the rows are `clocked`, and otherwise the arrivals.
    """

    def __init__(self, *, clocked: bool) -> None:
        self._clocked = clocked
        self.reset(0)

    def reset(self, period_ns: int) -> None:
        """Start with a new clock, which wraps at `period_ns` unless that is 0."""
        self._period_ns = period_ns
        self._last: tuple[int, int] | None = None  # the reading and the arrival of the last row released
        self._counts = self._elapsed_ns = 0  # over the rows that lost nothing

    def released(self, reading_ns: int, arrival_ns: int, regular_counts: int) -> None:
        """Note the last row released, and what the counter added since the one before if nothing was lost."""
        if self._last and regular_counts and (elapsed_ns := reading_ns - self._last[0]) > 0:
            agrees = abs(elapsed_ns * self._counts - regular_counts * self._elapsed_ns) * 2
            if agrees > regular_counts * self._elapsed_ns:  # a pause or a wrong stamp, or the rate changed
                self._counts, self._elapsed_ns = self._counts // 2, self._elapsed_ns // 2
            if self._counts < regular_counts or agrees <= regular_counts * self._elapsed_ns:
                self._counts += regular_counts
                self._elapsed_ns += elapsed_ns
        self._last = reading_ns, arrival_ns

    def may_hide_wrap(self, readings_ns: Ints, bits: int) -> bool:
        """Whether these rows, whose counters follow from each other, span enough time for a whole wrap."""
        if not self._clocked or bits > 16:
            return False
        span_ns = readings_ns.item(-1) - (self._last[0] if self._last else readings_ns.item(0))
        return span_ns < 0 or 2 * span_ns * self._counts >= self._elapsed_ns << bits

    def unwrap(self, steps: Ints, size: int, readings_ns: Ints, arrival_ns: Ints, bits: int) -> Ints:
        """Return the steps with the wraps that the clock shows added. A restart gets a negative step."""
        if bits > 32:
            return steps
        modulus = 1 << bits
        before_ns, arrived_ns = self._last or (readings_ns.item(0), arrival_ns.item(0))
        elapsed_ns = differences(readings_ns, before_ns)
        if self._period_ns:
            late_ns = differences(arrival_ns, arrived_ns) - elapsed_ns
            late_ns *= (elapsed_ns < 0) | (late_ns > STEP_LIMIT_NS)
            elapsed_ns += np.rint(late_ns / self._period_ns).astype(np.int64) * self._period_ns
        regular = steps == size
        if self._clocked:
            steps = np.where((elapsed_ns < 0) & (steps > size), steps - modulus, steps)
        if not (count_ns := self._count_ns(elapsed_ns[regular & (elapsed_ns > 0)], size)):
            return steps
        expected = (elapsed_ns / count_ns).clip(-(2.0**52), 2.0**52)
        unwrapped = steps + np.rint((expected - steps) / modulus).astype(np.int64).clip(0) * modulus
        return np.where(self._agree(unwrapped, expected, regular, count_ns, modulus), unwrapped, steps)

    def _count_ns(self, regular_ns: Ints, size: int) -> float:
        """The time that one count takes, or 0 if that is not known yet."""
        if self._counts > len(regular_ns) * size:
            return self._elapsed_ns / self._counts
        return float(np.median(regular_ns)) / size if len(regular_ns) else 0.0

    def _agree(self, steps: Ints, expected: Array, regular: Array, count_ns: float, modulus: int) -> Array:
        """Mark the steps that the clock confirms."""
        error = np.abs(steps - expected)
        if self._clocked:  # a stamp that the next one takes back was wrong
            return (error <= 1 + expected / 100) & np.append(expected[1:] > -modulus / 2, True)
        # A row may arrive late, so arrivals count only where the counter itself shows a jump.
        return ~regular & (error <= min(JUMP_LIMIT_NS / count_ns + 2, modulus / 8) + expected / 20)
