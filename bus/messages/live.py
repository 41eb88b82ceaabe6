"""What only a store answers: live pushes, measurements, spectra, and a capture's native samples."""

import msgspec

from ...signals.arrays import Array, Floats, Ints
from ...signals.batch import Block
from ...signals.layout import Layout
from ...signals.measurements import Measurement
from ...signals.spectrum import Spectrum
from .base import Message, Request


class Cursor(msgspec.Struct, frozen=True, array_like=True):
    """How far a source has been pushed. It is the publisher's count, so it holds in any store."""

    stream: int
    row: int


class LiveSelection(msgspec.Struct, frozen=True):
    points: int
    everything: bool  # every signal, without the `name[i]` views
    names: dict[str, list[str]]  # and these, by source


class LiveRows(msgspec.Struct, frozen=True, eq=False):
    names: tuple[str, ...]
    t_ns: Ints  # names × points, or one row for all
    v: Floats  # names × points, with a NaN in each gap
    views: bool


class LiveSource(msgspec.Struct, frozen=True):
    source: str
    points: int
    rows: list[LiveRows]


class LiveSamples(Message, frozen=True, tag="Fresh"):
    cursors: dict[str, Cursor]  # those that have moved
    sources: list[LiveSource]


class GetLiveSamples(Request[LiveSamples], frozen=True, tag="GetFresh"):
    """What is new since the cursors. With none, nothing is: the reply says where now is."""

    cursors: dict[str, Cursor] | None
    wants: tuple[LiveSelection, ...]


class Analyses(Message, frozen=True, tag="Analyses"):
    """A key is left out unless the store has raw all that it was ever sent of it in the range."""

    results: dict[str, Measurement | Spectrum]
    since_ns: dict[str, int]  # when the samples begin that it was sent, if that is within the range


class Analyse(Request[Analyses], frozen=True, tag="Analyse"):
    keys: tuple[str, ...]
    t0_ns: int
    t1_ns: int
    spectrum_points: int | None = None  # None: measure
    capture: int | None = None


class CapturePage(Message, frozen=True, tag="CapturePage"):
    """A batch of a capture, or with no layout its end."""

    next_page: int
    layout: Layout | None = None
    packets: Array | None = None
    blocks: tuple[Block, ...] = ()
    gaps: Array | None = None


class ReadCapture(Request[CapturePage], frozen=True, tag="ReadCapture"):
    capture: int
    source: str
    page: int = 0
