"""`SourcesFile`: the UDPS sources that users have saved, as JSON that they may also edit."""

import json

import msgspec


class SavedSource(msgspec.Struct, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    addr: str
    port: int
    id: str | None = None
    label: str = ""
    multicast_group: str | None = None
    data_port: int | None = None
    interface: str | None = None


def decode_sources(content: bytes) -> list[SavedSource]:
    """Parse the file's content. Raises `ValueError` with the cause."""
    # The standard decoder tells UTF-8, with or without a byte-order mark, from PowerShell's UTF-16.
    try:
        entries = json.loads(content) if content.strip() else []
        return msgspec.convert(entries, list[SavedSource], strict=False)
    except (msgspec.ValidationError, RecursionError) as error:
        raise ValueError(str(error)) from error


def encode_sources(sources: list[SavedSource]) -> bytes:
    return msgspec.json.format(msgspec.json.encode(sources)) + b"\n"
