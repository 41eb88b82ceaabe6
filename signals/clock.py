"""The time base: converting a source's own clock to Unix time that never goes backward."""

import numpy as np

from .arrays import Array, Ints
from .timeaxis import SECOND_NS

STEP_LIMIT_NS = 2 * SECOND_NS  # a step that differs from the arrivals' step by more is a discontinuity
DRIFT_LIMIT_NS = 2 * SECOND_NS  # drift within this is left alone
STILL_LIMIT_NS = SECOND_NS // 4  # a clock that has not moved for this long has stopped
MAX_SLEW = 0.1
SILENCE_NS, SILENT_CYCLES = 2 * SECOND_NS, 10  # a pause longer than both is a silence, not a cycle
_FLOAT_LIMIT_NS = 2.0**62


def ticks_to_ns(ticks: Array, ticks_per_s: int) -> Ints:
    """Clock readings in nanoseconds, modulo 2**64: only their differences matter."""
    if ticks.dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = np.nan_to_num(ticks.astype(np.float64) * (SECOND_NS / ticks_per_s))
        return np.rint(scaled.clip(-_FLOAT_LIMIT_NS, _FLOAT_LIMIT_NS)).astype(np.int64)
    if SECOND_NS % ticks_per_s == 0:
        return np.multiply(ticks, SECOND_NS // ticks_per_s, dtype=np.int64, casting="unsafe")
    seconds, rest = np.divmod(ticks.astype(np.uint64), np.uint64(ticks_per_s))
    return seconds.view(np.int64) * SECOND_NS + np.rint(rest * (SECOND_NS / ticks_per_s)).astype(np.int64)


def wrap_period_ns(dtype: np.dtype, ticks_per_s: int) -> int:
    """The time after which a clock of this type wraps; 0 for types too wide to need unwrapping."""
    narrow = dtype.kind in "iu" and dtype.itemsize <= 4
    return (SECOND_NS << 8 * dtype.itemsize) // ticks_per_s if narrow else 0


def differences(values: Ints, before: int) -> Ints:
    """Each value minus the one before it. `np.diff` with `prepend` takes five times as long."""
    result = values.copy()
    result[1:] -= values[:-1]
    result[:1] -= before
    return result


def median(steps: Ints) -> int:
    """The lower median, or 0 for an empty array."""
    middle = (len(steps) - 1) // 2
    return np.partition(steps, middle).item(middle) if len(steps) else 0


class Clock:
    """Converts the readings of one source clock to published times, checking them against arrival times.

    The first reading is anchored to its arrival. After that the source's own steps are kept, unless one goes
    back or disagrees with the arrivals. Time then snaps (jumps) to the arrival, or continues from the last
    published time if that is later. Drift is slewed away, because a snap would leave a hole.
    """

    def __init__(self, after_ns: int = 0, *, period_ns: int = 0, trailing: bool = False) -> None:
        """Times start from `after_ns`. With `trailing`, a reading dates the last of its packet's samples."""
        self.last_ns = after_ns
        self.rewinds = 0
        self.drift_ns = 0  # arrival minus published time: positive while the source is behind
        self.stretch = 1.0  # the factor by which slewing scaled the latest call's intervals
        self.snapped: list[int] = []  # the latest call's packets that do not follow from the one before
        self._period_ns = period_ns
        self._trailing = trailing
        self._reading_ns: int | None = None
        self._arrival_ns = 0
        self._moved_ns = 0  # the arrival of the last reading that differed from the one before
        self._standing = False
        self._usual_ns = 0
        self._snaps_in_a_row = 0

    def times(self, readings_ns: Ints, arrival_ns: Ints) -> Ints:
        """The published time of consecutive packets that have one reading each."""
        steps = differences(readings_ns, self._reading_ns or 0)
        times = self._advance(steps, None, arrival_ns)
        self._reading_ns = int(readings_ns[-1])
        return self._slew(times, times, arrival_ns)

    def arrival_times(self, arrival_ns: Ints) -> Ints:
        """As `times`, for a source with no clock. The host's clock is used, and it can step too."""
        readings = np.maximum.accumulate(arrival_ns)
        if self._reading_ns is not None and 0 < self._reading_ns - readings[0] <= STEP_LIMIT_NS:
            np.maximum(readings, self._reading_ns, out=readings)  # reordered, not stepped
        return self.times(readings, arrival_ns)

    def sample_times(self, readings_ns: Ints, counts: Ints, arrival_ns: Ints) -> Ints:
        """The published time of every sample, for packets that hold `counts` readings."""
        lasts = counts.cumsum() - 1
        firsts = lasts - counts + 1
        elapsed = self._repair(readings_ns, firsts, counts, arrival_ns)
        ends = elapsed[lasts]
        leads = ends - elapsed[firsts]
        steps = differences(readings_ns[lasts], self._reading_ns or 0)
        steps += readings_ns[firsts] - readings_ns[lasts] + leads
        times = self._advance(steps, leads, arrival_ns)
        self._reading_ns = int(readings_ns[-1])
        samples = (times - ends).repeat(counts)
        samples += elapsed
        return self._slew(samples, times, arrival_ns)

    def _repair(self, readings_ns: Ints, firsts: Ints, counts: Ints, arrival_ns: Ints) -> Ints:
        """The readings unwrapped, with the usual step in place of any implausible one inside a packet."""
        steps = differences(readings_ns, int(readings_ns[0]))
        if steps.view(np.uint64).max() <= STEP_LIMIT_NS:
            return readings_ns
        if self._period_ns:
            steps %= self._period_ns
        steps[firsts] = 0
        usual = min(max(median(steps), 0), 3600 * SECOND_NS)
        waited_ns = differences(arrival_ns, self._arrival_ns or int(arrival_ns[0])).clip(10 * usual)
        steps[(steps < 0) | (steps > (waited_ns + STEP_LIMIT_NS).repeat(counts))] = usual
        return steps.cumsum()

    def _advance(self, steps: Ints, leads: Ints | None, arrival_ns: Ints) -> Ints:
        """Sum the steps between packets' last readings. `leads` are the times from their first readings."""
        waited_ns = differences(arrival_ns, self._arrival_ns)
        back = steps < (0 if leads is None else leads)
        suspect = back | ((steps - waited_ns + STEP_LIMIT_NS).view(np.uint64) > 2 * STEP_LIMIT_NS)
        stopped = self._stopped(steps, arrival_ns)
        if stopped is not None:
            suspect |= stopped
        if self._reading_ns is None:
            suspect[0] = True
        self._arrival_ns = int(arrival_ns[-1])
        suspects = suspect.nonzero()[0]
        self.snapped = []
        if len(suspects):
            self._unwrap(
                suspects, steps, np.zeros_like(steps) if leads is None else leads, waited_ns, stopped
            )
            self._snap(steps, leads, waited_ns, arrival_ns)
        if self.snapped[-1:] != [len(steps) - 1]:
            self._usual_ns, self._snaps_in_a_row = int(steps[-1]), 0
        steps[0] += self.last_ns
        return steps.cumsum()

    def _stopped(self, steps: Ints, arrival_ns: Ints) -> Array | None:
        """Mark the packets at which the clock has stood still too long, and the first one after them."""
        if self._reading_ns is None:
            self._moved_ns = int(arrival_ns[0])
        if not self._standing and np.count_nonzero(steps) == len(steps):
            self._moved_ns = int(arrival_ns[-1])
            return None
        last_move = np.maximum.accumulate(np.where(steps != 0, np.arange(len(steps)), -1))
        moved_ns = np.where(last_move < 0, self._moved_ns, arrival_ns[last_move])
        standing = np.abs(arrival_ns - moved_ns) > STILL_LIMIT_NS
        stopped = standing | np.append(self._standing, standing[:-1])
        self._moved_ns, self._standing = int(moved_ns[-1]), bool(standing[-1])
        return stopped

    def _unwrap(
        self, suspects: Ints, steps: Ints, leads: Ints, waited_ns: Ints, stopped: Array | None
    ) -> None:
        """Unwrap the suspect steps that a wrap explains, and list the others in `snapped`."""
        step = steps[suspects]
        known = (suspects > 0) | (self._reading_ns is not None)
        wrapped = np.zeros(len(suspects), bool)
        if self._period_ns:
            wraps = np.rint((waited_ns[suspects] - step) / self._period_ns).astype(np.int64)
            step += wraps * self._period_ns
            wrapped = (
                known & (step >= leads[suspects]) & (np.abs(step - waited_ns[suspects]) <= STEP_LIMIT_NS)
            )
            if stopped is not None:
                wrapped &= ~stopped[suspects]
        self.rewinds += int(np.count_nonzero(known & (step < leads[suspects])))
        steps[suspects] = np.where(wrapped, step, 0)
        self.snapped = suspects[~wrapped].tolist()

    def _snap(self, steps: Ints, leads: Ints | None, waited_ns: Ints, arrival_ns: Ints) -> None:
        """Give each discontinuity the step that reaches its arrival time, but at least the usual step."""
        if self._reading_ns is None and self._trailing and len(steps) > 1:
            self._usual_ns = int(steps[1])
        reached = steps.cumsum()
        shift, previous = self.last_ns, -1
        for index in self.snapped:
            if index > previous + 1:
                self._usual_ns, self._snaps_in_a_row = steps.item(index - 1), 0
            self._snaps_in_a_row += 1
            least = self._usual_ns
            if self._snaps_in_a_row > 2:  # the clock is unusable, so follow the arrivals and slew to them
                least = int(min(max(waited_ns.item(index), 0), STEP_LIMIT_NS) * (1 - MAX_SLEW))
            lead = 0 if leads is None else leads.item(index)
            step = max(arrival_ns.item(index) - reached.item(index) - shift, least, lead)
            steps[index] = step
            shift, previous = shift + step, index

    def _slew(self, samples: Ints, packets: Ints, arrival_ns: Ints) -> Ints:
        """If time has drifted too far from the arrivals, scale the intervals to bring it back."""
        end_ns = int(packets[-1])
        drift_ns = self._arrival_ns - end_ns
        correction_ns, self.stretch = 0, 1.0
        if abs(drift_ns) > DRIFT_LIMIT_NS:
            drifted = int((np.abs(arrival_ns - packets) > DRIFT_LIMIT_NS).argmax())
            pivot = max([drifted - 1, *self.snapped[-1:]])
            from_ns = self.last_ns if pivot < 0 else int(packets[pivot])
            # Spread over at least a second, so that the jitter of single arrivals does not disturb the rate.
            rate = min((abs(drift_ns) - DRIFT_LIMIT_NS) / max(end_ns - from_ns, SECOND_NS), MAX_SLEW)
            rate = rate if drift_ns > 0 else -rate
            first = int(samples.searchsorted(from_ns, "right"))
            samples[first:] += ((samples[first:] - from_ns) * rate).astype(np.int64)
            correction_ns = int(samples[-1]) - end_ns
            self.stretch = 1 + rate * (len(samples) - first) / len(samples)
        self.last_ns, self.drift_ns = end_ns + correction_ns, drift_ns - correction_ns
        return samples
