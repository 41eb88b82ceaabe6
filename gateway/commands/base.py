"""The base types of commands and of broadcast states, and the API's naming rules."""

import functools
import re
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

import msgspec

from ...client.connection import Connection
from ..outbox import Json
from ..session import Session

Signals = Literal["all"] | list[str]


@functools.cache
def api_name(field: str) -> str:
    """Return the API's name for a field: `min_width_s` is `minWidthSec`."""
    return re.sub("_(.)", lambda match: match[1].upper(), re.sub("_s$", "_sec", field))


def api_fields(value: Any, *fields: str) -> Json:
    """Return these attributes of `value`, or else all fields of a struct, under the API's names."""
    return {api_name(field): getattr(value, field) for field in fields or value.__struct_fields__}


def _lower_first(name: str) -> str:
    return name[0].lower() + name[1:]


class Command(msgspec.Struct, tag=_lower_first, rename="camel", kw_only=True):
    """`class SetWindow(Command)` is `setWindow`, and its field `max_points` is `maxPoints`.

    A class that does not define `run` is only a base for other commands.
    """

    changes: ClassVar[bool] = False  # it changes something for others, so a viewer may not send it
    reads: ClassVar[bool] = (
        False  # it may be slow, so with a `reqId` it runs concurrently with later commands
    )

    async def run(self, session: Session) -> Json | None:
        """Return the reply (None for `ok`), or raise `Refused` or `Unavailable`."""
        raise NotImplementedError


class Broadcast(NamedTuple):
    """A message that every client is sent on connecting, and again when it has changed."""

    type: str
    watch: tuple[Any, ...]  # what it is built from: see `Connection.watch`
    build: Callable[[Connection], Json | None]  # returns the message, or None if there is nothing to send
    delay_s: float = 0.0  # changes within this time are sent as one message
    on_connect: bool = True  # whether a new client is sent it at once
