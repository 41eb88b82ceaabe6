"""`streamhub run`."""

from typing import Annotated

import typer

from ..bus.errors import Refused
from ..bus.messages.members import ROLES, SPLIT_ROLES
from ..bus.settings import Settings
from ..bus.sources import check_source_id
from ..formats.suggestions import did_you_mean
from .launch import launch
from .options import with_settings

NAMES = ("broker", *ROLES)

Actors = Annotated[list[str], typer.Argument(metavar="ACTOR...", help=f"Any of: {', '.join(NAMES)}.")]
OnlyOption = Annotated[
    str,
    typer.Option(envvar="STREAMHUB_ONLY", metavar="a,b", help="Take only these sources' share of the work."),
]


@with_settings
def run(settings: Settings, actors: Actors, only: OnlyOption = "") -> None:
    """Run some of the hub's actors on a shared bus. They may start in any order."""
    for name in actors:
        if name not in NAMES:
            hint = did_you_mean(name, NAMES) or f"; there are {', '.join(NAMES)}"
            raise Refused(f"there is no actor {name!r}{hint}")
    sources = parse_only(only)
    if sources and not set(actors) & set(SPLIT_ROLES):
        raise Refused(f"--only splits {', '.join(SPLIT_ROLES)}, and none of them is to run here")
    launch(settings, tuple(dict.fromkeys(actors)), only=sources)


def parse_only(only: str) -> tuple[str, ...]:
    sources = tuple(dict.fromkeys(filter(None, map(str.strip, only.split(",")))))
    try:
        for source in sources:
            check_source_id(source)
    except ValueError as error:
        raise Refused(f"--only: {error}") from error
    return sources
