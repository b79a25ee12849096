"""Collecting the results and failures of the running test, and finalizing the cassette of each scope."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from ..cassettes import files
from ..cassettes.misses import Miss
from ..cassettes.redaction import map_strings
from ..gates import row_results
from ..protocol import Json
from ..reports import calls
from ..reports.costs import sum_usage_by_model
from ..results import RowResult, ScopeRecord
from ..run import Run
from ..scopes import Scope
from .payloads import Results
from .report_redactor import ReportRedactor
from .scope_cassettes import ScopeCassettes


def hold_lock[F: Callable[..., object]](method: F) -> F:
    """Wrap `method` so that it runs while it holds `self.lock`."""

    @functools.wraps(method)
    def wrapper(self: Any, *args: object, **kwargs: object) -> object:
        with self.lock:
            return method(self, *args, **kwargs)

    return wrapper  # type: ignore[return-value]


class ResultCollector:
    def __init__(self, run: Run) -> None:
        self.failures: list[Miss] = []
        self.results = Results()
        self.redactor = ReportRedactor(run)
        self.cassettes = ScopeCassettes(run, self._build_outcomes)
        self.lock = threading.RLock()
        """Serializes the changes to `cassettes`, including those that the `Recorder` makes."""
        self._run = run

    def has_replayed(self, scope: Scope) -> bool:
        cassette = self.cassettes.get_if_open(scope)
        return cassette is not None and cassette.replayed_count > 0

    def has_staged_replies(self) -> bool:
        """Return whether a re-recording has staged replies, which are promoted when a test passes."""
        return self.cassettes.has_staged_recordings()

    @hold_lock
    def has_transient_error(self, scope: Scope, last_only: bool) -> bool:
        cassette = self.cassettes.get_if_open(scope)
        return cassette is not None and cassette.matcher.has_transient_error(
            scope.sample_number or 1, last_only
        )

    @hold_lock
    def add_scope(self, scope: Scope) -> None:
        """Save the new recordings of the ended `scope`, and add its record to `results`."""
        record = ScopeRecord(
            scope.owner,
            scope.is_teardown,
            scope.calls,
            scope.live_request_count,
            uncovered_count=scope.uncovered_request_count,
            evaluations=scope.evaluations,
            calibrations=scope.calibrations,
            is_live=scope.is_live,
        )
        record.direct_usage = sum_usage_by_model(scope.direct_usage) if scope.is_covered else []
        try:
            self.cassettes.save_draft(scope, record)
        except files.CassetteError as error:
            self.failures.append(Miss(str(error), cause=""))
        finally:
            self.cassettes.release_recording_lock(scope)
        if (
            record.calls
            or record.evaluations
            or record.sent_count
            or record.replayed_count
            or record.uncovered_count
        ):
            self.results.scopes.append(record)

    @hold_lock
    def confirm_scope(self, scope: Scope, gate: str | None) -> None:
        """Finalize the cassette of `scope` after a test passed on it, so unused recordings may be deleted.

        If `scope` is a row of the data set `gate`, a re-recording stays staged until that gate passes.
        """
        if self._run.mode == "live" or scope.is_live:
            return
        try:
            self.cassettes.finalize_cassette(scope, gate, self.results)
        except files.CassetteError as error:
            self.failures.append(Miss(str(error), cause=""))

    def _build_outcomes(self, scope: Scope, recordings: list[Json]) -> Json:
        outcomes: Json = map_strings(calls.build_outcomes(scope.calls, recordings), self.redactor.redact)
        return outcomes | row_results.build_row_outcome(scope) | row_results.build_evaluation_outcomes(scope)

    def load_recorded_row(self, scope: Scope) -> RowResult | None:
        if scope.is_live:
            return None
        try:
            return row_results.get_recorded_result(
                scope, files.load_cassette(self.cassettes.resolve_path(scope))
            )
        except files.CassetteError:  # `end_scope` reports it.
            return None

    @hold_lock
    def close_scope(self, scope: Scope) -> None:
        self.cassettes.close_cassette(scope)
