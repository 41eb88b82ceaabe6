"""Downloading an actor's files over the bus."""

from ...signals.arrays import Array
from .base import Message, Request

CHUNK_BYTES = 1 << 20


class FileChunk(Message, frozen=True, tag="FileChunk"):
    data: Array  # uint8; at most CHUNK_BYTES
    size: int  # of the whole file


class ReadFile(Request[FileChunk], frozen=True, tag="ReadFile"):
    """To a recorder for a recording's file, or a store for a capture's. Refused if there is no such file."""

    name: str
    offset: int = 0
