"""Finds cassettes whose test or fixture no longer exists, and recordings that can be reused.

Invariant: a cassette is an orphan only if its owner is known not to exist. An owner that this run did not
collect may still exist.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from . import files, filesystem, responses
from .files import Json
from .normalization import Mask, RequestKey, build_match_key

_FIXTURE_OWNER = re.compile(r"fixture (?:\w+\.)*(\w+)(?:\[.*\])?(?: for (.*?)(?:::.*)?)?", re.DOTALL)
type RecordingIndex = dict[tuple[RequestKey, int | None], list[tuple[Path, Json]]]


class Inventory:
    def __init__(
        self, config: pytest.Config, directory: Path, root: str | None, get_public_name: Callable[[Any], str]
    ) -> None:
        self._config, self._directory, self._root = config, directory, root
        self._get_public_name = get_public_name
        self._doctests: dict[str, set[str]] = {}
        self._collected: dict[str, list[Any]] = {}
        self._sources: dict[str, str | None] = {}
        self._indexes: dict[tuple[str | None, tuple[Mask, ...]], RecordingIndex] = {}
        self._reused: set[tuple[str, int]] = set()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        # Under --last-failed, whole modules are reported as empty.
        is_complete = report.passed and not self._config.getoption("lf", False)
        if (
            is_complete and type(collector).__name__ == "DoctestModule"
        ):  # It has the id of the module's tests.
            self._doctests[collector.nodeid] = {child.name for child in report.result}
        elif is_complete and isinstance(collector, pytest.Module | pytest.Class):
            self._collected[collector.nodeid] = list(report.result)
        return report

    @cached_property
    def _child_names(self) -> dict[str, set[str]]:
        """The child names of each module and class, also unredacted, as format version 2 stored them."""
        return {
            parent: {name for child in children for name in (child.name, self._get_public_name(child))}
            for parent, children in self._collected.items()
        }

    @cached_property
    def _uncollected_owners(self) -> dict[Path, str]:
        """The owner id of each cassette that belongs to no collected test, keyed by path."""
        names_by_parent = [*self._child_names.items(), *self._doctests.items()]
        collected = [f"{parent}::{name}" for parent, names in names_by_parent for name in names]
        collected_paths = {files.get_cassette_path(self._directory, owner) for owner in collected}
        owners = {}
        for path in sorted(set(filesystem.find_json_files(self._directory)) - collected_paths):
            with contextlib.suppress(OSError, ValueError, files.CassetteError):
                cassette = files.read_header(path)
                # Another root directory may share the cassette directory, and its tests are not visible.
                if isinstance(cassette.get("owner"), str) and cassette.get("root") == self._root:
                    owners[path] = cassette["owner"]
        return owners

    def find_orphans(self) -> list[Path]:
        return [
            path
            for path, owner in self._uncollected_owners.items()
            if self._is_owner_missing(owner, strict=True)
        ]

    def find_reusable_recording(
        self, new_owner: str, request: Json, masks: Sequence[Mask], fingerprint: int | None
    ) -> tuple[Path, Json] | None:
        """Return the path and recording of `request` from a renamed test, or a row whose id changed."""
        patterns = tuple(Mask(mask.pattern) for mask in masks)
        key = build_match_key(request, patterns)
        candidates = self._get_index(None, patterns).get((key, None), [])
        if fingerprint is not None:
            candidates = (
                self._get_index(get_test_id(new_owner), patterns).get((key, fingerprint), []) + candidates
            )
        for path, recording in candidates:
            is_same = build_match_key(recording["request"], masks) == build_match_key(request, masks)
            if is_same and (new_owner, id(recording)) not in self._reused:
                self._reused.add((new_owner, id(recording)))
                return path, recording
        return None

    def _get_index(self, test: str | None, patterns: tuple[Mask, ...]) -> RecordingIndex:
        """Return an index of the recordings of the rows of `test` or, for None, of possible orphans."""
        if (test, patterns) not in self._indexes:
            index = self._indexes[test, patterns] = defaultdict(list)
            for path in self._find_row_files(test) if test else self._find_possible_orphans():
                with contextlib.suppress(files.CassetteError):
                    cassette = files.load_cassette(path)
                    fingerprint = files.get_fingerprint(cassette.get("outcomes", {})) if test else None
                    for recording in cassette["recordings"]:
                        if not responses.is_transient_error(recording):
                            index[build_match_key(recording["request"], patterns), fingerprint].append(
                                (path, recording)
                            )
        return self._indexes[test, patterns]

    def _find_possible_orphans(self) -> list[Path]:
        return [
            path
            for path, owner in self._uncollected_owners.items()
            if self._is_owner_missing(owner, strict=False)
        ]

    def _find_row_files(self, test: str) -> Iterator[Path]:
        """Yield the cassette paths of the rows of `test`.

        Displaced files come last, since another worker writes one before it replaces a cassette.
        """
        module, _, names = test.partition("::")
        *classes, function = names.split("::")
        parent = "::".join([module, *classes])
        for name in sorted(self._child_names.get(parent, ())):
            if name.startswith(f"{function}["):
                yield files.get_cassette_path(self._directory, f"{parent}::{name}")
        yield from filesystem.find_json_files(files.get_displaced_directory(self._directory, test))

    def _is_owner_missing(self, owner: str, strict: bool) -> bool:
        module, _, local_id = owner.partition("::")
        if fixture := _FIXTURE_OWNER.fullmatch(local_id):
            is_target_missing = bool(fixture[2]) and not filesystem.exists(self._config.rootpath / fixture[2])
            return is_target_missing or (
                module != "plugins" and not self._has_name_in_source(module, fixture[1])
            )
        if self._read_source(module) is None:
            # The id of a test outside the root directory does not contain its file path.
            return bool(module) and module not in self._child_names
        names, bracket, params = local_id.partition("[")
        # A doctest's name starts with that of its module or package, which a test may have too.
        if "." in names or (names in Path(module).with_suffix("").parts and self._has_doctests(module)):
            return module in self._doctests and local_id not in self._doctests[module]
        parent, segments = module, names.split("::")
        for depth, name in enumerate(segments, 1):
            if (siblings := self._child_names.get(parent)) is None:
                return not strict and not all(
                    self._has_name_in_source(module, segment) for segment in segments
                )
            full_name = name + bracket + params if depth == len(segments) else name
            if full_name not in siblings:
                # Either its parameters changed, or it is defined under a condition that does not hold here.
                has_other_params = any(sibling.partition("[")[0] == name for sibling in siblings)
                is_empty = f"{name}[NOTSET]" in siblings
                if has_other_params and not is_empty:
                    return True
                return not strict or not self._has_name_in_source(module, name)
            parent += f"::{name}"
        return False

    def _has_doctests(self, module: str) -> bool:
        return ">>>" in (self._read_source(module) or "")

    def _has_name_in_source(self, module: str, name: str) -> bool:
        return re.search(rf"\b{re.escape(name)}\b", self._read_source(module) or "") is not None

    def _read_source(self, module: str) -> str | None:
        if module not in self._sources:
            path = self._config.rootpath / module
            try:
                self._sources[module] = filesystem.read_bytes(path).decode(errors="replace")
            except OSError:
                self._sources[module] = None
        return self._sources[module]


def get_test_id(owner: str) -> str:
    """Return the id of a row's test function."""
    module, _, name = owner.partition("::")
    return f"{module}::{name.partition('[')[0]}"
