"""The receiver's own CPU for each shape of traffic, with the sender in another process and no bus.

uv run python benchmarks/receiver.py [--seconds 2] [--msps 50] [--portable] [--rmem-max 212992] [SHAPE…]
"""

import argparse
import logging
import math
import select
import socket
import time

from rig.load import sender
from rig.machine import isolate, scratch
from rig.shapes import SCALARS, SHAPES
from rig.worker import Worker
from stock_kernel import capped_setsockopt

from streamhub.actors.receiver.actor import Receiver
from streamhub.actors.receiver.socket_readers import LoopReader
from streamhub.bus.clock import HostClock
from streamhub.bus.messages.plan import Plan
from streamhub.bus.messages.samples import Traffic
from streamhub.cli.options import load_settings
from streamhub.cli.process import tune


class CountingLink:
    name = "receiver"
    clock = HostClock()

    def __init__(self):
        self.watched, self.batches, self.packets, self.traffic = {}, 0, 0, None

    def watch(self, fd, on_ready, *, writable=False):
        self.watched.pop(fd, None)
        if on_ready:
            self.watched[fd] = on_ready, writable

    def send_samples(self, samples):
        self.batches += 1
        self.packets += len(samples.packets)

    def publish(self, event):
        self.traffic = event if isinstance(event, Traffic) else self.traffic

    def announce(self, state):
        pass


def serve(receiver, link, until):
    while (now := time.monotonic()) < until:
        wait_s = max(min(receiver.tick(now), until) - time.monotonic(), 0)
        poller = select.poll()
        for fd, (_, writable) in link.watched.items():
            poller.register(fd, select.POLLOUT if writable else select.POLLIN)
        for fd, _ in poller.poll(math.ceil(wait_s * 1000)):
            link.watched[fd][0]()


def measure(load, seconds, reader):
    with scratch() as directory, Worker(sender, load, seconds) as worker:
        (directory / "hub.cfg").write_text("StatsRate = 4 RetainSec = 0.1\n" + worker.answer())
        settings = load_settings(config=directory / "hub.cfg", data_dir=directory)
        receiver = Receiver(link := CountingLink(), settings, reader)
        receiver.on_plan(Plan(sources=settings.sources), {s.id for s in settings.sources}, time.monotonic())
        serve(receiver, link, time.monotonic() + 1.2)
        worker.start(time.monotonic())
        cpu_s = -time.thread_time()
        serve(receiver, link, time.monotonic() + seconds + 0.3)
        cpu_s += time.thread_time()
        receiver.close()
    drops = sum(source.counts.kernel_drops or 0 for source in link.traffic.sources.values())
    packet_us = cpu_s / link.packets * 1e6
    sample_ns, batch_us = packet_us * 1e3 / load.samples_per_message, cpu_s / link.batches * 1e6
    costs = f"{cpu_s / seconds:6.3f} {packet_us:10.2f} {sample_ns:9.2f} {batch_us:9.0f}"
    return f"{link.packets / seconds:9.0f} {costs} {drops:6}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), metavar="SHAPE")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--msps", type=float, default=50, help="for the shapes with no rate of their own")
    parser.add_argument("--portable", action="store_true", help="the drain loop of systems without recvmmsg")
    parser.add_argument("--rmem-max", type=int, metavar="BYTES", help="as if net.core.rmem_max were that")
    options = parser.parse_args()
    isolate()
    if options.rmem_max:
        socket.socket.setsockopt = capped_setsockopt(options.rmem_max)
    tune(urgent=True)
    logging.disable(logging.WARNING)  # the table has the drops
    print(f"{'shape':16} packets/s  cores  µs/packet ns/sample  µs/batch  drops")
    for name in options.shapes:
        load = SHAPES[name] if name in SCALARS else SHAPES[name].at(options.msps)
        print(
            f"{name:16}",
            measure(load, options.seconds, LoopReader(HostClock()) if options.portable else None),
            flush=True,
        )


if __name__ == "__main__":
    main()
