"""The row results in all cassettes, at a commit or on disk, and pairing a run's rows with them."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..cassettes import files, filesystem
from ..cassettes.files import EVALUATIONS_KEY, ROW_KEY, Json
from ..cassettes.inventory import get_test_id
from ..reports.evaluation_sections import truncate_value
from ..results import DataSetPlan, EvaluationRecord, RowIdentity, RowRecord, RowResult
from .git import Commit
from .row_results import read_row_result, round_score

type StoredRow = tuple[RowIdentity, RowResult]


@dataclass
class StoredResults:
    rows: dict[str, list[StoredRow]] = field(default_factory=lambda: defaultdict(list))
    """The rows of each parametrized test."""
    evaluations: dict[str, list[Json]] = field(default_factory=dict)
    """The evaluations of each owner."""
    unfinished_owners: set[str] = field(default_factory=set)
    """The owners whose recording was interrupted before any result was stored."""
    errors: list[str] = field(default_factory=list)

    def add_cassette(self, name: str, content: bytes) -> None:
        try:
            cassette = files.parse_cassette(content, name)
            owner, outcomes = cassette["owner"], cassette.get("outcomes", {})
            if not outcomes and cassette["format_version"] > 1:
                self.unfinished_owners.add(owner)
            elif get_test_id(owner) != owner and "::fixture " not in owner:
                row = outcomes.get(ROW_KEY, {})
                identity = RowIdentity(key=row.get("key"), fingerprint=row.get("fingerprint"), owner=owner)
                self.rows[get_test_id(owner)].append((identity, read_row_result(cassette)))
            self.evaluations[owner] = list(map(_decode_evaluation, outcomes.get(EVALUATIONS_KEY, [])))
        except files.CassetteError as error:
            self.errors.append(str(error))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            self.errors.append(f"The outcomes of the cassette {name} are corrupt: {error!r}.")


def _decode_evaluation(entry: Json) -> Json:
    rows = {key: list(map(float, scores.split())) for key, scores in entry["rows"].items()}
    return {"function": entry["function"], "spent": entry["spent"], "rows": rows}


def load_from_commit(commit: Commit) -> StoredResults:
    results = StoredResults()
    for name, content in commit.iter_files():
        # Other tools keep JSON files here too. A Git LFS pointer is not JSON, and is an error.
        if b'"format_version"' in content or not content.lstrip().startswith((b"{", b"[")):
            results.add_cassette(name, content)
    return results


def load_from_directory(directory: Path) -> StoredResults:
    results = StoredResults()
    for path in filesystem.find_json_files(directory):
        with contextlib.suppress(OSError):  # The test that needs the file reports it.
            content = filesystem.read_bytes(path)
            if ROW_KEY.encode() in content or EVALUATIONS_KEY.encode() in content:
                results.add_cassette(str(path), content)
    return results


def _pair_items[A, B](
    items: Sequence[A],
    stored_items: Sequence[B],
    key_functions: Sequence[tuple[Callable[[A], Hashable], Callable[[B], Hashable]]],
) -> dict[int, B]:
    """Pair each index of `items` with one of `stored_items`, by the first key that is equal and not None."""
    pairs: dict[int, int] = {}
    for get_key, get_stored_key in key_functions:
        paired_indexes = set(pairs.values())
        queues: dict[Hashable, deque[int]] = defaultdict(deque)
        for index, stored_item in enumerate(stored_items):
            if index not in paired_indexes and (key := get_stored_key(stored_item)) is not None:
                queues[key].append(index)
        for index, item in enumerate(items):
            if index not in pairs and (queue := queues.get(get_key(item))):
                pairs[index] = queue.popleft()
    return {index: stored_items[stored_index] for index, stored_index in pairs.items()}


def pair_data_set_rows(rows: Sequence[RowRecord], stored: Sequence[StoredRow]) -> list[RowRecord]:
    """Return `rows` with `recorded` set to the result of the stored row that has the same parameters."""
    identities = [row["identity"] for row in rows]

    def build_key_functions(name: str, with_owner: bool) -> tuple[Callable[..., Hashable], ...]:
        def get_key(identity: Json) -> Hashable:
            return identity[name], with_owner and identity["owner"]

        def get_stored_key(stored_row: tuple[Json, RowResult]) -> Hashable:
            identity = stored_row[0]
            best_name = next(name for name in ("key", "fingerprint", "owner") if identity[name] is not None)
            return get_key(identity) if name == best_name else None

        return get_key, get_stored_key

    # Among equal rows, prefer the one with the same id.
    key_functions = [
        build_key_functions(name, with_owner)
        for name in ("key", "fingerprint", "owner")
        for with_owner in (True, False)
    ]
    pairs = _pair_items(identities, stored, key_functions)  # type: ignore[arg-type]
    return [row | {"recorded": pairs[index][1] if index in pairs else None} for index, row in enumerate(rows)]


def pair_evaluation_rows(name: str, evaluation: EvaluationRecord, stored: Json | None) -> list[RowRecord]:
    """Return the labelled rows of `evaluation` as those of a data set `name`, paired with `stored`."""
    keyed_scores = [(row["key"], round_score(row["score"] or 0)) for row in evaluation["rows"]]
    stored_scores = [
        (key, score) for key, scores in (stored or {}).get("rows", {}).items() for score in scores
    ]
    # Equal rows may swap their replies, so those with equal scores pair first.
    pairs = _pair_items(
        keyed_scores,
        stored_scores,
        [(lambda pair: pair,) * 2, (lambda pair: pair[0],) * 2],
    )
    plan = DataSetPlan(test=name, rows=len(keyed_scores), min_pass=None, by=None, is_whole=True)
    rows = [
        RowRecord(
            **_build_result(  # type: ignore[typeddict-item]
                keyed_scores[index][1], row["reason"] or _describe_difference(row["expected"], row["actual"])
            ),
            plan=plan,
            node=evaluation["test"],
            name=f"rows[{index}] {truncate_value(row['inputs'])}",
            group="",
            position=index,
            pair=index,
            is_skip_declared=False,
            is_placeholder=False,
            recorded=_build_result(pairs[index][1], "failed") if index in pairs else None,
            inputs=row["inputs"],
            expected=row["expected"],
            actual=row["actual"],
        )
        for index, row in enumerate(evaluation["rows"])
        if row["score"] is not None
    ]
    for row in rows:  # Only the whole evaluation has a stored cost, so one row carries it.
        if stored and row["recorded"]:
            row["spent"], row["recorded"]["spent"] = evaluation["spent"], stored["spent"]
            break
    return rows


def _describe_difference(expected: str | None, actual: str | None) -> str:
    return f"expected {truncate_value(expected or '')}, got {truncate_value(actual or '')}"


def _build_result(score: float, reason: str) -> RowResult:
    if score == 1:
        return RowResult(status="passed", reason="", spent=[], score=score)
    return RowResult(status="failed", reason=reason, spent=[], score=score)
