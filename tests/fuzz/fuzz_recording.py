"""Any FileWriter file with any sidecar reads and resumes, or is a BadRecording.

uv run --group fuzz python tests/fuzz/fuzz_recording.py -max_total_time=60
"""

import contextlib
import struct
import sys
import tempfile
import zlib
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["streamhub"]):
    from streamhub.actors.recorder.recovery import cut_to_whole_rows, find_resume_point
    from streamhub.formats.recording.filewriter import BadRecording
    from streamhub.formats.recording.reader import read_recording
    from streamhub.formats.recording.sidecar import sidecar_path

STORED = Path(__file__).parents[1] / "data/stored/recording_v1.bin"
PREAMBLE_BYTES = 12


def damaged(content, provider):
    content = bytearray(content)
    for _ in range(provider.ConsumeIntInRange(0, 3)):
        at = provider.ConsumeIntInRange(0, len(content))
        content[at : at + provider.ConsumeIntInRange(0, 4)] = provider.ConsumeBytes(
            provider.ConsumeIntInRange(0, 4)
        )
    return content[: len(content) - provider.ConsumeIntInRange(0, len(content)) * provider.ConsumeBool()]


def damaged_sidecar(content, provider):
    """With right checksums, or the fuzzer would never get past them."""
    result, at = content[:PREAMBLE_BYTES], PREAMBLE_BYTES
    while at < len(content):
        (size,) = struct.unpack_from("<I", content, at)
        body = damaged(content[at + 8 : at + 8 + size], provider)
        result += struct.pack("<II", len(body), zlib.crc32(body)) + body
        at += 8 + size
    return damaged(result, provider)


def read(data):
    provider, path = atheris.FuzzedDataProvider(data), FOLDER / "a.bin"
    path.write_bytes(damaged(STORED.read_bytes(), provider))
    sidecar_path(path).write_bytes(damaged_sidecar(sidecar_path(STORED).read_bytes(), provider))
    with contextlib.suppress(BadRecording):
        recording = read_recording(path)
        assert all(0 <= gap.row <= len(recording) for gap in recording.gaps)
        assert sum(batch.rows for batch in recording.batches(64)) <= len(recording)
        for name in recording:
            assert recording[name].shape == recording.times_ns(name).shape
        assert len(recording.times_ns()) == len(recording)
    cut_to_whole_rows([path])
    find_resume_point([path], 1_800_000_000_000_000_000)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        FOLDER = Path(directory)
        atheris.Setup(sys.argv, read)
        atheris.Fuzz()
