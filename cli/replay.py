"""`streamhub replay`."""

import contextlib
import math
import threading
import time
from pathlib import Path
from typing import Annotated

import typer

from ..bus.errors import Refused
from ..formats.recording.filewriter import BadRecording
from ..formats.recording.reader import read_recordings
from ..sim.player import play
from ..sim.replay import DEFAULT_RATE_HZ, replay_chunks, split_segments
from ..sim.server import UdpsServer
from .serving import DEFAULT_PORT, ListenOption, MulticastOption, PortOption, parse_address, serving


def replay(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE.bin…", help="FileWriter files, or a directory.")
    ],
    speed: Annotated[float, typer.Option(metavar="X", help="Times the recorded pace.")] = 1,
    loop: Annotated[bool, typer.Option("--loop", help="Start again at the end.")] = False,
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="Rows a second, in place of the recorded times.")
    ] = None,
    listen: ListenOption = "127.0.0.1",
    port: PortOption = DEFAULT_PORT,
    multicast: MulticastOption = None,
) -> None:
    """Serve recordings as a UDPS source. It starts when the first hub connects."""
    for option, value in (("--speed", speed), ("--rate", rate)):
        if value is not None and not 0 < value < math.inf:
            raise Refused(f"{option} must be above 0, not {value:g}")
    group = parse_address("--multicast", multicast)
    try:
        segments = split_segments(read_recordings(files), speed, rate)
        if rate is None and (undated := next((s for s in segments if s.undated), None)):
            path = undated.recording.files[0].path
            notice = f"{path} has no times: sending {DEFAULT_RATE_HZ:g} rows a second (see --rate)"
            typer.echo(notice, err=True)
        with (
            serving(listen, port) as stop,
            UdpsServer(segments[0].layout, host=listen, port=port, multicast=group) as server,
        ):
            typer.echo(f"{listen}:{server.port}")
            _wait_for_hub(server, stop)
            play([(server.outlet, replay_chunks(segments, server, loop=loop))], stop)
    except BadRecording as error:
        raise Refused(str(error)) from None
    except OSError as error:
        raise Refused(f"cannot read {error.filename}: {error.strerror}") from None


def _wait_for_hub(server: UdpsServer, stop: threading.Event) -> None:
    while not server.hubs and not stop.is_set():
        with contextlib.suppress(TimeoutError):
            server.wait_for_hub(0.2)
    time.sleep(0.2)  # a multicast hub may still be joining the group
