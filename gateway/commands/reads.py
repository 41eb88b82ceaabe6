"""Zooms, measurements and spectra."""

import math
from typing import Annotated

import msgspec

from ...client import reads
from ...client.reads import DEFAULT_POINTS, Found, Span
from ...signals.measurements import Measurement
from ...signals.spectrum import Spectrum as Amplitudes
from ...signals.timeaxis import SECOND_NS
from ...signals.trace import Method, Trace
from ..frames import seconds_after
from ..session import Session
from .base import Command, Json, Signals

_FAR_S = 1e10


class _Read(Command, kw_only=True):
    reads = True

    signals: Signals
    t0: float
    t1: float
    origin: Annotated[int, msgspec.Meta(ge=0, le=int(_FAR_S))] = 0
    capture: Annotated[int, msgspec.Meta(ge=0, le=2**53)] | None = None

    async def span(self, session: Session) -> Span:
        return await reads.span(
            session.client, self.signals, self._ns(self.t0, -1), self._ns(self.t1, 1), self.capture
        )

    def _ns(self, t_s: float, outward: int) -> int:
        """Widened by the float's own rounding, so that a time from a reply selects its sample."""
        t_s = min(max(t_s, -_FAR_S), _FAR_S)
        whole_s, part_s = divmod(t_s, 1)
        slack_ns = int(math.ulp(t_s) / 2 * SECOND_NS)
        return (self.origin + int(whole_s)) * SECOND_NS + round(part_s * SECOND_NS) + outward * slack_ns

    def reply(self, signals: Json, missing: list[str]) -> Json:
        message = {"type": self.__struct_config__.tag, "signals": signals}
        return message | {"missing": missing} if missing else message


class Zoom(_Read, kw_only=True):
    n: int = DEFAULT_POINTS
    method: Method = "minmax"

    async def run(self, session: Session) -> Json:
        traces, missing = await self.read(session, await self.span(session))
        return self.reply({key: self._trace(trace) for key, trace in traces.items()}, missing)

    async def read(self, session: Session, what: Span) -> Found[Trace]:
        keys, t0_ns, t1_ns, capture = what
        return await reads.zoom_keys(
            session.client, keys, t0_ns, t1_ns, self.n, method=self.method, capture=capture
        )

    def _trace(self, trace: Trace) -> Json:
        t, gaps = seconds_after(trace.t_ns, self.origin), seconds_after(trace.gaps_ns, self.origin)
        return {"t": t, "v": trace.v, "exact": trace.exact, "gaps": gaps}


class HistoryZoom(Zoom, kw_only=True):
    async def read(self, session: Session, what: Span) -> Found[Trace]:
        return await reads.history_zoom(session.client, what, self.n, self.method)


class Measure(_Read, kw_only=True):
    async def run(self, session: Session) -> Json:
        found, missing = await reads.measurements(session.client, await self.span(session))
        return self.reply({key: _measurement(each) for key, each in found.items()}, missing)


def _measurement(found: Measurement) -> Json:
    return {
        "count": found.count,
        "min": found.min,
        "max": found.max,
        "peakToPeak": None if found.min is None or found.max is None else found.max - found.min,
        "mean": found.mean,
        "rms": found.rms,
        "frequency": found.frequency_hz,
        "riseTime": found.rise_time_s,
        "exact": found.exact,
    }


class Spectrum(_Read, kw_only=True):
    n: int = DEFAULT_POINTS

    async def run(self, session: Session) -> Json:
        found, missing = await reads.spectra(session.client, await self.span(session), self.n)
        return self.reply({key: _amplitudes(each) for key, each in found.items()}, missing)


def _amplitudes(found: Amplitudes) -> Json:
    return {"f": found.f_hz, "amplitude": found.amplitude, "exact": found.exact, "problem": found.problem}
