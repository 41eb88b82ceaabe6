"""The hub's side of UDPS, with no socket."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...formats.datagrams.udps import Header, Kind, UdpsError, decode_datagram
from ...formats.datagrams.udps_data import read_headers
from ...signals.arrays import Array, Ints
from ...signals.batch import Cause
from ...signals.timeaxis import SECOND_NS
from .config_messages import ConfigAssembler, ConfigVersion
from .datagram_buffer import Datagrams
from .fragments import Fragments, distance, distances
from .heartbeat import Heartbeat
from .sequencer import Released, Sequencer
from .source_stream import REORDER_WAIT_NS, FlushMode, SourceStream, describe
from .unpacking import WrongSize, filter_by_size, unpack

LOST_AFTER_S = 2.5
_MAX_RESTARTS = 32  # per flush; a source with more has no working counter, and must not delay the others
_LATE_DISTANCE = 64  # a message this close to an ended run's last counter may be a late one of that run


class _ConfigChange(NamedTuple):
    config: ConfigVersion
    position: int
    heard_ns: int


class UdpsStream(SourceStream):
    counted = ("lost_packets", "late_packets", "reordered_packets", "repeated_packets")

    def __init__(self, after_ns: int, warn: Callable[[str], None], now: float) -> None:
        super().__init__(after_ns, warn, now)
        self._assembler = ConfigAssembler()
        self._config: ConfigVersion | None = None
        self._changes: deque[_ConfigChange] = deque()  # announced, and waiting for the DATA before them
        self._replaced: tuple[ConfigVersion, int] | None = None  # the previous CONFIG, and when it ended
        self._sequencer = Sequencer(self.totals, None)
        self._ended: tuple[int, int, int] | None = None  # the last restart: old counter, new counter, time
        self._data_ns = 0
        self._disconnected = False
        self.heartbeat = Heartbeat(now)

    @property
    def held(self) -> Ints:
        return self._sequencer.held.offset

    @property
    def waiting(self) -> bool:
        return super().waiting or bool(self._changes)

    def outgoing(self, now: float) -> list[bytes]:
        """What to send to the source now."""
        heard_at = -math.inf if self._disconnected else self.heard_at
        return self.heartbeat.packets(now, configured=self._config is not None, heard_at=heard_at)

    def mark_disconnected(self) -> None:
        self._disconnected = True

    def _is_connected(self, now: float) -> bool:
        return self._config is not None and not self._disconnected and now - self.heard_at < LOST_AFTER_S

    def _was_connected(self) -> bool:
        return self._config is not None

    def _reveals_overflow(self, arrival_ns: Ints, overflow_ns: int) -> bool:
        return self._data_ns > overflow_ns

    def on_control(self, header: Header, payload: bytes, buffer: Array, now_ns: int, now: float) -> bool:
        """Handle a packet from the TCP connection, and return whether it completed a readable CONFIG."""
        self.heard_at = now
        if config := self._read_control(header, payload, now_ns):
            self._on_config(config, buffer, now_ns, now)
        return config is not None

    def _read_control(self, header: Header, payload: bytes, now_ns: int) -> ConfigVersion | None:
        self._disconnected = header.kind == Kind.DISCONNECT
        try:
            return self._assembler.add(header, payload, now_ns) if header.kind == Kind.CONFIG else None
        except UdpsError as error:
            size = describe(payload) if header.fragments == 1 else f"{header.fragments} fragments"
            self.reject(1, f"an unreadable CONFIG of {size}: {error}")
            return None

    def _process(self, datagrams: Datagrams, now_ns: int, now: float, mode: FlushMode) -> None:
        if len(datagrams.offsets):
            self.heard_at = now
            self._process_datagrams(datagrams, now_ns, now)
        self._release(datagrams.buffer, now_ns, now, mode == FlushMode.ALL)

    def _process_datagrams(self, datagrams: Datagrams, now_ns: int, now: float) -> None:
        headers, is_data = read_headers(datagrams.buffer, datagrams.offsets, datagrams.sizes)
        fragments, configs = Fragments.of(datagrams, headers), []
        if np.count_nonzero(is_data) < len(fragments):
            configs = self._read_others(datagrams, is_data)
            fragments = fragments.take(is_data.nonzero()[0])
        if self._config is None:
            if not configs:
                self._problem = self._problem or ("DATA comes, but no CONFIG" if len(fragments) else None)
                return
            self._on_config(configs.pop(0)[1], datagrams.buffer, now_ns, now)
        start, upcoming = 0, [config for _, config in configs]
        for stop, config in configs:
            if config != self._newest_config():
                self._sequence(fragments.cut(start, stop), upcoming, datagrams.buffer, now_ns, now)
                self._on_config(config, datagrams.buffer, now_ns, now)
                start = stop
        self._sequence(fragments.cut(start, len(fragments)), [], datagrams.buffer, now_ns, now)

    def _read_others(self, datagrams: Datagrams, is_data: Array) -> list[tuple[int, ConfigVersion]]:
        """Handle the datagrams that are not DATA. Return each CONFIG with the number of DATA before it."""
        configs, unreadable, problem = [], 0, ""
        for earlier, index in enumerate((~is_data).nonzero()[0].tolist()):
            datagram = datagrams.content(index)
            try:
                header, payload = decode_datagram(datagram)
            except UdpsError as error:
                unreadable += 1
                problem = problem or f"an unreadable packet of {describe(datagram)}: {error}"
                continue
            if config := self._read_control(header, payload, datagrams.arrival_ns.item(index)):
                configs.append((index - earlier, config))
        if unreadable:
            self.reject(unreadable, problem)
        return configs

    def _newest_config(self) -> ConfigVersion | None:
        return self._changes[-1].config if self._changes else self._config

    def _on_config(self, config: ConfigVersion, buffer: Array, now_ns: int, now: float) -> None:
        newest, replaced, sequencer = self._newest_config(), self._replaced, self._sequencer
        if newest is None:
            sequencer.layout_counter = config.counter
            self._begin(config)
        elif config.decoder is newest.decoder:
            if config.counter != newest.counter and not self._changes:  # a restart, which the DATA will show
                self._config, sequencer.layout_counter = config, config.counter
        elif replaced and config == replaced[0] and abs(now_ns - replaced[1]) < SECOND_NS // 2:
            self.heartbeat.request_config(now)  # most likely an old CONFIG that the new one overtook
        else:
            self._replaced = newest, now_ns
            position = sequencer.position(config.counter)
            unreleased = sequencer.next is None or position >= sequencer.next
            same_run = unreleased or distance(config.counter, newest.counter) > 0
            if same_run and sequencer.reaches(position, now_ns):
                self._changes.append(_ConfigChange(config, position, now_ns))
            else:
                self._restart(config, config.counter, buffer, now_ns, now)

    def _begin(self, config: ConfigVersion) -> None:
        self._config, self._problem = config, None
        self.timeline.begin(config.decoder.layout, clocked=config.hrt_freq > 0)

    def _restart(
        self, config: ConfigVersion | None, counter: int, buffer: Array, now_ns: int, now: float
    ) -> None:
        """End this run of the counter. The next starts near `counter`, with `config` or else the newest."""
        self._release(buffer, now_ns, now, final=True)
        ended = self._sequencer
        self._sequencer = Sequencer(self.totals, ended.layout_counter if config is None else config.counter)
        config = config or self._config
        assert config is not None
        self._begin(config)
        if ended.highest is not None and ended.next is not None:
            self._ended = ended.highest, counter, now_ns
            self.totals["restarts"] += 1
            self.timeline.expect_gap(Cause.SOURCE_RESTART)

    def _sequence(
        self, fragments: Fragments, upcoming: list[ConfigVersion], buffer: Array, now_ns: int, now: float
    ) -> None:
        if not len(fragments) or self._config is None:
            return
        if not self._config.hrt_freq and abs(fragments.arrival_ns.item(0) - self._data_ns) > SECOND_NS:
            self._sequencer.forget()  # with no clock, an equal hrt does not indicate a duplicate
        self._data_ns, self._disconnected = fragments.arrival_ns.item(-1), False
        configs = [self._config, *(change.config for change in self._changes), *upcoming]
        fragments, wrong_size = filter_by_size(fragments, configs, buffer)
        if wrong_size:
            self._sequencer.counted.add(wrong_size.counters)
            self._reject_wrong_size(wrong_size, self._config, now)
        for _ in range(_MAX_RESTARTS):
            fragments = self._without_previous_run(fragments, now_ns)
            if not len(fragments) or not len(fragments := self._sequencer.add(fragments)):
                break
            self._restart(None, fragments.position.item(0), buffer, now_ns, now)
            self.heartbeat.request_config(now)
        else:
            self.reject(len(fragments), "the counter of the DATA messages keeps stepping back")
        if self._sequencer.outdated:
            self._sequencer.outdated = False
            self._problem = "DATA comes with counters from before the layout in force"
            self.heartbeat.request_config(now)

    def _reject_wrong_size(self, wrong_size: WrongSize, config: ConfigVersion, now: float) -> None:
        found, expected = describe(wrong_size.example), config.decoder.expected_size
        self.reject(len(wrong_size.counters), f"a DATA payload of {found}, where the layout takes {expected}")
        self.heartbeat.request_config(now)

    def _without_previous_run(self, fragments: Fragments, now_ns: int) -> Fragments:
        """Drop the messages of the run before a restart that were still in transit."""
        if self._ended is None or abs(now_ns - self._ended[2]) > SECOND_NS:
            self._ended = None
            return fragments
        old_highest, start, _ = self._ended
        highest = start if self._sequencer.highest is None else self._sequencer.highest
        from_old = np.abs(distances(fragments.position, old_highest))
        from_new = distances(fragments.position, highest) - np.arange(len(fragments))
        late = (from_old <= _LATE_DISTANCE) & (from_new > from_old + 2)
        self.totals["late_packets"] += len(set(fragments.position[late].tolist()))
        return fragments.take((~late).nonzero()[0])

    def _release(self, buffer: Array, now_ns: int, now: float, final: bool) -> None:
        sequencer = self._sequencer
        while self._changes:
            config, position, heard_ns = self._changes[0]
            force = final or abs(now_ns - heard_ns) > REORDER_WAIT_NS or sequencer.next is None
            self._publish(sequencer.release(now_ns, force=force, stop_at=position), buffer, now_ns, now)
            if sequencer.next is not None and sequencer.next < position:
                return
            self._changes.popleft()
            sequencer.layout_counter = config.counter
            self._begin(config)
        if len(sequencer.held):
            self._publish(sequencer.release(now_ns, force=final), buffer, now_ns, now)
        if len(sequencer.held):
            sequencer.expire(now_ns, force=final)

    def _publish(self, released: Released, buffer: Array, now_ns: int, now: float) -> None:
        assert self._config is not None
        decoded, gaps, trailing_gap, wrong_size = unpack(released, self._config, buffer)
        if wrong_size:
            self._reject_wrong_size(wrong_size, self._config, now)
        if decoded:
            self.timeline.add(decoded, gaps)
            self._accepted(now)
        if len(trailing_gap):
            self.timeline.add_gap(trailing_gap, now_ns)
