"""`streamhub check`: what a file would make the hub do."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from ..bus.protocols.base import Configured
from ..bus.sockets import Bus
from ..formats.cfg.application import is_application
from ..formats.cfg.row_formats import ClockOptions
from ..formats.cfg.tree import CfgError, Leaf, printable
from ..formats.cfg.values import read_tree
from ..formats.sources_file import decode_sources
from .check_budgets import describe_disk, describe_memory
from .configuration import configure
from .configuration_sources import marte_sources
from .options import refuse_clock_options, refusing_bad_configuration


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
            settings, sources = configure(None, {}, marte_sources(root, clock))
        else:
            refuse_clock_options(clock)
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
        typer.echo("\n  ".join([f"\n{title}", *map(printable, lines)]))


def _describe(configured: Configured) -> list[str]:
    source = configured.source
    name = f"{source.id} ({source.label})" if source.label else source.id
    address, *details = source.describe(configured.cycle_hz)
    return [f"{name}: {source.protocol}, {address}", *(f"  {line}" for line in details)]


def _describe_saved(path: Path) -> Iterator[str]:
    try:
        saved = decode_sources(path.read_bytes())
    except FileNotFoundError:
        return
    except (OSError, ValueError) as error:
        raise CfgError(f"{path}: SourcesFile cannot be read: {error}") from None
    for source in saved:
        yield f"{source.id or 'unnamed'}: UDPS, connects to {source.addr}:{source.port}, from {path}"
