"""Finding the built-in checks that an accepted answer passes, and the surviving mutants that each catches."""

import json
import re
from collections.abc import Iterator, Sequence

from llm_contracts import checks
from llm_contracts._plugin_api import DryRun, SelectorCandidate, is_secret_name

from ..results import CandidateCheck, Labels

_PATTERNS = (r"\d+", r"[A-Z]+-?\d+", r"\d{4}-\d\d-\d\d")
_MAX_LABEL_COUNT = 20
_MAX_LABEL_LENGTH = 40

type Mutant = tuple[str, object]
"""The name of the mutated field, and the whole mutated answer."""


def find_candidates(
    dry_run: DryRun, survivors: Sequence[Mutant]
) -> tuple[list[CandidateCheck], list[Labels]]:
    candidate_checks, labels = [], []
    for selector in dry_run.list_selector_candidates():
        relevant_mutants = {
            index: value
            for index, (field, value) in enumerate(survivors)
            if field.startswith(("result", selector.root_key))
        }
        values = dry_run.select_values(selector, dry_run.value)
        for code, check in _generate_checks(selector, dry_run.sources):
            condition = dry_run.build_condition(check, selector)
            if not dry_run.is_violated(condition, dry_run.value):
                caught_indexes = [
                    index
                    for index, value in relevant_mutants.items()
                    if dry_run.is_violated(condition, value)
                ]
                candidate_checks.append(
                    CandidateCheck(
                        check=code, at=selector.selector, has_parts=bool(values), catches=caught_indexes
                    )
                )
        if selector.kind == "text" and len(values) <= _MAX_LABEL_COUNT and all(map(_is_label, values)):
            new_labels_by_mutant = [
                (index, [label for label in dry_run.select_values(selector, mutant) if label not in values])
                for index, mutant in relevant_mutants.items()
            ]
            mutants = [
                (index, [str(label)[: _MAX_LABEL_LENGTH + 1] for label in new_labels])
                for index, new_labels in new_labels_by_mutant
                if new_labels
            ]
            labels.append(Labels(at=selector.selector, values=values, mutants=mutants))
    return candidate_checks, labels


def _is_label(value: object) -> bool:
    return (
        type(value) is str
        and len(value) <= _MAX_LABEL_LENGTH
        and bool(re.fullmatch(r"\w+(?:[ /-]\w+)*", value))
    )


def _generate_checks(
    selector: SelectorCandidate, sources: dict[str, object]
) -> Iterator[tuple[str, checks.Check]]:
    """Yield the source text and instance of each check. Of two with equal catches, the first is proposed."""
    if selector.kind == "list":
        yield "unique()", checks.unique()
        return
    for name, value in sources.items():
        if is_secret_name(name) or name in ("self", "cls", "result") or isinstance(value, int | float | None):
            continue
        if isinstance(value, list | tuple | set | frozenset | dict):
            yield f"one_of({json.dumps(name)})", checks.one_of(name)
        if selector.kind == "text":
            yield f"quoted_from({json.dumps(name)})", checks.quoted_from(name)
        else:
            yield f"numbers_from({json.dumps(name)})", checks.numbers_from(name)
    if selector.kind == "text":
        yield from ((f'matches(r"{pattern}")', checks.matches(pattern)) for pattern in _PATTERNS)
        yield "words(at_least=1)", checks.words(at_least=1)
