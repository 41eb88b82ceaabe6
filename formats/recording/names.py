"""The names of recordings: `<source>_<UTC time>.bin`, which sort in time order."""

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


def recordings_by_source(directory: Path) -> dict[str, list[Path]]:
    """Each source's recordings, the oldest first."""
    found: dict[str, list[Path]] = {}
    for path in sorted(directory.glob("*.bin")):
        if parsed := parse_recording_name(path.name):
            found.setdefault(parsed[0], []).append(path)
    return found
