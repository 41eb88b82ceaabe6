"""Adding and removing sources, describing their signals, and sizing their rings."""

import contextlib

import msgspec

from ..bus.actor import REQUEST_TIMEOUT_S
from ..bus.errors import Refused
from ..bus.messages.sources import AddSource, DescribeSignal, RemoveSource, SaveSources, SetMaxPoints
from ..bus.sources import UdpsSource
from ..signals.descriptions import Description, kind_problem
from ..signals.layout import split_key
from . import catalog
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


async def describe(client: Connection, key: str, kind: str | None = None, unit: str | None = None) -> None:
    """Set an array's kind or a signal's unit, for the samples from now on. Raises `Refused`."""
    source, name = split_key(key)
    catalog.resolve(client, [key])
    if (layout := client.directory.layout(source)) is None or (place := layout.locate(name)) is None:
        raise Refused(
            f"the signals of {source} are not known until it connects; describe them in the hub's file"
        )
    if place.element is not None:
        raise Refused(f"{key} is one element of an array; describe {source}:{place.signal.name}")
    try:
        fields = {"name": name, "kind": kind.lower() if isinstance(kind, str) else kind, "unit": unit}
        description = msgspec.convert(fields, Description)
    except msgspec.ValidationError:
        raise Refused(
            f"a kind is 'channels' or 'waveform' and a unit is text, not {kind!r} and {unit!r}"
        ) from None
    if problem := kind_problem(place.signal, description.kind):
        raise Refused(problem)
    await client.change(DescribeSignal(source, description))

    def is_applied() -> bool:
        info = client.directory.sources.get(source)
        return not (info and info.layout) or client.directory.has_layout(source, info.layout, client.plan)

    with contextlib.suppress(TimeoutError):  # a receiver that is down applies it when it runs again
        await client.until(is_applied, REQUEST_TIMEOUT_S)


async def save_sources(client: Connection) -> str:
    """Write the sources to `SourcesFile`, and return its path on the registry's host."""
    return (await client.ask("registry", SaveSources())).path


async def set_max_points(client: Connection, points: int) -> None:
    """Set the plan's `max_points`. Raises `Refused` if that many would exceed the memory budget."""
    layouts = [info.layout for info in client.directory.sources.values() if info.layout]
    row_bytes = sum(
        signal.wire_dtype.itemsize * len(signal.listed_names) for each in layouts for signal in each.signals
    )
    await client.change(SetMaxPoints(points, row_bytes))
