"""A signal's frequency and rise time, or the reason why its samples do not determine them."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from .edges import Edges, Samples
from .levels import Levels, Survey
from .settling import Settling
from .timeaxis import SECOND_NS
from .waveform import BLOCK_SAMPLES, Waveform, smoothed, thinned

# Edges run from these shares of the span to as far below the top.
_RISE_LEVEL, _CYCLE_LEVEL, _RIPPLE_LEVEL = 0.1, 0.3, 0.49
_MIN_REGULAR_SHARE = 0.99
_MIN_PERIOD_INTERVALS = 3.9  # four, with room for rounding
_MAX_FREQUENCY_ERROR = 0.007  # as estimated, which leaves a margin to 1 %
_MIN_RISE_INTERVALS = 4.9
_MIN_RISE_STEPS = 50  # of a staircase
# A rise that spends less than this share from 30 % to 70 % began at the undershoot of an earlier edge.
_MIN_MIDDLE = 0.35
_MAX_RAMP_BEND = 0.02  # the share by which the middle of a ramp may be steeper or flatter than the whole
# Glitches widen an irregular signal's span by a factor between these. A larger pulse is itself the signal.
_MIN_GLITCH, _MAX_GLITCH = 1.1, 8
_MIN_SIGNAL = 20  # the span of a clear signal, in standard deviations of its noise
# These are the noise's standard deviation as a share of the span.
_SMOOTHED_NOISE = 0.001
_MAX_RISE_NOISE = 0.005
_MAX_CYCLE_NOISE = 0.6  # a wave with under three samples a period looks like more noise than this

_AVERAGES_PER_WIDTH = 16  # a moving average changes so slowly that more of its points would add nothing

_FEW_SAMPLES = "there are fewer than 4 samples a period"
_FLAT = "the signal does not change"
_NOISY = "there is too much noise or ripple to place the 10 % and 90 % levels"
_UNSETTLED = "the signal does not settle for long enough to tell its base and top from overshoot"
_UNEQUAL = "the swings differ in height, as those of a damped oscillation do, so there is no one base and top"

Blocks = Callable[[], Iterable[Waveform]]


class Timing(NamedTuple):
    """Each field is a number, or the reason why there is none."""

    frequency_hz: float | str
    rise_time_s: float | str


def timing(blocks: Blocks, survey: Survey) -> Timing:
    """Time a signal whose `blocks` the `survey` has taken. It goes through them one to five more times."""
    if (raw := _scan_without_glitches(blocks, survey)) is None:
        return Timing(_FLAT, _FLAT)
    frequency_hz, rise_time_s = raw.frequency_hz(), raw.rise_time_s()
    if (width := raw.smoothing_width()) > 1:
        step = 1 << max((width // _AVERAGES_PER_WIDTH).bit_length() - 1, 0)  # a power of two divides a block
        width -= width % step

        def smooth_blocks() -> Iterable[Waveform]:
            once = smoothed(thinned(blocks(), step) if step > 1 else blocks(), width // step)
            return smoothed(once, width // step) if raw.has_ripple else once

        # Keeping the averages saves a pass, if they are few.
        averages = list(smooth_blocks()).copy if raw.samples <= step * BLOCK_SAMPLES else smooth_blocks
        smooth_survey = survey.after_smoothing(width)
        for block in averages():
            smooth_survey.take(block)
        if smooth := _scan_without_glitches(averages, smooth_survey):
            rise_time_s = smooth.rise_time_s()
            frequency_hz = smooth.frequency_hz() if isinstance(frequency_hz, str) else frequency_hz
    return Timing(frequency_hz, rise_time_s)


class _Scan:
    """One pass through a signal, which finds its edges between one pair of levels."""

    def __init__(self, blocks: Blocks, levels: Levels, tick_ns: float) -> None:
        self._levels, self._noise, self._tick_ns = levels, levels.noise / levels.span, tick_ns
        self._rises, self._cycles, self._middles = edges = [
            Edges(levels.base + share * levels.span, levels.top - share * levels.span)
            for share in (_RISE_LEVEL, _CYCLE_LEVEL, _RIPPLE_LEVEL)
        ]
        margin = _RISE_LEVEL * levels.span
        self._settling = Settling(levels, levels.base + margin, levels.top - margin)
        self.samples = 0
        for t_ns, v, *_ in blocks():
            self.samples += len(v)
            if levels.limits:
                kept = ~((v < levels.limits[0]) | (v > levels.limits[1])) | np.isinf(v)
                t_ns, v = t_ns[kept], v[kept]
            if len(v):
                block = Samples.of(t_ns, v)
                for each in edges:
                    each.take(block)
                self._settling.take(v)

    @property
    def has_ripple(self) -> bool:
        """Whether edges cross the middle several times. Ripple is too smooth to be detected as noise."""
        return self._middles.count > 2 * self._cycles.count + 1 and not self._has_small_swings

    @property
    def _has_small_swings(self) -> bool:
        """Whether it also crosses the middle in swings that are no faster than its edges, but lower."""
        periods, cycles = self._middles.periods(), self._cycles
        if periods is None or self._middles.count <= self._rises.count + 2:  # the range may cut two
            return False
        return periods.total_ns / periods.number > 2 * cycles.duration_ns / max(cycles.count, 1)

    @property
    def _swings_differ(self) -> bool:
        """Whether unequal swings, and not noise or a gap, are why an edge or a level is missing."""
        is_clean = not self._rises.has_gaps and self._noise <= _MAX_RISE_NOISE
        undershoots = self._settling.undershoots and not self._levels.dwells
        return is_clean and (self._has_small_swings or undershoots)

    @property
    def _has_top(self) -> bool:
        """Whether the top is a level, a peak of a wave or pulse, or the end of a straight ramp."""
        rises, cycles, settling = self._rises, self._cycles, self._settling
        if settling.holds_top(rises.samples):
            return True
        if settling.returns(rises.jump / rises.count):
            return cycles.duration_ns / max(cycles.count, 1) > _MIN_MIDDLE * rises.duration_ns / rises.count
        straight_ns = rises.duration_ns * (1 - 2 * _CYCLE_LEVEL) / (1 - 2 * _RISE_LEVEL)
        return settling.only_rises and math.isclose(cycles.duration_ns, straight_ns, rel_tol=_MAX_RAMP_BEND)

    def _lacks(self, what: str) -> str:
        return f"there is no {what}{' without a gap' if self._rises.has_gaps else ''}"

    def smoothing_width(self) -> int:
        """How many samples to average, since noise reaches each level early and so shortens a rise."""
        # A longer average would blur the rise, or blunt the peaks where those are the levels.
        most = self._rises.samples / max(self._rises.count, 1) / (10 if self._levels.dwells else 25)
        needed = math.inf if self.has_ripple else min(self._noise / _SMOOTHED_NOISE, BLOCK_SAMPLES) ** 2
        return int(min(most, needed, BLOCK_SAMPLES))

    def periodic_ns(self) -> float:
        """How much time the usual periods cover."""
        return periods.total_ns if (periods := self._cycles.periods()) else 0.0

    def regular_period_ns(self, least: int) -> float | None:
        """The mean period, if there are at `least` so many and they are alike."""
        periods = self._cycles.periods()
        is_regular = periods and periods.number >= least and periods.share >= _MIN_REGULAR_SHARE
        return periods.total_ns / periods.number if periods and is_regular else None

    def frequency_hz(self) -> float | str:
        cycles = self._cycles
        if (periods := cycles.periods()) is None:
            return _UNEQUAL if self._swings_differ else self._lacks("whole period")
        interval_ns = cycles.interval_ns / cycles.count
        if periods.total_ns / periods.number < _MIN_PERIOD_INTERVALS * max(interval_ns, self._tick_ns):
            return _FEW_SAMPLES
        if periods.share < _MIN_REGULAR_SHARE:
            return "the periods differ too much to have one frequency"
        if self._noise > _MAX_CYCLE_NOISE:
            return _FEW_SAMPLES
        # An edge that is one jump may be anywhere in its interval. One with samples on it is placed better.
        sampling_ns = interval_ns * min(cycles.jump / cycles.count / self._levels.span, 1) ** 1.5
        noise_ns = 3 * self._noise * cycles.duration_ns / cycles.count / (1 - 2 * _CYCLE_LEVEL)
        error_ns = (sampling_ns + noise_ns + self._tick_ns) * math.sqrt(cycles.trains)
        if self._has_small_swings or self._swings_differ:  # the lower a swing, the more its edge is shifted
            if periods.number < 2:
                return _UNEQUAL
            error_ns += abs(cycles.last_period_ns - cycles.first_period_ns)
        if error_ns > _MAX_FREQUENCY_ERROR * periods.total_ns:
            return "there are too few periods in a row to time them to 1 %"
        return SECOND_NS * periods.number / periods.total_ns

    def rise_time_s(self) -> float | str:
        rises = self._rises
        if not rises.count:
            return _UNEQUAL if self._swings_differ else self._lacks("rise from 10 % to 90 %")
        if not rises.duration_ns > 0:
            return "the samples' timestamps do not advance"
        if rises.duration_ns < _MIN_RISE_INTERVALS * max(rises.interval_ns, rises.count * self._tick_ns):
            return "the rise takes fewer than 5 sample intervals"
        if self._noise > _MAX_RISE_NOISE or self.has_ripple:
            return _NOISY
        is_coarse = rises.jump / rises.count > self._levels.span / _MIN_RISE_STEPS
        if is_coarse and rises.changes < 0.9 * rises.samples:
            return f"the rise is a staircase of fewer than {_MIN_RISE_STEPS} steps"
        if rises.has_gaps and not (self._levels.dwells or self._cycles.trains):
            return "a gap may hide the base or the top"
        if rises.count < self._cycles.count // 2:
            return _UNEQUAL
        if self._levels.rings or not self._has_top:
            return _UNEQUAL if self._swings_differ else _UNSETTLED
        if self._has_small_swings and not (self._levels.dwells or self._settling.holds_top(rises.samples)):
            return _UNEQUAL
        return rises.duration_ns / rises.count / SECOND_NS


def _scan_without_glitches(blocks: Blocks, survey: Survey) -> _Scan | None:
    """Rare extremes are glitches if the rest is regular or clear, unless they have another period."""
    if (whole_levels := survey.levels()) is None:
        return None
    whole = _Scan(blocks, whole_levels, survey.tick_ns)
    if (levels := survey.levels_without_glitches()) is None:
        return whole
    body = _Scan(blocks, levels, survey.tick_ns)
    stand_out = levels.dwells or whole_levels.span > _MIN_GLITCH * levels.span
    is_clear = levels.span > max(whole_levels.span / _MAX_GLITCH, _MIN_SIGNAL * levels.noise)
    if is_clear and stand_out and whole.periodic_ns() <= body.periodic_ns() / 10:  # a glitch may ring
        return body
    whole_ns, body_ns = whole.regular_period_ns(3), body.regular_period_ns(1)
    return body if body_ns and (not whole_ns or math.isclose(whole_ns, body_ns, rel_tol=0.01)) else whole
