"""Converting the readings of a source's clock to Unix time that never goes backward."""

from collections import deque
from typing import NamedTuple

import numpy as np

from .arrays import Array, Ints
from .pace import PaceMeter
from .ticks import as_int64, differences, median
from .time_base import TimeBase
from .timeaxis import SECOND_NS

STEP_LIMIT_NS = 2 * SECOND_NS  # a step that differs from the arrivals' step by more is a discontinuity
JUMP_LIMIT_NS = SECOND_NS // 50  # so is a sudden step to this far ahead of the arrival
STILL_LIMIT_NS = SECOND_NS // 4  # a clock that has not moved for this long has stopped
MAX_DRIFT_NS = 9 * SECOND_NS // 2  # no clock takes a packet further than this from its arrival
SILENCE_NS, SILENT_CYCLES = 2 * SECOND_NS, 10  # a pause longer than both is a silence, not a cycle
_JOIN_NS = SECOND_NS // 10  # time bases of one timer that come this close are merged
_MAX_SUSPECTS = 64  # in one call; a clock with more is unusable, and must not delay the other sources


class Timer:
    """The time bases of one timer's latest runs, oldest first. Clocks that share it give equal times."""

    def __init__(self) -> None:
        self.bases: deque[TimeBase] = deque(maxlen=4)

    def discard(self, base: TimeBase) -> None:
        """Stop offering a time base that a wrong stamp started."""
        if base in self.bases:
            self.bases.remove(base)


class _Left(NamedTuple):
    """The time base that a clock left at its last snap."""

    base: TimeBase
    last_ns: int
    was_paced: bool


class Clock:
    """Converts the readings of one source clock to published times, checking them against arrival times.

    Readings that follow from each other are converted by a `TimeBase`. At a discontinuity the clock takes
    another time base of its timer that fits, or else snaps (jumps) to the arrival and starts a new one. If
    the next reading fits the time base that was left, the stamp between them was wrong and changes nothing.
    """

    def __init__(
        self, after_ns: int = 0, *, period_ns: int = 0, trailing: bool = False, timer: Timer | None = None
    ) -> None:
        """Times start from `after_ns`, and readings wrap at `period_ns` unless that is 0.

        With `trailing`, a reading dates the last of its packet's samples.
        """
        self.last_ns = after_ns
        self.rewinds = 0
        self.drift_ns = 0  # arrival minus published time: positive while the source is behind
        self.stretch = 1.0  # the published intervals of the latest call over the source's own
        self.is_squeezed = False  # the last packet was held to the limit ahead of its arrival
        self.snapped: list[int] = []  # the latest call's packets that do not follow from the one before
        self._period_ns = period_ns
        self._trailing = trailing
        self._timer = timer or Timer()
        self._meter = PaceMeter()
        self._started = False
        self._reading_ns = self._unwrapped_ns = self._arrival_ns = 0  # of the last packet
        self._base = TimeBase(0, 0, 0)
        self._origin_ns = 0  # the unwrapped reading at the time base's position 0
        self._left: _Left | None = None
        self._paced_from_ns = 0  # the arrival from which on the clock has kept to real time
        self._on_trial = False  # the last packet snapped, and the next one will tell whether it was wrong
        self._unconfirmed: tuple[int, int] | None = None  # the last packet's position and arrival
        self._steps_ns = (0, 0)  # the last two regular steps
        self._last_delay_ns = 0  # the last packet's arrival minus its time on the time base
        self._ahead_limit_ns = MAX_DRIFT_NS
        self._moved_ns = 0  # the arrival of the last reading that differed from the one before
        self._standing = False

    @property
    def pace(self) -> float | None:
        """The clock's seconds per real second if it runs far from real time, and otherwise None."""
        return self._meter.pace

    def withdraw(self) -> None:
        """Stop offering this clock's time base to other sources, because its readings were misread."""
        self._timer.discard(self._base)

    def times(self, readings_ns: Ints, arrival_ns: Ints) -> Ints:
        """The published time of consecutive packets that have one reading each."""
        steps = differences(readings_ns, self._reading_ns)
        self._reading_ns = readings_ns.item(-1)
        return self._convert(steps, None, arrival_ns)

    def arrival_times(self, arrival_ns: Ints) -> Ints:
        """As `times`, for a source with no clock. The host's clock is used, and it can step too."""
        readings = np.maximum.accumulate(arrival_ns)
        if 0 < self._reading_ns - readings[0] <= STEP_LIMIT_NS:
            np.maximum(readings, self._reading_ns, out=readings)  # reordered, not stepped
        return self.times(readings, arrival_ns)

    def sample_times(self, readings_ns: Ints, counts: Ints, arrival_ns: Ints) -> Ints:
        """The published time of every sample, for packets that hold `counts` readings."""
        lasts = counts.cumsum() - 1
        firsts = lasts - counts + 1
        elapsed = self._repair(readings_ns, firsts, counts, arrival_ns)
        ends = elapsed[lasts]
        leads = ends - elapsed[firsts]
        steps = differences(readings_ns[lasts], self._reading_ns)
        steps += readings_ns[firsts] - readings_ns[lasts] + leads
        before_ns, self._reading_ns = self.last_ns, readings_ns.item(-1)
        times = self._convert(steps, leads, arrival_ns)
        room = differences(times, before_ns)
        steps[self.snapped] = room[self.snapped]
        np.maximum(steps, leads, out=steps)
        if not np.count_nonzero(room != steps):
            samples = (times - ends).repeat(counts)
            samples += elapsed
            return samples
        # Each packet's samples are stretched as its step was.
        samples = ends.repeat(counts)
        samples -= elapsed
        scale = (room / np.maximum(steps, 1)).repeat(counts)
        np.multiply(samples, scale, out=samples, casting="unsafe")
        del scale  # so that the next array can reuse its memory
        return np.subtract(times.repeat(counts), samples, out=samples)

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

    def _convert(self, steps: Ints, leads: Ints | None, arrival_ns: Ints) -> Ints:
        """The times of packets' last readings, given the steps between them, which are unwrapped in place.

        `leads` are the times from the packets' first readings to their last.
        """
        waited_ns = differences(arrival_ns, self._arrival_ns)
        suspect = self._suspects(steps, leads, waited_ns)
        stopped = self._stopped(steps, arrival_ns)
        if np.count_nonzero(suspect) > _MAX_SUSPECTS:
            stopped = np.ones(len(steps), bool)
        if stopped is not None:
            # Stopped packets follow their arrivals together. Only the last of a run is judged, so that it
            # starts the time base for those after it.
            inside = stopped & np.append(stopped[1:], False)
            suspect = (suspect | stopped) & ~(inside & np.append(False, inside[:-1]))
        suspect[0] |= self._on_trial or not self._started
        if not self._started and self._trailing and len(steps) > 1:
            self._steps_ns = (steps.item(1),) * 2
        readings = steps.cumsum()
        readings += self._unwrapped_ns
        times, before_ns, self.snapped = np.empty_like(steps), self.last_ns, []
        # The packets are converted in runs that end before each suspect. Usually there is one run.
        start, count = 0, len(steps)
        for stop in [*suspect.nonzero()[0].tolist()[int(suspect[0]) :], count]:
            if stopped is not None and stopped[start] and stop - start > 1 and stopped[start + 1]:
                times[start:stop] = self._follow_arrivals(arrival_ns[start:stop], waited_ns[start:stop])
                self.snapped += range(start, stop)
                start = stop
            while start < stop:
                if suspect[start] or self._on_trial:
                    lead_ns = 0 if leads is None else leads.item(start)
                    is_stopped = stopped is not None and bool(stopped[start])
                    if self._judge(
                        readings[start:], arrival_ns[start:], waited_ns.item(start), lead_ns, is_stopped
                    ):
                        self.snapped.append(start)
                end = start + 1 if self._on_trial else stop
                end = start + self._follow_base(readings[start:end], arrival_ns[start:end], times[start:end])
                if end - start > 1 or self.snapped[-1:] != [start]:
                    earlier_ns = steps.item(end - 2) if end - start > 2 else self._steps_ns[1]
                    self._steps_ns = earlier_ns or steps.item(end - 1), steps.item(end - 1)
                start = end
        self._unwrapped_ns, self._arrival_ns = readings.item(-1), arrival_ns.item(-1)
        self._meter.add(self._unwrapped_ns, self._arrival_ns)
        self._measure(times, steps, before_ns)
        return times

    def _suspects(self, steps: Ints, leads: Ints | None, waited_ns: Ints) -> Array:
        """Undo the wraps in `steps`, and mark the steps that may be discontinuities."""
        least = 0 if leads is None else leads
        early_ns = steps - waited_ns
        suspect = (steps < least) | (
            (early_ns + STEP_LIMIT_NS).view(np.uint64) > STEP_LIMIT_NS + JUMP_LIMIT_NS
        )
        if not np.count_nonzero(suspect):
            return suspect
        if self._period_ns:
            wraps = np.rint(-early_ns / self._period_ns).astype(np.int64) * suspect
            wraps[0] *= self._started
            unwrapped = steps + wraps * self._period_ns
            back = unwrapped < least
            agrees = ~back & (np.abs(unwrapped - waited_ns) <= STEP_LIMIT_NS + waited_ns // 500)
            np.copyto(steps, unwrapped, where=agrees)
            early_ns = steps - waited_ns
        else:
            back = steps < least
        self.rewinds += int(np.count_nonzero(back[0 if self._started else 1 :]))
        before = np.append(self._steps_ns[1], steps[:-1])
        sudden = (early_ns > JUMP_LIMIT_NS) & (before > 0) & (steps - before > before // 2)
        return (steps < least) | sudden | ((early_ns + STEP_LIMIT_NS).view(np.uint64) > 2 * STEP_LIMIT_NS)

    def _stopped(self, steps: Ints, arrival_ns: Ints) -> Array | None:
        """Mark the packets at which the clock has stood still too long, and the first one after them."""
        if not self._started:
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

    def _judge(self, readings: Ints, arrivals: Ints, waited_ns: int, lead_ns: int, is_stopped: bool) -> bool:
        """Choose the time base for the first of these packets, and return whether it is another one."""
        reading_ns, arrival_ns = readings.item(0), arrivals.item(0)
        base, left, on_trial = self._base, self._left, self._on_trial
        was_started, self._started, self._on_trial = self._started, True, False
        if not is_stopped:
            after_ns = left.last_ns if left and on_trial else self.last_ns
            if left and self._take(left.base, reading_ns, arrival_ns, after_ns, strict=left.was_paced):
                self._timer.discard(base)
                self._left = None
                return True
            if was_started and self._continues(readings, arrivals):
                return False
            for other in reversed(self._timer.bases):
                is_new = other is not base and not (left and other is left.base)
                if is_new and self._take(other, reading_ns, arrival_ns, self.last_ns, strict=False):
                    self._left = None
                    return True
        if on_trial:
            self._timer.discard(base)
        if was_started and (is_stopped or not on_trial):
            left = left if left and on_trial else _Left(base, 0, self._is_paced)
            self._left = left._replace(last_ns=self.last_ns)
        self._snap(reading_ns, arrival_ns, lead_ns, waited_ns if on_trial else -1)
        return True

    def _continues(self, readings: Ints, arrivals: Ints) -> bool:
        """Whether the first of these packets belongs to the current time base, judged also by the others."""
        base = self._base
        time_ns, next_ns, final_ns = (
            base.time_at(as_int64(readings.item(index) - self._origin_ns))
            for index in (0, min(1, len(readings) - 1), -1)
        )
        delay_ns = arrivals.item(0) - time_ns
        if time_ns < self.last_ns:  # it was overtaken, or follows a stamp that was slightly ahead
            self._unconfirmed = None
            if self.last_ns - time_ns > JUMP_LIMIT_NS and next_ns < self.last_ns:
                return False
        if delay_ns > STEP_LIMIT_NS:  # it was only held up if those after it catch up
            return delay_ns < MAX_DRIFT_NS and abs(arrivals.item(-1) - final_ns) < STEP_LIMIT_NS
        early_ns = min(self._last_delay_ns, 0) - delay_ns
        is_confirmed = min(next_ns, final_ns) > time_ns and not self._is_paced
        return early_ns <= (STEP_LIMIT_NS if is_confirmed or self._is_regular(time_ns) else JUMP_LIMIT_NS)

    @property
    def _is_paced(self) -> bool:
        """Whether packets have been coming as they were stamped, so that one cannot truly be early."""
        return self._arrival_ns - self._paced_from_ns > JUMP_LIMIT_NS

    def _is_regular(self, time_ns: int) -> bool:
        """Whether the step to this time is no longer than usual, or nothing is known of the usual step."""
        return not self._steps_ns[1] or 2 * (time_ns - self.last_ns) <= 3 * self._steps_ns[1]

    def _take(self, base: TimeBase, reading_ns: int, arrival_ns: int, after_ns: int, *, strict: bool) -> bool:
        """Change to `base` if it puts this reading after `after_ns` and near its arrival."""
        position, time_ns = self._locate(base, reading_ns, arrival_ns)
        ahead_ns = JUMP_LIMIT_NS if strict else STEP_LIMIT_NS
        if time_ns < after_ns - JUMP_LIMIT_NS or not -ahead_ns <= arrival_ns - time_ns <= STEP_LIMIT_NS:
            return False
        self._base, self._origin_ns, self._unconfirmed = base, as_int64(reading_ns - position), None
        return True

    def _locate(self, base: TimeBase, reading_ns: int, near_ns: int) -> tuple[int, int]:
        """A reading's position and time on `base`, with the number of wraps that is nearest to `near_ns`."""
        position = as_int64(reading_ns - base.origin_ns)
        if self._period_ns:
            wraps = (near_ns - base.time_at(position)) / (1 + base.drift) / self._period_ns
            position = as_int64(position + round(wraps) * self._period_ns)
        return position, base.time_at(position)

    def _snap(self, reading_ns: int, arrival_ns: int, lead_ns: int, waited_ns: int) -> None:
        """Start a time base at the arrival, or a usual step after the last time if that is later.

        `waited_ns` is negative unless the last packet snapped too. Then the clock is unusable, and time
        runs at half the speed of the arrivals until it meets them.
        """
        if self.last_ns - arrival_ns > self._ahead_limit_ns + STILL_LIMIT_NS:  # the host's clock was set back
            self._ahead_limit_ns = self.last_ns - arrival_ns + STEP_LIMIT_NS
        step_ns = min(self._steps_ns) if waited_ns < 0 else min(waited_ns, STEP_LIMIT_NS) // 2
        time_ns = max(
            arrival_ns, min(self.last_ns + max(step_ns, lead_ns), arrival_ns + self._ahead_limit_ns)
        )
        time_ns = max(time_ns, self.last_ns)
        self._base = TimeBase(reading_ns, time_ns, arrival_ns, self._base.drift)
        self._origin_ns, self._unconfirmed, self._on_trial = reading_ns, None, self._left is not None
        self._timer.bases.append(self._base)

    def _follow_arrivals(self, arrival_ns: Ints, waited_ns: Ints) -> Ints:
        """Time packets by their arrivals. Where that would go backward, time runs at half speed."""
        slowed_ns = self.last_ns + (waited_ns.clip(0, STEP_LIMIT_NS) // 2).cumsum() * bool(self.last_ns)
        times = np.maximum(np.maximum.accumulate(arrival_ns), slowed_ns)
        self.last_ns, self._unconfirmed, self._steps_ns = times.item(-1), None, (0, 0)
        return times

    def _follow_base(self, readings: Ints, arrival_ns: Ints, times: Ints) -> int:
        """Fill in `times` up to the time base's next update, and return how many packets that is."""
        if self._unconfirmed:  # a packet counts toward the estimate once another has followed from it
            self._base.observe(*self._unconfirmed)
        if arrival_ns.item(0) >= self._base.update_at_ns:
            self._join_older_base(readings.item(0), arrival_ns.item(0))
            self._base.update(as_int64(readings.item(0) - self._origin_ns), arrival_ns.item(0))
        base, count = self._base, len(readings)
        if count > 1 and arrival_ns.item(-1) >= base.update_at_ns:
            count = max(int((arrival_ns >= base.update_at_ns).argmax()), 1)
        positions, arrival_ns = readings[:count] - self._origin_ns, arrival_ns[:count]
        mapped = base.times(positions)
        delays_ns = arrival_ns - mapped
        if count > 1:
            least = int(delays_ns[:-1].argmin())
            base.observe(positions.item(least), arrival_ns.item(least))
        self._unconfirmed = positions.item(-1), arrival_ns.item(-1)
        self._last_delay_ns = delays_ns.item(-1)
        if self._last_delay_ns < -JUMP_LIMIT_NS or not self._paced_from_ns:
            self._paced_from_ns = arrival_ns.item(-1)
        self.is_squeezed = self._last_delay_ns < -self._ahead_limit_ns
        if np.count_nonzero((delays_ns + MAX_DRIFT_NS).view(np.uint64) > 2 * MAX_DRIFT_NS):
            mapped = np.maximum.accumulate(arrival_ns - delays_ns.clip(-self._ahead_limit_ns, MAX_DRIFT_NS))
            if self.is_squeezed:
                base.set_back(-self._ahead_limit_ns - self._last_delay_ns)
        else:
            self._ahead_limit_ns = MAX_DRIFT_NS
        np.maximum(mapped, self.last_ns, out=times[:count])
        self.last_ns = times.item(count - 1)
        return count

    def _join_older_base(self, reading_ns: int, arrival_ns: int) -> None:
        """Change to an older time base that another source is using, if it gives nearly the same time."""
        for other in self._timer.bases:
            if other is self._base:
                return
            if other.update_at_ns > arrival_ns - STEP_LIMIT_NS and not (
                self._left and other is self._left.base
            ):
                own_ns = self._base.time_at(as_int64(reading_ns - self._origin_ns))
                position, time_ns = self._locate(other, reading_ns, own_ns)
                if abs(time_ns - own_ns) <= _JOIN_NS:
                    self._base, self._origin_ns = other, as_int64(reading_ns - position)
                    return

    def _measure(self, times: Ints, steps: Ints, before_ns: int) -> None:
        """Set `drift_ns` and `stretch`."""
        self.drift_ns = self._arrival_ns - self.last_ns
        first = self.snapped[-1] + 1 if self.snapped else 0
        if first + 1 < len(steps) and steps.item(first) > SILENCE_NS:
            first += 1
        own_ns = int(steps[first:].sum())
        published_ns = self.last_ns - (times.item(first - 1) if first else before_ns)
        self.stretch = published_ns / own_ns if own_ns > 0 and published_ns > 0 else 1.0
