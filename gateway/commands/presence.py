"""The client's name, `ping`, and the `health` broadcast."""

import time
from typing import Annotated

import msgspec

from ...bus.messages.members import Roster
from ..session import Session
from .base import Broadcast, Command, Json

HEALTH = Broadcast("health", (Roster,), lambda client: {"type": "health", "down": client.down})


class SetName(Command):
    name: Annotated[str, msgspec.Meta(max_length=80)]

    async def run(self, session: Session) -> None:
        session.name = self.name.strip() or session.address


class Ping(Command):
    async def run(self, session: Session) -> Json:
        return {"type": "pong", "now": time.time()}
