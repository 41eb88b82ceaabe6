"""Sources whose `Row` signal numbers every row. They record when each was sent, and which were lost."""

import bisect
import random
import threading
import time

import numpy as np
from faults.injected_faults import FaultKind, record_period
from harness import free_port

from streamhub.formats.datagrams.udps import COUNTER_MODULUS
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.batch_sender import BatchSender
from streamhub.sim.server import UdpsServer

TICK_S = 0.01
WAVE_HZ = 3


def echo_of(rows):
    """Return the `Echo` signal, which is computed from `Row` so that a row mixed from two is detected."""
    return (rows * 2654435761 % 2**31).astype(np.int32)


class NumberedSource:
    """Faults set `loss`, `swaps`, `repeats`, `clock_rate` or `clock_ns`, or hold `lock` to silence it."""

    def __init__(self, name, seed, messages_per_s, rows_per_message=1):
        self.name, self.port = name, free_port()
        self.rows_per_message = rows_per_message
        self.loss = self.swaps = self.repeats = 0.0  # fractions of the datagrams
        self.clock_rate, self.clock_ns = 1.0, 10**15
        self.rows = 0
        self.lock = threading.Lock()
        self.injected_faults = []
        self.restarts = []  # the first row after each restart
        self._lost_messages = []  # the first row of each message that lost a datagram
        self._ticks = []  # the first row and the Unix time of each burst sent
        self._messages_per_s = messages_per_s
        self._random = np.random.default_rng(random.Random(f"{seed} {name}").getrandbits(64))
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._play, daemon=True)

    def start(self):
        self._thread.start()

    def stop(self):
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def sent_at(self, row):
        return self._ticks[bisect.bisect(self._ticks, row, key=lambda tick: tick[0]) - 1][1]

    def lost_rows(self, first, stop):
        """Return how many of the rows from `first` up to `stop` the network lost."""
        messages = bisect.bisect_left(self._lost_messages, stop) - bisect.bisect_left(
            self._lost_messages, first
        )
        return messages * self.rows_per_message

    def restart(self, down_s):
        with self.lock, record_period(self.injected_faults, FaultKind.SOURCE):
            self.close()
            time.sleep(down_s)
            self.restarts.append(self.rows)
            self.clock_ns = int(self._random.integers(10**12))
            self._open(counter=0)

    def _play(self):
        due_at = time.monotonic()
        while not self._stopping.wait(TICK_S):
            with self.lock:
                due_at = max(due_at, time.monotonic() - 0.2)  # a source does not make up for a silence
                if messages := int((time.monotonic() - due_at) * self._messages_per_s):
                    due_at += messages / self._messages_per_s
                    self._send(messages)

    def _send(self, messages):
        rows = self.rows + np.arange(messages * self.rows_per_message)
        cycle_ns = round(1e9 * self.clock_rate / self._messages_per_s)
        clock_ns = self.clock_ns + cycle_ns * np.arange(1, messages + 1)
        self.clock_ns = int(clock_ns[-1])
        wave = np.sin(rows * (2 * np.pi * WAVE_HZ / self._messages_per_s / self.rows_per_message))
        datagrams, message_indices = self._encode(
            {"Row": rows, "Echo": echo_of(rows), "Wave": wave}, clock_ns
        )
        self._ticks.append((self.rows, time.time()))
        self._transmit(datagrams, self._apply_network_faults(message_indices))
        self.rows += len(rows)

    def _apply_network_faults(self, message_indices):
        """Return the indices of the datagrams that the network delivers, in order of delivery.

        `message_indices` gives the message that each datagram belongs to.
        """
        lost, swapped, repeated = self._random.random((3, len(message_indices))) < [
            [self.loss],
            [self.swaps],
            [self.repeats],
        ]
        self._lost_messages += (self.rows + np.unique(message_indices[lost]) * self.rows_per_message).tolist()
        order = np.argsort(np.arange(len(message_indices)) + 2.5 * swapped)
        return order.repeat((~lost * (1 + repeated))[order])


class UdpsSource(NumberedSource):
    """With `elements` it also has an array, which takes several fragments."""

    def __init__(self, *args, elements=0):
        super().__init__(*args)
        self._signals = (Signal("Row", "uint64"), Signal("Echo", "int32"), Signal("Wave"))
        self._signals += (Signal("Array", shape=(elements,)),) if elements else ()
        self._extras = 0
        self.config = f'{self.name} = {{ Addr = "127.0.0.1" Port = {self.port} }}'
        self._open(counter=COUNTER_MODULUS - 1000)

    def _layout(self):
        extras = tuple(Signal(f"Extra{n}", "int16") for n in range(self._extras))
        return Layout(self._signals + extras, accumulate=self.rows_per_message > 1)

    def _open(self, counter):
        self._server = UdpsServer(self._layout(), port=self.port, counter=counter)

    def close(self):
        self._server.close()

    def start(self):
        self._server.wait_for_hub()
        super().start()

    def change_layout(self, announce):
        with self.lock, record_period(self.injected_faults, FaultKind.SOURCE):
            self._extras = (self._extras + 1) % 5
            self._server.set_layout(self._layout(), announce=announce)

    def _encode(self, values, clock_ns):
        datagrams = self._server.encode(values, clock_ns)
        return datagrams, datagrams.message

    def _transmit(self, datagrams, order):
        self._server.transmit(datagrams[order])


class BareSource(NumberedSource):
    """A stock UDPSender."""

    ROW = np.dtype([("Counter", "<u4"), ("Time", "<u4"), ("Row", "<u8"), ("Echo", "<i4"), ("Wave", "<f4")])

    def __init__(self, *args):
        super().__init__(*args)
        signals = " ".join(f"{name} = {{ Type = {self.ROW[name].name} }}" for name in self.ROW.names)
        self.config = (
            f'{self.name} = {{ Protocol = UDPSender Addr = "127.0.0.1" Port = {self.port} '
            f"Signals = {{ {signals} }} }}"
        )
        self._open(counter=2**32 - 3000)

    def _open(self, counter):
        self._counter = counter
        self._outlet = BatchSender(("127.0.0.1", 0), [("127.0.0.1", self.port)])

    def close(self):
        self._outlet.close()

    def _encode(self, values, clock_ns):
        table, message_indices = np.zeros(len(clock_ns), self.ROW), np.arange(len(clock_ns))
        for name, column in (
            values | {"Counter": self._counter + message_indices, "Time": clock_ns // 1000}
        ).items():
            table[name] = column
        self._counter += len(table)
        return table, message_indices

    def _transmit(self, table, order):
        self._outlet.transmit([row.tobytes() for row in table[order]])
