"""What a history actor remembers from one run to the next, besides the samples. No sample depends on it."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from ...bus.messages.samples import Position
from ...formats.atomic import replace_file, replacing
from ...formats.filenames import escape_name

Value = TypeVar("Value")

log = logging.getLogger(__name__)


class SavedState:
    """A file that is missing or damaged reads as empty. Saving raises `OSError`."""

    def __init__(self, root: Path, actor: str) -> None:
        self.positions_path = root / f".{escape_name(actor)}.positions"
        self._total_path = root / f".{escape_name(actor)}.total"

    def read_total_bytes(self) -> float | None:
        """Return the default total that an earlier run worked out."""
        return _read(self._total_path, float)

    def save_total_bytes(self, total_bytes: float) -> None:
        replace_file(self._total_path, msgspec.json.encode(total_bytes))

    def read_positions(self) -> dict[str, Position]:
        """Return how far each source's stream had been written."""
        return _read(self.positions_path, dict[str, Position]) or {}

    def save_positions(self, positions: Mapping[str, Position]) -> None:
        """This is done at every flush, so syncing is left to the caller."""
        with replacing(self.positions_path) as draft:
            draft.write_bytes(msgspec.json.encode(positions))


def _read(path: Path, kind: type[Value]) -> Value | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        log.warning("%s cannot be read, so it is made again: %s", path, error)
        return None
