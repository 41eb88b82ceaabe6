"""What `sim` and `replay`, the commands that act as a source, have in common."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from ..bus.errors import Refused
from ..formats.cfg import values
from ..formats.cfg.tree import Leaf
from .options import refusing_bad_configuration

DEFAULT_PORT = 44500

ListenOption = Annotated[str, typer.Option(metavar="ADDR", help="The address that hubs connect to.")]
PortOption = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="Its port; 0 takes a free one.")]
MulticastOption = Annotated[
    str | None, typer.Option(metavar="GROUP:PORT", help="Send DATA there, and take hubs over TCP.")
]


def parse_address(option: str, text: str | None) -> tuple[str, int] | None:
    with refusing_bad_configuration():
        return None if text is None else values.host_and_port(Leaf(name=option, value=text), text)


@contextmanager
def serving(listen: str, port: int) -> Iterator[threading.Event]:
    """Yield an event that Ctrl-C or SIGTERM sets. A socket error in the block becomes `Refused`."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    try:
        yield stop
    except OSError as error:
        if error.filename:
            raise
        raise Refused(f"cannot serve on {listen}:{port}: {error.strerror or error}") from None
