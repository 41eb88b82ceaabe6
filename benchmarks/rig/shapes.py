"""The loads that the sections send, by name."""

from msgspec.structs import replace

from streamhub.sim.workload import Workload

from .load import HEADLINE, Load

# Each in a datagram of about the headline's size.
VARIANTS = {
    "int16": Load(replace(HEADLINE, types=("int16",), rows=84)),
    "quantised": Load(replace(HEADLINE, quant="int16", rows=84)),
    "varying-count": Load(replace(HEADLINE, min_rows=21)),
    "full-array": Load(Workload(signals=8, elements=34, time_mode="FULL_ARRAY")),
    "udpsender": Load(Workload(signals=8, elements=42, bare=True)),
    "multicast": Load(HEADLINE, multicast=True),
    "lossy": Load(replace(HEADLINE, loss=0.01, reorder=0.01)),
}
# Each at its own rate, with the cores that the hub may take for it.
SCALARS = {
    "2000-scalars": (Load(Workload(signals=2000)), 0.5),
    "32x8-scalars": (Load(Workload(signals=8), 32), 0.5),
    "32x50-scalars": (Load(Workload(signals=50), 32), 1.0),
    "256-sources": (Load(Workload(signals=8, rate_hz=10), 256), 1.0),
}
SHAPES = {
    "headline": Load(HEADLINE),
    "single": Load(HEADLINE, joined=False),
    "single-udpsender": Load(VARIANTS["udpsender"].workload, joined=False),
    "single-multicast": Load(HEADLINE, multicast=True, joined=False),
    "large": Load(replace(HEADLINE, rows=8192, fragment_bytes=60_000)),
    **VARIANTS,
    **{name: load for name, (load, _) in SCALARS.items()},
}
