"""The binary file of MARTe2's `FileWriter`: a header that lists the signals, then packed rows."""

import struct
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from ...signals.layout import MAX_SIGNALS, Signal, SignalType, distinct_names

NAME_BYTES = 32
MAX_ROW_BYTES = 1 << 28  # well above the largest message, with every value widened to 64 bits

_COUNT = struct.Struct("<I")
_DESCRIPTOR = struct.Struct(f"<H{NAME_BYTES}sI")
_CONST_BIT = 0x0002
_CODES: dict[SignalType, int] = {
    "int8": 0x0200, "int16": 0x0400, "int32": 0x0800, "int64": 0x1000,
    "uint8": 0x0204, "uint16": 0x0404, "uint32": 0x0804, "uint64": 0x1004,
    "float32": 0x0808, "float64": 0x1008, "char8": 0x0218, "bool": 0x0228,
}  # fmt: skip
_STRING = 0x1010  # FileWriter stores the pointer, not the text
_TYPES: dict[int, SignalType] = {code: name for name, code in _CODES.items()}
_TYPES[_STRING] = "uint64"


class BadRecording(ValueError):
    """A file is not a recording, or files do not belong together."""


class CutHeader(BadRecording):
    """A file ends inside its header, so it holds no row."""


def header_bytes(signals: int) -> int:
    return _COUNT.size + signals * _DESCRIPTOR.size


def row_offsets(signals: Sequence[Signal]) -> list[int]:
    """Return each signal's byte offset in a row, followed by the row's size."""
    return [0, *np.cumsum([signal.dtype.itemsize * signal.elements for signal in signals]).tolist()]


def encode_header(signals: Sequence[Signal]) -> bytes:
    names = short_names([signal.name for signal in signals])
    descriptors = (
        _DESCRIPTOR.pack(_CODES[signal.type], name, signal.elements)
        for signal, name in zip(signals, names, strict=True)
    )
    return _COUNT.pack(len(signals)) + b"".join(descriptors)


def short_names(names: Sequence[str]) -> list[bytes]:
    """Truncate names as FileWriter does, but number any that become equal, which FileReader refuses."""
    whole = [name.encode() for name in names]
    taken = {name[:NAME_BYTES] for name in whole}
    kept = {name for name in whole if len(name) <= NAME_BYTES}
    result = []
    for index, name in enumerate(whole):
        short = name[:NAME_BYTES]
        if len(name) > NAME_BYTES and short in kept:
            number = index
            while short in taken:
                suffix = f"~{number}".encode()
                short = name[: NAME_BYTES - len(suffix)].decode(errors="ignore").encode() + suffix
                number += len(names)
            taken.add(short)
        kept.add(short)
        result.append(short)
    return result


def read_header(file: BinaryIO) -> tuple[Signal, ...]:
    """Read the signals at a file's start, making their names distinct. Raises `BadRecording`."""
    (count,) = _COUNT.unpack(_read_exactly(file, _COUNT.size))
    if not 0 < count <= MAX_SIGNALS:
        raise BadRecording(f"a FileWriter file has 1 to {MAX_SIGNALS} signals, but this claims {count}")
    descriptors = list(_DESCRIPTOR.iter_unpack(_read_exactly(file, count * _DESCRIPTOR.size)))
    names = distinct_names(name.partition(b"\0")[0].decode(errors="replace") for _, name, _ in descriptors)
    signals = tuple(
        _signal(name, code, elements) for name, (code, _, elements) in zip(names, descriptors, strict=True)
    )
    if (size := row_offsets(signals)[-1]) > MAX_ROW_BYTES:
        raise BadRecording(f"a row has at most {MAX_ROW_BYTES} bytes, but the header claims {size}")
    return signals


def _signal(name: str, code: int, elements: int) -> Signal:
    type_ = _TYPES.get(code & ~_CONST_BIT)
    if type_ is None:
        raise BadRecording(f"signal {name!r} has the unknown type code {code:#06x}")
    if not elements:
        raise BadRecording(f"signal {name!r} has no elements")
    return Signal(name, type_, () if elements == 1 else (elements,))


def _read_exactly(file: BinaryIO, size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise CutHeader("the file ends inside its header, before any row")
    return data
