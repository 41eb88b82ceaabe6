"""The kinds of message. Fields may hold numpy arrays, typed as in signals/arrays.py."""

from typing import ClassVar, Generic, TypeVar

import msgspec

from ..errors import Busy, HubError, Refused, Unavailable


class Message(msgspec.Struct, frozen=True, tag=""):
    """A MessagePack map. Each concrete class sets `tag`, which is its `type` on the wire.

    Other programs rely on the tags, so a tag stays the same when its class is renamed.
    """


Reply = TypeVar("Reply", bound=Message)


class Request(Message, Generic[Reply], frozen=True):
    """Sent to an address, and answered with `Reply` or a `Failure`."""


class Event(Message, frozen=True):
    """Published on `<topic>/<sender>/`."""

    topic: ClassVar[str]


class State(Event, frozen=True):
    """An event that replaces its sender's last one. Late subscribers get it too."""


class Ok(Message, frozen=True, tag="Ok"):
    pass


class Failure(Message, frozen=True, tag="Failure"):
    message: str
    unavailable: bool = False  # True: no actor answered. False: the request was refused.
    busy: bool = False  # it is unavailable only for now, so ask again

    @staticmethod
    def from_error(error: Exception) -> "Failure":
        return Failure(str(error), isinstance(error, Unavailable), isinstance(error, Busy))

    def error(self) -> HubError:
        return (Busy if self.busy else Unavailable if self.unavailable else Refused)(self.message)
