"""The captures on disk. Each store answers for its own directory."""

import msgspec

from .base import Message, Ok, Request
from .captures import SourceCoverage, Window

MAX_LABEL_CHARS = 200
MAX_LISTED = 10_000
DEFAULT_LISTED = 1000
LABEL_WAIT_S = 30.0  # for a large capture that is still being written


class StoredCapture(msgspec.Struct, frozen=True):
    window: Window
    label: str  # empty: it is unlabelled, and may be pruned
    coverages: dict[str, SourceCoverage] = msgspec.field(name="shares")
    files: dict[str, int]  # the size in bytes, by file name


class StoredCaptures(Message, frozen=True, tag="Shelves"):
    captures: tuple[StoredCapture, ...]  # a store that shares its directory lists the others' parts too
    total: int  # on disk, listed or not
    skipped: int  # collected but never written, since the store started
    queued: int  # still waiting for the disk
    problem: str | None = None  # why the last one was not written


class ListCaptures(Request[StoredCaptures], frozen=True, tag="ListCaptures"):
    """The newest `limit` unlabelled captures and as many labelled ones, of those with these ids."""

    limit: int = DEFAULT_LISTED
    first_id: int = 0
    last_id: int = 2**53


class CaptureKeys(Message, frozen=True, tag="CaptureKeys"):
    keys: list[str]


class GetCaptureKeys(Request[CaptureKeys], frozen=True, tag="GetCaptureKeys"):
    """The signals that a capture has on disk, whatever their sources send now."""

    id: int


class LabelCapture(Request[Ok], frozen=True, tag="LabelCapture"):
    """The reply is `Ok` whether or not this store has a part of the capture."""

    id: int
    label: str
