"""What is new in a store: live pushes for the gateway, and the newest time for a tool that publishes."""

import msgspec

from ...signals.arrays import Floats, Ints
from .base import Message, Request


class Cursor(msgspec.Struct, frozen=True, array_like=True):
    """How far a source has been pushed. It counts the publisher's rows, so it is valid in any store."""

    stream: int
    row: int


class LiveSelection(msgspec.Struct, frozen=True):
    points: int
    everything: bool  # every signal, without the `name[i]` views
    names: dict[str, list[str]]  # further signals, by source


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
    cursors: dict[str, Cursor]  # only those that have advanced
    sources: list[LiveSource]


class GetLiveSamples(Request[LiveSamples], frozen=True, tag="GetFresh"):
    """Get the samples after `cursors`. With None, the reply has only the current cursors."""

    cursors: dict[str, Cursor] | None
    wants: tuple[LiveSelection, ...]


class NewestTime(Message, frozen=True, tag="NewestTime"):
    time_ns: int  # 0 if the store has no sample of the source


class GetNewestTime(Request[NewestTime], frozen=True, tag="GetNewestTime"):
    """To `store/<source>`: the time of the source's newest sample."""

    source: str
