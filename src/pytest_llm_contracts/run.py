"""The state of a pytest run that the whole plugin shares: its mode, directories and active scopes."""

import os
import shlex
from functools import cached_property
from pathlib import Path

import pytest

from .scopes import Scope, get_owner_id, get_public_name

_MAX_TARGET_COUNT = 5


class Run:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.mode: str = (config.known_args_namespace.llm_modes or ["replay"])[0]
        self.cassette_directory: Path = config.rootpath / config.getini("llm_cassettes")
        self.has_cassettes = any(map(_is_cassette, self.cassette_directory.rglob("*.json")))
        self.scopes: list[Scope] = []
        """A stack: the running test, then any wider-scoped fixture that is being set up or torn down."""
        self.ipc_directory = Path()
        """This process's temporary directory, through which child processes connect to the recorder."""
        self.shared_directory = Path()
        """A temporary directory that all xdist workers share."""

    @property
    def scope(self) -> Scope | None:
        return next(reversed(self.scopes), None)

    @property
    def can_send(self) -> bool:
        return self.mode in ("record", "rerecord", "live")

    @cached_property
    def relative_root(self) -> str | None:
        """The root directory relative to the cassette directory, or None if it contains that directory.

        Several projects may share a cassette directory outside their roots.
        """
        root, directory = self.config.rootpath, Path(os.path.normpath(self.cassette_directory))
        return None if directory.is_relative_to(root) else Path(os.path.relpath(root, directory)).as_posix()

    def get_target(self, item: pytest.Item) -> str:
        """Return the command-line argument that selects `item`."""
        file = os.path.relpath(item.path, self.config.invocation_params.dir)
        name = get_owner_id(item).partition("::")[2]
        if get_public_name(item) != item.name:  # A redacted id selects nothing, so select all rows.
            name = name.partition("[")[0]
        return f"{file}::{name}"


def format_command(flag: str, targets: list[str]) -> str:
    """Return a pytest command with `flag` that selects `targets`.

    It lists the tests, or else their files, if there are at most `_MAX_TARGET_COUNT`. Otherwise it runs all.
    """
    targets = list(dict.fromkeys(targets))
    files = list(dict.fromkeys(target.partition("::")[0] for target in targets))
    for arguments in (targets, files):
        if len(arguments) <= _MAX_TARGET_COUNT:
            return shlex.join(["pytest", flag, *arguments])
    return shlex.join(["pytest", flag])


def _is_cassette(path: Path) -> bool:
    """Return whether `path` is a cassette of this plugin, and not a file of vcrpy or pytest-recording."""
    return path.is_file() and b'"format_version"' in path.read_bytes()
