"""Publish the RMS of the demo's supply current. It then plots, triggers and records as `rms:Current`.

streamhub up --demo, then: python examples/derived_rms.py
"""

import numpy as np

from streamhub import Hub

WINDOW = 10_000  # samples

with Hub() as hub, hub.publish("rms", {"Current": "A"}, label="Supply RMS") as rms:
    values, t_ns, gap = np.zeros(0), np.zeros(0, np.int64), False
    for block in hub.stream("supply:Current"):
        start = 0
        if block.gaps:  # no window spans a gap, and the derived signal shows it too
            values, t_ns, gap, start = values[:0], t_ns[:0], True, block.gaps[-1].row
        values, t_ns = np.append(values, block.values[start:]), np.append(t_ns, block.t_ns[start:])
        if whole := len(values) // WINDOW * WINDOW:
            squares = values[:whole].reshape(-1, WINDOW) ** 2
            rms.send(t_ns[WINDOW - 1 : whole : WINDOW], {"Current": np.sqrt(squares.mean(axis=1))}, gap=gap)
            values, t_ns, gap = values[whole:], t_ns[whole:], False
