"""Sources whose `Row` signal numbers every row, and which keep a ledger of what they did to their rows."""

import bisect
import random
import threading
import time

import numpy as np
from faults.injected_faults import FaultKind, noted
from harness import free_port

from streamhub.formats.datagrams.udps import COUNTER_MODULUS
from streamhub.signals.layout import Layout, Signal
from streamhub.sim.batch_sender import BatchSender
from streamhub.sim.server import UdpsServer

TICK_S = 0.01
WAVE_HZ = 3


def echo_of(rows):
    """A second signal that follows from `Row`, so that a row put together from two others shows."""
    return (rows * 2654435761 % 2**31).astype(np.int32)


class NumberedSource:
    """Faults set `loss`, `swaps`, `repeats`, `clock_rate` or `clock_ns`, or hold `lock` to silence it."""

    def __init__(self, name, seed, messages_per_s, rows_per_message=1):
        self.name, self.port = name, free_port()
        self.rows_per_message = rows_per_message
        self.loss = self.swaps = self.repeats = 0.0  # the share of datagrams
        self.clock_rate, self.clock_ns = 1.0, 10**15
        self.rows = 0
        self.lock = threading.Lock()
        self.injected_faults = []
        self.restarts = []  # the first row after each
        self._withheld = []  # the first row of each message that lost a datagram
        self._ticks = []  # each one's first row and Unix time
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

    def withheld(self, first, stop):
        """How many of those rows the network lost."""
        messages = bisect.bisect_left(self._withheld, stop) - bisect.bisect_left(self._withheld, first)
        return messages * self.rows_per_message

    def restart(self, down_s):
        with self.lock, noted(self.injected_faults, FaultKind.OTHER):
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
        datagrams, owners = self._encode({"Row": rows, "Echo": echo_of(rows), "Wave": wave}, clock_ns)
        self._ticks.append((self.rows, time.time()))
        self._transmit(datagrams, self._disorder(owners))
        self.rows += len(rows)

    def _disorder(self, owners):
        """The datagrams that the network delivers, in its order. `owners` are their messages."""
        lost, swapped, repeated = self._random.random((3, len(owners))) < [
            [self.loss],
            [self.swaps],
            [self.repeats],
        ]
        self._withheld += (self.rows + np.unique(owners[lost]) * self.rows_per_message).tolist()
        order = np.argsort(np.arange(len(owners)) + 2.5 * swapped)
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
        with self.lock:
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
        table, owners = np.zeros(len(clock_ns), self.ROW), np.arange(len(clock_ns))
        for name, column in (values | {"Counter": self._counter + owners, "Time": clock_ns // 1000}).items():
            table[name] = column
        self._counter += len(table)
        return table, owners

    def _transmit(self, table, order):
        self._outlet.transmit([row.tobytes() for row in table[order]])
