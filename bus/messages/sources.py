"""Changes to the list of sources, and to the sizes of rings."""

from msgspec.structs import replace

from ..errors import Refused
from ..sources import MAX_SOURCES, Source
from .base import Message, Request
from .plan import Change, Plan


class AddSource(Change, frozen=True, tag="AddSource"):
    """The new source is the plan's last. With `numbered`, its id becomes the next of s1, s2, …"""

    source: Source
    numbered: bool = False

    def apply(self, plan: Plan) -> Plan:
        source, number = self.source, plan.last_source_number
        taken = {other.id: other for other in plan.sources}
        if self.numbered:
            number += 1
            while f"s{number}" in taken:
                number += 1
            source = replace(source, id=f"s{number}")
        if source.from_tool and source.id in taken and taken[source.id].from_tool:
            del taken[source.id]  # its tool is back
        if source.id in taken:
            raise Refused(f"there is already a source with the id {source.id!r}")
        if twin := next((other for other in taken.values() if other.same_stream(source)), None):
            raise Refused(f"that address is already the source {twin.id!r}")
        if len(taken) >= MAX_SOURCES:
            raise Refused(f"the hub has {len(taken)} sources, and the limit is {MAX_SOURCES}")
        return replace(plan, sources=(*taken.values(), source), last_source_number=number)


class RemoveSource(Change, frozen=True, tag="RemoveSource"):
    id: str

    def apply(self, plan: Plan) -> Plan:
        rest = tuple(source for source in plan.sources if source.id != self.id)
        if len(rest) == len(plan.sources):
            raise Refused(f"there is no source {self.id!r}")
        return replace(plan, sources=rest)


class SetLiveWindow(Change, frozen=True, tag="SetLiveWindow"):
    seconds: float

    def apply(self, plan: Plan) -> Plan:
        if not 0 < self.seconds < 1e9:
            raise Refused(f"a window is more than 0 and less than 1e9 seconds, not {self.seconds}")
        return replace(plan, live_window_s=self.seconds)


class SetMaxPoints(Change, frozen=True, tag="SetMaxPoints"):
    points: int
    row_bytes: int  # one point of every signal, as the sender knows the sources

    def apply(self, plan: Plan) -> Plan:
        if self.points < 1:
            raise Refused(f"maxPoints is at least 1, not {self.points}")
        return replace(plan, max_points=self.points)


class SourcesSaved(Message, frozen=True, tag="SourcesSaved"):
    path: str


class SaveSources(Request[SourcesSaved], frozen=True, tag="SaveSources"):
    """To `registry`: write `SourcesFile`."""
