"""What a source sends: its signals, and the groups that they travel in."""

import hashlib
import itertools
import math
import re
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from .arrays import Array, Floats

MAX_SIGNALS = 4096
MAX_CHANNELS = 4096  # of one array
DEFAULT_MAX_CHANNELS = 64  # a longer array is a waveform, unless it is declared otherwise

SignalType = Literal[
    "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64",
    "char8", "bool",
]  # fmt: skip
QuantType = Literal["uint8", "int8", "uint16", "int16"]
TimeMode = Literal["PACKET", "FULL_ARRAY", "FIRST_SAMPLE", "LAST_SAMPLE"]
ArrayKind = Literal["channels", "waveform"]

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
    kind: ArrayKind | None = None  # as declared; see `has_channels`

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def has_channels(self) -> bool:
        """Whether each element is a signal `name[i]`. Otherwise the elements are consecutive samples."""
        if not self.shape or not 1 < self.elements <= MAX_CHANNELS:
            return False
        if self.kind:
            return self.kind == "channels"
        return self.elements <= DEFAULT_MAX_CHANNELS and self.time_mode == "PACKET" and not self.sampling_rate

    @property
    def array_kind(self) -> ArrayKind | None:
        """The kind that applies, declared or not. None for a scalar."""
        return "channels" if self.has_channels else "waveform" if self.elements > 1 else None

    @property
    def listed_names(self) -> list[str]:
        """The names that its own stands for: those of its channels, or else itself."""
        return [f"{self.name}[{i}]" for i in range(self.elements)] if self.has_channels else [self.name]

    @property
    def channels(self) -> list["Signal"]:
        """Each of its channels as a scalar; none for a waveform or a scalar."""
        names = self.listed_names if self.has_channels else ()
        return [msgspec.structs.replace(self, name=name, shape=(), kind=None) for name in names]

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
    channels: bool  # every member is an array of channels


class Place(NamedTuple):
    """Where a name's samples are in a batch."""

    signal: Signal
    group: int
    row: int
    element: int | None = None  # set for `name[i]`, which has one sample per packet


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
        members: dict[tuple[np.dtype, int, object], list[int]] = {}
        for index, s in enumerate(self.signals):
            axis = () if s.time_mode == "PACKET" else (s.time_mode, s.sampling_rate, s.time_signal)
            members.setdefault((s.wire_dtype, s.elements, axis), []).append(index)
        return tuple(
            Group(tuple(found), dtype, elements, all(self.signals[index].has_channels for index in found))
            for (dtype, elements, _), found in members.items()
        )

    @cached_property
    def places(self) -> dict[str, Place]:
        """Every signal by name, in wire order. An array has one entry, whatever its kind."""
        found = {
            index: Place(self.signals[index], number, row)
            for number, group in enumerate(self.groups)
            for row, index in enumerate(group.members)
        }
        return {signal.name: found[index] for index, signal in enumerate(self.signals)}

    @cached_property
    def listed(self) -> tuple[str, ...]:
        """The names that "all" stands for: scalars, waveforms and each channel."""
        return tuple(self.expand(self.places))

    @cached_property
    def listed_signals(self) -> tuple[Signal, ...]:
        """The signals that `listed` names, with each channel as a scalar."""
        scalars = (channel for signal in self.signals for channel in signal.channels)
        by_name = {signal.name: signal for signal in (*scalars, *self.signals)}
        return tuple(by_name[name] for name in self.listed)

    def expand(self, names: Iterable[str]) -> list[str]:
        """Return the distinct names, with each array of channels replaced by its channels."""
        found = ((self.places[n].signal.listed_names if n in self.places else [n]) for n in names)
        return list(dict.fromkeys(name for some in found for name in some))

    def locate(self, name: str) -> Place | None:
        """Find a signal or an element `name[i]`, or return None. A signal of that very name comes first."""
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


def channel_keys(key: str, known: Collection[str]) -> list[str]:
    """Return `key[0]`, `key[1]` and so on, as far as they are `known`."""
    return list(itertools.takewhile(known.__contains__, (f"{key}[{i}]" for i in itertools.count())))
