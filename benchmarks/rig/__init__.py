"""What the benchmarks share: real hubs under load from another process, and what they cost."""

import sys
from pathlib import Path

# For its numpy settings, so that senders and peers too are spared spinning threads and huge-page faults.
import streamhub.cli  # noqa: F401

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))  # for its harness
