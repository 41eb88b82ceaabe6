"""Changes to the list of sources, to their signals' descriptions, and to the sizes of rings."""

from ...signals.descriptions import Description
from ..sources import Source
from .base import Message, Request
from .plan import Change


class AddSource(Change, frozen=True, tag="AddSource"):
    """The new source is the plan's last. With `numbered`, its id becomes the next of s1, s2, …"""

    affects = ("receiver", "store", "trigger", "history", "recorder")
    source: Source
    numbered: bool = False


class RemoveSource(Change, frozen=True, tag="RemoveSource"):
    affects = ("receiver", "store")
    id: str


class DescribeSignal(Change, frozen=True, tag="DescribeSignal"):
    """Sets the fields that the description gives, and keeps the others."""

    affects = ("receiver",)
    source: str
    description: Description


class SetLiveWindow(Change, frozen=True, tag="SetLiveWindow"):
    affects = ("store",)
    seconds: float


class SetMaxPoints(Change, frozen=True, tag="SetMaxPoints"):
    affects = ("store",)
    points: int
    row_bytes: int  # one point of every signal, as the sender knows the sources


class SourcesSaved(Message, frozen=True, tag="SourcesSaved"):
    path: str


class SaveSources(Request[SourcesSaved], frozen=True, tag="SaveSources"):
    """To `registry`: write `SourcesFile`."""
