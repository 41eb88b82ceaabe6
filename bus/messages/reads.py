"""Reading traces. Stores and history writers answer the same request, each from what it has."""

from ...signals.trace import MAX_REPLY_POINTS, Method, Trace
from ..errors import Refused
from .base import Message, Request


class Traces(Message, frozen=True, tag="Traces"):
    traces: dict[str, Trace]  # by key; a key that the actor has nothing for is left out


class Zoom(Request[Traces], frozen=True, tag="Zoom"):
    keys: tuple[str, ...]
    t0_ns: int  # both ends are included
    t1_ns: int
    points: int  # the most for each key
    method: Method = "minmax"
    capture: int | None = None  # stores: read this capture alone, held or on disk


def check_points(points: int, keys: int) -> None:
    if points < 1:
        raise Refused(f"a read asks for at least 1 point, not {points}")
    if points * max(keys, 1) > MAX_REPLY_POINTS:
        raise Refused(
            f"{points} points of {keys} signals are past the limit of {MAX_REPLY_POINTS} in one reply"
        )
