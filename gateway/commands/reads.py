"""Zooms, measurements and spectra."""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from ...bus.messages.reads import check_points
from ...client import analysis, reads
from ...client.reads import DEFAULT_POINTS, ReadRange
from ...signals.arrays import Array
from ...signals.measurements import Measurement
from ...signals.spectrum import Spectrum as Amplitudes
from ...signals.timeaxis import SECOND_NS
from ...signals.trace import Method, Trace
from ..frames import seconds_after
from ..outbox import Encoded, encode_json, missing_field
from ..read_budget import POINT_BYTES, ReadKind
from ..session import Session
from .base import Command, Json, Signals, api_fields

_MAX_TIME_S = 1e10
_CHUNK_VALUES = 8192
_KEY_POINTS = 16  # a signal's other fields take as much memory as this many points
_MEASUREMENT_NAMES = {
    **{field: field for field in ("count", "min", "max", "mean", "rms")},
    "peak_to_peak": "peakToPeak",
    "frequency_hz": "frequency",
    "rise_time_s": "riseTime",
}


class _Encoder:
    """Encodes arrays as JSON in chunks, and pauses so that pushes and other clients are not held up."""

    def __init__(self, session: Session) -> None:
        self._pacer = session.sessions.pacer
        self._unpaced_values = 0

    async def array(self, values: Array, convert: Callable[[Any], Array] = np.asarray) -> Encoded:
        parts = [b"["]
        for first in range(0, len(values), _CHUNK_VALUES):
            chunk = values[first : first + _CHUNK_VALUES]
            parts += [b"," if first else b"", encode_json(convert(chunk))[1:-1]]
            self._unpaced_values += chunk.size + _KEY_POINTS
            if self._unpaced_values >= _CHUNK_VALUES:
                self._unpaced_values = 0
                await self._pacer.turn()
        return Encoded([*parts, b"]"])


class _Read(Command, kw_only=True):
    reads = True

    signals: Signals
    t0: float
    t1: float
    origin: Annotated[int, msgspec.Meta(ge=0, le=int(_MAX_TIME_S))] = 0
    capture: Annotated[int, msgspec.Meta(ge=0, le=2**53)] | None = None

    async def reserve_range(self, session: Session, points: int, kind: ReadKind = "read") -> ReadRange:
        """Check the range, and wait for the memory for `points` points of each signal. Raises `HubError`."""
        what = await reads.read_range(
            session.client, self.signals, self._to_ns(self.t0, -1), self._to_ns(self.t1, 1), self.capture
        )
        check_points(points, len(what.keys))
        nbytes = len(what.keys) * max(points, _KEY_POINTS) * POINT_BYTES
        await session.reserve(nbytes, kind, len(what.keys) * max(what.t1_ns - what.t0_ns, 1))
        return what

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
            session.client, await self.reserve_range(session, self.n), self.n, self.method, role=self.role
        )
        encoder = _Encoder(session)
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
        what = await self.reserve_range(session, 1, "analysis")
        found, missing = await analysis.measurements(session.client, what)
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
        what = await self.reserve_range(session, self.n, "analysis")
        found, missing = await analysis.spectra(session.client, what, self.n)
        encoder = _Encoder(session)
        return self.reply({key: await _amplitudes(each, encoder) for key, each in found.items()}, missing)


async def _amplitudes(found: Amplitudes, encoder: _Encoder) -> Json:
    f, amplitude = await encoder.array(found.f_hz), await encoder.array(found.amplitude)
    return {
        "f": f,
        "amplitude": amplitude,
        "resolution": found.resolution_hz,
        **api_fields(found, "bands", "exact", "problem"),
    }
