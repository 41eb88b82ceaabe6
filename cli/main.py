"""The `streamhub` command."""

import importlib
import sys
from typing import Annotated

import typer

from ..bus.errors import HubError, Refused
from .process import log_to_stderr

COMMANDS = ("up", "run", "check", "status", "tap", "sim", "replay", "export", "keys", "reset-time")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version  # slow to import

        print(version("streamhub"))
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")


def _common_options(_version: Annotated[bool, _VERSION] = False) -> None:
    """A shared oscilloscope, trigger, history and recorder for MARTe2 signal streams."""


def main() -> None:
    log_to_stderr()
    # A command loads only its own module, so that it starts quickly.
    asked = tuple(name for name in sys.argv[1:2] if name in COMMANDS)
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_common_options)
    for name in asked or COMMANDS:
        module = name.replace("-", "_")
        app.command(name)(getattr(importlib.import_module(f".{module}", __package__), module))
    try:
        app(prog_name="streamhub")
    except HubError as error:
        print(f"streamhub: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, Refused) else 1)
