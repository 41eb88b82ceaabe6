"""`streamhub reset-time`: lets a source whose time is in the future start from the host's clock again."""

import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from ..actors.receiver.last_published_times import CLOCKS_DIRECTORY, forget_future_times
from ..actors.registry.actor import LOCK_FILE
from ..bus.errors import Refused
from ..bus.settings import Settings
from ..formats.lockfile import LockFile
from ..signals.timeaxis import SECOND_NS
from .options import with_settings

_SOURCES = typer.Argument(metavar="[SOURCE]...", help="Default: every source that is in the future.")


@with_settings
def reset_time(settings: Settings, sources: Annotated[list[str] | None, _SOURCES] = None) -> None:
    """Let sources whose time is in the future start from the host's clock again. Stop the hub first."""
    directory = Path(settings.data_dir, CLOCKS_DIRECTORY)
    if not directory.is_dir():
        raise Refused(f"there is no {directory}; give the hub's --data-dir or --config")
    try:
        with closing(LockFile(directory.with_name(LOCK_FILE))):
            ahead_ns = forget_future_times(directory, sources or (), time.time_ns())
    except BlockingIOError:
        raise Refused(f"a hub is using {settings.data_dir}; stop it first") from None
    except OSError as error:
        raise Refused(f"cannot write in {directory}: {error.strerror}") from error
    for source, ns in ahead_ns.items():
        typer.echo(f"{source} was {ns / SECOND_NS:.0f} s ahead, and will start from the host's clock.")
    if not ahead_ns:
        typer.echo("No such source is in the future." if sources else "No source is in the future.")
