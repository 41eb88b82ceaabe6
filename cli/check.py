"""`streamhub check`: what a file would make the hub do."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from ..bus.sockets import Bus
from ..bus.sources import RowSource, UdpsSource
from ..formats.cfg.application import is_application
from ..formats.cfg.row_formats import describe_clock
from ..formats.cfg.tree import CfgError, Leaf
from ..formats.sources_file import decode_sources
from .check_budgets import describe_disk, describe_memory, readable_bytes
from .configuration import configure
from .configuration_sources import ClockOptions, Configured, application_sources, read_tree
from .options import refusing_bad_configuration


def check(
    file: Annotated[Path, typer.Argument(metavar="FILE.cfg", help="A hub's file or a MARTe2 application.")],
    time_signal: Annotated[str | None, typer.Option(metavar="NAME", help="As with --marte.")] = None,
    counter_signal: Annotated[str | None, typer.Option(metavar="NAME", help="As with --marte.")] = None,
    time_unit: Annotated[str | None, typer.Option(metavar="UNIT", help="As with --marte.")] = None,
) -> None:
    """Say what a file would do (sources, clocks, memory, disk), or what is wrong with it."""
    given = {"--time-signal": time_signal, "--counter-signal": counter_signal, "--time-unit": time_unit}
    clock = ClockOptions(*(None if v is None else Leaf(name=flag, value=v) for flag, v in given.items()))
    with refusing_bad_configuration():
        root = read_tree(file)
        if is_application(root):
            heading = f"{file} is a MARTe2 application: streamhub up --marte {file}"
            settings, sources = configure(None, {}, application_sources(root, clock))
        else:
            clock.refuse_without_application()
            heading = f"{file} is a hub's file: streamhub up --config {file}"
            settings, sources = configure(root, {}, [])
        saved = list(_describe_saved(Path(settings.sources_file))) if settings.sources_file else []
    gateway = settings.gateway
    sections = {
        "Sources": [*(line for source in sources for line in _describe(source)), *saved] or ["none"],
        "Network": [
            f"gateway  {'https' if gateway.tls_cert else 'http'}://{gateway.listen}:{gateway.port}/",
            f"bus      {settings.bus}" + (f", with the keys in {settings.keys}" if settings.keys else ""),
        ],
        "Memory": list(describe_memory(settings, sources)),
        "Disk": list(describe_disk(settings, sources)),
    }
    Bus(settings.bus, settings.keys)  # refuses a bus off loopback that has no keys
    typer.echo(heading)
    for title, lines in sections.items():
        typer.echo("\n  ".join([f"\n{title}", *map(_printable, lines)]))


def _printable(line: str) -> str:
    return line if line.isprintable() else repr(line)[1:-1]


def _describe(configured: Configured) -> Iterator[str]:
    source = configured.source
    name = f"{source.id} ({source.label})" if source.label else source.id
    via = f", on {source.interface}" if source.interface else ""
    if isinstance(source, UdpsSource):
        group = f", DATA from {source.multicast_group}:{source.data_port}" if source.multicast_group else ""
        yield f"{name}: UDPS, connects to {source.addr}:{source.port}{group}{via}"
        yield "  its signals and clocks come with its CONFIG"
    else:
        yield f"{name}: UDPSender, listens on {source.addr}:{source.port}{via}"
        yield from (f"  {line}" for line in _describe_row(source, configured.cycle_hz))


def _describe_row(source: RowSource, cycle_hz: float | None) -> Iterator[str]:
    row = source.row
    size = f"datagrams of {row.size} bytes"
    if row.datagrams_per_row > 1:
        size += f", of which the last of each {row.datagrams_per_row} is the row"
    if cycle_hz:
        size += (
            f"; {cycle_hz:g} cycles a second, {readable_bytes(cycle_hz * row.size * row.datagrams_per_row)}/s"
        )
    yield size
    yield describe_clock(row)
    yield f"{'offset':>6}  {'type':<14}  signal"
    for offset, signal in zip(row.offsets, row.layout.signals, strict=True):
        type_ = signal.type + "".join(f"[{size}]" for size in signal.shape)
        unit = f" ({signal.unit})" if signal.unit else ""
        pace = f", at {signal.sampling_rate:.10g} S/s" if signal.sampling_rate else ", spread over one cycle"
        yield f"{offset:>6}  {type_:<14}  {signal.name}{unit}{pace if signal.shape else ''}"


def _describe_saved(path: Path) -> Iterator[str]:
    try:
        saved = decode_sources(path.read_bytes())
    except FileNotFoundError:
        return
    except (OSError, ValueError) as error:
        raise CfgError(f"{path}: SourcesFile cannot be read: {error}") from None
    for source in saved:
        yield f"{source.id or 'unnamed'}: UDPS, connects to {source.addr}:{source.port}, from {path}"
