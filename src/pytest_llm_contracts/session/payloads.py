"""The data that is attached to a test's pytest report, and so reaches the xdist controller."""

from dataclasses import dataclass, field
from typing import Any, TypedDict

from ..results import RowRecord, SampleRecord, ScopeRecord


class MissRecord(TypedDict):
    cause: str
    text: str
    target: str


class StagedCassette(TypedDict):
    """A re-recording that replaces its cassette only if the data set `gate` passes."""

    gate: str
    owner: str
    is_teardown: bool
    count: int


@dataclass
class Results:
    """The results that one test adds to the run."""

    scopes: list[ScopeRecord] = field(default_factory=list)
    samples: list[SampleRecord] = field(default_factory=list)
    rows: list[RowRecord] = field(default_factory=list)
    uncompared_row_count: int = 0
    outdated_row_count: int = 0
    """The number of rows whose stored result differs from the current one."""
    unused_indexes: dict[str, list[int]] = field(default_factory=dict)
    """The indexes of unused recordings, keyed by "IS_TEARDOWN PATH"."""
    reusable_cassettes: list[str] = field(default_factory=list)
    """The paths of renamed tests' cassettes that another test could reuse."""
    adoptable_targets: list[str] = field(default_factory=list)
    staged_cassettes: list[StagedCassette] = field(default_factory=list)
    completed_tests: list[str] = field(default_factory=list)
    """The parametrized tests of which every row was selected."""

    @staticmethod
    def from_dict(data: dict[str, Any]) -> Results:
        results = Results(**data)
        results.scopes = [ScopeRecord(**scope) for scope in data["scopes"]]
        return results

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"scopes": [vars(scope) for scope in self.scopes]}
