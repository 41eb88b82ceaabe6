"""Reads a client's commands and sends exactly one reply to each."""

import asyncio
import logging
from typing import Any

import msgspec
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed

from ..bus.discovery import import_modules, subclasses
from ..bus.errors import Busy, HubError, Refused
from ..bus.throttled_log import ThrottledLog
from ..client.connection import reading_for
from ..formats.suggestions import did_you_mean
from . import commands
from .commands.base import Command, Json
from .outbox import encode_parts
from .read_budget import read_client
from .session import Session

MAX_CONCURRENT_READS = 4  # per client
# A client's further reads wait without holding up its other commands. Each takes a place for every 4 kB of
# its text. Once the places are taken, the client's socket is no longer read.
_WAITING_PLACES = 512
_PLACE_BYTES = 4096
BUSY_PAUSE_S = 1.0  # a refused read keeps its slot this long, so that asking again at once costs little


class _ReadSlots:
    """Limits the reads of one client."""

    def __init__(self) -> None:
        self.running = asyncio.Semaphore(MAX_CONCURRENT_READS)
        self.waiting = asyncio.Semaphore(_WAITING_PLACES)


class Dispatcher:
    def __init__(self) -> None:
        import_modules(commands)
        kinds = (kind for kind in subclasses(Command) if kind.run is not Command.run)
        self.kinds = {str(kind.__struct_config__.tag): kind for kind in kinds}
        self._throttled_log = ThrottledLog(logging.getLogger(__name__))
        self.refused = 0

    async def serve(self, session: Session, socket: ServerConnection, tasks: asyncio.TaskGroup) -> None:
        """Run a client's commands, with concurrent reads in `tasks`, until it raises `ConnectionClosed`."""
        reading_for.set(read_client(socket))
        tasks.create_task(_raise_when_closed(socket))
        slots = _ReadSlots()
        while True:
            fields: Json = {}
            try:
                fields = _parse(text := await socket.recv())
                command = self._command(session, fields)
            except Refused as error:
                await _reply(session, fields, self._error(fields, str(error)))
                continue
            if not command.reads:
                await self._run(session, command, fields)
                continue
            places = 1 + len(text) // _PLACE_BYTES
            for _ in range(places):
                await slots.waiting.acquire()
            task = tasks.create_task(self._run_read(session, command, fields, slots, places))
            if "reqId" not in fields:
                await asyncio.wait([task])

    async def _run_read(
        self, session: Session, command: Command, fields: Json, slots: _ReadSlots, places: int
    ) -> None:
        await slots.running.acquire()
        for _ in range(places):
            slots.waiting.release()
        if await self._run(session, command, fields):
            session.sessions.budget.linger(BUSY_PAUSE_S)
            asyncio.get_running_loop().call_later(BUSY_PAUSE_S, slots.running.release)
        else:
            slots.running.release()

    def _command(self, session: Session, fields: Json) -> Command:
        name = fields.get("type")
        if not isinstance(name, str):
            raise Refused('a command has a "type"')
        if (kind := self.kinds.get(name)) is None:
            raise Refused(f"there is no command {name[:80]!r}{did_you_mean(name[:80], self.kinds)}")
        if kind.changes and not session.may_change:
            raise Refused(f"{name} needs the control link; this one may only view")
        signals = fields.get("signals")
        if "signals" in kind.__struct_fields__ and isinstance(signals, str) and signals != "all":
            raise Refused(f'bad {name}: signals is a list of keys, or "all"')
        try:
            return msgspec.convert({name: _int_if_whole(value) for name, value in fields.items()}, kind)
        except (msgspec.ValidationError, OverflowError) as error:
            raise Refused(f"bad {name}: {error}"[:500]) from error

    async def _run(self, session: Session, command: Command, fields: Json) -> bool:
        """Run a command and send its reply. Return whether it was refused because the hub is busy."""
        try:
            reply = await command.run(session) or {"type": "ok"}
        except Busy as error:
            reply = self._error(fields, str(error)) | {"busy": True}
        except HubError as error:
            reply = self._error(fields, str(error))
        except ConnectionClosed:
            raise
        except Exception as error:
            self._throttled_log.warn(type(error), f"the gateway failed on {fields['type']}", exc_info=True)
            reply = self._error(fields, f"the hub failed on this command: {error!r}")
        is_busy = "busy" in reply
        await _reply(session, fields, reply)
        return is_busy

    def _error(self, fields: Json, message: str) -> Json:
        self.refused += 1
        return {"type": "error", "command": fields.get("type"), "message": message}


def _parse(text: str | bytes) -> Json:
    if isinstance(text, bytes):
        raise Refused("a command is a text frame, and this one is binary")
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refused(f"a command is a JSON object: {error}") from error


def _int_if_whole(value: object) -> object:
    """Convert `2000.0` to `2000`. JSON has one number type, so integer fields must accept both."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53 else value


async def _reply(session: Session, fields: Json, reply: Json) -> None:
    """Send a reply. It is emptied, so that only its JSON stays in memory while the client takes it."""
    parts = encode_parts(reply | {"reqId": fields["reqId"]} if "reqId" in fields else reply)
    reply.clear()
    session.sessions.budget.begin_sending(sum(map(len, parts)))
    await session.outbox.send_parts(parts)


async def _raise_when_closed(socket: ServerConnection) -> None:
    """End a client's reads when it disconnects, even while its socket is not being read."""
    await socket.wait_closed()
    raise socket.protocol.close_exc
