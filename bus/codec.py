"""Encodes a message as ZeroMQ frames: one of MessagePack, then one for each large array, without copying."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np

from . import messages
from .discovery import import_modules, subclasses
from .messages.base import Message

# Smaller arrays are copied into the MessagePack frame. That is cheaper than a frame of their own, which costs
# a few microseconds and a GIL handover at each hop.
INLINE_BYTES = 32 * 1024

Kind = TypeVar("Kind", bound=Message)
Frames = Sequence[Any]  # bytes, arrays and zmq.Frames: anything with a buffer


class BadMessage(ValueError):
    """The sender's frames are not a valid message."""


class Codec:
    """Not thread-safe: each actor has its own."""

    def __init__(self) -> None:
        self._out_frames: list[Any] = []
        self._in_frames: Frames = ()
        self._encoder = msgspec.msgpack.Encoder(enc_hook=self._pack)
        self._decoder = msgspec.msgpack.Decoder(_any_message(), dec_hook=self._unpack)

    def encode(self, message: Message) -> list[Any]:
        frames = self._out_frames = [b""]
        frames[0] = self._encoder.encode(message)
        self._out_frames = []
        return frames

    def decode(self, frames: Frames) -> Message:
        """Return the message, whose arrays may share memory with `frames`. Raises `BadMessage`."""
        self._in_frames = frames
        try:
            return self._decoder.decode(frames[0])
        except (msgspec.DecodeError, LookupError, ValueError, RecursionError) as error:
            raise BadMessage(f"unreadable message: {error}") from error
        finally:
            self._in_frames = ()

    def _pack(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        array = np.ascontiguousarray(value)
        if array.nbytes <= INLINE_BYTES:
            return {"dtype": _dtype_text(array.dtype), "shape": array.shape, "data": array.tobytes()}
        self._out_frames.append(array.reshape(-1).view(np.uint8))
        return {"dtype": _dtype_text(array.dtype), "shape": array.shape, "frame": len(self._out_frames) - 1}

    def _unpack(self, _: type, fields: Any) -> Any:
        data = fields["data"] if "data" in fields else self._in_frames[fields["frame"]]
        return np.frombuffer(data, _dtype(fields["dtype"])).reshape(fields["shape"])


@functools.lru_cache(64)
def _dtype_text(dtype: np.dtype) -> str:
    """Return `<f4` for a plain type, or `name:<i8,other:<u4` for a structured one."""
    return ",".join(f"{name}:{dtype[name].str}" for name in dtype.names) if dtype.names else dtype.str


@functools.lru_cache(64)
def _dtype(text: str) -> np.dtype:
    if ":" not in text:
        return _number_dtype(text)
    fields = (field.split(":") for field in text.split(","))
    return np.dtype([(name, _number_dtype(code)) for name, code in fields])


def _number_dtype(code: str) -> np.dtype:
    if len(code) != 3 or code[0] not in "<|" or code[1] not in "biuf":
        raise ValueError(f"{code!r} is not a little-endian number type")
    return np.dtype(code)


@functools.cache
def _any_message() -> Any:
    return functools.reduce(operator.or_, message_kinds())


def message_kinds(base: type[Kind] = Message) -> list[type[Kind]]:
    """Return every concrete message class that derives from `base`."""
    import_modules(messages)
    return [kind for kind in subclasses(base) if kind.__struct_config__.tag]
