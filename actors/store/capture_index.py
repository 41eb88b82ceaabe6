"""The list of the captures in a directory, which several stores may share.

It is an SQLite file: that locks across processes, survives a kill, and stays quick with a
night's hundred thousand captures.
"""

import contextlib
import sqlite3
from collections.abc import Generator
from pathlib import Path
from typing import Any

import msgspec

from ...bus.messages.capture_archive import ListCaptures, StoredCapture
from ...bus.messages.captures import SourceCoverage, Window
from ...signals.coverage import MAX_TIME_NS

INDEX_NAME = ".index.sqlite"
FORMAT = 1

_START, _END = (f"json_extract(part, '$.window.{name}')" for name in ("t0_ns", "t1_ns"))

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
CREATE TABLE IF NOT EXISTS used AS SELECT 0 AS bytes;
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON parts BEGIN UPDATE used SET bytes = bytes + new.bytes; END;
CREATE TRIGGER IF NOT EXISTS gone AFTER DELETE ON parts BEGIN UPDATE used SET bytes = bytes - old.bytes; END;
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class IndexEntry(msgspec.Struct, frozen=True):
    window: Window
    coverages: dict[str, SourceCoverage] = msgspec.field(name="shares")
    recordings: dict[str, list[str]]  # each source's .bin files: one for each layout in the window
    files: dict[str, int]  # those and their sidecars, with their sizes


class CaptureIndex:
    """Not thread-safe. An index file that cannot be used raises `sqlite3.Error`, and is left unchanged."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._db = sqlite3.connect(directory / INDEX_NAME, isolation_level=None, check_same_thread=False)
        try:
            if (found := self._scalar("PRAGMA user_version")) > FORMAT:
                raise sqlite3.DatabaseError(f"its format is {found}, and this version reads {FORMAT}")
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;" + _SCHEMA)
        except sqlite3.Error:
            self._db.close()
            raise

    def close(self) -> None:
        self._db.close()

    def begin(self, store: str, part: IndexEntry, nbytes: int, budget_bytes: int) -> bool:
        """Prune the oldest unlabelled captures and insert a part. If it cannot fit, do neither: False."""
        with self._transaction():
            excess_bytes = self._scalar("SELECT bytes FROM used") + nbytes - budget_bytes
            if (to_prune := self._oldest(excess_bytes, part.window.id)) is None:
                return False
            for capture in to_prune:
                self._remove("id = ?", capture)
            self._insert(store, part, nbytes, complete=False)
            return True

    def complete(self, store: str, part: IndexEntry, nbytes: int) -> None:
        with self._transaction():
            self._insert(store, part, nbytes, complete=True)

    def remove_incomplete(self, store: str) -> None:
        with self._transaction():
            self._remove("NOT complete AND store = ?", store)

    def label(self, capture: int, label: str) -> None:
        self._db.execute("UPDATE parts SET label = ? WHERE id = ?", (label, capture))
        self._db.execute("PRAGMA wal_checkpoint")  # this syncs the write-ahead log

    def parts(self, capture: int) -> list[IndexEntry]:
        rows = self._db.execute("SELECT part FROM parts WHERE id = ? AND complete", (capture,))
        return [msgspec.json.decode(text, type=IndexEntry) for (text,) in rows]

    def within(self, t0_ns: int, t1_ns: int, limit: int) -> list[IndexEntry]:
        """Return up to `limit` parts whose windows reach into a time range, the oldest first."""
        query = (
            f"SELECT part FROM parts WHERE complete AND {_END} >= ? AND {_START} <= ? ORDER BY {_END} LIMIT ?"
        )
        rows = self._db.execute(query, (t0_ns, min(t1_ns, MAX_TIME_NS), limit))
        return [msgspec.json.decode(text, type=IndexEntry) for (text,) in rows]

    def count(self) -> int:
        return self._scalar("SELECT count(DISTINCT id) FROM parts WHERE complete")

    def newest(self, request: ListCaptures) -> list[StoredCapture]:
        query = """SELECT label, part FROM parts WHERE complete AND id IN (
            SELECT DISTINCT id FROM parts WHERE (label != '') = ? AND complete AND id BETWEEN ? AND ?
            ORDER BY id DESC LIMIT ?)"""
        found = []
        for labelled in (False, True):
            values = labelled, request.first_id, request.last_id, request.limit
            for label, text in self._db.execute(query, values):
                part = msgspec.json.decode(text, type=IndexEntry)
                found.append(StoredCapture(part.window, label, part.coverages, part.files))
        return found

    def _oldest(self, nbytes: int, keep_id: int) -> list[int] | None:
        """Return the oldest captures that free `nbytes`, or None. Those still being written are kept."""
        query = """SELECT id, sum(bytes) FROM parts INDEXED BY by_label WHERE (label != '') = 0 AND id != ?
            GROUP BY id HAVING min(complete) ORDER BY id"""
        found = []
        with contextlib.closing(self._db.execute(query, (keep_id,))) as rows:
            while nbytes > 0 and (row := rows.fetchone()):
                found.append(row[0])
                nbytes -= row[1]
        return found if nbytes <= 0 else None

    def _insert(self, store: str, part: IndexEntry, nbytes: int, *, complete: bool) -> None:
        capture = part.window.id
        label = self._scalar("SELECT coalesce(max(label), '') FROM parts WHERE id = ?", capture)
        self._db.execute("DELETE FROM parts WHERE id = ? AND store = ?", (capture, store))
        row = (capture, store, complete, label, nbytes, msgspec.json.encode(part).decode())
        self._db.execute("INSERT INTO parts VALUES (?, ?, ?, ?, ?, ?)", row)

    def _remove(self, condition: str, value: object) -> None:
        for (text,) in self._db.execute(f"SELECT part FROM parts WHERE {condition}", (value,)).fetchall():
            for name in msgspec.json.decode(text, type=IndexEntry).files:
                (self._directory / name).unlink(missing_ok=True)
        self._db.execute(f"DELETE FROM parts WHERE {condition}", (value,))

    def _scalar(self, query: str, *values: object) -> Any:
        return self._db.execute(query, values).fetchone()[0]

    @contextlib.contextmanager
    def _transaction(self) -> Generator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield
