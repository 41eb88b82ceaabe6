"""The receiver: every source's sockets, decoding and clock, and its latest batches."""

import logging
import math
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from ...bus.actor import Actor, Link
from ...bus.messages.base import Message, Request
from ...bus.messages.plan import Plan
from ...bus.messages.samples import Flush
from ...bus.publisher import SamplePublisher
from ...bus.settings import MB, Settings
from ...bus.sources import RowSource, UdpsSource
from ...bus.throttled_log import ThrottledLog
from ...signals.batch import Batch, Cause
from ...signals.timeaxis import SECOND_NS
from .heap_prefault import HeapPrefaulter
from .last_published_times import LastPublishedTimes
from .socket_poller import SocketPoller
from .socket_readers import SocketReader, best_reader
from .source_connections import ReceiverServices, RowConnection, SourceConnection
from .source_stream import FlushMode
from .udp_sockets import FLUSH_BYTES, UdpSocketFactory
from .udps_connections import MulticastConnection, UnicastConnection

_RECORDING_INTERVAL_S = 0.13  # with the recorder's own delay, a kill then loses under 0.2 s
_CATCH_UP_BATCHES = 32
_NOTABLY_AHEAD_S = 5.0
_ROUND_S = 0.5  # how often each source's condition is looked at, at the least
_ROUND_GRAIN_S = 0.02  # heartbeats this close together share a round
_HAND_OVER_S = 0.7

log = logging.getLogger(__name__)


def flush_interval_s(sources: int) -> float:
    """Every actor pays for each batch, so batches come less often as more sources send them."""
    return max(min(0.009 + 0.003 * sources, 0.033), min(0.001 * sources, 0.2))


def _is_behind(batch: Batch) -> bool:
    """A large batch took so long to get here that half of the next is waiting."""
    if len(batch.packets) < 2 or batch.nbytes < FLUSH_BYTES // 2:
        return False
    first_ns, last_ns = batch.packets["arrival_ns"][[0, -1]].tolist()
    return time.time_ns() - last_ns > (last_ns - first_ns) // 2


class Receiver(Actor):
    role = "receiver"

    def __init__(self, link: Link, settings: Settings, reader: SocketReader | None = None) -> None:
        super().__init__(link, settings)
        reader = reader or best_reader()
        self._publisher = SamplePublisher(link, settings)
        self._floors = LastPublishedTimes(Path(settings.data_dir, "clocks"), link.name, time.time_ns())
        self._sweeper = SocketPoller(link, reader.longest_nap_s)
        ports = UdpSocketFactory(reader, int(settings.socket_buffer_mb * MB))
        self._services = ReceiverServices(link, ports, self._sweeper, ThrottledLog(log), self._on_input)
        self._headroom = HeapPrefaulter()
        self._inlets: dict[str, SourceConnection] = {}
        self._pending: dict[SourceConnection, None] = {}
        self._interval_s = flush_interval_s(1)
        self._longest_interval_s = math.inf
        self._flush_at = math.inf
        self._round_at = math.inf
        self._started = self._finishing = False

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        if self._finishing:
            return
        wanted = {s.id: s for s in plan.sources if s.id in owned and isinstance(s, UdpsSource | RowSource)}
        for inlet in [inlet for id_, inlet in self._inlets.items() if wanted.get(id_) != inlet.source]:
            self._close(inlet, now)
            if changed := wanted.get(inlet.source.id):  # its stream goes on, but nobody listened meanwhile
                self._open(changed, now)
                self._inlets[changed.id].stream.timeline.expect_gap(Cause.HUB_RESTART)
            else:
                self._publisher.close(inlet.source.id)
        for source in wanted.values():
            if source.id not in self._inlets:
                self._open(source, now)
        self._longest_interval_s = _RECORDING_INTERVAL_S if plan.recording.on else math.inf
        self._started, self._round_at = True, now

    def _open(self, source: UdpsSource | RowSource, now: float) -> None:
        after_ns = self._floors.get(source.id, time.time_ns())
        if (ahead_s := (after_ns - time.time_ns()) / SECOND_NS) > _NOTABLY_AHEAD_S:
            log.warning("source %s goes on from its last time, %.0f s in the future", source.id, ahead_s)
        if isinstance(source, RowSource):
            inlet = RowConnection(source, after_ns, self._services, now)
            if not self._started and source in self.settings.sources:
                inlet.open_or_refuse(now)
        else:
            kind = MulticastConnection if source.multicast_group else UnicastConnection
            inlet = kind(source, after_ns, self._services, now)
        self._inlets[source.id] = inlet
        self._publisher.open(source.id)
        self._report(inlet, now)

    def _close(self, inlet: SourceConnection, now: float) -> None:
        try:
            self._catch_up(inlet, now, FlushMode.ALL)
        finally:
            inlet.close()
            del self._inlets[inlet.source.id]
            self._pending.pop(inlet, None)
            self._floors.settle(inlet.source.id, inlet.stream.timeline.newest_ns, time.time_ns())

    def on_request(self, request: Request[Any], now: float) -> Message:
        if isinstance(request, Flush) and request.source in self._inlets:
            self._catch_up(self._inlets[request.source], now, FlushMode.FIRST_PACKET)
        return self._publisher.on_request(request)

    def _on_input(self, inlet: SourceConnection, now: float) -> None:
        self._pending[inlet] = None
        self._flush_at = min(self._flush_at, now + self._interval_s)
        if inlet.is_full:
            self._headroom.keep_up(now)
            self._flush(inlet, now, 0)
            if len(self._pending) == 1:  # so that a fast source's batches are all full
                self._flush_at = now + self._interval_s

    def tick(self, now: float) -> float:
        if now >= min(self._sweeper.due, self._flush_at):
            swept_ns = time.time_ns()
            self._sweeper.sweep(now, self._interval_s)
            if now >= self._flush_at:
                self._flush_pending(now, swept_ns)
        if now >= self._round_at:
            self._round(now)
        self._floors.save(now)
        return min(self._publisher.tick(now), self._sweeper.due, self._flush_at, self._round_at)

    def _flush_pending(self, now: float, swept_ns: int) -> None:
        if sending := sum(self._flush(inlet, now, swept_ns) for inlet in list(self._pending)):
            self._interval_s = min(flush_interval_s(sending), self._longest_interval_s)
        self._pending = {inlet: None for inlet in self._pending if inlet.stream.waiting}
        self._flush_at = now + self._interval_s if sending or self._pending else math.inf

    def _catch_up(self, inlet: SourceConnection, now: float, haste: FlushMode) -> None:
        drained_ns = time.time_ns()
        # A sender that keeps the socket full must not keep the receiver here.
        for _ in range(_CATCH_UP_BATCHES):
            if inlet.drain(now) < math.inf:
                break
        self._flush(inlet, now, drained_ns, haste)

    def _flush(
        self, inlet: SourceConnection, now: float, swept_ns: int, haste: FlushMode = FlushMode.NONE
    ) -> bool:
        """Say whether there was anything to publish."""
        source = inlet.source.id
        batches = inlet.flush(now, swept_ns, haste)
        if batches:  # first, so that no time is out before its floor is
            self._floors.note(source, inlet.stream.timeline.newest_ns, time.time_ns(), now)
        for batch in batches:
            if _is_behind(batch):
                self._publisher.hurry(now)
            self._publisher.send(source, batch, now)
        self._report(inlet, now)
        return bool(batches)

    def _report(self, inlet: SourceConnection, now: float) -> None:
        source = inlet.source.id
        if layout := inlet.stream.layout:
            self._publisher.set_layout(source, layout)
        self._publisher.set_counts(source, inlet.stream.counts())
        self._publisher.set_condition(source, inlet.condition(now))
        self._round_at = min(self._round_at, inlet.due)

    def _round(self, now: float) -> None:
        due = now + _ROUND_S if self._inlets else math.inf
        for source, inlet in self._inlets.items():
            if now >= inlet.due:
                inlet.tick(now)
            self._publisher.set_condition(source, inlet.condition(now))
            due = min(due, inlet.due)
        self._round_at = max(due, now + _ROUND_GRAIN_S)

    def finish(self, now: float) -> Future[list[str]]:
        """Readers that are behind, or lack the layout, can be repaired only while this actor runs."""
        self._finishing = True
        self._close_all(now)
        return self._publisher.hand_over(_HAND_OVER_S)

    def _close_all(self, now: float) -> None:
        for inlet in list(self._inlets.values()):
            self._close(inlet, now)

    def close(self) -> None:
        try:
            self._close_all(time.monotonic())
        finally:
            for inlet in self._inlets.values():
                inlet.close()
            self._sweeper.close()
            self._floors.close()
            self._headroom.close()
