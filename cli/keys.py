"""`streamhub keys`: makes the key directory that bus/security.py reads."""

import re
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from ..bus.errors import Refused
from ..bus.security import ADMITTED, BROKER, CLIENT
from ..formats.atomic import replace_file

_DEFAULT_DIRECTORY = Path("streamhub-keys")


def keys(
    directory: Annotated[Path, typer.Argument(envvar="STREAMHUB_KEYS", metavar="[DIR]")] = _DEFAULT_DIRECTORY,
    add: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Admit another host or person, and write DIR/hosts/NAME for them."),
    ] = None,
) -> None:
    """Make the CURVE keys that a bus off loopback needs. Existing keys are kept."""
    for name in add or ():
        if not re.fullmatch(r"\w[\w.@-]{0,63}", name) or name.lower() == CLIENT:
            rule = f"use letters, digits and . @ - _, and not {CLIENT!r}"
            raise Refused(f"--add: {name!r} cannot name a key; {rule}")
    try:
        if _is_issued(directory):
            if add:
                raise Refused(f"{directory} has no {BROKER}.key_secret; add keys on the broker's host")
            typer.echo(f"{directory} holds keys that the broker's host issued.")
            return
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        made = _make_pair(directory / f"{BROKER}.key", directory / f"{BROKER}.key_secret")
        made |= _make_pair(directory / ADMITTED / f"{CLIENT}.key", directory / f"{CLIENT}.key_secret")
        typer.echo(f"{'Made' if made else 'Kept'} the broker's host's keys. Here, pass --keys {directory}")
        for name in add or ():
            _issue(directory, name)
    except OSError as error:
        raise Refused(f"cannot write the keys in {directory}: {error.strerror}") from error


def _is_issued(directory: Path) -> bool:
    held = {path.name for path in directory.glob("*.key*")}
    return {f"{BROKER}.key", f"{CLIENT}.key_secret"} <= held and f"{BROKER}.key_secret" not in held


def _issue(directory: Path, name: str) -> None:
    admitted, issued = directory / ADMITTED / f"{name}.key", directory / "hosts" / name
    if admitted.exists():
        raise Refused(f"{name} is already admitted; to replace that key, delete {admitted} first")
    secret = issued / f"{CLIENT}.key_secret"
    secret.unlink(missing_ok=True)  # a key that was revoked must not be admitted again
    replace_file(issued / f"{BROKER}.key", (directory / f"{BROKER}.key").read_bytes())
    _make_pair(admitted, secret)
    typer.echo(f"Admitted {name}. Move {issued} to that host, and pass it there as --keys")


def _make_pair(public: Path, secret: Path) -> bool:
    """Make a key pair unless it exists, and return whether it did."""
    from zmq.auth.certs import create_certificates

    if secret.exists():
        return False
    with tempfile.TemporaryDirectory() as private:  # pyzmq writes secrets readable by all
        new_public, new_secret = map(Path, create_certificates(private, public.stem))
        replace_file(public, new_public.read_bytes())
        replace_file(secret, new_secret.read_bytes(), mode=0o600)  # last, so an interrupted run is redone
    return True
