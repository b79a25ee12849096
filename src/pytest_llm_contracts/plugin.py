"""The pytest entry point: it declares and validates the options, and registers the `ScopeTracker`."""

import re
from pathlib import Path

import pytest

from .session.scope_tracker import ScopeTracker

_SCOPE_TRACKER_KEY = pytest.StashKey[ScopeTracker]()
_HELP_BY_MODE = {
    "record": "replay what is recorded, and send and store the rest",
    "rerecord": "send everything again, and replace the recordings of tests that pass",
    "adopt": "send nothing; use the replies that a failed --llm-rerecord staged, if the test now passes",
    "live": "send everything and store nothing; report against what is recorded",
}


class Hooks:
    @pytest.hookspec
    def pytest_llm_redact(self, text: str) -> str | None:
        """Return `text` as it may be stored. Called for each string of each request and response."""


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(Hooks)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option = parser.getgroup("llm-contracts", "recording and replay of model calls").addoption
    for mode, help_text in _HELP_BY_MODE.items():
        add_option(f"--llm-{mode}", action="append_const", const=mode, dest="llm_modes", help=help_text)
    add_option("--llm-prune", action="store_true", help="delete unused recordings")
    add_option(
        "--llm-mutate",
        action="store_true",
        help="mutate accepted answers, and report which mutants the checks catch",
    )
    add_option(
        "--llm-model", metavar="NAME", help="with --llm-live, send prompt() calls to this model instead"
    )
    add_option(
        "--llm-fail-under",
        type=float,
        metavar="PERCENT",
        help="fail if fewer calls pass on the first attempt",
    )
    add_option(
        "--llm-baseline",
        metavar="GITREF",
        help="compare evaluations and data sets with the cassettes at this commit, and fail on a regression",
    )
    add_option(
        "--llm-report", action="append", default=[], metavar="FILE", help="write a .json, .md or .html report"
    )
    parser.addini(
        "llm_cassettes", "the cassette directory, relative to the root directory", default="cassettes"
    )
    parser.addini("llm_model", "the model to use where nothing else sets one")
    parser.addini("llm_ignore", "regexes for text that matching ignores, such as dates", type="linelist")
    parser.addini("llm_cover_all", "also record the model calls of tests that use no contract", type="bool")
    parser.addini("llm_paths", "regexes for more URL paths that are model calls", type="linelist")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # A conftest may build a client, or call a model, as it is imported.
    early_config.stash[_SCOPE_TRACKER_KEY] = ScopeTracker(early_config)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "llm(live=False, ignore=(), samples=1, min_pass=None, by=None): "
        "record and replay this test's model calls, and gate the share of its rows or samples that pass",
    )
    _validate_options(config)
    if _SCOPE_TRACKER_KEY not in config.stash:
        config.stash[_SCOPE_TRACKER_KEY] = ScopeTracker(config)
    config.pluginmanager.register(config.stash[_SCOPE_TRACKER_KEY], "llm-contracts-scope-tracker")


def _validate_options(config: pytest.Config) -> None:
    option = config.option
    modes = set(option.llm_modes or ())
    if len(modes) > 1:
        raise pytest.UsageError("Use only one of --llm-record, --llm-rerecord, --llm-adopt and --llm-live.")
    if option.llm_model and "live" not in modes:
        raise pytest.UsageError("--llm-model tries a model without recording it, so it needs --llm-live.")
    if option.llm_prune and "live" in modes:
        raise pytest.UsageError("--llm-prune cannot be combined with --llm-live, which reads no recordings.")
    if not 0 <= (option.llm_fail_under or 0) <= 100:
        raise pytest.UsageError("--llm-fail-under takes a percentage from 0 to 100.")
    for name in option.llm_report:
        if Path(name).suffix.lower() not in (".json", ".md", ".html"):
            raise pytest.UsageError(f"--llm-report={name}: the name must end in .json, .md or .html.")
    for name in ("llm_ignore", "llm_paths"):
        for pattern in config.getini(name):
            try:
                re.compile(pattern)
            except re.error as error:
                raise pytest.UsageError(f"{name}: {pattern!r} is not a valid regex: {error}") from None
