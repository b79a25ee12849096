"""The owners of recordings: a test, or the setup or teardown of a wider-scoped fixture."""

import copy
import inspect
import json
import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

lazy from .cassettes.privacy import get_hooks, redact_id
lazy from .parameters import compute_fingerprint

if TYPE_CHECKING:
    from .cassettes.redaction import Redactor
    from .results import CalibrationRecord, CallRecord, EvaluationRecord, UsageRecord

_TESTS_BY_NODE_KEY = pytest.StashKey[dict[object, list[pytest.Item]]]()
_PUBLIC_NAME_KEY = pytest.StashKey[str]()
_MARKER_DEFAULTS: dict[str, Any] = {"live": False, "ignore": (), "samples": 1, "min_pass": None, "by": None}


def get_marker_options(item: pytest.Item) -> dict[str, Any] | None:
    """Return the merged options of the `llm` markers of `item`, or None. The closest marker wins."""
    markers = list(item.iter_markers("llm"))
    if not markers:
        return None
    options = dict(_MARKER_DEFAULTS)
    for marker in reversed(markers):
        options |= marker.kwargs
    location = f"@pytest.mark.llm on {item.nodeid}"
    if any(marker.args for marker in markers) or options.keys() != _MARKER_DEFAULTS.keys():
        raise pytest.UsageError(f"{location} takes only the keywords {', '.join(_MARKER_DEFAULTS)}.")
    min_pass = options["min_pass"]
    is_valid_min_pass = min_pass is None or (type(min_pass) in (int, float) and 0 <= min_pass <= 1)
    if type(options["samples"]) is not int or options["samples"] < 1 or not is_valid_min_pass:
        raise pytest.UsageError(
            f"{location}: samples must be an integer >= 1, and min_pass a share from 0 to 1."
        )
    if options["by"] is not None and (not isinstance(options["by"], str) or options["samples"] > 1):
        raise pytest.UsageError(f"{location}: by names one parameter, and cannot be combined with samples.")
    patterns = [options["ignore"]] if isinstance(options["ignore"], str | re.Pattern) else options["ignore"]
    try:
        return options | {"ignore": [re.compile(pattern) for pattern in patterns]}
    except re.error as error:
        raise pytest.UsageError(f"{location}: {error.pattern!r} is not a valid regex: {error}") from None


def get_public_name(item: pytest.Item | pytest.Collector) -> str:
    """Return the name of `item` with no secret in its parameter id."""
    name, bracket, parameter_id = item.name.partition("[")
    if not (bracket and parameter_id.endswith("]")):
        return item.name
    if _PUBLIC_NAME_KEY not in item.stash:
        item.stash[_PUBLIC_NAME_KEY] = f"{name}[{redact_id(parameter_id[:-1], get_hooks(item.ihook))}]"
    return item.stash[_PUBLIC_NAME_KEY]


def get_owner_id(item: pytest.Item, is_redacted: bool = True) -> str:
    """Return the node id of `item` without the suffix that xdist groups append."""
    name = get_public_name(item) if is_redacted else item.name
    return f"{item.parent.nodeid}::{name}" if item.parent else item.nodeid


class Scope:
    sample_number = 0
    """The 1-based number of the running sample, or 0 if the test is not sampled."""
    is_teardown = False
    has_passed = False
    has_ended = False
    cassette_error: str | None = None
    """Why its cassette could not be opened."""
    row_key: str | None = None
    """The digest of a data set's row."""
    has_missed = False
    expects_failure = False
    failure_reason: str | None = None
    """The reason that the test failed, even if a gate tolerates the failure."""
    is_covered = False
    """Whether all of its model calls, including direct ones, are known to be recorded."""
    has_contracted_call = False
    is_covered_from_start: bool | None = None
    live_request_count = 0
    uncovered_request_count = 0

    def __init__(self, item: pytest.Item) -> None:
        self.item = item
        self.calls: list[CallRecord] = []
        self.evaluations: list[EvaluationRecord] = []
        self.calibrations: list[CalibrationRecord] = []
        self.direct_usage: list[UsageRecord] = []
        """The usage of the model calls made outside any contract."""

    @cached_property
    def owner(self) -> str:
        return self.build_owner()

    def build_owner(self, is_redacted: bool = True) -> str:
        return get_owner_id(self.item, is_redacted)

    @cached_property
    def fingerprint(self) -> int | None:
        """A checksum of the test's parameters, if it has any."""
        if isinstance(self, TestScope) and hasattr(self.item, "callspec"):
            return compute_fingerprint(self.item)
        return None

    def cache_fingerprint(self) -> None:
        """Compute `fingerprint` now, before the test can mutate its parameters."""
        _ = self.fingerprint

    @cached_property
    def tests(self) -> list[pytest.Item]:
        """The tests that use this scope."""
        return [self.item]

    @cached_property
    def markers(self) -> list[dict[str, Any] | None]:
        return [get_marker_options(item) for item in self.tests]

    @property
    def redaction_hooks(self) -> Redactor | None:
        return get_hooks(self.item.ihook)

    @property
    def is_gated(self) -> bool:
        """Whether it is a row of a data set, or has samples."""
        options = self.markers[0] if isinstance(self, TestScope) else None
        return bool(options and (options["min_pass"] is not None or options["by"] or options["samples"] > 1))

    @cached_property
    def is_live(self) -> bool:
        return all(options and options["live"] for options in self.markers)


class TestScope(Scope):
    has_failed = False
    has_skipped_subtest = False
    was_skipped = False
    is_skip_declared = False
    """Whether a marker skipped it, as opposed to a call of `pytest.skip`."""
    has_run = False
    """Whether the test function ran. It does not under --setup-plan."""
    subtest_failure: Any = None
    row_inputs = ""
    """The unredacted parameters of a data set's row."""
    first_call_index = 0
    """The index in `calls` of the running sample's first call."""


class FixtureScope(Scope):
    def __init__(
        self,
        item: pytest.Item,
        fixture: pytest.FixtureDef[object],
        request: pytest.FixtureRequest,
        params_by_fixture: dict[str, tuple[str, ...]],
    ) -> None:
        super().__init__(item)
        self.name, self._function, self._node = fixture.argname, fixture.func, request.node
        inherited_params = [param for name in fixture.argnames for param in params_by_fixture.get(name, ())]
        direct_params = [_format_param(request)] if hasattr(request, "param") else []
        self._params = params_by_fixture[self.name] = (*inherited_params, *direct_params)

    def copy_for_teardown(self) -> FixtureScope:
        teardown = copy.copy(self)
        teardown.calls, teardown.direct_usage, teardown.is_teardown = [], [], True
        teardown.evaluations, teardown.calibrations = [], []
        return teardown

    @property
    def _file(self) -> Path | None:
        """The file that defines the fixture, unless a plugin does."""
        function = inspect.unwrap(self._function)
        file = Path(function.__code__.co_filename if hasattr(function, "__code__") else "")
        is_in_project = file.is_relative_to(self.item.config.rootpath) and "site-packages" not in file.parts
        return file if is_in_project else None

    @property
    def redaction_hooks(self) -> Redactor | None:
        """The hooks that apply to the fixture's node, which do not depend on which test runs first."""
        is_session = self._node is self.item.session
        return get_hooks(
            self.item.session.gethookproxy(self._file) if is_session and self._file else self._node.ihook
        )

    def build_owner(self, is_redacted: bool = True) -> str:
        """Return `FILE::fixture NAME[PARAMS] for NODE`. FILE defines the fixture, whose scope is NODE."""
        function, file = inspect.unwrap(self._function), self._file
        file_id = file.relative_to(self.item.config.rootpath).as_posix() if file else "plugins"
        name = function.__qualname__ if file and "<" not in function.__qualname__ else self.name
        parameter_id = "-".join(self._params)
        if is_redacted and self._params:
            parameter_id = redact_id(parameter_id, self.redaction_hooks)
        params = f"[{parameter_id}]" if self._params else ""
        node_suffix = "" if self._node.nodeid in ("", file_id) else f" for {self._node.nodeid}"
        return f"{file_id}::fixture {name}{params}{node_suffix}"

    @cached_property
    def tests(self) -> list[pytest.Item]:
        # Include every test that requests the fixture, not only the one that runs first.
        node_items = _get_tests_by_node(self.item.session).get(self._node, ())
        requesting_items = [item for item in node_items if self.name in getattr(item, "fixturenames", ())]
        return [self.item, *requesting_items]


def _get_tests_by_node(session: pytest.Session) -> dict[object, list[pytest.Item]]:
    if _TESTS_BY_NODE_KEY not in session.stash:
        tests = session.stash[_TESTS_BY_NODE_KEY] = {}
        for item in session.items:
            for node in item.listchain():
                tests.setdefault(node, []).append(item)
    return session.stash[_TESTS_BY_NODE_KEY]


def _format_param(request: pytest.FixtureRequest) -> str:
    try:
        return request.param if isinstance(request.param, str) else json.dumps(request.param)
    except TypeError, ValueError:
        return str(request.param_index)  # type: ignore[attr-defined]
