"""The results of a run, as plain data that an xdist worker can serialize for the controller."""

from dataclasses import dataclass, field
from typing import Literal, NotRequired, TypedDict

type RowStatus = Literal["passed", "failed", "skipped", "unrecorded"]


class AttemptRecord(TypedDict):
    prompt: str
    request: str
    """The rest of the request that was sent: model, parameters and schema."""
    reply: str
    violations: list[str]


class ToolRecord(TypedDict):
    name: str
    arguments: str
    result: str
    refused_for: list[str]
    """The violated conditions that prevented the tool call."""


class CandidateCheck(TypedDict):
    """A built-in check that one answer passes."""

    check: str
    at: str
    has_parts: bool
    """Whether the selector `at` matched any node of the answer."""
    catches: list[int]
    """The indexes in `survivors` of the mutants that the check catches."""


class Labels(TypedDict):
    """The short strings at the selector `at` of an answer, and the new ones that each survivor has there."""

    at: str
    values: list[str]
    mutants: list[tuple[int, list[str]]]


class MutationFindings(TypedDict):
    """The result of `--llm-mutate` for one call."""

    mutants: int
    survivors: list[tuple[str, str]]
    checks: list[str]
    broken: list[str]
    not_measured: list[str]
    candidates: list[CandidateCheck]
    labels: list[Labels]
    identity: int
    """A checksum of the prompt and answer. Calls with equal checksums count as one observation."""
    recorded: int
    """The number of this function's answers in the cassettes."""


class UsageRecord(TypedDict):
    model: str | None
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int
    cache_write_tokens: int
    requests: int


class CallRecord(TypedDict):
    function: str
    count: int
    """The number of equivalent calls merged into this record."""
    asked_a_model: bool
    is_stubbed: bool
    """Whether a function or a mock answered it, with no request to a model."""
    chose_own_model: bool
    ok: bool
    first_try: bool
    tokens: int | None
    spent: list[UsageRecord]
    broke: list[str]
    attempts: list[AttemptRecord]
    answer: str | None
    is_prompt: bool
    tool_calls: list[ToolRecord]
    refused: list[str]
    """"TOOL: CONDITION" for each violation by a rejected tool call."""
    mutation: NotRequired[MutationFindings]
    tool_mutation: NotRequired[list[tuple[str, MutationFindings]]]


class CallCounts(TypedDict):
    calls: int
    first_try: int
    passed: int
    tokens: int | None
    broke: dict[str, int]


class SampleRecord(TypedDict):
    test: str
    passed: int
    samples: int
    min_pass: float
    interval: tuple[float, float]
    verdict: str


class DataSetPlan(TypedDict):
    """The row count and gate options of a parametrized test."""

    test: str
    rows: int
    min_pass: float | None
    by: str | None
    is_whole: bool
    """Whether all of its rows were selected."""


class RowIdentity(TypedDict):
    """What pairs a data set's row with a stored one. Earlier releases stored no `key`, or only `owner`."""

    key: str | None
    fingerprint: int | None
    owner: str


class RowResult(TypedDict):
    status: RowStatus
    reason: str
    spent: list[UsageRecord]
    score: NotRequired[float]
    """The score of an evaluation's row."""


class RowRecord(RowResult):
    plan: DataSetPlan
    node: str
    name: str
    group: str
    position: int
    pair: int
    is_skip_declared: bool
    is_placeholder: bool
    """Whether it is the skipped test that pytest generates for an empty parameter list."""
    recorded: RowResult | None
    """The result that the row is compared with. In a live run, its result at recording time."""
    identity: NotRequired[RowIdentity]
    inputs: NotRequired[str]
    expected: NotRequired[str | None]
    actual: NotRequired[str | None]


class Cost(TypedDict):
    requests: int
    tokens: int | None
    dollars: float | None


class ScoreRecord(TypedDict):
    accuracy: float
    interval: tuple[float, float]
    precision: float
    recall: float
    f1: float
    confusion: list[tuple[str, str, int]]
    """The expected label, the actual one and the row count. Empty unless the values are labels."""


class EvaluatedRow(TypedDict):
    key: str
    """A digest of `inputs` and `expected`."""
    inputs: str
    expected: str | None
    """None if the example is unlabelled."""
    actual: str | None
    """None if the contract was violated."""
    score: float | None
    reason: str
    """Why the contract was violated, or ""."""
    wrong_fields: list[str]
    attempts: list[AttemptRecord]
    tool_calls: list[ToolRecord]


class CalibrationPoint(TypedDict):
    threshold: float
    coverage: float
    error_rate: float
    escalated: float
    """The share of rows that go on to a second model."""
    tokens_per_call: float
    is_certified: bool


class CalibrationRecord(TypedDict):
    function: str
    rows: int
    max_error_rate: float
    points: list[CalibrationPoint]


class EvaluationRecord(Cost):
    test: str
    test_passed: bool
    function: str
    coverage: float
    scores: ScoreRecord | None
    """None if no row is labelled."""
    fields: dict[str, ScoreRecord]
    rows: list[EvaluatedRow]
    spent: list[UsageRecord]


@dataclass
class ScopeRecord:
    owner: str
    is_teardown: bool
    calls: list[CallRecord]
    sent_count: int = 0
    replayed_count: int = 0
    uncovered_count: int = 0
    """The number of model calls sent unrecorded because the test uses no contract."""
    recorded_counts: dict[str, CallCounts] = field(default_factory=dict)
    """In a live run, the cassette's call counts by function name."""
    direct_usage: list[UsageRecord] = field(default_factory=list)
    """The usage of the model calls made outside any contract."""
    evaluations: list[EvaluationRecord] = field(default_factory=list)
    calibrations: list[CalibrationRecord] = field(default_factory=list)
    test: str = ""
    """`owner` without the parameter id."""
    passed: bool = True
    is_live: bool = False
    """Whether a marker excludes it from recording."""


class DirectCalls(Cost):
    test: str


class RowFailure(TypedDict):
    row: str
    reason: str


class RowGroup(Cost):
    name: str
    passed: int
    rows: int
    skipped: int
    unrecorded: int
    interval: tuple[float, float]
    holds: bool | None
    passing: list[str]
    failures: list[RowFailure]
    score: float | None
    """The mean score, which differs from the pass rate only with partial credit."""


class Comparison(TypedDict):
    first: str
    second: str
    is_paired: bool
    only_first: list[str]
    """The rows that pass in the first group and fail in the second."""
    only_second: list[str]
    p: float


class FlippedRow(TypedDict):
    """A row whose score differs from the stored one. A data set's row has no `expected` or `actual`."""

    row: str
    is_regression: bool
    inputs: str
    expected: str | None
    actual: str | None
    reason: str


class DataSet(TypedDict):
    test: str
    min_pass: float | None
    by: str | None
    is_whole: bool
    unreported: int
    holds: bool | None
    """Whether the gate passed, or None if it was not evaluated."""
    groups: list[RowGroup]
    comparisons: list[Comparison]
    flipped: NotRequired[list[FlippedRow]]
    """In a comparison with stored results, the changed rows, regressions first."""


class Metrics(CallCounts):
    first_try_rate: float | None
    repaired: int
    failed: int
    requests: int
    dollars: float | None
    refused: dict[str, int]


class FunctionMetrics(Metrics):
    function: str


class Totals(Metrics):
    replayed: int
    sent: int


class Survivor(TypedDict):
    field: str
    damage: str
    count: int


class Proposal(TypedDict):
    line: str
    answers: int
    """The number of answers of passing tests. The check passes on all of them."""
    telling_answers: int
    """The number of distinct answers among them in which the check's selector matches a node."""
    catches: int
    """The number of mutants that it catches and no earlier proposal does."""
    refuses: int
    """The number of answers of failing tests that it rejects."""


class MutationSummary(TypedDict):
    function: str
    mutants: int
    is_tool: bool
    caught: int
    survivors: list[Survivor]
    not_measured: list[str]
    never_broken: list[str]
    proposals: list[Proposal]
    answers_not_run: int


class Drift(TypedDict):
    function: str
    recorded: CallCounts
    live: CallCounts
    significant: dict[str, bool]
    newly_broken: dict[str, int]


class ReportedCall(TypedDict):
    test: str
    test_passed: bool
    function: str
    ok: bool
    first_try: bool
    tokens: int | None
    attempts: list[AttemptRecord]
    tool_calls: list[ToolRecord]


class RunRecord(TypedDict):
    passed: bool
    """Whether pytest exits with 0."""
    mode: str
    started_at: str
    """In ISO 8601."""
    passed_tests: int
    failed_tests: list[str]


class Report(TypedDict):
    """The input of every report format. The JSON report is its serialization."""

    run: RunRecord
    totals: Totals
    functions: list[FunctionMetrics]
    direct_calls: list[DirectCalls]
    samples: list[SampleRecord]
    data_sets: list[DataSet]
    evaluations: list[EvaluationRecord]
    calibrations: list[CalibrationRecord]
    live_rows: list[DataSet]
    baselines: list[DataSet]
    """The rows against those of the cassettes before this recording, or at the `--llm-baseline` commit."""
    baseline_notes: list[str]
    """The `--llm-baseline` commit, and what could not be compared with it."""
    mutation: list[MutationSummary]
    drift: list[Drift]
    calls: list[ReportedCall]
    notes: list[str]
