"""What the benchmarks share: real hubs under load from another process, and what they cost."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))  # for its harness
