"""The source's side of UDPS. A thread answers hubs, and the caller decides what to send and when."""

import contextlib
import selectors
import socket
import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..formats.datagrams import udps
from ..formats.datagrams.udps import Kind
from ..signals.arrays import Ints
from ..signals.layout import Layout
from ..signals.timeaxis import SECOND_NS
from .batch_sender import Address, BatchSender
from .datagrams import DatagramTable, Payloads, Values, columns_of

_TCP_TIMEOUT_S = 2.0  # a hub that takes no CONFIG for this long is dropped


class UdpsServer:
    """A UDPS source, unicast or, given a `multicast` group and data port, with TCP control.

    with UdpsServer(Layout((Signal("a"),))) as source:
        source.wait_for_hub()
        source.send({"a": [1, 2, 3]}, hrt=[0, 1000, 2000], order=[0, 2, 2])  # loses one, repeats one
    """

    def __init__(
        self,
        layout: Layout,
        *,
        hrt_freq: int = SECOND_NS,
        host: str = "127.0.0.1",
        port: int = 0,
        multicast: Address | None = None,
        fragment_bytes: int = udps.ETHERNET_PAYLOAD_BYTES,
        counter: int = 0,
        forget_after_s: float = 10.0,
    ) -> None:
        self.counter = counter  # of the next message; assign to it to skip some, or to restart
        self.fragment_bytes = fragment_bytes
        self.heard: Counter[Kind] = Counter()
        self._forget_after_s = forget_after_s
        self._hubs: dict[Address | socket.socket, float] = {}  # and when each was last heard
        self._changed = threading.Condition()  # guards the hubs and the CONFIG
        self._multicast = multicast
        with contextlib.ExitStack() as stack:
            self.outlet = BatchSender((host, 0), [multicast]) if multicast else BatchSender((host, port))
            stack.callback(self.outlet.close)
            self._control = self.outlet.socket
            if multicast:
                self._control = stack.enter_context(socket.create_server((host, port)))
            self._stop_reader, self._stop_writer = map(stack.enter_context, socket.socketpair())
            self._selector = stack.enter_context(selectors.DefaultSelector())
            self._resources = stack.pop_all()
        self.host = host
        self.port: int = self._control.getsockname()[1]
        self.hrt_freq = hrt_freq
        self.set_layout(layout)
        self._thread = threading.Thread(target=self._serve, name=f"sim:{self.port}", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stop_writer.close()
        self._thread.join()
        self._resources.close()

    @property
    def hubs(self) -> int:
        with self._changed:
            return len(self._hubs)

    def wait_for_hub(self, timeout_s: float = 30.0, *, count: int = 1) -> None:
        """Return once that many hubs have been sent the CONFIG, or raise `TimeoutError`."""
        with self._changed:
            if not self._changed.wait_for(lambda: self.hubs >= count, timeout_s):
                raise TimeoutError(f"no hub connected to {self.host}:{self.port} in {timeout_s:g} s")

    def set_layout(self, layout: Layout, *, announce: bool = True) -> None:
        """Change the layout from the next message on. Without `announce`, act as if its CONFIG were lost."""
        payload = udps.encode_config(layout, self.hrt_freq)
        with self._changed:
            self.layout = layout
            fragment_bytes = max(self.fragment_bytes, udps.ETHERNET_PAYLOAD_BYTES)
            self.config_packets = udps.encode_message(Kind.CONFIG, self.counter, payload, fragment_bytes)
            for hub in list(self._hubs) if announce else []:
                self._send_config(hub)

    def encode(
        self, values: Values, hrt: ArrayLike, *, rows: ArrayLike | None = None, lost: Ints | int = 0
    ) -> DatagramTable:
        """The next messages, one for each `hrt`, with `lost` counters skipped before each.

        In ACCUMULATE mode they share the values evenly, unless `rows` has their counts.
        """
        ticks = np.atleast_1d(np.asarray(hrt, np.uint64))
        columns = columns_of(self.layout, values)
        if rows is None:
            scalars = (len(column) for i, column in columns.items() if self.layout.signals[i].elements == 1)
            rows = next(scalars, len(ticks)) // len(ticks) if self.layout.accumulate else 1
        payloads = Payloads(self.layout, np.broadcast_to(np.asarray(rows, np.int64), ticks.shape))
        payloads.write(columns)
        datagrams = payloads.frame(self.fragment_bytes)
        counters = self.counter - 1 + (np.ones(len(ticks), np.int64) + lost).cumsum()
        datagrams.stamp(counters, ticks)
        self.counter = int(counters[-1]) + 1
        return datagrams

    def transmit(self, datagrams: DatagramTable | Sequence[bytes]) -> None:
        with self._changed:  # so that a hub that has its CONFIG is sure to be a target
            self.outlet.transmit(datagrams)

    def send(
        self,
        values: Values,
        hrt: ArrayLike,
        *,
        rows: ArrayLike | None = None,
        order: Sequence[int] | None = None,
    ) -> None:
        """Encode and transmit messages. `order` lists the datagrams to send, to simulate faults."""
        datagrams = self.encode(values, hrt, rows=rows)
        self.transmit(datagrams if order is None else datagrams[order])

    def _serve(self) -> None:
        self._selector.register(self._stop_reader, selectors.EVENT_READ)
        self._selector.register(self._control, selectors.EVENT_READ)
        streams: dict[socket.socket, bytearray] = {}
        while True:
            ready = {key.fileobj for key, _ in self._selector.select(self._forget_after_s / 10)}
            if self._stop_reader in ready:
                break
            with self._changed:
                if self._control in ready:
                    with contextlib.suppress(OSError, udps.UdpsError):  # not a hub, or one that has left
                        self._accept(streams) if self._multicast else self._read_datagram()
                for connection in [connection for connection in streams if connection in ready]:
                    if not self._read_stream(connection, streams[connection]):
                        self._selector.unregister(connection)
                        self._hubs.pop(connection, None)
                        del streams[connection]
                        connection.close()
                self._update_hubs()
        for connection in streams:
            connection.close()

    def _accept(self, streams: dict[socket.socket, bytearray]) -> None:
        connection, _ = self._control.accept()
        connection.settimeout(_TCP_TIMEOUT_S)
        streams[connection] = bytearray()
        self._selector.register(connection, selectors.EVENT_READ)

    def _read_datagram(self) -> None:
        datagram, address = self._control.recvfrom(udps.HEADER_BYTES + 1)
        self._on_packet(udps.decode_datagram(datagram)[0].kind, address)

    def _read_stream(self, connection: socket.socket, stream: bytearray) -> bool:
        """Handle what a hub sent over TCP. Return False once the connection has ended."""
        try:
            received = connection.recv(4096)
            stream += received
            while packet := udps.take_packet(stream):
                self._on_packet(packet[0].kind, connection)
        except (OSError, udps.UdpsError):
            return False
        return bool(received)

    def _on_packet(self, kind: Kind, hub: Address | socket.socket) -> None:
        self.heard[kind] += 1
        if kind == Kind.DISCONNECT:
            self._hubs.pop(hub, None)
        elif kind in (Kind.CONNECT, Kind.ACK):
            self._send_config(hub)
            self._hubs[hub] = time.monotonic()

    def _send_config(self, hub: Address | socket.socket) -> None:
        if isinstance(hub, tuple):
            for packet in self.config_packets:
                self.outlet.send_to(packet, hub)
            return
        try:
            hub.sendall(b"".join(self.config_packets))
        except OSError:
            with contextlib.suppress(OSError):
                hub.shutdown(socket.SHUT_RDWR)  # the thread then reads its end, and closes it

    def _update_hubs(self) -> None:
        oldest = time.monotonic() - self._forget_after_s
        self._hubs = {hub: heard for hub, heard in self._hubs.items() if heard > oldest or self._multicast}
        if not self._multicast:
            self.outlet.targets = tuple(hub for hub in self._hubs if isinstance(hub, tuple))
        self._changed.notify_all()
