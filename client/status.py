"""A summary of the hub's state."""

import msgspec

from ..bus.messages.members import Member
from ..bus.messages.recorder import RecorderStatus
from ..bus.messages.stats import SourceStats, Statistics
from ..bus.messages.trigger import TriggerStatus
from ..signals.layout import Signal
from . import history, recording, trigger
from .connection import Connection


class SourceStatus(msgspec.Struct, frozen=True):
    id: str
    label: str
    state: str
    problem: str | None
    signals: dict[str, Signal]  # by key
    stats: SourceStats | None


class HubStatus(msgspec.Struct, frozen=True):
    actors: tuple[Member, ...]
    down: list[str]
    sources: list[SourceStatus]
    trigger: TriggerStatus
    recorder: RecorderStatus
    history_problem: str | None
    history_room_taken: str | None  # the last time that stored samples were thinned or dropped for room
    history_damage: str | None  # the last damaged history file that was found


def _sources(client: Connection) -> list[SourceStatus]:
    statistics = client.state(Statistics)
    return [
        SourceStatus(
            id_,
            source.label or id_,
            condition.state,
            condition.problem,
            {f"{id_}:{signal.name}": signal for signal in layout.listed_signals} if layout else {},
            statistics.sources.get(id_) if statistics else None,
        )
        for id_, (source, condition, layout) in client.directory.sources.items()
    ]


def hub_status(client: Connection) -> HubStatus:
    """Return the status from the latest announcements, without sending any request."""
    stored = history.announced_history(client)
    return HubStatus(
        client.roster.members,
        client.down,
        _sources(client),
        trigger.status(client),
        recording.known_status(client).status,
        stored.problem,
        stored.room_taken,
        stored.damage,
    )
