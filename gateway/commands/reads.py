"""Zooms, measurements and spectra."""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from ...client import analysis, reads
from ...client.reads import DEFAULT_POINTS, ReadRange
from ...signals.arrays import Array
from ...signals.measurements import Measurement
from ...signals.spectrum import Spectrum as Amplitudes
from ...signals.timeaxis import SECOND_NS
from ...signals.trace import Method, Trace
from ..frames import seconds_after
from ..outbox import encode_json, missing_field
from ..session import Session
from .base import Command, Json, Signals, api_fields

_MAX_TIME_S = 1e10
_CHUNK_VALUES = 8192
_TIME_SLICE_S = 0.003
_MEASUREMENT_NAMES = {
    **{field: field for field in ("count", "min", "max", "mean", "rms")},
    "peak_to_peak": "peakToPeak",
    "frequency_hz": "frequency",
    "rise_time_s": "riseTime",
}


class _Encoder:
    """Encodes arrays as JSON in chunks, and pauses so that pushes and other clients are not held up."""

    def __init__(self) -> None:
        self._pause_at = time.monotonic() + _TIME_SLICE_S

    async def array(self, values: Array, convert: Callable[[Any], Array] = np.asarray) -> msgspec.Raw:
        chunks = [b"["]
        for first in range(0, len(values), _CHUNK_VALUES):
            text = encode_json(convert(values[first : first + _CHUNK_VALUES]))
            chunks += [b"," if first else b"", text[1:-1]]
            if time.monotonic() > self._pause_at:
                # `sleep(0)` would give each other task only one step, and a push takes several.
                await asyncio.sleep(_TIME_SLICE_S / 10)
                self._pause_at = time.monotonic() + _TIME_SLICE_S
        return msgspec.Raw(b"".join([*chunks, b"]"]))


class _Read(Command, kw_only=True):
    reads = True

    signals: Signals
    t0: float
    t1: float
    origin: Annotated[int, msgspec.Meta(ge=0, le=int(_MAX_TIME_S))] = 0
    capture: Annotated[int, msgspec.Meta(ge=0, le=2**53)] | None = None

    async def read_range(self, session: Session) -> ReadRange:
        return await reads.read_range(
            session.client, self.signals, self._to_ns(self.t0, -1), self._to_ns(self.t1, 1), self.capture
        )

    def _to_ns(self, t_s: float, outward: int) -> int:
        """Convert to nanoseconds, moved `outward` by the float's rounding error.

        This makes a time copied from a reply select its sample.
        """
        t_s = min(max(t_s, -_MAX_TIME_S), _MAX_TIME_S)
        whole_s, part_s = divmod(t_s, 1)
        slack_ns = int(math.ulp(t_s) / 2 * SECOND_NS)
        return (self.origin + int(whole_s)) * SECOND_NS + round(part_s * SECOND_NS) + outward * slack_ns

    def reply(self, signals: Json, missing: list[str]) -> Json:
        return {"type": self.__struct_config__.tag, "signals": signals, **missing_field(missing)}


class Zoom(_Read, kw_only=True):
    role: ClassVar[str] = ""  # if set, only this role is asked
    n: int = DEFAULT_POINTS
    method: Method = "minmax"

    async def run(self, session: Session) -> Json:
        traces, missing = await reads.zoom(
            session.client, await self.read_range(session), self.n, self.method, role=self.role
        )
        encoder = _Encoder()
        return self.reply({key: await self._trace(trace, encoder) for key, trace in traces.items()}, missing)

    async def _trace(self, trace: Trace, encoder: _Encoder) -> Json:
        seconds = partial(seconds_after, origin_s=self.origin)
        return {
            "t": await encoder.array(trace.t_ns, seconds),
            "v": await encoder.array(trace.v),
            "exact": trace.exact,
            "gaps": await encoder.array(trace.gaps_ns, seconds),
        }


class HistoryZoom(Zoom, kw_only=True):
    role = "history"


class Measure(_Read, kw_only=True):
    async def run(self, session: Session) -> Json:
        found, missing = await analysis.measurements(session.client, await self.read_range(session))
        return self.reply({key: _measurement(each) for key, each in found.items()}, missing)


def _measurement(found: Measurement) -> Json:
    return {
        **{name: getattr(found, field) for field, name in _MEASUREMENT_NAMES.items()},
        "exact": found.exact,
        "problems": {_MEASUREMENT_NAMES[field]: reason for field, reason in found.problems.items()},
    }


class Spectrum(_Read, kw_only=True):
    n: int = DEFAULT_POINTS

    async def run(self, session: Session) -> Json:
        found, missing = await analysis.spectra(session.client, await self.read_range(session), self.n)
        encoder = _Encoder()
        return self.reply({key: await _amplitudes(each, encoder) for key, each in found.items()}, missing)


async def _amplitudes(found: Amplitudes, encoder: _Encoder) -> Json:
    f, amplitude = await encoder.array(found.f_hz), await encoder.array(found.amplitude)
    return {
        "f": f,
        "amplitude": amplitude,
        "resolution": found.resolution_hz,
        **api_fields(found, "bands", "exact", "problem"),
    }
