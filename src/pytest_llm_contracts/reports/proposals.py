"""Proposing a minimal set of built-in checks that catch surviving mutants and accept every correct answer."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..results import Labels, MutationFindings, Proposal

MIN_DISTINCT_ANSWER_COUNT = 10
_MAX_CHOICE_COUNT = 6


@dataclass
class _CheckResults:
    passing_answers: set[int] = field(default_factory=set)
    """The indexes of the answers that pass the check."""
    nonempty_answers: set[int] = field(default_factory=set)
    caught_mutants: set[tuple[int, int]] = field(default_factory=set)
    """An (answer index, mutant index) pair for each mutant that the check catches."""


def build_proposals(answers: Sequence[tuple[MutationFindings, bool]]) -> list[Proposal]:
    """Return the checks to propose for one function.

    `answers` pairs the findings of each answer with whether its test passed. Only answers of passing tests
    count as correct.
    """
    passed_indexes = {index for index, (_, passed) in enumerate(answers) if passed}
    results_by_line: dict[str, _CheckResults] = defaultdict(_CheckResults)
    for index, (findings, _) in enumerate(answers):
        for candidate in findings["candidates"]:
            results = results_by_line[_format_decorator(candidate["check"], candidate["at"])]
            results.passing_answers.add(index)
            if candidate["has_parts"]:
                results.nonempty_answers.add(index)
            results.caught_mutants |= {(index, mutant) for mutant in candidate["catches"]}
    results_by_line |= _infer_choice_checks(answers, passed_indexes)
    safe_checks = {
        line: results
        for line, results in results_by_line.items()
        if passed_indexes <= results.passing_answers and passed_indexes & results.nonempty_answers
    }
    caught: set[tuple[int, int]] = set()
    selected_proposals = []
    for line in _select_minimal_cover(safe_checks):
        results = safe_checks[line]
        selected_proposals.append(
            Proposal(
                line=line,
                answers=len(passed_indexes),
                telling_answers=len(
                    {answers[index][0]["identity"] for index in passed_indexes & results.nonempty_answers}
                ),
                catches=len(results.caught_mutants - caught),
                refuses=len(answers) - len(results.passing_answers),
            )
        )
        caught |= results.caught_mutants
    return selected_proposals


def _format_decorator(check: str, at: str) -> str:
    if not at:
        return f"@ensures(checks.{check})"
    return f"@ensures(checks.{check}, at={json.dumps(at, ensure_ascii=False)})"


def _infer_choice_checks(
    answers: Sequence[tuple[MutationFindings, bool]], passed_indexes: set[int]
) -> dict[str, _CheckResults]:
    """Return a `one_of` check for each selector at which a few values recur.

    A rare value suggests that there are more, so a selector that has one gets no check.
    """
    labels_by_selector: dict[str, dict[int, Labels]] = defaultdict(dict)
    for index, (findings, _) in enumerate(answers):
        for labels in findings["labels"]:
            labels_by_selector[labels["at"]][index] = labels
    results_by_line = {}
    for at, by_answer in labels_by_selector.items():
        distinct = {
            answers[index][0]["identity"]: labels
            for index, labels in by_answer.items()
            if index in passed_indexes
        }
        counts = Counter(value for labels in distinct.values() for value in set(labels["values"]))
        if (
            len(distinct) < MIN_DISTINCT_ANSWER_COUNT
            or not 2 <= len(counts) <= _MAX_CHOICE_COUNT
            or min(counts.values()) < 3
        ):
            continue
        matching_labels = {
            index: labels for index, labels in by_answer.items() if counts.keys() >= set(labels["values"])
        }
        results_by_line[
            _format_decorator(f"one_of({json.dumps(sorted(counts), ensure_ascii=False)})", at)
        ] = _CheckResults(
            set(matching_labels),
            {index for index, labels in matching_labels.items() if labels["values"]},
            {
                (index, mutant_index)
                for index, labels in matching_labels.items()
                for mutant_index, new_labels in labels["mutants"]
                if set(new_labels) - counts.keys()
            },
        )
    return results_by_line


def _select_minimal_cover(results_by_line: dict[str, _CheckResults]) -> list[str]:
    """Select lines by greedy set cover, then remove each line that the others make redundant."""
    selected: list[str] = []
    uncaught = {mutant for results in results_by_line.values() for mutant in results.caught_mutants}
    while uncaught:
        selected.append(
            max(results_by_line, key=lambda line: len(results_by_line[line].caught_mutants & uncaught))
        )
        uncaught -= results_by_line[selected[-1]].caught_mutants
    for line in selected.copy():
        if results_by_line[line].caught_mutants <= {
            mutant for other in selected if other != line for mutant in results_by_line[other].caught_mutants
        }:
            selected.remove(line)
    return selected
