"""A source's connection state, from what its receiver reports or from that receiver's absence."""

from collections.abc import Mapping

from .messages.members import Roster
from .messages.samples import Condition, Feed, Feeds
from .sources import Source


def find_feed(source: str, roster: Roster, feeds: Mapping[str, Feeds]) -> Feed | None:
    """Return what a source's receiver last reported of it, or None. `feeds` is by the receivers' names."""
    owner = roster.owner("receiver", source)
    return feeds[owner.name].sources.get(source) if owner and owner.name in feeds else None


def source_condition(source: Source, feed: Feed | None, *, has_receiver: bool) -> Condition:
    """Return the condition in `feed` or, without a feed, one that says why there is none."""
    if feed:
        return feed.condition
    if source.from_tool:
        return Condition("disconnected", "the tool that publishes it is not running")
    return Condition() if has_receiver else Condition("disconnected", "its receiver is not running")
