"""Averaged periodograms of evenly spaced samples, in bands that are finer toward 0 Hz, in constant memory."""

import functools
from collections import deque
from typing import NamedTuple

import numpy as np

from .arrays import Floats

MAX_SEGMENT = 1 << 18
_PADDING = 4  # with it, a sine between two bins of a Hann window reads less than 1 % low
_DECIMATION = 16
_FILTER_ROWS = 10  # the low-pass filter is this many times `_DECIMATION` long
_USABLE = 1 / 8  # up to this share of the decimated rate, the filter is flat and keeps aliases 100 dB down


class Band(NamedTuple):
    """A part of a spectrum. Frequencies are in cycles a sample."""

    f: Floats
    amplitude: Floats
    resolution: float  # one over the length of a segment


class Periodogram:
    """Takes runs of samples, of which the `longest` is known, and averages the power of their segments.

    A run that is too long for one segment is also filtered and decimated for another periodogram, which
    gives the low frequencies. That repeats until the whole of the longest run is one segment.
    """

    def __init__(self, longest: int) -> None:
        self.size = min(longest, MAX_SEGMENT)
        self._lower = Periodogram(_decimated_length(longest)) if longest > MAX_SEGMENT else None
        self._window = _hann(self.size)
        self._padded = 1 << (_PADDING * self.size - 1).bit_length()
        self._power = np.zeros(self._padded // 2 + 1)
        self._mean = 0.0
        self._segments = 0
        self._starts: deque[int] = deque()  # of the run's segments that are still to come
        self._held: list[Floats] = []
        self._taken = 0  # samples of this run
        self._unfiltered = np.zeros(0)

    def begin(self, length: int) -> None:
        """Start a run of `length` samples. Its segments overlap to fill it; a short one has none."""
        count = -(-length // self.size) if length >= self.size else 0
        self._starts = deque(np.linspace(0, length - self.size, count).round().astype(int).tolist())
        self._held, self._taken, self._unfiltered = [], 0, np.zeros(0)
        if self._lower:
            self._lower.begin(_decimated_length(length))

    def take(self, v: Floats) -> None:
        """Add the run's next samples."""
        if not self._starts:
            return
        self._held.append(v)
        self._taken += len(v)
        while self._starts and self._starts[0] + self.size <= self._taken:
            self._held = [np.concatenate(self._held)[self._starts.popleft() - self._taken :]]
            self._add_segment(self._held[0][: self.size])
        if self._lower:
            v = np.concatenate([self._unfiltered, v])
            decimated = _decimate(v)
            self._unfiltered = v[len(decimated) * _DECIMATION :]
            self._lower.take(decimated)

    def _add_segment(self, v: Floats) -> None:
        # 0 Hz and half the rate have no mirror image, so they are taken out before the rest is doubled.
        mean = float(np.einsum("i,i", v, self._window))
        v = v - mean
        v *= self._window
        alternation = float(v[::2].sum() - v[1::2].sum())
        v[::2] -= alternation * self._window[::2]
        v[1::2] += alternation * self._window[1::2]
        parts = np.fft.rfft(v, self._padded)[:-1].view(np.float64)  # real and imaginary, in turn
        parts *= parts
        self._power[:-1] += parts[::2]
        self._power[:-1] += parts[1::2]
        self._power[-1] += alternation**2
        self._mean += mean
        self._segments += 1

    def bands(self, origin: float) -> list[Band]:
        """Return the bands from 0 Hz up. `origin` was taken off every sample, and is added to the mean."""
        amplitude = np.sqrt(self._power / self._segments)
        amplitude[:-1] *= 2
        amplitude[0] = abs(origin + self._mean / self._segments)
        own = Band(np.arange(len(amplitude)) / self._padded, amplitude, 1 / self.size)
        if not self._lower:
            return [own]
        lower = [
            Band(f[f < _USABLE] / _DECIMATION, values[f < _USABLE], resolution / _DECIMATION)
            for f, values, resolution in self._lower.bands(origin)
        ]
        above = own.f >= _USABLE / _DECIMATION
        return [*lower, own._replace(f=own.f[above], amplitude=amplitude[above])]


@functools.lru_cache(4)
def _hann(size: int) -> Floats:
    """A Hann window whose sum is 1."""
    window = np.hanning(size + 1)[:-1]
    return window / window.sum()


def _low_pass() -> Floats:
    """A sinc with a Kaiser window, cut at half the decimated rate, as rows of `_DECIMATION` taps."""
    count = _FILTER_ROWS * _DECIMATION
    taps = np.sinc((np.arange(count) - (count - 1) / 2) / _DECIMATION) * np.kaiser(count, 11)
    return (taps / taps.sum()).reshape(_FILTER_ROWS, _DECIMATION)


_TAPS = _low_pass()


def _decimated_length(length: int) -> int:
    return max(length // _DECIMATION - _FILTER_ROWS + 1, 0)


def _decimate(v: Floats) -> Floats:
    count = _decimated_length(len(v))
    products = np.einsum("ij,kj", _TAPS, v[: len(v) - len(v) % _DECIMATION].reshape(-1, _DECIMATION))
    return np.sum([row[at : at + count] for at, row in enumerate(products)], axis=0)
