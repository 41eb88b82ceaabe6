"""The binary WebSocket frames: version 1 for live pushes, version 2 for captures."""

import functools
import itertools
import struct
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ..signals.arrays import Floats, Ints
from ..signals.decimation import decimate_with_breaks
from ..signals.timeaxis import SECOND_NS
from ..signals.trace import Trace

CAPTURE_POINTS = 20_000
MAX_CAPTURE_FRAME_BYTES = (1 << 20) - 1

_U16 = struct.Struct("<H")
_U32 = struct.Struct("<I")
_CAPTURE_HEADER = struct.Struct("<BdddI")


def seconds_after(t_ns: Ints, origin_s: int = 0) -> Floats:
    """Convert nanoseconds to float64 seconds after `origin_s`.

    The whole seconds are split off first, so that the result is rounded only once.
    """
    whole = t_ns // SECOND_NS
    return (t_ns - whole * SECOND_NS) / SECOND_NS + (whole - origin_s)


def encode_traces(keys: tuple[str, ...], t_s: Floats, v: Floats) -> list[bytes]:
    """Encode one trace per key from `keys × points` arrays. The times may be one row that all share."""
    counts, times = itertools.repeat(_U32.pack(v.shape[1])), itertools.cycle(_rows(t_s))
    return list(map(b"".join, zip(_key_fields(keys), counts, times, _rows(v), strict=False)))


@functools.lru_cache(1024)
def _key_fields(keys: tuple[str, ...]) -> list[bytes]:
    return [_U16.pack(len(name)) + name for name in map(str.encode, keys)]


def forget_keys() -> None:
    """Free the encoded keys, which depend on what clients have subscribed to."""
    _key_fields.cache_clear()


def _rows(values: Floats) -> list[bytes]:
    """Return each row's little-endian bytes, without a Python loop over the rows."""
    if len(values) == 1 or not values.size:
        return [values.astype("<f8", copy=False).tobytes()] * len(values)
    return np.ascontiguousarray(values, "<f8").view(f"V{8 * values.shape[1]}").ravel().tolist()


def live_frame(source: str, traces: Sequence[bytes]) -> bytes:
    name = source.encode()
    return b"".join([bytes((1, len(name))), name, _U32.pack(len(traces)), *traces])


def capture_trace(key: str, trace: Trace) -> bytes:
    """Encode one trace of a capture, with a NaN in each gap."""
    t_ns, v = decimate_with_breaks(trace.t_ns[None], trace.v[None], trace.gaps_ns, CAPTURE_POINTS)
    return encode_traces((key,), seconds_after(t_ns), v)[0]


def capture_frames(trigger_s: float, pre_s: float, post_s: float, traces: Iterable[bytes]) -> Iterator[bytes]:
    """Pack encoded traces into frames of under 1 MiB each. With no traces, yield one empty frame."""

    def frame(group: list[bytes]) -> bytes:
        return b"".join([_CAPTURE_HEADER.pack(2, trigger_s, pre_s, post_s, len(group)), *group])

    group: list[bytes] = []
    size = _CAPTURE_HEADER.size
    for trace in traces:
        if group and size + len(trace) > MAX_CAPTURE_FRAME_BYTES:
            yield frame(group)
            group, size = [], _CAPTURE_HEADER.size
        group.append(trace)
        size += len(trace)
    yield frame(group)
