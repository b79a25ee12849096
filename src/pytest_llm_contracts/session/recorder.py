"""Routing each model call of a run to a cassette or the network.

In replay, a covered request either is replayed or fails its test. The failure is both raised and appended to
`ResultCollector.failures`, so that no exception handler can suppress it.
"""

import itertools
import os
from pathlib import Path
from typing import NoReturn

from llm_contracts._plugin_api import escape_unprintable

from ..cassettes import files, responses
from ..cassettes.inventory import Inventory
from ..cassettes.matcher import mark_timed_out
from ..cassettes.misses import Miss, describe_miss, describe_reusable
from ..cassettes.open_cassette import OpenCassette, OutgoingRequest
from ..cassettes.privacy import digest_row
from ..cassettes.usage import read_response_usage
from ..interception.environment import Environment, get_key_variable
from ..protocol import PLACEHOLDER_KEY, Json, ModelRequest, RequestBlocked, Route
from ..reports import calls
from ..reports.costs import build_usage_record
from ..reports.evaluations import describe_redacted_answer, redact_evaluation
from ..results import CalibrationRecord, CallRecord, EvaluationRecord
from ..run import Run
from ..scopes import FixtureScope, Scope
from .result_collector import ResultCollector, hold_lock

_OUTSIDE_TESTS_MESSAGE = (
    "A model was called outside any test or fixture, as at import time or by a job that outlived its test, "
    "where nothing can be recorded or replayed. Move the call into a fixture, or have the test wait for it."
)
_CALLED_BEFORE_COVERAGE_MESSAGE = (
    "A direct model call went out unrecorded before this test's first contracted call. Mark the test with "
    "@pytest.mark.llm, so that it is covered from its start, and run pytest --llm-record."
)


class Recorder:
    def __init__(self, run: Run, inventory: Inventory, collector: ResultCollector) -> None:
        self.is_session_finished = False
        self._run, self._config, self._inventory = run, run.config, inventory
        self._collector, self.lock = collector, collector.lock
        self._cassettes, self._redactor = collector.cassettes, collector.redactor
        self._outgoing_requests: dict[int, tuple[Scope, OutgoingRequest]] = {}
        self._direct_call_scopes: dict[int, Scope] = {}
        self._request_ids = itertools.count(1)
        self._uncovered_fixtures: dict[str, tuple[Scope, OpenCassette | None]] = {}
        self.environment = Environment(self.block_request)

    # For the interceptor. The recorder protocol in `protocol` documents these methods.

    def get_extra_paths(self) -> list[str]:
        return list(self._config.getini("llm_paths"))

    def resolve_setting(self, name: str, value: str | None) -> str | None:
        if name.endswith("api_key"):
            return PLACEHOLDER_KEY if value is None and self._is_replaying else None
        if name == "cache":
            return ""
        if name == "pacing":
            return "" if self._is_replaying else value
        override = self._config.getoption("llm_model", None) if name == "model" else None
        return override or value or self._config.getini("llm_model") or None

    def is_live(self) -> bool:
        scope = self._run.scope
        return not self.is_session_finished and (
            self._run.mode == "live" or (scope is not None and scope.is_live)
        )

    @hold_lock
    def has_direct_recording(self, endpoint: str, field_names: list[str]) -> bool:
        """Return whether the cassette has a direct call to `endpoint` with exactly `field_names`.

        An earlier release recognized more requests as model calls, and its recordings must still replay.
        """
        scope = self._run.scope
        if scope is None or self._run.mode in ("rerecord", "live") or scope.is_live:
            return False
        requests = [recording["request"] for recording in self._cassettes.get_stored_recordings(scope)]
        return any(
            request["path"] == endpoint
            and "contract" not in request
            and sorted(request["body"]) == field_names
            for request in requests
            if isinstance(request.get("body"), dict)
        )

    @property
    def _is_replaying(self) -> bool:
        return not self._run.can_send and not self.is_live()

    def can_use_placeholder_key(self) -> bool:
        scope = self._run.scope
        return self._is_replaying and (scope is None or self._cassettes.is_covered(scope))

    def will_replay(self, is_contracted: bool) -> bool:
        scope = self._run.scope
        return self._is_replaying and (
            is_contracted or (scope is not None and self._cassettes.is_covered(scope))
        )

    @hold_lock
    def on_call_started(self) -> None:
        scope = self._run.scope
        if scope is None or scope.has_contracted_call:
            return
        was_covered = self._cassettes.is_covered(scope)
        scope.is_covered = scope.has_contracted_call = True
        if not was_covered:
            self.update_environment()
        fixture_names = getattr(scope.item, "fixturenames", ())
        uncovered_fixtures = [
            self._uncovered_fixtures.pop(name) for name in fixture_names if name in self._uncovered_fixtures
        ]
        # A recording run has buffered the direct calls so far, so it can still store them.
        for covered_scope, cassette in [*uncovered_fixtures, (scope, self._cassettes.get_if_open(scope))]:
            covered_scope.is_covered = True
            if cassette and (new_recordings := cassette.matcher.get_new_recordings()):
                cassette.cassette_store.save_draft(new_recordings)
        if not scope.is_live and (
            scope.uncovered_request_count
            or any(fixture.uncovered_request_count for fixture, _ in uncovered_fixtures)
        ):
            self.block_request(_CALLED_BEFORE_COVERAGE_MESSAGE)

    @hold_lock
    def on_call_finished(self, record: CallRecord) -> None:
        if scope := self._run.scope:
            option = self._config.option
            calls.append_call(scope.calls, record, keeps_all=bool(option.llm_report or option.llm_mutate))

    def needs_attempts(self) -> bool:
        return any(not name.lower().endswith(".md") for name in self._config.option.llm_report)

    @hold_lock
    def on_evaluated(self, record: EvaluationRecord) -> None:
        if scope := self._run.scope:
            hooks, secrets = scope.redaction_hooks, self._redactor.get_secrets()
            if hooks and (message := describe_redacted_answer(record, hooks)):
                self.block_request(message)
            scope.evaluations.append(
                redact_evaluation(
                    record, self._redactor.build_redactor(), lambda *texts: digest_row(texts, hooks, secrets)
                )
            )

    def on_calibrated(self, record: CalibrationRecord) -> None:
        if scope := self._run.scope:
            scope.calibrations.append(record)

    @hold_lock
    def select_route(self, is_contracted: bool, is_background: bool, credentials: dict[str, str]) -> Route:
        self._redactor.request_secrets.update(credentials.values())
        scope = self._run.scope
        if scope is None:
            is_covered = (
                is_contracted
                or (is_background and self.is_session_finished)
                or self._config.getini("llm_cover_all")
            )
            if is_covered and not self.is_live():
                self.block_request(_OUTSIDE_TESTS_MESSAGE)
            return "network"
        scope.is_covered = is_contracted or self._cassettes.is_covered(scope)
        if self.is_live():
            if scope.is_covered:
                scope.live_request_count += 1
            # A contract counts its own tokens. Any other call takes the cassette route to be counted.
            return "cassette" if scope.is_covered and not is_contracted and not scope.is_live else "network"
        # While recording, buffer a direct call in case the test uses a contract later.
        if scope.is_covered or self._run.can_send:
            return "cassette"
        scope.uncovered_request_count += 1
        return "network"

    @hold_lock
    def update_environment(self) -> None:
        """Set the environment variables for the current scope."""
        scope = self._run.scope
        self._redactor.last_scope = scope or self._redactor.last_scope
        if scope:
            scope.cache_fingerprint()
        is_replayed = scope is not None and not any(options and options["live"] for options in scope.markers)
        if (
            scope is None
            or not is_replayed
            or self._run.mode == "live"
            or not self._cassettes.is_covered(scope)
        ):
            self.environment.update((), None)
        elif self._run.can_send:
            self.environment.update((), "record")
        else:
            paths = {
                recording["request"]["path"] for recording in self._cassettes.get_stored_recordings(scope)
            }
            self.environment.update({get_key_variable(path) for path in paths}, "replay")

    @hold_lock
    def submit_request(self, request: ModelRequest) -> tuple[int, Json | None]:
        scope = self._run.scope
        if scope is None:
            self.block_request(_OUTSIDE_TESTS_MESSAGE)
        if self.is_live():
            request_id, recording = next(self._request_ids), None
        else:
            request_id, recording = self._play_request(scope, request)
        if request.attempt_id is None and recording and not responses.is_error(recording["response"]):
            scope.direct_usage.append(build_usage_record(*read_response_usage(recording["response"])))
        elif request.attempt_id is None and not recording:
            self._direct_call_scopes[request_id] = scope
        return request_id, recording

    def _play_request(self, scope: Scope, request: ModelRequest) -> tuple[int, Json | None]:
        try:
            cassette = self._cassettes.get_or_open(scope)
        except files.CassetteError as error:
            self.block_request(str(error))
        match = cassette.play_request(request, scope.sample_number or 1)
        self._redactor.request_secrets |= cassette.secrets
        if not isinstance(match, OutgoingRequest):
            return 0, match
        reusable = None
        if self._run.mode != "rerecord" and match.playback is None:
            reusable = self._inventory.find_reusable_recording(
                scope.owner, match.query.normalized_request, cassette.matcher.masks, scope.fingerprint
            )
        source_path, reusable_recording = reusable or (None, None)
        if not self._run.can_send:
            self._raise_miss(cassette, match, request.rejection_details, source_path)
        request_id = next(self._request_ids)
        self._outgoing_requests[request_id] = scope, match
        return request_id, cassette.start_request(match, reusable_recording)

    @hold_lock
    def store_response(self, request_id: int, response: Json) -> Json | None:
        if request_id in self._direct_call_scopes and not responses.is_error(response):
            self._direct_call_scopes.pop(request_id).direct_usage.append(
                build_usage_record(*read_response_usage(response))
            )
        if request_id not in self._outgoing_requests:
            return None
        scope, outgoing_request = self._outgoing_requests[request_id]
        return self._cassettes.get_or_open(scope).store_response(
            outgoing_request, response, should_save=scope.is_covered
        )

    @hold_lock
    def mark_timed_out(self, request_ids: list[int], timeout: float) -> None:
        """Store `timeout` on the requests in `request_ids` that were in flight, or else on the last one."""
        playbacks = [
            self._outgoing_requests[request_id][1].playback
            for request_id in request_ids
            if request_id in self._outgoing_requests
        ]
        mark_timed_out([playback for playback in playbacks if playback], timeout)

    def block_request(self, message: str) -> NoReturn:
        self._collector.failures.append(Miss(message, cause=""))
        raise RequestBlocked(message)

    def _raise_miss(
        self,
        cassette: OpenCassette,
        outgoing_request: OutgoingRequest,
        rejection: str | None,
        source_path: Path | None,
    ) -> NoReturn:
        failures = self._collector.failures
        failures.append(Miss("A request has no recording.", "new"))  # If `describe_miss` raises.
        cassette_path = os.path.relpath(cassette.cassette_store.cassette_path, self._config.rootpath)
        if source_path:
            self._collector.results.reusable_cassettes.append(str(source_path))
            miss = describe_reusable(cassette_path, os.path.relpath(source_path, self._config.rootpath))
        else:
            if rejection:
                rejection = self._redactor.redact(rejection)
            miss = describe_miss(
                cassette.matcher, outgoing_request.query, outgoing_request.key, cassette_path, rejection
            )
        failures[-1] = Miss(escape_unprintable(miss.text), miss.cause)
        raise RequestBlocked(failures[-1].text)

    # For the phase hooks

    @hold_lock
    def end_scope(self, scope: Scope) -> None:
        """Stop tracking the requests of `scope`, and pass it to the collector. Delete no recording."""
        scope.has_ended = True
        self._outgoing_requests = {
            request_id: entry
            for request_id, entry in self._outgoing_requests.items()
            if entry[0] is not scope
        }
        self._direct_call_scopes = {
            request_id: call_scope
            for request_id, call_scope in self._direct_call_scopes.items()
            if call_scope is not scope
        }
        if isinstance(scope, FixtureScope):
            self._uncovered_fixtures.pop(scope.name, None)
            if not (scope.is_covered or scope.is_teardown):
                self._uncovered_fixtures[scope.name] = scope, self._cassettes.get_if_open(scope)
        self._collector.add_scope(scope)
