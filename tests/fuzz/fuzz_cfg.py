"""Any bytes are a hub's settings, an application's rows or a CfgError.

uv run --group fuzz python tests/fuzz/fuzz_cfg.py -max_total_time=60 "$(mktemp -d)" tests/data/{cfg,udpsender}
"""

import contextlib
import logging
import sys

import atheris
import msgspec

with atheris.instrument_imports(include=["streamhub"]):
    from streamhub.cli.configuration import configure
    from streamhub.formats.cfg.application import find_senders
    from streamhub.formats.cfg.parser import parse_cfg
    from streamhub.formats.cfg.tree import CfgError


def check_row(row):
    ends = [at + s.elements * s.dtype.itemsize for at, s in zip(row.offsets, row.layout.signals, strict=True)]
    assert all(end <= start for end, start in zip(ends, (*row.offsets[1:], row.size), strict=True))
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(row), type=type(row)) == row


def read(data):
    with contextlib.suppress(CfgError):
        root = parse_cfg(data, "fuzz.cfg")
        for sender in find_senders(root):
            check_row(sender.row)
            assert all(sender.warnings()) and sender.port and (sender.cycle_hz or 1) > 0
        # With an application, a source would open a file and look up the name that it finds there.
        if "Application" not in repr(root):
            settings = configure(root, {}, []).settings
            assert msgspec.msgpack.decode(msgspec.msgpack.encode(settings), type=type(settings)) == settings


if __name__ == "__main__":
    logging.disable()
    atheris.Setup(sys.argv, read)
    atheris.Fuzz()
