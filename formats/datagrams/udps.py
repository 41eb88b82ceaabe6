"""The bytes of UDPS, and the only module that knows them. Everything is little-endian and packed."""

import math
import struct
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ...signals.layout import MAX_SIGNALS, Layout, QuantType, Signal, SignalType, TimeMode, distinct_names

MAGIC = b"UDPS"
HEADER = np.dtype(
    [
        ("magic", "S4"),
        ("kind", "u1"),
        ("counter", "<u4"),
        ("fragment", "<u2"),
        ("fragments", "<u2"),
        ("size", "<u4"),  # of the payload in this datagram
    ]
)
HEADER_BYTES = HEADER.itemsize
COUNTER_MODULUS = 2**32
MAX_FRAGMENTS = 2**16 - 1
MAX_MESSAGE_BYTES = 16 * 2**20
MAX_PAYLOAD_BYTES = 65507 - HEADER_BYTES  # of one UDP datagram
ETHERNET_PAYLOAD_BYTES = 1472 - HEADER_BYTES  # the most that IP does not split, at an MTU of 1500

_HEADER = struct.Struct("<4sBIHHI")
_COUNT = struct.Struct("<I")
_NAME_BYTES, _UNIT_BYTES = 64, 32
_DESCRIPTOR = struct.Struct(f"<{_NAME_BYTES}sBBBIIddBdI{_UNIT_BYTES}s")
_TRAILER = struct.Struct("<BQ")
_NO_TIME_SIGNAL = 0xFFFFFFFF
MAX_CONFIG_BYTES = _COUNT.size + MAX_SIGNALS * _DESCRIPTOR.size + _TRAILER.size

# Each in the order of its wire codes.
TYPES: tuple[SignalType, ...] = (
    "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64",
)  # fmt: skip
QUANT_TYPES: tuple[QuantType | None, ...] = (None, "uint8", "int8", "uint16", "int16")
TIME_MODES: tuple[TimeMode, ...] = ("PACKET", "FULL_ARRAY", "FIRST_SAMPLE", "LAST_SAMPLE")


class UdpsError(ValueError):
    """Bytes that are not UDPS, or a layout that UDPS cannot carry. The message names the cause."""


class Kind(IntEnum):
    DATA = 0
    CONFIG = 1
    ACK = 2
    CONNECT = 3
    DISCONNECT = 4


class Header(NamedTuple):
    kind: Kind
    counter: int = 0
    fragment: int = 0
    fragments: int = 1
    size: int = 0

    def encode(self) -> bytes:
        return _HEADER.pack(MAGIC, *self)


ACK = Header(Kind.ACK).encode()
CONNECT = Header(Kind.CONNECT).encode()
DISCONNECT = Header(Kind.DISCONNECT).encode()


def decode_header(packet: bytes | bytearray | memoryview) -> Header:
    """Decode the header at the start of `packet`. Raises `UdpsError`."""
    if len(packet) < HEADER_BYTES:
        raise UdpsError(f"{len(packet)} bytes are too few for the {HEADER_BYTES}-byte header")
    magic, kind, counter, fragment, fragments, size = _HEADER.unpack_from(packet)
    if magic != MAGIC:
        raise UdpsError(f"the packet begins with {magic!r}, not {MAGIC!r}")
    if kind >= len(Kind):
        raise UdpsError(f"unknown packet type {kind}")
    if fragment >= fragments:
        raise UdpsError(f"fragment index {fragment} in a message of {fragments} fragments")
    if size > MAX_MESSAGE_BYTES:
        raise UdpsError(f"a payload of {size} bytes is over the limit of {MAX_MESSAGE_BYTES}")
    return Header(Kind(kind), counter, fragment, fragments, size)


def decode_datagram(datagram: bytes) -> tuple[Header, bytes]:
    """Split a datagram into its header and payload. Raises `UdpsError`."""
    header, payload = decode_header(datagram), datagram[HEADER_BYTES:]
    if header.size != len(payload):
        raise UdpsError(f"the header announces {header.size} payload bytes, and {len(payload)} came")
    return header, payload


def take_packet(stream: bytearray) -> tuple[Header, bytes] | None:
    """Remove and return a TCP stream's first packet; None while it is incomplete. Raises `UdpsError`."""
    if len(stream) < HEADER_BYTES:
        return None
    header = decode_header(stream)
    end = HEADER_BYTES + header.size
    if len(stream) < end:
        return None
    payload = bytes(stream[HEADER_BYTES:end])
    del stream[:end]
    return header, payload


def fragment_sizes(message_bytes: int, fragment_bytes: int) -> list[int]:
    """The payload size of each datagram of a message."""
    whole, rest = divmod(message_bytes, fragment_bytes)
    if whole + bool(rest) > MAX_FRAGMENTS:
        raise UdpsError(f"{message_bytes} bytes need over {MAX_FRAGMENTS} fragments of {fragment_bytes}")
    return [fragment_bytes] * whole + [rest] * (rest > 0 or not whole)


def encode_message(
    kind: Kind, counter: int, payload: bytes, fragment_bytes: int = ETHERNET_PAYLOAD_BYTES
) -> list[bytes]:
    """Split a message into datagrams of at most `fragment_bytes` of payload."""
    sizes = fragment_sizes(len(payload), fragment_bytes)
    return [
        Header(kind, counter % COUNTER_MODULUS, index, len(sizes), size).encode()
        + payload[index * fragment_bytes : index * fragment_bytes + size]
        for index, size in enumerate(sizes)
    ]


class DataFormat:
    """Where things are in a layout's DATA payloads. `rows` is numSamples, or 1 in STRICT mode."""

    HRT = np.dtype("<u8")  # at offset 0
    ROWS = np.dtype("<u4")  # after it, in ACCUMULATE mode only

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.prefix_bytes = self.HRT.itemsize + layout.accumulate * self.ROWS.itemsize
        self._accumulated = [layout.accumulate and s.elements == 1 for s in layout.signals]
        sizes = [s.elements * s.wire_dtype.itemsize for s in layout.signals]
        self.row_bytes = sum(size for size, each in zip(sizes, self._accumulated, strict=True) if each)
        self.fixed_bytes = self.prefix_bytes + sum(sizes) - self.row_bytes

    def size(self, rows: int = 1) -> int:
        return self.fixed_bytes + rows * self.row_bytes

    def counts(self, rows: int = 1) -> list[int]:
        """How many values each signal has in one payload."""
        pairs = zip(self.layout.signals, self._accumulated, strict=True)
        return [rows if accumulated else signal.elements for signal, accumulated in pairs]

    def offsets(self, rows: int = 1) -> list[int]:
        """Where each signal begins, in bytes from the start of the payload."""
        offsets = [self.prefix_bytes]
        for signal, count in zip(self.layout.signals, self.counts(rows), strict=True):
            offsets.append(offsets[-1] + count * signal.wire_dtype.itemsize)
        return offsets[:-1]

    def encode_prefix(self, hrt: int, rows: int = 1) -> bytes:
        return struct.pack("<QI", hrt, rows)[: self.prefix_bytes]


class Config(NamedTuple):
    layout: Layout
    hrt_freq: int  # ticks a second; 0 when the source has no clock


def encode_config(layout: Layout, hrt_freq: int) -> bytes:
    """A CONFIG payload. It is not checked, so that a simulator can send one that a hub must refuse."""
    descriptors = b"".join(_encode_signal(signal) for signal in layout.signals)
    return _COUNT.pack(len(layout.signals)) + descriptors + _TRAILER.pack(layout.accumulate, hrt_freq)


def _encode_signal(signal: Signal) -> bytes:
    rows, cols = (*signal.shape, 1, 1)[:2]
    return _DESCRIPTOR.pack(
        _encode_text(signal.name, _NAME_BYTES),
        TYPES.index(signal.type) if signal.type in TYPES else TYPES.index("uint8"),  # char8 and bool
        QUANT_TYPES.index(signal.quant),
        len(signal.shape),
        rows,
        cols,
        signal.range_min,
        signal.range_max,
        TIME_MODES.index(signal.time_mode),
        signal.sampling_rate,
        _NO_TIME_SIGNAL if signal.time_signal is None else signal.time_signal,
        _encode_text(signal.unit, _UNIT_BYTES),
    )


def _encode_text(text: str, limit_bytes: int) -> bytes:
    return text.encode()[:limit_bytes].decode(errors="ignore").encode()  # cut between characters


def _decode_text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")


def decode_config(payload: bytes) -> Config:
    """Read a CONFIG payload, or raise `UdpsError`. Empty and repeated names are made distinct."""
    if len(payload) < _COUNT.size:
        raise UdpsError(f"a CONFIG of {len(payload)} bytes is too short to count its signals")
    (count,) = _COUNT.unpack_from(payload)
    if not 1 <= count <= MAX_SIGNALS:
        raise UdpsError(f"CONFIG has {count} signals; a source has from 1 to {MAX_SIGNALS}")
    end = _COUNT.size + count * _DESCRIPTOR.size
    if len(payload) != end + _TRAILER.size:
        raise UdpsError(f"a CONFIG of {count} signals takes {end + _TRAILER.size} bytes, not {len(payload)}")
    mode, hrt_freq = _TRAILER.unpack_from(payload, end)
    if mode > 1:
        raise UdpsError(f"unknown publishMode {mode}")
    found = [_Descriptor(*fields) for fields in _DESCRIPTOR.iter_unpack(payload[_COUNT.size : end])]
    names = distinct_names(_decode_text(descriptor.name) for descriptor in found)
    for name, descriptor in zip(names, found, strict=True):
        if problem := descriptor.problem(count):
            raise UdpsError(f"signal {name!r} has {problem}")
    layout = Layout(tuple(map(_Descriptor.signal, found, names)), accumulate=bool(mode))
    if (size := DataFormat(layout).size()) > MAX_MESSAGE_BYTES:
        raise UdpsError(f"its DATA messages take {size} bytes, over the limit of {MAX_MESSAGE_BYTES}")
    return Config(layout, hrt_freq)


class _Descriptor(NamedTuple):
    name: bytes
    type: int
    quant: int
    dimensions: int
    rows: int
    cols: int
    range_min: float
    range_max: float
    time_mode: int
    sampling_rate: float
    time_signal: int
    unit: bytes

    @property
    def has_range(self) -> bool:
        return math.isfinite(self.range_max - self.range_min)

    def problem(self, signals: int) -> str | None:
        if self.type >= len(TYPES):
            return f"unknown type {self.type}"
        if self.quant >= len(QUANT_TYPES):
            return f"unknown quantType {self.quant}"
        if self.time_mode >= len(TIME_MODES):
            return f"unknown timeMode {self.time_mode}"
        if self.dimensions > 2:
            return f"{self.dimensions} dimensions; the most is 2"
        if not self.rows or not self.cols:
            return f"{self.rows} rows and {self.cols} columns; each must be at least 1"
        if self.quant and not self.has_range:
            return f"a quantisation range that is not finite: {self.range_min} to {self.range_max}"
        if not 0 <= self.sampling_rate < math.inf:
            return f"a samplingRate of {self.sampling_rate}; it must be finite and not negative"
        if signals <= self.time_signal != _NO_TIME_SIGNAL:
            return f"time signal {self.time_signal}, and there are only {signals} signals"
        return None

    def signal(self, name: str) -> Signal:
        elements = self.rows * self.cols
        vector = (elements,) if self.dimensions or elements > 1 else ()
        return Signal(
            name=name,
            type=TYPES[self.type],
            shape=(self.rows, self.cols) if self.dimensions == 2 else vector,
            unit=_decode_text(self.unit),
            quant=QUANT_TYPES[self.quant],
            # Nothing needs an unquantised signal's range, and NaN would make equal layouts differ.
            range_min=self.range_min if self.has_range else 0.0,
            range_max=self.range_max if self.has_range else 0.0,
            time_mode=TIME_MODES[self.time_mode],
            sampling_rate=self.sampling_rate,
            time_signal=None if self.time_signal == _NO_TIME_SIGNAL else self.time_signal,
        )
