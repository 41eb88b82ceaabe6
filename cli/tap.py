"""`streamhub tap`."""

import csv
import functools
import io
import signal
import sys
from itertools import cycle
from typing import Annotated

import typer

from ..bus.settings import DEFAULT_BUS
from ..client.blocks import SignalBlock
from ..client.hub import Hub
from ..formats.export.spreadsheet import as_text, seconds_text, values_text
from .options import BusOption, KeysOption

Keys = Annotated[list[str], typer.Argument(metavar="KEY...", help="Signals, each as source:signal, or all.")]
Count = Annotated[int | None, typer.Option(min=0, help="Stop after this many rows.")]


def tap(signals: Keys, count: Count = None, bus: BusOption = DEFAULT_BUS, keys: KeysOption = "") -> None:
    """Print live samples as CSV: key, Unix seconds, value. Gaps are reported on standard error."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `tap | head` ends quietly
    with Hub(bus, keys=keys) as hub, hub.stream("all" if signals == ["all"] else signals) as blocks:
        print("key,t,v", flush=True)
        while count != 0:
            block = next(blocks)
            _report_gaps(block)
            names = [block.key]
            if block.values.ndim > 1:  # an array of channels gives a row for each
                names = [f"{block.key}[{i}]" for i in range(block.values.shape[1])]
            values, t_ns = block.values.ravel()[:count], block.t_ns.repeat(len(names))[:count]
            rows = zip(cycle(map(_cell, names)), seconds_text(t_ns), values_text(values))
            if len(values):
                print("\n".join(map(",".join, rows)), flush=True)
            count = count and count - len(values)


@functools.cache
def _cell(key: str) -> str:
    """A key as a CSV cell. Times and values never need quoting."""
    line = io.StringIO()
    csv.writer(line).writerow([as_text(key)])
    return line.getvalue().removesuffix("\r\n")


def _report_gaps(block: SignalBlock) -> None:
    for gap in block.gaps:
        size = "" if gap.rows is None else f" of {gap.rows} rows"
        cause = gap.cause.name.lower().replace("_", " ")
        print(f"{block.key}: a gap{size} after {gap.t0_ns / 1e9:.6f} ({cause})", file=sys.stderr)
