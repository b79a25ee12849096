"""Selects the files that one scope's recordings are read from and written to, in each mode.

A response is written to disk before the test receives it. Until the test passes, recordings are only added. A
re-recording is written to the staging directory, and replaces the cassette only if the test passes.
"""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from . import files, filesystem, responses
from .files import Json

_MAX_IMMEDIATE_SAVE_COUNT = 32
_MULTIPLE_ROOTS = "*"


class CassetteStore:
    def __init__(
        self,
        directory: Path,
        owner: str,
        root: str | None,
        mode: str,
        is_teardown: bool,
        lock: AbstractContextManager[object],
    ) -> None:
        """Load the cassette of `owner` from `directory`.

        `mode` is the mode of the run, or "resume" for a re-recording that another fixture setup has started.
        `lock` must be reentrant, and is held while the files change.
        """
        self._directory, self._owner, self._is_teardown = directory, owner, is_teardown
        self.cassette_path = cassette_path = files.get_cassette_path(directory, owner)
        self._stored = files.load_cassette(cassette_path)
        self.outcomes: Json = self._stored.get("outcomes", {})
        self.is_from_other_root = self._stored.get("root", root) != root
        """Whether the cassette was recorded under another root directory that shares `directory`."""
        self._root = _MULTIPLE_ROOTS if self.is_from_other_root else root
        staged = (
            self._select_phase_recordings(files.load_cassette(self._staging_path))
            if mode in ("adopt", "resume")
            else []
        )
        # A fixture's staged file may hold only its teardown, if its setup has already been promoted.
        if mode == "adopt":
            self.is_replacing = filesystem.exists(self._staging_path)
        else:
            self.is_replacing = mode == "rerecord" or bool(staged)
        self.draft_path = (
            self._staging_path if self.is_replacing and filesystem.exists(cassette_path) else cassette_path
        )
        if mode == "rerecord":
            self.recordings = []
        elif self.is_replacing:
            self.recordings = staged
        else:
            self.recordings = self._select_phase_recordings(self._stored)
        is_restaging = mode == "rerecord" and self.is_staged
        self._previously_staged = (
            self._select_phase_recordings(files.load_cassette(self._staging_path)) if is_restaging else []
        )
        self._lock = lock
        self._get_unsaved_recordings: Callable[[], list[Json]] | None = None
        self._added_count = 0
        self._next_save_time = 0.0

    @property
    def is_staged(self) -> bool:
        """Whether new responses are written to the staging directory instead of the cassette."""
        return self.draft_path != self.cassette_path

    @property
    def has_stored_error(self) -> bool:
        return any(map(responses.is_transient_error, self._stored["recordings"]))

    @property
    def _staging_path(self) -> Path:
        return files.get_cassette_path(files.get_staging_directory(self._directory), self._owner)

    def _select_phase_recordings(self, cassette: Json) -> list[Json]:
        return [
            recording
            for recording in cassette["recordings"]
            if recording.get("teardown", False) == self._is_teardown
        ]

    def add_recording(self, recording: Json, get_new_recordings: Callable[[], list[Json]]) -> None:
        """Persist `recording`.

        Rewriting a large file for each response would take quadratic time, so after
        `_MAX_IMMEDIATE_SAVE_COUNT` recordings they are appended to a journal between saves.
        """
        with self._lock, contextlib.suppress(files.CassetteError):  # The final save reports it.
            self._added_count += 1
            delay = self._next_save_time - time.monotonic()
            if self._added_count <= _MAX_IMMEDIATE_SAVE_COUNT or delay <= 0:
                self.save_draft(get_new_recordings())
                return
            files.append_to_journal(self.draft_path, recording)
            if self._get_unsaved_recordings is None:
                timer = threading.Timer(delay, self._flush_journal)
                timer.daemon = True
                timer.start()
            self._get_unsaved_recordings = get_new_recordings

    def _flush_journal(self) -> None:
        with self._lock, contextlib.suppress(files.CassetteError):
            if self._get_unsaved_recordings:
                self.save_draft(self._get_unsaved_recordings())

    def save_draft(
        self, new_recordings: list[Json], outcomes: Json | None = None, results: Json | None = None
    ) -> None:
        """Add `new_recordings`. `outcomes` apply only to a new file, and `results` update any outcomes."""
        with self._lock:
            start_time, self._get_unsaved_recordings = time.monotonic(), None
            if self._previously_staged:  # Equal requests replay in order, so the newest response comes first.
                errors = [
                    recording for recording in new_recordings if responses.is_error(recording["response"])
                ]
                successes = [
                    recording for recording in new_recordings if not responses.is_error(recording["response"])
                ]
                new_recordings = successes + self._previously_staged + errors
            if self.outcomes and (self.recordings or not outcomes):
                outcomes = self.outcomes
            self._save_recordings(
                self.draft_path, self.recordings + new_recordings, (outcomes or {}) | (results or {})
            )
            self._next_save_time = start_time + 10 * (time.monotonic() - start_time)

    def replace_cassette(self, used: list[Json], outcomes: Json) -> None:
        """Replace the recordings in the cassette with `used`, after the test has passed."""
        with self._lock:
            self._get_unsaved_recordings = None
            if self.is_from_other_root:
                used_requests = {repr(recording["request"]) for recording in used}
                used = used + [
                    recording
                    for recording in self._select_phase_recordings(self._stored)
                    if repr(recording["request"]) not in used_requests
                ]
            self._save_recordings(self.cassette_path, used, outcomes)
            if self.is_replacing:
                self._save_recordings(self._staging_path, [], {})

    def stage_recordings(self, used: list[Json], unplayed: list[Json], outcomes: Json) -> None:
        """Write `used` first in the staged file, for `promote_staged` to read once the gate passes."""
        with self._lock:
            self._get_unsaved_recordings = None
            self._save_recordings(self._staging_path, used + unplayed + self._previously_staged, outcomes)

    def promote_staged(self, count: int) -> None:
        """Replace the cassette with the first `count` staged recordings. The mode has to be "adopt"."""
        if self.is_replacing and self.recordings:
            self.replace_cassette(
                self.recordings[:count], files.load_cassette(self._staging_path).get("outcomes", {})
            )

    def save_displaced_copy(self, test: str) -> None:
        """Copy the stored recordings to the directory that the other rows of `test` search."""
        path = files.get_displaced_directory(self._directory, test) / f"{uuid.uuid4().hex}.json"
        files.save_cassette(path, self._owner, self._stored["recordings"], self.outcomes)
        files.ignore_in_git(self._directory)

    def get_indexes(self, recordings: list[Json]) -> list[int]:
        """Return the indexes of `recordings` in the cassette."""
        recording_ids = set() if self.is_from_other_root else set(map(id, recordings))
        return [
            index
            for index, recording in enumerate(self._stored["recordings"])
            if id(recording) in recording_ids
        ]

    def _save_recordings(self, path: Path, phase_recordings: list[Json], outcomes: Json) -> None:
        # A fixture's setup and teardown share a file. A test's file is not shared.
        other_phase_recordings = []
        if "::fixture " in self._owner:
            other_phase_recordings = [
                recording
                for recording in files.load_cassette(path)["recordings"]
                if recording.get("teardown", False) != self._is_teardown
            ]
        recordings = (
            other_phase_recordings + phase_recordings
            if self._is_teardown
            else phase_recordings + other_phase_recordings
        )
        files.save_cassette(path, self._owner, recordings, outcomes, self._root)
        if path == self._staging_path and recordings:
            files.ignore_in_git(self._directory)
