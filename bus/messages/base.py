"""The kinds of message. Fields may hold numpy arrays, typed as in signals/arrays.py."""

from typing import ClassVar, Generic, TypeVar

import msgspec

from ..errors import HubError, Refused, Unavailable


class Message(msgspec.Struct, frozen=True, tag=True):
    """A MessagePack map whose `type` is the class's name, so no two classes share a name."""


Reply = TypeVar("Reply", bound=Message)


class Request(Message, Generic[Reply], frozen=True):
    """Sent to an address, and answered with `Reply` or a `Failure`."""


class Event(Message, frozen=True):
    """Published on `<topic>/<sender>/`."""

    topic: ClassVar[str]


class State(Event, frozen=True):
    """An event that replaces its sender's last one. Late subscribers get it too."""


class Ok(Message, frozen=True):
    pass


class Failure(Message, frozen=True):
    message: str
    unavailable: bool = False  # nobody answered; otherwise the request was refused

    def error(self) -> HubError:
        return (Unavailable if self.unavailable else Refused)(self.message)
