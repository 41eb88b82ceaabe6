"""What a source sends: its signals, and the groups that they travel in."""

import hashlib
import math
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from .arrays import Array, Floats

MAX_SIGNALS = 4096

SignalType = Literal[
    "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64",
    "char8", "bool",
]  # fmt: skip
QuantType = Literal["uint8", "int8", "uint16", "int16"]
TimeMode = Literal["PACKET", "FULL_ARRAY", "FIRST_SAMPLE", "LAST_SAMPLE"]

_ELEMENT = re.compile(r"(.*)\[(0|[1-9][0-9]{0,8})\]", re.DOTALL)


def dtype_of(type_: SignalType) -> np.dtype:
    """The little-endian numpy type. `char8` and `bool` are bytes, so that any value survives."""
    return np.dtype("uint8" if type_ in ("char8", "bool") else type_).newbyteorder("<")


class Signal(msgspec.Struct, frozen=True):
    name: str
    type: SignalType = "float32"
    shape: tuple[int, ...] = ()
    unit: str = ""
    quant: QuantType | None = None
    range_min: float = 0.0
    range_max: float = 0.0
    time_mode: TimeMode = "PACKET"
    sampling_rate: float = 0.0
    time_signal: int | None = None  # an index into the layout's signals

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self.type)

    @property
    def wire_dtype(self) -> np.dtype:
        return dtype_of(self.quant or self.type)

    def physical(self, sent: Array) -> Floats:
        """Convert wire values to those that plots and triggers see. It is monotonic, so extremes are kept."""
        values = sent.astype(np.float64)
        if self.quant is None:
            return values
        full = np.iinfo(self.wire_dtype).max
        fraction = values / full if self.wire_dtype.kind == "u" else (values + full) / (2 * full)
        return self.range_min + fraction * (self.range_max - self.range_min)

    def native(self, sent: Array) -> Array:
        """The values in the signal's declared type, as recordings hold them."""
        if self.quant is None:
            return sent
        values = self.physical(sent)
        if self.dtype.kind == "f":
            with np.errstate(over="ignore"):
                return values.astype(self.dtype)
        limits = np.iinfo(self.dtype)
        rounded = np.rint(values)
        # float64 cannot hold the largest 64-bit integers, so they are set after the cast.
        top = rounded >= float(limits.max)
        result = np.where(top, 0, np.maximum(rounded, limits.min)).astype(self.dtype)
        result[top] = limits.max
        return result


class Group(NamedTuple):
    """Signals that share a wire type, a size and a time axis: one `signals × samples` array."""

    members: tuple[int, ...]  # indices into the layout's signals, in row order
    dtype: np.dtype
    elements: int


class Place(NamedTuple):
    """Where a name's samples are in a batch."""

    signal: Signal
    group: int
    row: int
    element: int | None = None  # set for a `name[i]` view, which has one sample per packet


class Layout(msgspec.Struct, frozen=True, dict=True):
    """A source's signals in wire order. Their names are distinct (see `distinct_names`)."""

    signals: tuple[Signal, ...]
    accumulate: bool = False  # a packet holds several rows of every scalar

    @cached_property
    def epoch(self) -> int:
        """A hash that identifies this layout on the bus. Equal layouts have equal epochs."""
        digest = hashlib.blake2b(msgspec.msgpack.encode(self), digest_size=6).digest()
        return int.from_bytes(digest, "little")

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        members: dict[tuple[object, ...], list[int]] = {}
        for index, s in enumerate(self.signals):
            axis = () if s.time_mode == "PACKET" else (s.time_mode, s.sampling_rate, s.time_signal)
            members.setdefault((s.wire_dtype, s.elements, axis), []).append(index)
        return tuple(
            Group(tuple(found), self.signals[found[0]].wire_dtype, self.signals[found[0]].elements)
            for found in members.values()
        )

    @cached_property
    def places(self) -> dict[str, Place]:
        """Every signal by name, in wire order and without the `name[i]` views."""
        found = {
            index: Place(self.signals[index], number, row)
            for number, group in enumerate(self.groups)
            for row, index in enumerate(group.members)
        }
        return {signal.name: found[index] for index, signal in enumerate(self.signals)}

    def locate(self, name: str) -> Place | None:
        """Find a signal or a `name[i]` view, or return None. A signal with exactly that name comes first."""
        if place := self.places.get(name):
            return place
        match = _ELEMENT.fullmatch(name)
        place = match and self.places.get(match[1])
        if match and place and place.signal.elements > max(int(match[2]), 1):
            return place._replace(element=int(match[2]))
        return None


def distinct_names(names: Iterable[str]) -> list[str]:
    """Make empty and repeated names unique, and leave every other name as it is."""
    names = list(names)
    taken = set(names)
    seen: set[str] = set()
    result = []
    for index, name in enumerate(names):
        if not name or name in seen:
            name = f"{name or 'signal'}_{index}"
            while name in taken:
                name += "_"
            taken.add(name)
        seen.add(name)
        result.append(name)
    return result


def split_key(key: str) -> tuple[str, str]:
    """`source:signal` as its two parts. Only the signal's name may hold a colon."""
    source, _, name = key.partition(":")
    return source, name


def names_by_source(keys: Iterable[str]) -> dict[str, list[str]]:
    """Split `source:signal` keys, and list each source's signal names in their given order."""
    names: dict[str, list[str]] = {}
    for source, name in map(split_key, keys):
        names.setdefault(source, []).append(name)
    return names
