"""`streamhub up`."""

from typing import Annotated

import typer
from msgspec.structs import replace

from ..bus.errors import Refused
from ..bus.messages.members import ROLES
from ..bus.settings import Settings
from .child import DemoJob, child_service
from .launch import launch
from .options import with_settings
from .services import demo_service, demo_sources

DemoOption = Annotated[bool, typer.Option("--demo", envvar="STREAMHUB_DEMO", help="Add a simulated plant.")]
SingleProcessOption = Annotated[
    bool,
    typer.Option("--single-process", envvar="STREAMHUB_SINGLE_PROCESS", help="Run every actor as a thread."),
]


@with_settings
def up(settings: Settings, demo: DemoOption = False, single_process: SingleProcessOption = False) -> None:
    """Start the whole hub, and print the scope's address once it is ready."""
    extra = []
    if demo:
        sources = demo_sources()
        if taken := {source.id for source in sources} & {source.id for source in settings.sources}:
            raise Refused(f"--demo adds a source {min(taken)!r}, and the configuration has one of that name")
        settings = replace(settings, sources=settings.sources + sources)
        ports = [source.port for source in sources]
        extra.append(demo_service(ports) if single_process else child_service(DemoJob(ports)))
    launch(settings, ("broker", *ROLES), children=() if single_process else ("receiver",), extra=extra)
