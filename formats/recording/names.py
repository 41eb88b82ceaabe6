"""The names of recordings: `<source>_<UTC time>.bin`, which sort in time order."""

import os
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ..filenames import escape_name, unescape_name

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_NAME = re.compile(r"(.+)_([0-9]{8}T[0-9]{6}\.[0-9]{6}Z)\.bin")


def recording_name(source: str, time_us: int) -> str:
    return f"{escape_name(source)}_{_EPOCH + time_us * _MICROSECOND:%Y%m%dT%H%M%S.%fZ}.bin"


def parse_recording_name(name: str) -> tuple[str, int] | None:
    """Return the source and the Unix time in microseconds, or None if it is not a recording's name."""
    if match := _NAME.fullmatch(name):
        with suppress(ValueError):
            return unescape_name(match[1]), (datetime.fromisoformat(match[2]) - _EPOCH) // _MICROSECOND
    return None


def recording_names(directory: Path) -> dict[str, list[str]]:
    """The names of each source's recordings, the oldest first. Raises `OSError` unless it is missing."""
    found: dict[str, list[str]] = {}
    with suppress(FileNotFoundError):
        for name in sorted(os.listdir(directory)):  # noqa: PTH208 - paths would take ten times as long
            if parsed := parse_recording_name(name):
                found.setdefault(parsed[0], []).append(name)
    return found


def recordings_by_source(directory: Path) -> dict[str, list[Path]]:
    """Like `recording_names`, with paths."""
    return {
        source: [directory / name for name in names] for source, names in recording_names(directory).items()
    }
