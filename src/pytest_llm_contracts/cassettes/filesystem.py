"""File access that bypasses a test's mocks.

Tests patch `open`, `os` and `pathlib`, and pyfakefs replaces them in the globals of every module. This module
therefore uses the underlying system calls, stored as class attributes.
"""

import _io
import contextlib
import importlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any


class _System:
    syscalls: Any = importlib.import_module(os.name)  # posix, or nt
    FileIO = _io.FileIO
    BufferedWriter = _io.BufferedWriter


def exists(path: Path) -> bool:
    try:
        _System.syscalls.stat(str(path))
    except OSError:
        return False
    return True


def read_bytes(path: Path, max_size: int = -1) -> bytes:
    with _System.FileIO(str(path)) as file:
        return file.read(max_size)


def append_bytes(path: Path, content: bytes) -> None:
    with _System.BufferedWriter(_System.FileIO(str(path), "a")) as file:
        file.write(content)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the file at `path` atomically, and create its parent directories if needed."""
    for directory in reversed(path.parents):
        if not exists(directory):
            with contextlib.suppress(FileExistsError):
                _System.syscalls.mkdir(str(directory))
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with _System.BufferedWriter(_System.FileIO(str(temporary_path), "w")) as file:
            file.write(content)
            file.flush()
            _System.syscalls.fsync(file.fileno())
        _System.syscalls.replace(str(temporary_path), str(path))
    finally:
        remove(temporary_path)


def remove(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        _System.syscalls.unlink(str(path))


def find_json_files(directory: Path) -> Iterator[Path]:
    """Yield the JSON files under `directory`, at any depth."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        for entry in list(_System.syscalls.scandir(str(directory))):
            if entry.is_dir(follow_symlinks=False):
                yield from find_json_files(directory / entry.name)
            elif entry.name.endswith(".json"):
                yield directory / entry.name
