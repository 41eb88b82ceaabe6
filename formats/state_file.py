"""A small file of state that is kept twice, so that damage to one copy loses nothing."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from .atomic import replace_file

State = TypeVar("State")

_DAMAGE = (msgspec.DecodeError, UnicodeDecodeError)

log = logging.getLogger(__name__)


def write_state(path: Path, content: bytes) -> None:
    """Replace `path`, and then its copy `path.bak`. Raises `OSError`."""
    replace_file(path, content)
    replace_file(_backup(path), content)


def read_state(path: Path, decode: Callable[[bytes], State]) -> State | None:
    """Return the decoded file or, if `decode` finds it damaged, its copy. Damage is logged.

    Returns None if the file is missing, or if neither can be decoded. Raises `OSError` if it cannot be read.
    """
    try:
        content = path.read_bytes()
        try:
            return decode(content)
        except _DAMAGE as error:
            return _recover(path, content, decode, error)
    except FileNotFoundError:
        return None


def _recover(path: Path, content: bytes, decode: Callable[[bytes], State], error: Exception) -> State | None:
    with suppress(OSError):  # the next save replaces the file, and somebody may want to repair it
        path.with_name(f"{path.name}.damaged").write_bytes(content)
    try:
        state = decode(_backup(path).read_bytes())
    except (OSError, *_DAMAGE):
        log.error("%s is damaged (%s) and has no good copy, so the hub goes on without it", path, error)
        return None
    log.warning("%s is damaged (%s), so its last good copy is used", path, error)
    return state


def _backup(path: Path) -> Path:
    return path.with_name(f"{path.name}.bak")
