"""Known signals as the pages that measurements and spectra read."""

import numpy as np

from streamhub.signals.batch import GAP
from streamhub.signals.layout import Signal
from streamhub.signals.pages import Page
from streamhub.signals.timeaxis import TimeAxis

START_NS = 1_800_000_000 * 10**9


def series(v, t_s=None, breaks=(), page=100_000, dtype="float64", rounding_ns=0):
    """Samples at `t_s`, or else at 1 kHz, with a gap before each of `breaks`."""
    v = np.asarray(v, dtype)
    t_s = seconds(len(v)) if t_s is None else np.asarray(t_s)
    axis = TimeAxis(START_NS + np.rint(t_s * 1e9).astype(np.int64))
    gaps = np.zeros(len(breaks), GAP)
    gaps["packet"] = sorted(breaks)
    whole = Page(Signal("x", dtype), v, axis, gaps=gaps, rounding_ns=rounding_ns)
    return lambda: (whole.cut(first, min(first + page, len(v))) for first in range(0, len(v), page))


def seconds(samples, rate_hz=1000):
    return np.arange(samples) / rate_hz


def sine(t_s, hz, phase=0.0):
    return np.sin(2 * np.pi * hz * t_s + phase)
