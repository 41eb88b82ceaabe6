"""Oscilloscope measurements from raw samples, in constant memory. NaN and infinities are left out."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from .arrays import Floats
from .averages import Averages
from .levels import Survey
from .pages import Page, Series
from .timing import timing
from .waveform import is_wide_integer, may_be_rounded, waveforms

_FIELDS = ("count", "min", "max", "peak_to_peak", "mean", "rms", "frequency_hz", "rise_time_s")
_ROUNDED = "these values were kept as float64, which rounds 64-bit integers by too much"


class Measurement(msgspec.Struct, frozen=True, tag=True):
    """A field is None if the samples do not determine it, and `problems` then has the reason by its name."""

    count: int | None = None
    min: int | float | None = None  # the extremes of 64-bit integers are `int`, so they are not rounded
    max: int | float | None = None
    mean: float | None = None  # weighted by time, as is the RMS
    rms: float | None = None
    frequency_hz: float | None = None
    rise_time_s: float | None = None  # from 10 % to 90 % of the way from the base to the top
    exact: bool = True  # false: some samples are gone, rounded, or left only as an envelope
    peak_to_peak: int | float | None = None
    problems: dict[str, str] = {}


@np.errstate(all="ignore")
def measure(series: Series) -> Measurement:
    """Return the measurements of a signal's samples. It goes through them several times.

    Raises what `series` raises.
    """
    extremes, averages, survey = _Extremes(), Averages(), Survey()
    for block in waveforms(extremes.watch(series())):
        averages.take(block)
        survey.take(block)
    count, low, high = extremes.count, extremes.low, extremes.high
    if low > high:
        return _measurement("no sample is finite" if count else "there are no samples", count=count)
    mean, rms = averages.mean_and_rms()
    if math.isfinite(mean):
        mean = float(min(max(mean, low), high))
    known = {"count": count, "min": low, "max": high, "mean": mean, "rms": rms}
    if extremes.from_history and may_be_rounded(low, high):
        return _measurement(_ROUNDED, exact=False, **known)
    times = timing(lambda: waveforms(series()), survey)
    return _measurement("", **known, peak_to_peak=high - low, **times._asdict())


def measure_envelope(v: Floats) -> Measurement:
    """Return the measurements that the values of a min/max envelope determine, which are the extremes."""
    reason = "only an envelope remains of some of this range: choose a later or shorter one"
    if not len(v := v[np.isfinite(v)]):
        return _measurement("no finite sample of this range can be read", exact=False)
    low, high = float(v.min()), float(v.max())
    peak_to_peak = _ROUNDED if may_be_rounded(low, high) else high - low
    return _measurement(reason, exact=False, min=low, max=high, peak_to_peak=peak_to_peak)


def _measurement(reason: str, *, exact: bool = True, **found: float | str) -> Measurement:
    """Each of `found` is a number or a reason. `reason` is for the fields that are not given."""
    numbers: dict[str, Any] = {}
    problems = {}
    for name in _FIELDS:
        if isinstance(value := found.get(name, reason), str):
            problems[name] = value
        elif math.isfinite(value):
            numbers[name] = value
        else:
            problems[name] = "the values are too large to compute it"
    return Measurement(**numbers, exact=exact, problems=problems)


class _Extremes:
    """Counts the samples of the pages that pass through it, and finds their unrounded extremes."""

    def __init__(self) -> None:
        self.count = 0
        self.low, self.high = math.inf, -math.inf
        self.from_history = False

    def watch(self, pages: Iterator[Page]) -> Iterator[Page]:
        for page in pages:
            v = page.values if page.signal.quant is None else page.physical()
            if not (finite := np.isfinite(v)).all():
                v = v[finite]
            if len(v):
                low, high = (v.min().item(), v.max().item())
                if not is_wide_integer(v):
                    low, high = float(low), float(high)
                self.low, self.high = min(self.low, low), max(self.high, high)
                self.from_history |= page.rounding_ns > 0
            self.count += len(page)
            yield page
