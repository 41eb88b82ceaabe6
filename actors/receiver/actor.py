"""The receiver: every source's sockets, decoding and clock, and its latest batches."""

import logging
import math
from concurrent.futures import Future
from importlib import import_module
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from ...bus.actor import Actor, Link
from ...bus.messages.base import Event, Message, Request
from ...bus.messages.plan import Plan
from ...bus.messages.samples import Acknowledgement, Flush
from ...bus.publisher import SamplePublisher
from ...bus.settings import MB, Settings
from ...bus.sources import PROTOCOLS, Source
from ...bus.throttled_log import ThrottledLog
from ...signals.batch import Cause
from ...signals.timeaxis import SECOND_NS
from .clock_problems import FAR_NS, HOW_TO_RESET
from .heap_prefault import HeapPrefaulter
from .last_published_times import CLOCKS_DIRECTORY, LastPublishedTimes
from .socket_poller import SocketPoller
from .socket_readers import SocketReader, best_reader
from .source_connections import ReceiverServices, SourceConnection
from .source_stream import FlushMode
from .udp_sockets import UdpSocketFactory

_RECORDING_INTERVAL_S = 0.13  # with the recorder's own delay, a kill then loses under 0.2 s
_CATCH_UP_BATCHES = 32
_CHECK_INTERVAL_S = 0.5  # the longest time between two checks of each source's condition
_MIN_CHECK_INTERVAL_S = 0.02  # heartbeats that are due this close together are sent in one check
_HAND_OVER_S = 0.7
# Imported now, because importing when a source is added would stall the sources that are running.
_MODULES = {tag: import_module(f".{kind.receiver_module}", __package__) for tag, kind in PROTOCOLS.items()}

log = logging.getLogger(__name__)


def flush_interval_s(sources: int) -> float:
    """The time between batches. Each batch costs every actor some work, so more sources get fewer."""
    return max(min(0.009 + 0.003 * sources, 0.033), min(0.001 * sources, 0.2))


class Receiver(Actor):
    """Raises `Refused` if a later release wrote the files in `clocks/`."""

    role = "receiver"
    listens_to = (Acknowledgement,)

    def __init__(self, link: Link, settings: Settings, reader: SocketReader | None = None) -> None:
        super().__init__(link, settings)
        self._clock = link.clock
        reader = reader or best_reader(link.clock)
        self._publisher = SamplePublisher(link, settings)
        directory = Path(settings.data_dir, CLOCKS_DIRECTORY)
        self._last_times = LastPublishedTimes(directory, link.name, link.clock.time_ns())
        self._poller = SocketPoller(link, reader.max_sleep_s)
        sockets = UdpSocketFactory(reader, int(settings.socket_buffer_mb * MB))
        self._services = ReceiverServices(
            link, sockets, self._poller, ThrottledLog(log), self._on_input, WeakValueDictionary()
        )
        self._prefaulter = HeapPrefaulter()
        self._connections: dict[str, SourceConnection] = {}
        self._pending: dict[SourceConnection, None] = {}
        self._interval_s = flush_interval_s(1)
        self._longest_interval_s = math.inf
        self._flush_at = math.inf
        self._check_at = math.inf
        self._finishing = False

    def on_plan(self, plan: Plan, owned: frozenset[str], now: float) -> None:
        if self._finishing:
            return
        self._publisher.on_plan(plan)
        wanted = {s.id: s for s in plan.sources if s.id in owned and not s.from_tool}
        for connection in [old for id_, old in self._connections.items() if wanted.get(id_) != old.source]:
            self._close(connection, now)
            if changed := wanted.get(connection.source.id):  # the stream continues, with a gap
                self._open(changed, now)
                self._connections[changed.id].stream.timeline.expect_gap(Cause.HUB_RESTART)
            else:
                self._publisher.close(connection.source.id)
        for source in wanted.values():
            if source.id not in self._connections:
                self._open(source, now)
        self._longest_interval_s = _RECORDING_INTERVAL_S if plan.is_recording else math.inf
        self._check_at = now

    def _open(self, source: Source, now: float) -> None:
        now_ns = self._clock.time_ns()
        after_ns = self._last_times.get(source.id, now_ns)
        if after_ns - now_ns > FAR_NS:
            message = "source %s continues from its last timestamp, %.0f s ahead; %s"
            log.warning(message, source.id, (after_ns - now_ns) / SECOND_NS, HOW_TO_RESET)
        connection = _MODULES[source.protocol].connect(source, after_ns, self._services, now)
        self._connections[source.id] = connection
        self._publisher.open(source.id)
        self._report(connection, now)

    def _close(self, connection: SourceConnection, now: float) -> None:
        source, timeline = connection.source.id, connection.stream.timeline
        try:
            self._catch_up(connection, now, FlushMode.ALL)
        finally:
            connection.close()
            del self._connections[source]
            self._pending.pop(connection, None)
            self._last_times.finish(source, timeline.newest_ns, self._clock.time_ns())

    def on_event(self, sender: str, event: Event, now: float) -> None:
        if isinstance(event, Acknowledgement):
            self._publisher.on_acknowledgement(sender, event)

    def on_request(self, request: Request[Any], now: float) -> Message:
        if isinstance(request, Flush) and request.source in self._connections:
            self._catch_up(self._connections[request.source], now, FlushMode.FIRST_PACKET)
        return self._publisher.on_request(request)

    def _on_input(self, connection: SourceConnection, now: float) -> None:
        self._pending[connection] = None
        self._flush_at = min(self._flush_at, now + self._interval_s)
        if connection.is_full:
            self._prefaulter.prefault(now)
            self._flush(connection, now, 0, FlushMode.NONE)
            if len(self._pending) == 1:  # so that a fast source's batches are all full
                self._flush_at = now + self._interval_s

    def tick(self, now: float) -> float:
        if now >= min(self._poller.due, self._flush_at):
            polled_ns = self._clock.time_ns()
            self._poller.poll(now, self._interval_s)
            if now >= self._flush_at:
                self._flush_pending(now, polled_ns)
        if now >= self._check_at:
            self._check_sources(now)
        self._last_times.save(now)
        return min(self._publisher.tick(now), self._poller.due, self._flush_at, self._check_at)

    def _flush_pending(self, now: float, polled_ns: int) -> None:
        if sending := sum(self._flush(c, now, polled_ns, FlushMode.NONE) for c in list(self._pending)):
            self._interval_s = min(flush_interval_s(sending), self._longest_interval_s)
        self._pending = dict.fromkeys(c for c in self._pending if c.stream.waiting)
        self._flush_at = now + self._interval_s if sending or self._pending else math.inf

    def _catch_up(self, connection: SourceConnection, now: float, mode: FlushMode) -> None:
        drained_ns = self._clock.time_ns()
        # The number of reads is limited, so that a sender that keeps the socket full cannot block the others.
        for _ in range(_CATCH_UP_BATCHES):
            if connection.drain(now) < math.inf:
                break
        self._flush(connection, now, drained_ns, mode)

    def _flush(self, connection: SourceConnection, now: float, polled_ns: int, mode: FlushMode) -> bool:
        """Publish what the source sent up to `polled_ns`, and return whether there was anything."""
        source = connection.source.id
        batches = connection.flush(now, polled_ns, mode)
        if batches:  # before sending, so that no published time is later than the saved bound
            self._last_times.update(source, connection.stream.timeline.newest_ns, self._clock.time_ns(), now)
        for batch in batches:
            self._publisher.send(source, batch, now)
        self._report(connection, now)
        return bool(batches)

    def _report(self, connection: SourceConnection, now: float) -> None:
        source = connection.source.id
        if layout := connection.stream.layout:
            self._publisher.set_layout(source, layout)
        self._publisher.set_counts(source, connection.stream.counts())
        self._publisher.set_condition(source, connection.condition(now))
        self._check_at = min(self._check_at, connection.due)

    def _check_sources(self, now: float) -> None:
        due = now + _CHECK_INTERVAL_S if self._connections else math.inf
        for source, connection in self._connections.items():
            if now >= connection.due:
                connection.tick(now)
            self._publisher.set_condition(source, connection.condition(now))
            due = min(due, connection.due)
        self._check_at = max(due, now + _MIN_CHECK_INTERVAL_S)

    def finish(self, now: float) -> Future[list[str]]:
        """Close the sources, then stay up briefly for readers that still need batches or a layout."""
        self._finishing = True
        self._close_all(now)
        return self._publisher.wait_for_readers(_HAND_OVER_S)

    def _close_all(self, now: float) -> None:
        for connection in list(self._connections.values()):
            self._close(connection, now)

    def close(self) -> None:
        try:
            self._close_all(self._clock.now())
        finally:
            for connection in self._connections.values():
                connection.close()
            self._poller.close()
            self._last_times.close()
            self._prefaulter.close()
