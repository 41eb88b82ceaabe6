"""The small files that describe stored captures. The index is only a faster copy of what they say.

`capture_<id>.<store>.json` describes one store's part of a capture, and is written after its recordings.
`capture_<id>.label` holds a capture's label.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ...bus.messages.captures import SourceCoverage, Window
from ...formats.atomic import replace_file
from ...formats.filenames import escape_name, unescape_name
from ...formats.recording.index import IndexedFile
from ...formats.recording.names import parse_recording_name
from ...formats.recording.recorded_file import RecordedFile
from ...formats.recording.sidecar import sidecar_path

BLOCK_BYTES = 4096  # a file takes whole blocks, which matters to many small captures
RECOVERED = "recovered"  # stands for the store of a part whose manifest was made again from its recordings

_MANIFEST = re.compile(r"capture_([0-9]{1,16})\.(.+)\.json")
_LABEL = re.compile(r"capture_([0-9]{1,16})\.label")


class Manifest(msgspec.Struct, frozen=True):
    window: Window
    coverages: dict[str, SourceCoverage] = msgspec.field(name="shares")
    recordings: dict[str, list[str]]  # each source's .bin files: one for each layout in the window
    files: dict[str, int]  # those and their sidecars, with their sizes
    has_event: bool = False  # it was forced, but an event came within its window

    def __post_init__(self) -> None:
        if any(name != os.path.basename(name) for name in self.files):  # noqa: PTH119
            raise ValueError("a capture's files must lie in its directory")

    @property
    def disk_bytes(self) -> int:
        """What it and its files take on the disk."""
        return BLOCK_BYTES * (1 + sum(-(-size // BLOCK_BYTES) for size in self.files.values()))

    def without(self, other: "Manifest") -> "Manifest":
        """Return this one less the sources and files that `other` has."""
        return Manifest(
            self.window,
            {source: each for source, each in self.coverages.items() if source not in other.recordings},
            {source: names for source, names in self.recordings.items() if source not in other.recordings},
            {name: size for name, size in self.files.items() if name not in other.files},
        )


class Listing(NamedTuple):
    parts: set[tuple[int, str]]  # the capture and the store of each manifest
    labelled: set[int]
    recordings: set[str]


class ManifestFolder:
    """A directory of captures. Its methods raise `OSError`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def listing(self) -> Listing:
        names = os.listdir(self.directory)  # noqa: PTH208 - paths would take ten times as long
        return Listing(
            {(int(match[1]), unescape_name(match[2])) for match in map(_MANIFEST.fullmatch, names) if match},
            {int(match[1]) for match in map(_LABEL.fullmatch, names) if match},
            {name for name in names if name.endswith(".bin")},
        )

    def write(self, store: str, manifest: Manifest) -> None:
        replace_file(self._path(manifest.window.id, store), msgspec.json.encode(manifest))

    def restore(self, store: str, manifest: Manifest) -> None:
        """Write a manifest that the index has. It is not synced, since there may be a hundred thousand."""
        self._path(manifest.window.id, store).write_bytes(msgspec.json.encode(manifest))

    def has_files(self, manifest: Manifest) -> bool:
        return any((self.directory / name).exists() for name in manifest.files)

    def read(self, capture: int, store: str) -> Manifest | None:
        """Return a part's manifest, or None if it is damaged or gone."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode(self._path(capture, store).read_bytes(), type=Manifest)

    def delete(self, store: str, manifest: Manifest) -> None:
        """Delete a part and its recordings."""
        for name in manifest.files:
            (self.directory / name).unlink(missing_ok=True)
        self.delete_manifest(manifest.window.id, store)

    def delete_manifest(self, capture: int, store: str) -> None:
        self._path(capture, store).unlink(missing_ok=True)

    def label(self, capture: int) -> str:
        """A capture's label; empty if its file is missing, empty or only zeros."""
        try:
            return self._label_path(capture).read_bytes().rstrip(b"\0").decode(errors="replace")
        except FileNotFoundError:
            return ""

    def set_label(self, capture: int, label: str) -> None:
        if label:
            replace_file(self._label_path(capture), label.encode())
        else:
            self._label_path(capture).unlink(missing_ok=True)

    def damaged_sources(self, manifest: Manifest) -> set[str]:
        """The sources of which a file is missing, or has another size than it was written with."""

        def is_whole(name: str) -> bool:
            with suppress(FileNotFoundError):
                return os.stat(f"{self.directory}/{name}").st_size == manifest.files[name]  # noqa: PTH116
            return False

        damaged = {name.rpartition(".")[0] for name in manifest.files if not is_whole(name)}
        by_source = manifest.recordings.items() if damaged else ()
        return {
            source for source, names in by_source if any(n.removesuffix(".bin") in damaged for n in names)
        }

    def checked(self, manifest: Manifest) -> Manifest:
        """Return the manifest with its damaged sources marked as not exact."""
        damaged = self.damaged_sources(manifest) & manifest.coverages.keys()
        marked = {source: replace(manifest.coverages[source], exact=False) for source in damaged}
        return replace(manifest, coverages=manifest.coverages | marked) if marked else manifest

    def recover(self, names: Iterable[str]) -> Iterator[Manifest]:
        """Describe recordings that have no manifest. What they lack is unknown, so none is exact."""
        by_trigger: dict[int, list[tuple[int, IndexedFile]]] = {}
        for name in sorted(names):
            file, parsed = IndexedFile(self.directory / name), parse_recording_name(name)
            is_capture = file.origin.checkpoint is None and not file.is_growing
            if parsed and is_capture and file.first_ns <= file.last_ns:
                by_trigger.setdefault(file.origin.run, []).append((parsed[1], file))
        for trigger_ns, found in by_trigger.items():
            with suppress(ValueError):
                yield _describe(min(id_ for id_, _ in found), trigger_ns, [file for _, file in found])

    def _path(self, capture: int, store: str) -> Path:
        return self.directory / f"capture_{capture}.{escape_name(store)}.json"

    def _label_path(self, capture: int) -> Path:
        return self.directory / f"capture_{capture}.label"


def _describe(capture: int, trigger_ns: int, files: list[IndexedFile]) -> Manifest:
    by_source: dict[str, list[IndexedFile]] = {}
    for file in files:
        by_source.setdefault(file.origin.source, []).append(file)
    coverages = {
        source: SourceCoverage(
            sum(RecordedFile(file.path).rows for file in own), False, own[0].first_ns, own[-1].last_ns, False
        )
        for source, own in by_source.items()
    }
    t0_ns, t1_ns = min(file.first_ns for file in files), max(file.last_ns for file in files)
    return Manifest(
        Window(capture, trigger_ns, min(t0_ns, trigger_ns), max(t1_ns, trigger_ns)),
        coverages,
        {source: [file.path.name for file in own] for source, own in by_source.items()},
        {path.name: path.stat().st_size for file in files for path in (file.path, sidecar_path(file.path))},
    )
