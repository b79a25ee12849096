"""The answer cache: one SQLite table, which any number of threads and processes may share."""

import os
import threading
import time
from contextlib import closing, suppress
from typing import NamedTuple
lazy import sqlite3

from .._errors import ConfigurationError
from .._hooks import logger

MAX_SIZE_BYTES = 1_000_000_000
_FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"LLMC")
_LOCK_TIMEOUT_SECONDS = 10
_EVICTED_SHARE = 0.1
_CREATE_TABLE = (
    "CREATE TABLE answers (id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, answer TEXT NOT NULL, "
    "digest TEXT NOT NULL, model TEXT, violation_count INTEGER NOT NULL, confidence REAL) STRICT"
)


class CacheEntry(NamedTuple):
    answer: str
    """The answer as the model wrote it, before any fix."""
    digest: str
    """The digest of the answer that was accepted, after any fix."""
    model: str | None
    violation_count: int
    """The number of soft checks that it violated."""
    confidence: float | None


class AnswerCache:
    """The connections of one process to one file. Reading has its own, so it never waits for a write."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._read_lock, self._write_lock = threading.Lock(), threading.Lock()
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if not os.path.exists(path):  # Closing any descriptor of a file releases SQLite's locks on it.
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        with closing(self._open_connection()) as connection:
            self._initialize_file(connection)
        self._reader, self._writer = self._open_connection(), self._open_connection()
        self._writer.execute("PRAGMA synchronous = NORMAL")  # In WAL mode, a crash still corrupts nothing.
        self.inode = os.stat(path).st_ino

    def __del__(self) -> None:
        for name in ("_reader", "_writer"):
            if name in vars(self):
                getattr(self, name).close()

    def _open_connection(self) -> sqlite3.Connection:
        return sqlite3.connect(
            self._path, timeout=_LOCK_TIMEOUT_SECONDS, autocommit=True, check_same_thread=False
        )

    def _initialize_file(self, connection: sqlite3.Connection) -> None:
        connection.execute("BEGIN IMMEDIATE")
        if not connection.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]:
            connection.execute(_CREATE_TABLE)
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {_FORMAT_VERSION}")
        connection.execute("COMMIT")
        if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise ConfigurationError(f"{self._path} is another program's database. Set another cache path.")
        if (version := connection.execute("PRAGMA user_version").fetchone()[0]) != _FORMAT_VERSION:
            raise ConfigurationError(
                f"The cache {self._path} has format version {version}, but this release reads "
                f"{_FORMAT_VERSION}. Upgrade pytest-llm-contracts, or set another cache path."
            )
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        while True:  # SQLite does not wait for a lock when it changes the journal mode.
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def read_entry(self, key: bytes) -> CacheEntry | None:
        query = "SELECT answer, digest, model, violation_count, confidence FROM answers WHERE key = ?"
        try:
            with self._read_lock:
                rows = self._reader.execute(query, (key,)).fetchall()
        except sqlite3.Error as error:
            raise _build_error(self._path, error) from error
        return CacheEntry(*rows[0]) if rows else None

    def write_entry(self, key: bytes, entry: CacheEntry) -> None:
        """Store `entry`. A failure is only logged, since the answer has been paid for."""
        try:
            with self._write_lock:
                self._writer.execute("REPLACE INTO answers VALUES (NULL, ?, ?, ?, ?, ?, ?)", (key, *entry))
                self._evict_oldest()
        except (sqlite3.Error, UnicodeError) as error:
            logger.warning(
                "An answer could not be stored in the cache %s: %s", self._path, type(error).__name__
            )

    def _evict_oldest(self) -> None:
        size_query = (
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        while self._writer.execute(size_query).fetchone()[0] > MAX_SIZE_BYTES:
            statement = (
                "DELETE FROM answers WHERE id <= (SELECT min(id) + (max(id) - min(id)) * ? FROM answers)"
            )
            if not self._writer.execute(statement, (_EVICTED_SHARE,)).rowcount:
                return


_caches: dict[tuple[int, str], AnswerCache] = {}
"""By process id and path, since a forked child must not use its parent's connections."""
_open_lock = threading.Lock()


def find_open_cache(path: str) -> AnswerCache | None:
    """Return the open cache at `path`, unless its file has been deleted or replaced."""
    cache = _caches.get((os.getpid(), path))
    with suppress(OSError):
        if cache and os.stat(path).st_ino == cache.inode:
            return cache
    return None


def open_cache(path: str) -> AnswerCache:
    with _open_lock:
        if not find_open_cache(path):
            try:
                _caches[os.getpid(), path] = AnswerCache(path)
            except (sqlite3.Error, OSError) as error:
                raise _build_error(path, error) from error
        return _caches[os.getpid(), path]


def _build_error(path: str, error: Exception) -> ConfigurationError:
    if type(error) is sqlite3.DatabaseError:
        return ConfigurationError(
            f"The cache {path} is damaged, or is not a cache ({error}). Delete it and its -wal and -shm "
            "files, or set another path."
        )
    return ConfigurationError(f"The cache {path} cannot be used: {error}. Fix that, or set another path.")
