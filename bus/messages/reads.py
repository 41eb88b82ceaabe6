"""Reading traces. Stores and history writers answer the same request, each from what it has."""

from ...signals.trace import Method, Trace
from .base import Message, Request


class Traces(Message, frozen=True):
    traces: dict[str, Trace]  # by key; a key that the actor has nothing for is left out


class Zoom(Request[Traces], frozen=True):
    keys: tuple[str, ...]
    t0_ns: int  # both ends are included
    t1_ns: int
    points: int  # the most for each key
    method: Method = "minmax"
    capture: int | None = None  # stores: read this capture alone, held or on disk
