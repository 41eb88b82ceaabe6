"""Zooms, measurements and spectra."""

import math
from fractions import Fraction
from typing import Annotated, Any

import msgspec

from ...bus.errors import Refused
from ...client import reads
from ...signals.timeaxis import SECOND_NS
from ...signals.trace import Method, Trace
from ..frames import seconds_after
from ..session import Session
from .base import Command, Json, Signals

CaptureId = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class _RangeCommand(Command, kw_only=True):
    reads = True

    signals: Signals
    t0: float
    t1: float
    origin: Annotated[float, msgspec.Meta(ge=0, le=4e9)] | None = None

    @property
    def origin_s(self) -> int:
        if (self.origin or 0) % 1:
            raise Refused(f"origin is a whole Unix second, not {self.origin}")
        return int(self.origin or 0)

    @property
    def range_ns(self) -> tuple[int, int]:
        """Every nanosecond that a reply would show as a time from `t0` to `t1`."""
        if self.t1 < self.t0:
            raise Refused(f"the range ends before it begins: t0 is {self.t0} and t1 is {self.t1}")
        t0_ns, t1_ns = (
            round((Fraction(t) + side * Fraction(math.ulp(t)) / 2 + self.origin_s) * SECOND_NS)
            for t, side in ((self.t0, -1), (self.t1, 1))
        )
        return t0_ns, t1_ns

    def reply(self, signals: dict[str, Any], missing: list[str]) -> Json:
        reply = {"type": self.__struct_config__.tag, "signals": signals}
        return reply | {"missing": missing} if missing else reply


class _TraceCommand(_RangeCommand, kw_only=True):
    n: int | None = None
    method: Method | None = None

    @property
    def points(self) -> int:
        return reads.DEFAULT_POINTS if self.n is None else self.n

    def traces(self, found: reads.Found[Trace]) -> Json:
        signals = {
            key: {
                "t": seconds_after(trace.t_ns, self.origin_s),
                "v": trace.v,
                "exact": trace.exact,
                "gaps": seconds_after(trace.gaps_ns, self.origin_s),
            }
            for key, trace in found.values.items()
        }
        return self.reply(signals, found.missing)


class Zoom(_TraceCommand, kw_only=True):
    capture: CaptureId | None = None

    async def run(self, session: Session) -> Json:
        method = self.method or "minmax"
        return self.traces(
            await reads.zoom(
                session.client, self.signals, *self.range_ns, self.points, method=method, capture=self.capture
            )
        )


class HistoryZoom(_TraceCommand, kw_only=True):
    async def run(self, session: Session) -> Json:
        method = self.method or "minmax"
        return self.traces(
            await reads.history_zoom(session.client, self.signals, *self.range_ns, self.points, method=method)
        )
