"""What a module of this package defines: commands, and the states that are broadcast."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

import msgspec

from ...client.connection import Connection
from ..outbox import Json
from ..session import Session

Signals = Literal["all"] | list[str]


def _lower_first(name: str) -> str:
    return name[0].lower() + name[1:]


class Command(msgspec.Struct, tag=_lower_first, rename="camel", kw_only=True):
    """`class SetWindow(Command)` is `setWindow`, and its field `max_points` is `maxPoints`.

    A class that does not define `run` is a base for others, and no command.
    """

    changes: ClassVar[bool] = False  # it changes something for others, so a viewer may not send it
    reads: ClassVar[bool] = False  # it may take long; with a `reqId`, later commands need not wait for it

    async def run(self, session: Session) -> Json | None:
        """Return the reply (None for `ok`), or raise `Refused` or `Unavailable`."""
        raise NotImplementedError


class Broadcast(NamedTuple):
    """A message that every client is sent on connecting, and again when it has changed."""

    type: str
    watch: tuple[Any, ...]  # what it is built from: see `Connection.watch`
    build: Callable[[Connection], Json | None]  # the whole message, or None while there is nothing to say
    delay_s: float = 0.0  # changes that come this close together are sent as one
    greeting: bool = True  # False: not sent on connecting
