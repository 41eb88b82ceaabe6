"""Sends every client each state when it connects, and again when that state has changed."""

import asyncio
import time
from collections.abc import Collection
from functools import partial

from ..bus.discovery import import_modules
from ..client.connection import Connection
from . import commands
from .commands.base import Broadcast
from .outbox import encode_json
from .session import Session

FIRST_STATES = (
    "sources",
    "triggerState",
    "historyInfo",
    "recStatus",
)  # a new client gets these first, in order


class Broadcaster:
    def __init__(self, client: Connection, sessions: Collection[Session]) -> None:
        self._client = client
        self._sessions = sessions
        found = (value for module in import_modules(commands) for value in vars(module).values())
        broadcasts = {value.type: value for value in found if isinstance(value, Broadcast)}
        self._broadcasts = {type_: broadcasts[type_] for type_ in FIRST_STATES} | broadcasts
        self._sent: dict[str, bytes] = {}
        self._delayed: set[str] = set()
        for broadcast in self._broadcasts.values():
            client.watch(broadcast.watch, partial(self._on_change, broadcast))

    def send_initial_states(self, session: Session) -> None:
        """Queue every current state for a new client. Call it before adding the session to the others."""
        for broadcast in self._broadcasts.values():
            if broadcast.on_connect and (data := self._refresh(broadcast)):
                session.outbox.put_state(broadcast.type, data)
        role = "control" if session.may_change else "view"
        message = {"type": "session", "role": role, "name": session.name, "now": time.time()}
        session.outbox.put_state("session", encode_json(message))

    def _on_change(self, broadcast: Broadcast) -> None:
        if not self._sessions or broadcast.type in self._delayed:
            return
        if broadcast.delay_s:
            self._delayed.add(broadcast.type)
            asyncio.get_running_loop().call_later(broadcast.delay_s, self._after_delay, broadcast)
        else:
            self._refresh(broadcast)

    def _after_delay(self, broadcast: Broadcast) -> None:
        self._delayed.discard(broadcast.type)
        self._refresh(broadcast)

    def _refresh(self, broadcast: Broadcast) -> bytes | None:
        """Build and return the encoded message, and send it to all clients if it has changed."""
        if (message := broadcast.build(self._client)) is None:
            return None
        data = encode_json(message)
        if data != self._sent.get(broadcast.type):
            self._sent[broadcast.type] = data
            for session in self._sessions:
                session.outbox.put_state(broadcast.type, data)
        return data
