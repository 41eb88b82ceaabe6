"""Adding and removing sources, and sizing their rings."""

from ..bus.errors import Refused
from ..bus.messages.sources import AddSource, RemoveSource, SaveSources, SetMaxPoints
from ..bus.sources import UdpsSource
from .connection import Connection


async def add_source(
    client: Connection,
    addr: str,
    port: int,
    label: str = "",
    multicast_group: str | None = None,
    data_port: int | None = None,
) -> str:
    """Add a UDPS source and return its id. Raises `Refused` if it is invalid."""
    try:
        source = UdpsSource(
            id="new",
            addr=addr.strip(),
            port=port,
            label=label or f"{addr}:{port}",
            multicast_group=multicast_group or None,
            data_port=data_port or None,
        )
    except ValueError as error:
        raise Refused(str(error)) from error
    plan = await client.change(AddSource(source, numbered=True))
    return plan.sources[-1].id


async def remove_source(client: Connection, source: str) -> None:
    """Remove a source by its id. Raises `Refused` if there is none."""
    await client.change(RemoveSource(source))


async def save_sources(client: Connection) -> str:
    """Write the sources to `SourcesFile`, and return its path on the registry's host."""
    return (await client.ask("registry", SaveSources())).path


async def set_max_points(client: Connection, points: int) -> None:
    """Set the plan's `max_points`. Raises `Refused` if that many would exceed the memory budget."""
    layouts = [info.layout for info in client.directory.sources.values() if info.layout]
    row_bytes = sum(
        group.dtype.itemsize * len(group.members) for layout in layouts for group in layout.groups
    )
    await client.change(SetMaxPoints(points, row_bytes))
