"""Traffic for the tests of the sockets' queues."""

import contextlib
import socket
import subprocess
import sys

from streamhub.signals.layout import Layout, Signal

WIDE = Layout((Signal("a", "int32"), Signal("rest", "uint8", (1340,))))  # about an Ethernet frame
_IP_MTU_DISCOVER, _PMTUDISC_DO = 10, 2

_COUNT = """
import itertools, socket, sys, time
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton("127.0.0.1"))
print(flush=True)
for number in itertools.count():
    udp.sendto(number.to_bytes(4, "little"), (sys.argv[1], int(sys.argv[2])))
    if number % 20 == 0:
        time.sleep(0.001)
"""


@contextlib.contextmanager
def counting_sender(host, port):
    """Another process sends 0, 1, 2, … as int32 over loopback, also while the receiver reads."""
    with subprocess.Popen(
        [sys.executable, "-Sc", _COUNT, host, str(port)], stdout=subprocess.PIPE
    ) as process:
        try:
            process.stdout.readline()
            yield
        finally:
            process.kill()


def send_evenly(outlet, *, joined=False):
    """Connect a sender. Its IP identification then counts only its own datagrams, so results repeat."""
    outlet.segments = joined
    outlet.socket.connect(outlet.targets[0])


def send_unidentified(outlet):
    """Make a sender's IP identification always 0, as it is for an unconnected socket that never fragments."""
    outlet.segments = False
    outlet.socket.setsockopt(socket.IPPROTO_IP, _IP_MTU_DISCOVER, _PMTUDISC_DO)


def send_joined(outlet):
    send_evenly(outlet, joined=True)
