"""The reads that only a store answers. `Zoom` is in reads.py."""

import msgspec

from ...signals.arrays import Array, Floats, Ints
from ...signals.batch import Block
from ...signals.layout import Layout
from ...signals.readings import Measurement, Spectrum
from .base import Message, Request


class Cursor(msgspec.Struct, frozen=True, array_like=True):
    """How far a reader has come in a source."""

    ring: int  # names the store's memory of one layout; no other has that number, also after a restart
    packets: int
    rows: int
    time_ns: int


class Want(msgspec.Struct, frozen=True):
    points: int  # the most for each signal
    everything: bool  # every signal, without the `name[i]` views
    names: dict[str, tuple[str, ...]]  # and these, by source


class FreshPart(msgspec.Struct, frozen=True, array_like=True):
    """Traces of equal length. It takes its times and values from those of `Fresh`, part after part."""

    points: int  # names the `Want`
    source: str
    names: tuple[str, ...]
    views: bool
    length: int
    shared_times: bool  # one row of times serves every name


class Fresh(Message, frozen=True):
    cursors: dict[str, Cursor]  # those that moved
    parts: list[FreshPart]
    t_ns: Ints
    v: Floats  # NaN in a gap


class ReadFresh(Request[Fresh], frozen=True):
    """What has come since the cursors. With None the reply has cursors only, so there is no backlog."""

    cursors: dict[str, Cursor] | None
    wants: list[Want]


class Measurements(Message, frozen=True):
    measurements: dict[str, Measurement]
    coverage_ns: dict[str, Ints]  # as in a `Trace`


class Measure(Request[Measurements], frozen=True):
    keys: tuple[str, ...]
    t0_ns: int
    t1_ns: int
    capture: int | None = None


class Spectra(Message, frozen=True):
    spectra: dict[str, Spectrum]
    coverage_ns: dict[str, Ints]


class GetSpectra(Request[Spectra], frozen=True):
    keys: tuple[str, ...]
    t0_ns: int
    t1_ns: int
    points: int
    capture: int | None = None


class CapturePage(Message, frozen=True):
    """A batch of a capture. With no layout there are no more."""

    layout: Layout | None
    packets: Array
    blocks: tuple[Block, ...]
    gaps: Array


class ReadCapture(Request[CapturePage], frozen=True):
    """To `store/<source>`: the capture's raw packets, as they were sent."""

    capture: int
    source: str
    page: int = 0
