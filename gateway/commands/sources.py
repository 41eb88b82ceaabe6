"""Commands that manage sources, describe their signals and set a client's subscription."""

from typing import Annotated

import msgspec

from ...client import catalog, sources
from ...client.connection import Connection
from ...client.directory import Directory, SourceInfo
from ...signals.layout import Signal
from ..session import Session, Subscription
from .base import Broadcast, Command, Json, Signals, api_fields

MAX_PUSH_POINTS = 100_000
_SIGNAL_FIELDS = ("name", "type", "elements", "shape", "unit", "time_mode", "sampling_rate")

Label = Annotated[str, msgspec.Meta(max_length=200)]


def sources_message(client: Connection) -> Json:
    return {"type": "sources", "sources": [_source(info) for info in client.directory.sources.values()]}


def _source(info: SourceInfo) -> Json:
    source = info.source
    return {
        "id": source.id,
        "label": source.label or source.id,
        "protocol": source.protocol,
        **source.api_fields(),
        "state": info.condition.state,
        "problem": info.condition.problem,
        "signals": list(map(_signal, info.layout.signals)) if info.layout else [],
    }


def _signal(signal: Signal) -> Json:
    return api_fields(signal, *_SIGNAL_FIELDS) | ({"kind": signal.array_kind} if signal.array_kind else {})


SOURCES = Broadcast("sources", (Directory,), sources_message, delay_s=0.01)


class GetSources(Command):
    async def run(self, session: Session) -> Json:
        return sources_message(session.client)


class AddSource(Command):
    changes = True

    addr: str
    port: int
    label: Label | None = None
    multicast_group: str | None = None
    data_port: int | None = None

    async def run(self, session: Session) -> Json:
        source = await sources.add_source(
            session.client, self.addr, self.port, self.label or "", self.multicast_group, self.data_port
        )
        return {"type": "ok", "id": source}


class RemoveSource(Command):
    changes = True

    id: Label

    async def run(self, session: Session) -> None:
        await sources.remove_source(session.client, self.id)


class Describe(Command):
    changes = True

    signal: str
    kind: str | None = None
    unit: str | None = None

    async def run(self, session: Session) -> None:
        await sources.describe(session.client, self.signal, self.kind, self.unit)


class SaveSources(Command):
    changes = True

    async def run(self, session: Session) -> Json:
        return {"type": "ok", "file": await sources.save_sources(session.client)}


class Subscribe(Command):
    signals: Signals
    points: Annotated[int, msgspec.Meta(ge=2, le=MAX_PUSH_POINTS)] | None = None

    async def run(self, session: Session) -> None:
        keys = None if self.signals == "all" else frozenset(catalog.resolve(session.client, self.signals))
        session.subscription = Subscription(keys, self.points or session.settings.max_push_points)


class SetWindow(Command):
    seconds: Annotated[float, msgspec.Meta(gt=0, lt=1e9)] = 10.0

    async def run(self, session: Session) -> None:
        session.window_s = self.seconds
        await session.sessions.report_window()


class SetMaxPoints(Command):
    changes = True

    max_points: Annotated[int, msgspec.Meta(ge=1, lt=1 << 62)]

    async def run(self, session: Session) -> None:
        await sources.set_max_points(session.client, self.max_points)
