"""The history actors' contents and budget. They also answer the requests in reads.py."""

import msgspec

from .base import Request, State
from .plan import Change, Unarchived


class Archived(State, frozen=True, tag="Archived"):
    """The keys that have history on disk, also of sources that are offline or gone."""

    topic = "archived"

    keys: tuple[str, ...]


class SignalHistory(msgspec.Struct, frozen=True):
    t0_ns: int  # of the oldest pair in the archive; the times are 0 while it is empty
    t1_ns: int
    trend_t0_ns: int  # how far back the archive and the trend reach together
    count: int
    capacity: int
    bucket: int  # samples per stored min/max pair; 1: every sample that `Decimation` leaves


class HistoryState(State, frozen=True, kw_only=True, tag="HistoryState"):
    """Announced soon after a change. While files only fill, the interval grows with the signal count."""

    topic = "history"

    enabled: bool = True
    paused: bool = False
    problem: str | None = None  # why samples are not being stored
    room_taken: str | None = None  # the last time that stored samples were thinned or dropped for room
    damage: str | None = None  # the last damaged file that was found
    resizing: bool = False  # stored samples are being copied to files of a new size
    signals: dict[str, SignalHistory] = msgspec.field(default_factory=dict)


class GetHistory(Request[HistoryState], frozen=True, tag="GetHistory"):
    """To each history actor: its state as of now."""


class SetHistoryBudget(Change, frozen=True, tag="SetHistoryBudget"):
    affects = ("history",)
    max_mpts: float  # millions of points for each signal; 0: no budget


class NoteUnarchived(Change, frozen=True, tag="NoteUnarchived"):
    """From a publisher that ends while history is down."""

    times: tuple[Unarchived, ...]
