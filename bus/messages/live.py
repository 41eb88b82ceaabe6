"""Live pushes: the gateway asks each store what is new."""

import msgspec

from ...signals.arrays import Floats, Ints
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
