"""What `streamhub sim` and `streamhub replay` cost when nothing holds them back, at two sizes each."""

import socket
import time

import psutil
from rig.load import HEADLINE
from rig.machine import MB, isolate, scratch

# isort: split
from harness import Process
from recorded import random_batch, write_recording

from streamhub.formats.datagrams import udps

_BATCH_PACKETS = 2000


def measure(title, packets, *arguments):
    """From its address line to its exit. The hub is a socket that reads nothing."""
    process = Process(*arguments, "--port", 0)
    with socket.socket(type=socket.SOCK_DGRAM) as hub:
        hub.sendto(udps.CONNECT, ("127.0.0.1", int(process.line().rpartition(":")[2])))
        sender, rss_mb = psutil.Process(process.pid), 0
        start_s = sum(sender.cpu_times()[:2])
        while sender.status() != psutil.STATUS_ZOMBIE:
            rss_mb = max(rss_mb, sender.memory_info().rss / MB)
            time.sleep(0.02)
        cpu_s = sum(sender.cpu_times()[:2]) - start_s
    if process.popen.wait():
        raise RuntimeError(process.log)
    print(f"{title:8} {packets:8} packets: {cpu_s / packets * 1e6:5.2f} µs of CPU each, {rss_mb:4.0f} MB")


def main():
    packet_hz = 4e6
    for packets in (500_000, 5_000_000):
        shape = ("--signals", HEADLINE.signals, "--rows", HEADLINE.rows, "--rate", packet_hz * HEADLINE.rows)
        measure("sim", packets, "sim", *shape, "--seconds", packets / packet_hz)
    for packets in (20_000, 200_000):
        with scratch() as directory:
            batches = [
                random_batch(HEADLINE.layout, _BATCH_PACKETS, first_packet=first, rows=HEADLINE.rows)
                for first in range(0, packets, _BATCH_PACKETS)
            ]
            measure(
                "replay", packets, "replay", write_recording(directory / "a.bin", batches), "--speed", 1e4
            )


if __name__ == "__main__":
    isolate()
    main()
