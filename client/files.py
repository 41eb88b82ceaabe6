"""Fetching a recording's or a capture's file from whichever host has it."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from ..bus.errors import HubError, Refused, Unavailable
from ..bus.messages.files import FileChunk, ReadFile
from ..formats.atomic import replacing
from .connection import Connection


@dataclass(frozen=True)
class RemoteFile:
    """A file as long as it was when it was opened: a recording may still be growing."""

    client: Connection
    address: str
    name: str
    first: FileChunk

    @property
    def size(self) -> int:
        return self.first.size

    async def chunks(self) -> AsyncIterator[memoryview]:
        chunk, offset = self.first, 0
        while offset < self.size:
            if offset:
                chunk = await self.client.ask(self.address, ReadFile(self.name, offset))
            if not len(chunk.data):
                raise Unavailable(f"{self.name} was cut short while it was being read")
            data = chunk.data[: self.size - offset].data
            offset += len(data)
            yield data


async def open_file(client: Connection, role: str, name: str) -> RemoteFile:
    errors: list[HubError] = []
    for member in client.roster.of(role):
        try:
            return RemoteFile(client, member.address, name, await client.ask(member.address, ReadFile(name)))
        except HubError as error:
            errors.append(error)
    # One that is down may be the one that has it.
    errors.sort(key=lambda error: isinstance(error, Refused))
    raise errors[0] if errors else Unavailable(f"no {role} is running")


async def save_file(client: Connection, role: str, name: str, directory: Path) -> Path:
    """Copy a file into a directory. It gets its name only once it is whole."""
    remote = await open_file(client, role, name)
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / Path(name).name
    with replacing(path) as draft, draft.open("wb") as file:
        async for chunk in remote.chunks():
            file.write(chunk)
    return path
