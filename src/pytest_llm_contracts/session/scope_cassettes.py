"""Locating, locking, opening and finalizing the cassette of each scope.

`ScopeCassettes` has no thread lock of its own. `ResultCollector.lock` serializes the calls that change it.
"""

import contextlib
import hashlib
import itertools
import re
import threading
from collections.abc import Callable
from pathlib import Path

lazy from filelock import BaseFileLock, FileLock

from ..cassettes import files, filesystem, responses
from ..cassettes.inventory import get_test_id
from ..cassettes.normalization import build_masks
from ..cassettes.open_cassette import OpenCassette
from ..cassettes.privacy import get_hooks
from ..cassettes.store import CassetteStore
from ..gates import row_results
from ..parameters import get_parameter_texts
from ..protocol import Json
from ..results import ScopeRecord
from ..run import Run
from ..scopes import FixtureScope, Scope, TestScope
from .payloads import Results, StagedCassette


class ScopeCassettes:
    """The open cassettes of a run, by scope."""

    def __init__(self, run: Run, build_scope_outcomes: Callable[[Scope, list[Json]], Json]) -> None:
        self._run, self._config = run, run.config
        self._build_scope_outcomes = build_scope_outcomes
        self._cassettes: dict[Scope, OpenCassette] = {}
        self._recording_locks: dict[Scope, BaseFileLock] = {}

    def resolve_path(self, scope: Scope) -> Path:
        return files.get_cassette_path(self._run.cassette_directory, self._resolve_stored_owner(scope))

    def has_file(self, scope: Scope) -> bool:
        return filesystem.exists(self.resolve_path(scope))

    def _resolve_stored_owner(self, scope: Scope) -> str:
        """Return the owner id under which the cassette of `scope` is stored.

        Format version 2 named a cassette after the unredacted id. A recording run moves such a cassette.
        """
        unredacted_owner = scope.build_owner(is_redacted=False)
        if unredacted_owner == scope.owner:
            return scope.owner
        old_path = files.get_cassette_path(self._run.cassette_directory, unredacted_owner)
        new_path = files.get_cassette_path(self._run.cassette_directory, scope.owner)
        if filesystem.exists(new_path) or not filesystem.exists(old_path):
            return scope.owner
        if self._run.mode in ("replay", "live"):
            return unredacted_owner
        with contextlib.suppress(files.CassetteError):
            data = files.load_cassette(old_path)
            files.save_cassette(
                new_path, scope.owner, data["recordings"], data.get("outcomes", {}), data.get("root")
            )
            files.save_cassette(old_path, unredacted_owner, [], {})
            return scope.owner
        return unredacted_owner

    def get_if_open(self, scope: Scope) -> OpenCassette | None:
        return self._cassettes.get(scope)

    def get_or_open(self, scope: Scope) -> OpenCassette:
        if scope not in self._cassettes:
            if scope.cassette_error:  # Parsing the file again for each row would take quadratic time.
                raise files.CassetteError(scope.cassette_error)
            try:
                self._cassettes[scope] = self._open_cassette(scope)
            except files.CassetteError as error:
                scope.cassette_error = str(error)
                raise
        return self._cassettes[scope]

    def is_covered(self, scope: Scope) -> bool:
        """Return whether the direct model calls of `scope` are recorded too."""
        if scope.is_covered_from_start is None:
            is_declared = any(scope.markers) or bool(self._config.getini("llm_cover_all"))
            scope.is_covered_from_start = is_declared or self._has_cassette(scope)
        return scope.is_covered or scope.is_covered_from_start

    def _has_cassette(self, scope: Scope) -> bool:
        """Return whether `scope` or, for a shared fixture, any of its tests has a cassette."""
        if not self._run.has_cassettes:
            return False
        tests = map(TestScope, scope.tests) if isinstance(scope, FixtureScope) else ()
        return any(map(self.has_file, itertools.chain([scope], tests)))

    def get_stored_recordings(self, scope: Scope) -> list[Json]:
        """Return the recordings of `scope`. An unreadable cassette is reported when a request needs it."""
        with contextlib.suppress(files.CassetteError):
            if self.is_covered(scope) and self.has_file(scope):
                return self.get_or_open(scope).matcher.recordings
        return []

    def _open_cassette(self, scope: Scope) -> OpenCassette:
        patterns = [re.compile(pattern) for pattern in self._config.getini("llm_ignore")]
        if isinstance(scope, TestScope) and (options := scope.markers[0]):
            patterns += options["ignore"]
        is_row = isinstance(scope, TestScope) and hasattr(scope.item, "callspec")
        masks = build_masks(patterns, get_parameter_texts(scope.item) if is_row and patterns else [])
        mode = self._acquire_recording_lock(scope)
        lock = self._create_file_lock(scope)
        with lock:
            owner = self._resolve_stored_owner(scope)
            store = CassetteStore(
                self._run.cassette_directory, owner, self._run.relative_root, mode, scope.is_teardown, lock
            )
        if mode == "record" and scope.is_gated:
            store.recordings = [
                recording for recording in store.recordings if not responses.is_transient_error(recording)
            ]
        if mode == "record" and files.get_fingerprint(store.outcomes) not in (None, scope.fingerprint):
            store.save_displaced_copy(get_test_id(scope.owner))
        labels = {"teardown": True} if scope.is_teardown else {}
        return OpenCassette(store, masks, scope.redaction_hooks, get_hooks(self._config.hook), labels)

    def _is_shared_by_workers(self, scope: Scope) -> bool:
        """Return whether another xdist worker may write to the cassette of `scope`."""
        return self._run.can_send and isinstance(scope, FixtureScope)

    def _create_file_lock(self, scope: Scope) -> contextlib.AbstractContextManager[object]:
        """Return the lock on the cassette files of `scope`.

        One xdist worker may save a fixture's setup while another saves its teardown.
        """
        if not self._is_shared_by_workers(scope):
            return threading.RLock()
        return FileLock(self._run.shared_directory / f"{_hash_key(scope.owner)}.lock")

    def _acquire_recording_lock(self, scope: Scope) -> str:
        """Block until no other worker records `scope`, and return the mode in which to open its cassette.

        Every xdist worker sets up a wider-scoped fixture. The lock serializes them, and only the first sends.
        """
        if not self._is_shared_by_workers(scope) or scope.has_ended:
            return self._run.mode
        name = _hash_key((scope.owner, scope.is_teardown))
        self._recording_locks[scope] = FileLock(
            self._run.shared_directory / f"{name}.lock", thread_local=False
        )
        self._recording_locks[scope].acquire()
        start_marker = self._run.shared_directory / name
        if self._run.mode == "rerecord" and start_marker.exists():
            return "resume"
        start_marker.touch()
        return self._run.mode

    def release_recording_lock(self, scope: Scope) -> None:
        if scope in self._recording_locks:
            self._recording_locks.pop(scope).release()

    def has_staged_recordings(self) -> bool:
        return any(
            cassette.sent_count and cassette.cassette_store.is_staged for cassette in self._cassettes.values()
        )

    def save_draft(self, scope: Scope, record: ScopeRecord) -> None:
        """Save the recordings and row results of `scope`, passed or not. Add its counts to `record`."""
        cassette = self.get_if_open(scope)
        if self._run.mode == "live" and scope.calls:
            record.recorded_counts = files.load_cassette(self.resolve_path(scope)).get("outcomes", {})
        elif cassette and not scope.is_covered:
            record.uncovered_count += cassette.sent_count
        elif cassette:
            store = cassette.cassette_store
            record.sent_count, record.replayed_count = cassette.sent_count, cassette.replayed_count
            new_recordings = cassette.matcher.get_new_recordings(store.is_staged or scope.expects_failure)
            results: Json = {}
            if self._run.mode == "record" and not (scope.is_teardown or scope.has_missed):
                results = row_results.build_evaluation_outcomes(scope, store.outcomes)
                if scope.row_key and scope.failure_reason is not None:
                    results |= row_results.build_row_outcome(scope)
            if new_recordings or (store.recordings and store.outcomes | results != store.outcomes):
                store.save_draft(new_recordings, self._build_scope_outcomes(scope, new_recordings), results)

    def finalize_cassette(self, scope: Scope, gate: str | None, results: Results) -> None:
        """Replace the cassette of the passed `scope`, if it has one, with the recordings that it used.

        A re-recorded row of the data set `gate` is only staged. A replay only lists the unused recordings.
        Both are reported in `results`.
        """
        if scope not in self._cassettes and not (self._run.has_cassettes and self.has_file(scope)):
            return
        cassette = self.get_or_open(scope)
        store, matcher = cassette.cassette_store, cassette.matcher
        if not self._run.can_send and not store.is_replacing:
            if matcher.unplayed or isinstance(scope, FixtureScope):
                results.unused_indexes[f"{scope.is_teardown} {store.cassette_path}"] = store.get_indexes(
                    matcher.unplayed
                )
            if cassette.replayed_count:
                results.outdated_row_count += row_results.count_outdated_rows(scope, store.outcomes)
            return
        used = (
            matcher.get_used_recordings(in_row_order=bool(scope.evaluations or scope.calibrations))
            if scope.is_covered
            else []
        )
        if store.is_staged and any(map(responses.is_transient_error, used)) and not store.has_stored_error:
            raise files.CassetteError(
                f"The provider rejected the key or was unavailable, so {store.cassette_path} was not "
                "replaced. Check the key and the quota, and record again."
            )
        outcomes = store.outcomes if scope.is_teardown else self._build_scope_outcomes(scope, used)
        is_unchanged = (
            matcher.is_unchanged and len(used) == len(matcher.recordings) and not store.is_replacing
        )
        if gate and store.is_staged and used:
            store.stage_recordings(used, matcher.unplayed, outcomes)
            results.staged_cassettes.append(
                StagedCassette(gate=gate, owner=scope.owner, is_teardown=scope.is_teardown, count=len(used))
            )
        elif not is_unchanged or (used and outcomes != store.outcomes):
            store.replace_cassette(used, outcomes)

    def close_cassette(self, scope: Scope) -> None:
        self._cassettes.pop(scope, None)


def _hash_key(key: object) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()
