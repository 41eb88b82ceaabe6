"""A client's view of the sources: the plan's list, with the condition and layout of each."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from ..bus.messages.base import Failure, Request
from ..bus.messages.members import Roster
from ..bus.messages.plan import Plan
from ..bus.messages.samples import Condition, Feeds, GetLayout, SourceLayout
from ..bus.source_condition import find_feed, source_condition
from ..bus.sources import Source
from ..signals.descriptions import described
from ..signals.layout import Layout


class SourceInfo(NamedTuple):
    source: Source
    condition: Condition
    layout: Layout | None  # the last known one, which is kept while the source or its receiver restarts


class Directory:
    def __init__(
        self,
        request: Callable[[str, Request[Any], Callable[[Any], object]], None],
        on_change: Callable[[], None],
    ) -> None:
        self.sources: dict[str, SourceInfo] = {}
        self._request = request
        self._on_change = on_change
        self._pending_layouts: set[str] = set()

    @property
    def settled(self) -> bool:
        """Whether no layout request is pending."""
        return not self._pending_layouts

    def layout(self, source: str) -> Layout | None:
        return info.layout if (info := self.sources.get(source)) else None

    def has_layout(self, source: str, layout: Layout, plan: Plan) -> bool:
        """Whether the source is known to have this layout, with the plan's descriptions applied."""
        info = self.sources.get(source)
        return info is not None and info.layout == described(layout, plan.descriptions_of(info.source))

    def update(self, plan: Plan, roster: Roster, feeds: Mapping[str, Feeds]) -> None:
        sources = {}
        for source in plan.sources:
            owner = roster.owner("receiver", source.id)
            feed, layout = find_feed(source.id, roster, feeds), self.layout(source.id)
            condition = source_condition(source, feed, has_receiver=bool(owner and owner.up))
            sources[source.id] = SourceInfo(source, condition, layout)
            if feed and feed.epoch is not None and feed.epoch != (layout and layout.epoch):
                self._request_layout(source.id)
        if sources != self.sources:
            self.sources = sources
            self._on_change()

    def _request_layout(self, source: str) -> None:
        if source not in self._pending_layouts:
            self._pending_layouts.add(source)
            self._request(f"receiver/{source}", GetLayout(source), partial(self._on_layout, source))

    def _on_layout(self, source: str, reply: SourceLayout | Failure) -> None:
        self._pending_layouts.discard(source)
        if isinstance(reply, SourceLayout) and source in self.sources:
            self.sources[source] = self.sources[source]._replace(layout=reply.layout)
        self._on_change()
