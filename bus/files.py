"""An actor's side of a download."""

import os
from pathlib import Path

import numpy as np

from .errors import Refused
from .messages.files import CHUNK_BYTES, FileChunk, ReadFile


def read_chunk(directory: Path, request: ReadFile) -> FileChunk:
    """Read a chunk of a file directly in `directory`, or raise `Refused`. It blocks, so use a worker."""
    name = request.name
    try:
        if Path(name).name != name or name.startswith(".") or request.offset < 0:
            raise FileNotFoundError
        with (directory / name).open("rb") as file:
            data = os.pread(file.fileno(), CHUNK_BYTES, request.offset)
            return FileChunk(np.frombuffer(data, np.uint8), os.fstat(file.fileno()).st_size)
    except (OSError, ValueError) as error:
        raise Refused(f"there is no file {name!r} to read") from error
