"""`streamhub status`."""

import itertools
import time
from typing import Annotated

import msgspec
import typer
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from ..bus.errors import Unavailable
from ..bus.loop import member_here
from ..bus.messages.members import SPLIT_ROLES
from ..bus.settings import DEFAULT_BUS, MB
from ..client.hub import Hub
from ..client.status import HubStatus, SourceStatus
from .options import BusOption, KeysOption
from .run import OnlyOption, parse_only

WATCH_S = 1.0

Watch = Annotated[bool, typer.Option("--watch", help="Show it again each second, until Ctrl-C.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one line of JSON.")]
Check = Annotated[str, typer.Option(metavar="ACTOR", help="Print nothing, and exit 0 if that actor is up.")]


def status(
    watch: Watch = False,
    as_json: AsJson = False,
    check: Check = "",
    only: OnlyOption = "",
    bus: BusOption = DEFAULT_BUS,
    keys: KeysOption = "",
) -> None:
    """Show the actors, and each source's rate and losses."""
    console = Console()
    console.width = console.width if console.is_terminal else 200
    with Hub(bus, keys=keys) as hub:
        if check:
            _check(hub.status(), check, parse_only(only) if check in SPLIT_ROLES else ())
        elif watch and console.is_terminal and not as_json:
            with Live(auto_refresh=False) as live:
                while True:
                    live.update(_report(hub.status()), refresh=True)
                    time.sleep(WATCH_S)
        else:
            for _ in itertools.count() if watch else [0]:
                if as_json:
                    print(msgspec.json.encode(hub.status()).decode(), flush=True)
                else:
                    console.print(_report(hub.status()))
                time.sleep(WATCH_S * watch)


def _check(status: HubStatus, role: str, only: tuple[str, ...]) -> None:
    name = member_here(role, only).name
    if role != "broker" and not any(member.name == name and member.up for member in status.actors):
        raise Unavailable(f"the {name} is not up")


def _report(status: HubStatus) -> Group:
    actors = [
        [member.name, "up" if member.up else "DOWN", member.host, member.pid, ",".join(member.only)]
        for member in status.actors
    ]
    recorder = status.recorder
    dropped = sum(source.dropped_rows for source in recorder.sources.values())
    notes = [
        f"trigger: {status.trigger.phase} {status.trigger.setup.signal}",
        f"recorder: recording, {dropped} rows dropped" if recorder.recording else "recorder: off",
        *(f"{name} is down" for name in status.down),
        *(f"{source.id}: {source.problem}" for source in status.sources if source.problem),
        *filter(None, [status.trigger.problem, recorder.problem, status.history_problem]),
        *(f"history: {note}" for note in (status.history_room_taken, status.history_damage) if note),
    ]
    columns = "source state signals packets/s MB/s lost bad overflowed retained"
    return Group(
        _table("actor state host pid only", actors),
        "",
        _table(columns, [_source_row(source) for source in status.sources]),
        "",
        *map(Text, notes),
    )


def _source_row(source: SourceStatus) -> list[object]:
    row: list[object] = [source.id, source.state, len(source.signals)]
    if stats := source.stats:
        counts, rates = stats.counts, stats.rates
        row += [f"{rates.packets:.0f}", f"{rates.bytes / MB:.2f}"] if rates else [None, None]
        lost = counts.missing_cycles if counts.lost_packets is None else counts.lost_packets
        row += [lost, counts.bad_packets, counts.kernel_drops, f"{stats.retained_s:.1f} s"]
    return row


def _table(columns: str, rows: list[list[object]]) -> Table:
    table = Table(*columns.split(), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text("-" if cell is None else str(cell)) for cell in row))  # Text is never markup
    return table
