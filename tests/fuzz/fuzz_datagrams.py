"""Any traffic leaves the receiver's batches sound, and lets good data through afterwards.

uv run --group fuzz python tests/fuzz/fuzz_datagrams.py -max_total_time=60
"""

import sys
from pathlib import Path

import atheris

sys.path.append(str(Path(__file__).parents[1]))

with atheris.instrument_imports(include=["streamhub"]):
    from traffic import play_rows, play_udps
    from wire import MS, Wire


def play(content):
    play_udps(content)
    play_rows(content)
    Wire().arrive(content.split(b"\xff\xff\xff")).flush(30 * MS)


if __name__ == "__main__":
    atheris.Setup(sys.argv, play)
    atheris.Fuzz()
