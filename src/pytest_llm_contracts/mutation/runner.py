"""`--llm-mutate`: run a function's code checks on mutated answers.

Invariant: no function body runs and no model is called. Mutation works on copies, after the test phase has
its result.
"""

import contextlib
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from llm_contracts import Outcome
from llm_contracts._plugin_api import Call, Condition, DryRun, ToolDryRun, build_tool_dry_runs, to_text

from ..cassettes import files
from ..results import CallRecord, MutationFindings
from .candidates import Mutant, find_candidates
from .mutants import generate_mutants

_REJECTED_BY_TYPE = object()
MAX_MUTANTS_PER_CALL = 100


class _ModelCallForbidden(BaseException):
    pass


class Mutator:
    def __init__(self, cassette_directory: Path, is_redacted: bool) -> None:
        self._cassette_directory, self._is_redacted = cassette_directory, is_redacted
        self._call_queue: list[tuple[DryRun, CallRecord]] = []
        self._tool_queue: list[tuple[ToolDryRun, CallRecord]] = []
        self._is_running = False

    def enqueue_call(self, call: Call, outcome: Outcome[Any], record: CallRecord) -> None:
        self._call_queue.append((DryRun(call, outcome), record))
        self._tool_queue += [(dry_run, record) for dry_run in build_tool_dry_runs(call)]

    def raise_if_running(self) -> None:
        if self._is_running:
            raise _ModelCallForbidden

    def process_queue(self) -> None:
        """Store the mutation findings in the record of each queued call, and empty the queues."""
        queue, self._call_queue = self._call_queue, []
        answers = defaultdict(set)
        for _, record in queue:
            answers[record["function"]].add(record["answer"] or "")
        self._is_running = bool(queue)
        try:
            for dry_run, record in queue:
                name = record["function"]
                other_answers = (answers[name] | self._recorded_answers[name]) - {record["answer"]}
                findings, survivors = _run_mutants(dry_run, min(other_answers, default=None))
                findings["candidates"], labels = find_candidates(dry_run, survivors)
                # A redaction hook's replacement text is not a value that the model returns.
                findings["labels"] = [] if self._is_redacted else labels
                findings["identity"] = zlib.crc32(
                    ascii(
                        [attempt["prompt"] for attempt in record["attempts"][:1]] + [record["answer"]]
                    ).encode()
                )
                findings["recorded"] = self._recorded_counts[name]
                record["mutation"] = findings
            for tool, record in self._tool_queue:
                record.setdefault("tool_mutation", []).append((tool.name, _run_mutants(tool, None)[0]))
        finally:
            self._is_running, self._tool_queue = False, []

    @cached_property
    def _outcomes(self) -> list[tuple[str, files.Json]]:
        outcomes: list[tuple[str, files.Json]] = []
        for path in self._cassette_directory.rglob("*.json"):
            with contextlib.suppress(files.CassetteError):
                outcomes += files.load_cassette(path).get("outcomes", {}).items()
        return [(name, outcome) for name, outcome in outcomes if name != files.EVALUATIONS_KEY]

    @cached_property
    def _recorded_counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for name, outcome in self._outcomes:
            counts[name] += outcome.get("passed", 0)
        return counts

    @cached_property
    def _recorded_answers(self) -> dict[str, set[str]]:
        """Answers by function name. They come from the cassettes, so xdist's scheduling has no effect."""
        answers: dict[str, set[str]] = defaultdict(set)
        for name, outcome in self._outcomes:
            if "answer" in outcome:
                answers[name].add(outcome["answer"])
        # Two suffice, since only the first that differs from a call's own answer is used.
        return defaultdict(set, {name: set(sorted(texts)[:2]) for name, texts in answers.items()})


def _run_mutants(
    dry_run: DryRun | ToolDryRun, other_answer: str | None
) -> tuple[MutationFindings, list[Mutant]]:
    measurable_checks = [check for check in dry_run.checks if _is_measurable(check, dry_run)]
    mutant_count, survivors, surviving_mutants, failed_check_names = 0, [], [], set()
    for field, description, value in islice(
        _generate_validated_mutants(dry_run, other_answer), MAX_MUTANTS_PER_CALL
    ):
        mutant_count += 1
        if value is _REJECTED_BY_TYPE:
            continue
        failed_checks = []
        for check in measurable_checks:
            with contextlib.suppress(_ModelCallForbidden):
                if dry_run.is_violated(check, value):
                    failed_checks.append(check)
        failed_check_names |= {check.name for check in failed_checks}
        if all(check.soft for check in failed_checks):
            survivors.append((field, description))
            surviving_mutants.append((field, value))
    findings = MutationFindings(
        mutants=mutant_count,
        survivors=survivors,
        checks=[check.name for check in measurable_checks],
        broken=sorted(failed_check_names),
        not_measured=[check.name for check in dry_run.checks if check not in measurable_checks],
        candidates=[],
        labels=[],
        identity=0,
        recorded=0,
    )
    return findings, surviving_mutants


def _is_measurable(check: Condition, dry_run: DryRun | ToolDryRun) -> bool:
    """Return False if `check` needs a model, or now fails on the unmutated answer."""
    try:
        return check.kind == "check" and (check.soft or not dry_run.is_violated(check, dry_run.value))
    except _ModelCallForbidden:
        return False


def _generate_validated_mutants(
    dry_run: DryRun | ToolDryRun, other_answer: str | None
) -> Iterator[tuple[str, str, Any]]:
    """Yield the field name, description and validated value of each mutant.

    The value is `_REJECTED_BY_TYPE` if the type's own constraints or validators reject the mutant.
    """
    is_text = not dry_run.is_json and isinstance(dry_run.value, str)
    if not (is_text or dry_run.is_json or type(dry_run.value) in (dict, list, int, float, bool)):
        return

    def decode_answer(answer: str) -> Any:
        return answer if is_text else json.loads(answer)

    try:
        data = decode_answer(dry_run.answer)
    except ValueError:
        data = json.loads(to_text([dry_run.value]))[0]
    mutations = list(islice(generate_mutants(data, dry_run.schema_node), 2 * MAX_MUTANTS_PER_CALL))
    if other_answer:
        with contextlib.suppress(ValueError):
            mutations.insert(0, ("result", "can be the answer to another input", decode_answer(other_answer)))
    for field, description, mutant in mutations:
        is_empty_reply = mutant == "" and is_text and dry_run.is_prompt  # The runtime rejects it.
        if mutant == data or is_empty_reply:
            continue
        try:
            value = dry_run.validate_data(mutant)
        except Exception:
            value = _REJECTED_BY_TYPE
        if value is _REJECTED_BY_TYPE or value != dry_run.value:
            yield field, description, value
