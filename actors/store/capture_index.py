"""The list of the captures in a directory, which several stores may share.

It is an SQLite file: that locks across processes, survives a kill, and stays quick with a night's hundred
thousand captures. It is not synced, because it can be made again from the captures' manifests.
"""

import contextlib
import sqlite3
from collections.abc import Generator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ...bus.messages.capture_archive import ListCaptures
from ...signals.coverage import MAX_TIME_NS
from .capture_manifests import RECOVERED, Manifest, ManifestFolder

INDEX_NAME = ".index.sqlite"
FORMAT = 1
LOST_LABEL = "(its label is lost)"  # it still keeps the capture from being pruned

_START, _END = (f"json_extract(part, '$.window.{name}')" for name in ("t0_ns", "t1_ns"))
_UNLABELLED = "(label != '') = 0"
_FORCED = f"{_UNLABELLED} AND json_extract(part, '$.window.forced') AND NOT json_extract(part, '$.has_event')"

# A part is one store's files of one capture. It is inserted before they are written and marked complete
# afterwards, so that a kill leaves no file that the index does not list.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS parts (
    id INTEGER, store TEXT, complete INTEGER, label TEXT, bytes INTEGER, part TEXT, PRIMARY KEY (id, store)
);
CREATE INDEX IF NOT EXISTS by_label ON parts (label != '', id);
CREATE INDEX IF NOT EXISTS incomplete ON parts (store) WHERE NOT complete;
CREATE INDEX IF NOT EXISTS by_time ON parts ({_END}, {_START}) WHERE complete;
CREATE INDEX IF NOT EXISTS forced ON parts (id) WHERE {_FORCED};
CREATE TABLE IF NOT EXISTS used AS SELECT 0 AS bytes;
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON parts BEGIN UPDATE used SET bytes = bytes + new.bytes; END;
CREATE TRIGGER IF NOT EXISTS gone AFTER DELETE ON parts BEGIN UPDATE used SET bytes = bytes - old.bytes; END;
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class CaptureIndex:
    """Not thread-safe. Its methods raise `sqlite3.Error` and `OSError`; see `is_damage`."""

    def __init__(self, folder: ManifestFolder) -> None:
        """Open or make the index, and make it agree with the files. One of a later format is left alone."""
        self._folder = folder
        path = folder.directory / INDEX_NAME
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        try:
            if (found := self._scalar("PRAGMA user_version")) > FORMAT:
                raise sqlite3.NotSupportedError(f"its format is {found}, and this version reads {FORMAT}")
            if (problem := self._scalar("PRAGMA quick_check(1)")) != "ok":
                raise sqlite3.DatabaseError(problem)
            # A write-ahead log needs shared memory, so it would not work between hosts on NFS.
            self._db.executescript("PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = OFF;" + _SCHEMA)
            with self._transaction():
                self._match_files()
        except BaseException:
            self._db.close()
            raise

    def _match_files(self) -> None:
        folder, listing = self._folder, self._folder.listing()
        may_lack_manifests = not self._scalar("SELECT count(*) FROM parts")
        indexed = set(self._db.execute("SELECT id, store FROM parts WHERE complete"))
        for capture, store in indexed - listing.parts:  # release 0.1.0 wrote no manifests
            may_lack_manifests = True  # and its index may have lost its last entries in a power cut
            ((_, manifest),) = self._select("id = ? AND store = ?", capture, store)
            if folder.has_files(manifest):
                folder.restore(store, manifest)
            else:
                self._remove("id = ? AND store = ?", capture, store)
        for capture, store in listing.parts - indexed:
            if (manifest := folder.read(capture, store)) and folder.has_files(manifest):
                self._insert(store, manifest, manifest.disk_bytes, complete=True)
            else:
                folder.delete_manifest(capture, store)
                may_lack_manifests = True
        if may_lack_manifests:
            known = self._db.execute("SELECT key FROM parts, json_each(part, '$.files')")
            for manifest in folder.recover(listing.recordings - {name for (name,) in known}):
                folder.restore(RECOVERED, manifest)
                self._insert(RECOVERED, manifest, manifest.disk_bytes, complete=True)
        self._match_labels(listing.labelled)

    def _match_labels(self, with_files: set[int]) -> None:
        """A label's file counts, as the index may be older. Where it is lost, the index has the label."""
        indexed = dict(self._db.execute("SELECT id, label FROM parts WHERE (label != '') = 1"))
        for capture in with_files | indexed.keys():
            if not (label := self._folder.label(capture)):
                self._folder.set_label(capture, label := indexed.get(capture, LOST_LABEL))
            if label != indexed.get(capture):
                self._db.execute("UPDATE parts SET label = ? WHERE id = ?", (label, capture))

    def close(self) -> None:
        self._db.close()

    def begin(self, store: str, part: Manifest, nbytes: int, budget_bytes: int) -> bool:
        """Prune unlabelled captures to make room, and insert a part. If it cannot fit, do neither: False."""
        with self._transaction():
            excess_bytes = self._scalar("SELECT bytes FROM used") + nbytes - budget_bytes
            if (to_prune := self._to_prune(excess_bytes, part.window.id)) is None:
                return False
            for capture in to_prune:
                self._remove("id = ?", capture)
            self._insert(store, part, nbytes, complete=False)
            return True

    def complete(self, store: str, part: Manifest) -> None:
        """Write the manifest of a part whose recordings are on the disk, and list it."""
        self._folder.write(store, part)
        with self._transaction():
            self._insert(store, part, part.disk_bytes, complete=True)
            self._take_from_recovered(part)

    def _take_from_recovered(self, part: Manifest) -> None:
        """If the index was made again while a part was being written, its recordings were found unclaimed."""
        capture = part.window.id
        for _, recovered in self._select("id = ? AND store = ?", capture, RECOVERED):
            if (rest := recovered.without(part)).files:
                self._folder.write(RECOVERED, rest)
                self._insert(RECOVERED, rest, rest.disk_bytes, complete=True)
            else:
                self._remove_entry(capture, RECOVERED)
                self._folder.delete_manifest(capture, RECOVERED)

    def note_event(self, store: str, capture: int) -> None:
        for _, part in self._select("id = ? AND store = ? AND complete", capture, store):
            self.complete(store, replace(part, has_event=True))

    def remove_incomplete(self, store: str) -> None:
        with self._transaction():
            self._remove("NOT complete AND store = ?", store)

    def label(self, capture: int, label: str) -> None:
        with self._transaction():
            if self._db.execute("UPDATE parts SET label = ? WHERE id = ?", (label, capture)).rowcount:
                self._folder.set_label(capture, label)

    def parts(self, capture: int) -> list[Manifest]:
        return [part for _, part in self._select("id = ? AND complete", capture)]

    def within(self, t0_ns: int, t1_ns: int, limit: int) -> list[Manifest]:
        """Return up to `limit` parts whose windows reach into a time range, the oldest first."""
        condition = f"complete AND {_END} >= ? AND {_START} <= ? ORDER BY {_END} LIMIT ?"
        return [part for _, part in self._select(condition, t0_ns, min(t1_ns, MAX_TIME_NS), limit)]

    def count(self) -> int:
        return self._scalar("SELECT count(DISTINCT id) FROM parts WHERE complete")

    def newest(self, request: ListCaptures) -> list[tuple[str, Manifest]]:
        """Return the requested parts, each with its label."""
        query = """SELECT label, part FROM parts WHERE complete AND id IN (
            SELECT DISTINCT id FROM parts WHERE (label != '') = ? AND complete AND id BETWEEN ? AND ?
            ORDER BY id DESC LIMIT ?)"""
        limits = request.first_id, request.last_id, request.limit
        rows = (row for labelled in (False, True) for row in self._db.execute(query, (labelled, *limits)))
        return [(label, msgspec.json.decode(text, type=Manifest)) for label, text in rows]

    def _to_prune(self, nbytes: int, keep_id: int) -> list[int] | None:
        """Return captures that free `nbytes`, or None: the oldest forced ones, and then the oldest others.

        Those that are still being written are kept.
        """
        found: dict[int, None] = {}
        for index, condition in (("forced", _FORCED), ("by_label", _UNLABELLED)):
            query = f"""SELECT id, sum(bytes) FROM parts INDEXED BY {index} WHERE {condition} AND id != ?
                GROUP BY id HAVING min(complete) ORDER BY id"""
            with contextlib.closing(self._db.execute(query, (keep_id,))) as rows:
                while nbytes > 0 and (row := rows.fetchone()):
                    nbytes -= 0 if row[0] in found else row[1]
                    found[row[0]] = None
        return list(found) if nbytes <= 0 else None

    def _insert(self, store: str, part: Manifest, nbytes: int, *, complete: bool) -> None:
        capture = part.window.id
        label = self._scalar("SELECT coalesce(max(label), '') FROM parts WHERE id = ?", capture)
        self._remove_entry(capture, store)
        row = (capture, store, complete, label, nbytes, msgspec.json.encode(part).decode())
        self._db.execute("INSERT INTO parts VALUES (?, ?, ?, ?, ?, ?)", row)

    def _remove_entry(self, capture: int, store: str) -> None:
        self._db.execute("DELETE FROM parts WHERE id = ? AND store = ?", (capture, store))

    def _select(self, condition: str, *values: object) -> list[tuple[str, Manifest]]:
        """Return the store and the manifest of each part that meets an SQL condition."""
        rows = self._db.execute(f"SELECT store, part FROM parts WHERE {condition}", values)
        return [(store, msgspec.json.decode(text, type=Manifest)) for store, text in rows]

    def _remove(self, condition: str, *values: object) -> None:
        for store, part in self._select(condition, *values):
            self._folder.delete(store, part)
        self._db.execute(f"DELETE FROM parts WHERE {condition}", values)

    def _scalar(self, query: str, *values: object) -> Any:
        return self._db.execute(query, values).fetchone()[0]

    @contextlib.contextmanager
    def _transaction(self) -> Generator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield


def is_damage(error: Exception) -> bool:
    """Whether an error shows that the index is damaged, as opposed to busy, too new or on a failing disk."""
    if isinstance(error, sqlite3.OperationalError):
        return error.sqlite_errorcode == sqlite3.SQLITE_ERROR  # as for a table that is missing
    return type(error) is sqlite3.DatabaseError or isinstance(error, msgspec.DecodeError)


def delete_index(directory: Path) -> None:
    for suffix in ("-journal", "-wal", "-shm", ""):
        (directory / f"{INDEX_NAME}{suffix}").unlink(missing_ok=True)
