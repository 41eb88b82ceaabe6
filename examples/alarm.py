"""Report when a signal exceeds a limit, and when a gap hides its samples. Every sample is checked.

streamhub up --demo, then: python examples/alarm.py supply:Current 600
"""

import sys
from datetime import datetime

from streamhub import Hub

QUIET_NS = 1_000_000_000  # samples over the limit that are closer together than this raise one alarm

key, limit = sys.argv[1], float(sys.argv[2])


def say(t_ns, text):
    print(f"{datetime.fromtimestamp(t_ns / 1e9):%H:%M:%S.%f} {key} {text}", flush=True)


with Hub() as hub:
    last_ns = 0
    for block in hub.stream(key):
        for gap in block.gaps:
            say(gap.t0_ns, f"was not watched for {(gap.t1_ns - gap.t0_ns) / 1e9:g} s: {gap.cause.name}")
        values = block.values.max(axis=1) if block.values.ndim > 1 else block.values  # the highest channel
        (over,) = (values > limit).nonzero()
        if len(over):
            if block.t_ns[over[0]] > last_ns + QUIET_NS:
                say(block.t_ns[over[0]], f"ALARM: {values[over[0]]:g} {block.unit} is over {limit:g}")
            last_ns = block.t_ns[over[-1]]
