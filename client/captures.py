"""Waiting for captures, and listing and labelling those on disk. samples.py reads their samples."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ..bus.actor import REQUEST_TIMEOUT_S
from ..bus.errors import Refused, Unavailable
from ..bus.messages.capture_archive import (
    DEFAULT_LISTED,
    LABEL_WAIT_S,
    MAX_LABEL_CHARS,
    MAX_LISTED,
    GetCaptureKeys,
    LabelCapture,
    ListCaptures,
    StoredCapture,
)
from ..bus.messages.captures import Captured, SourceCoverage
from ..signals.coverage import Detail, Stretch
from ..signals.layout import split_key
from . import trigger
from .connection import Connection


class CaptureList(NamedTuple):
    captures: list[StoredCapture]  # the newest first
    total: int  # on disk, listed or not
    skipped: int  # accepted triggers that have no capture on disk, since the actors started
    problem: str | None  # why the last one was not written
    missing: list[str]  # an error message for each store that did not answer


def newest_id(client: Connection) -> int:
    """Return the id of the last capture announced, or 0."""
    captured = client.state(Captured)
    return captured.window.id if captured else 0


async def wait_for_capture(client: Connection, after_id: int, timeout_s: float | None) -> Captured:
    """Wait for a capture with an id above `after_id`, and return the newest. Raises `TimeoutError`."""
    await client.until(lambda: newest_id(client) > after_id, timeout_s)
    return await find_capture(client, None)


async def find_capture(client: Connection, capture: int | None) -> Captured:
    """Look up a capture in memory or on disk (None: the newest). Raises `Refused` if there is none."""
    captured = client.state(Captured)
    if captured and capture in (None, captured.window.id):
        return captured
    request = ListCaptures(1) if capture is None else ListCaptures(1, capture, capture)
    found = await _list(client, request)
    if found.captures:
        return Captured(found.captures[0].window, found.captures[0].coverages)
    raise _not_found(capture, found.missing)


def without_lost(
    coverages: Mapping[str, SourceCoverage], read: Mapping[str, Iterable[Stretch]]
) -> dict[str, SourceCoverage]:
    """Mark the sources as not exact of which a read found samples gone, as from a file damaged since."""
    lost = {split_key(key)[0] for key, each in read.items() if any(s.detail == Detail.GONE for s in each)}
    return {
        source: replace(each, exact=False) if source in lost else each for source, each in coverages.items()
    }


async def capture_keys(client: Connection, capture: int) -> list[str]:
    """Return the keys of a capture's signals, which its sources may no longer send."""
    answers = await client.ask_all("store", GetCaptureKeys(capture))
    return list(dict.fromkeys(key for reply in answers.replies for key in reply.keys))


async def list_captures(
    client: Connection, limit: int = DEFAULT_LISTED, before: int | None = None
) -> CaptureList:
    """List the newest `limit` unlabelled captures and as many labelled ones, with ids below `before`."""
    if not 1 <= limit <= MAX_LISTED:
        raise Refused(f"a list has 1 to {MAX_LISTED} captures, not {limit}")
    return await _list(client, ListCaptures(limit) if before is None else ListCaptures(limit, 0, before - 1))


async def label_capture(client: Connection, capture: int, label: str) -> None:
    """Label a capture so that it is never pruned, or unlabel it with "". Raises `Refused` if it is gone."""
    if len(label) > MAX_LABEL_CHARS:
        raise Refused(f"a label has at most {MAX_LABEL_CHARS} characters, not {len(label)}")
    request = LabelCapture(capture, label)
    (await client.ask_all("store", request, LABEL_WAIT_S + REQUEST_TIMEOUT_S)).complete()
    found = await _list(client, ListCaptures(1, capture, capture))
    if not found.captures:
        raise _not_found(capture, found.missing, found.problem)


async def _list(client: Connection, request: ListCaptures) -> CaptureList:
    replies, missing = await client.ask_all("store", request)
    merged = _merge(part for reply in replies for part in reply.captures)
    labelled = [each for each in merged if each.label][: request.limit]
    unlabelled = [each for each in merged if not each.label][: request.limit]
    return CaptureList(
        sorted(labelled + unlabelled, key=lambda each: -each.window.id),
        total=max([len(merged), *(reply.total for reply in replies)]),
        skipped=trigger.status(client).skipped + max((reply.skipped for reply in replies), default=0),
        problem=next((reply.problem for reply in replies if reply.problem), None),
        missing=missing,
    )


def _merge(parts: Iterable[StoredCapture]) -> list[StoredCapture]:
    """Merge the stores' parts of each capture, and sort the captures newest first."""
    found: dict[int, StoredCapture] = {}
    for part in parts:
        if other := found.get(part.window.id):
            coverages, files = other.coverages | part.coverages, other.files | part.files
            part = StoredCapture(part.window, part.label or other.label, coverages, files)
        found[part.window.id] = part
    return [found[capture] for capture in sorted(found, reverse=True)]


def _not_found(capture: int | None, missing: list[str], problem: str | None = None) -> Refused | Unavailable:
    if missing:
        return Unavailable("; ".join(missing))
    if capture is None:
        return Refused("nothing has been captured yet")
    return Refused(
        f"there is no capture {capture} on disk: {problem or 'it was pruned, skipped or never taken'}"
    )
