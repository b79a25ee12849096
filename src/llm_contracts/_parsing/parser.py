"""Select the single valid parse of a reply."""

import contextlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from .. import _prompt_templates as templates
from .._types import Path
from .._values import walk_values
from .alignment import Aligner
from .backslashes import raise_if_ambiguous_backslash
from .context import ParseContext
from .errors import MAX_REPLY_LENGTH, ParseError, ParseProblem
from .mentions import CandidateRole, JsonCandidate
from .reasoning import strip_leading_reasoning, strip_reasoning
from .scalars import find_bare_values
from .schema import ENVELOPE_KEY
from .schema_tree import SchemaNode, fold_key
from .syntax import find_json_candidates, parse_json_lines, parse_lenient_json, parse_strict_json
from .unions import MemberSelection, exclude_wider_members, find_selection_mismatches
from .wrappers import unwrap_value

_MAX_WRAPPER_DEPTH = 3
_ENVELOPE_OPENING = re.compile(rf'\{{[ \t\r\n]*"{ENVELOPE_KEY}"[ \t\r\n]*:[ \t\r\n]*')
_FENCED_STRING = re.compile(r'```(?:json)?\s*("(?:[^"\\]|\\.)*+")\s*```')
_TYPE_NAME_VALUE = re.compile(r':\s*"(?:object|array|string|integer|number|boolean)"')  # An echoed schema.
_PLACEHOLDER = re.compile(r"string|<[a-z_ ]+>")


@dataclass
class ParseResult:
    value: Any
    answer_text: str
    """The answer. If `needs_compaction`, it still has the whitespace and number formats of the reply."""
    recoveries: tuple[str, ...] = ()
    is_raw: bool = False
    """Whether `answer` is the JSON as it was before any validator ran."""
    needs_compaction: bool = False

    @property
    def answer(self) -> str:
        """The answer in its canonical format. It is computed on demand, since that parses the JSON again."""
        if self.needs_compaction:
            data = parse_strict_json(self.answer_text, float_mode="float")
            self.answer_text, self.needs_compaction = to_json(data).decode(), False
        return self.answer_text


def trim_reply(reply: str) -> str:
    if len(reply) > MAX_REPLY_LENGTH:
        raise ParseError(templates.format_length_exceeded(MAX_REPLY_LENGTH))
    return reply.lstrip("\ufeff").strip()


def extract_problems(
    error: ValidationError, data: Any = None, selections: Mapping[Path, MemberSelection] = {}
) -> list[ParseProblem]:
    """Return the problems in `error`, with paths that exist in `data`.

    Pydantic's documentation URLs and truncated inputs are omitted.
    """
    problems: list[ParseProblem] = []
    alternative_problems: list[ParseProblem] = []
    for detail in error.errors(include_url=False, include_context=False):
        path: Path = ()
        current, is_for_alternative = data, False
        for index, step in enumerate(detail["loc"], 1):
            if (type(current) is dict and step in current) or (
                type(current) is list and step in range(len(current))
            ):
                path, current = (*path, step), current[step]  # type: ignore[index]
            elif data is None or (detail["type"] == "missing" and index == len(detail["loc"])):
                path = (*path, step)
            elif path in selections:
                is_for_alternative |= selections[path].is_alternative_location(step)
        problem = ParseProblem(templates.format_invalid_value(detail["msg"], detail["input"]), path)
        if is_for_alternative:
            alternative_problems.append(problem)
        else:
            problems.append(problem)
    return problems or alternative_problems


@dataclass
class Parser:
    root_node: SchemaNode
    validate: Callable[[bytes], Any]
    context: ParseContext
    fast_path_predicate: Callable[[str], bool] | None = None
    is_enveloped: bool = False
    """Whether the request put the answer under `ENVELOPE_KEY`, so that the key is not a field of it."""

    def parse_reply(self, reply: str) -> ParseResult:
        """Return the parse of `reply`, or raise `ParseError` unless there is exactly one."""
        full_text = trim_reply(reply)
        text = strip_leading_reasoning(full_text)
        recoveries = [] if text == full_text else ["left out the reasoning"]
        if (json_text := self._find_fast_path_json(text)) and (
            result := self._parse_fast_path(json_text, recoveries)
        ):
            return result
        try:
            data = parse_strict_json(text)
        except ValueError:
            return self._search_answer(text, recoveries)
        raise_if_ambiguous_backslash(text)
        try:
            return self.parse_data(data, recoveries)
        except ParseError:
            if type(data) is not str:
                raise
        return self._search_answer(data.strip(), [*recoveries, "decoded a quoted answer"])

    def _find_fast_path_json(self, text: str) -> str | None:
        if self.is_enveloped:
            opening = _ENVELOPE_OPENING.match(text)
            text = text[opening.end() : -1].rstrip(" \t\r\n") if opening and text.endswith("}") else ""
        # A top-level string may be a JSON-encoded answer.
        return (
            text
            if self.fast_path_predicate and not text.startswith('"') and self.fast_path_predicate(text)
            else None
        )

    def _parse_fast_path(self, text: str, recoveries: list[str]) -> ParseResult | None:
        """Validate `text` without alignment. Return None, with no validator run, if it is not JSON."""
        raise_if_ambiguous_backslash(text)
        try:
            value = self.validate(text.encode())
        except ValidationError as error:
            try:
                data = parse_strict_json(text, float_mode="float")
            except ValueError:
                return None
            raise ParseError(*extract_problems(error, data), answer=to_json(data).decode()) from None
        return ParseResult(value, text, tuple(recoveries), is_raw=True, needs_compaction=True)

    def parse_data(self, data: Any, recoveries: list[str]) -> ParseResult:
        return self._validate_data(*self._align_data(data, recoveries))

    def _align_data(
        self, data: Any, recoveries: list[str]
    ) -> tuple[Any, list[str], dict[Path, MemberSelection]]:
        is_envelope = self._is_envelope(data)
        if is_envelope:
            data = data[ENVELOPE_KEY]
        max_depth = 0 if is_envelope and self._can_accept("object") else _MAX_WRAPPER_DEPTH
        for _ in range(max_depth):
            inner = unwrap_value(data, self.root_node, self.context)
            if (
                type(data) is list
                and len(data) == 1
                and type(data[0]) is dict
                and not self._can_accept("array")
            ):
                inner = data[0]
            if type(data) is list and len(data) == 1 and self.root_node.choices:
                inner = data[0]
            if inner is data:
                break
            if list(data) != [ENVELOPE_KEY]:
                recoveries = [*recoveries, "unwrapped the answer"]
            data = inner
        aligner = Aligner(self.context)
        data = aligner.align_value(data, self.root_node)
        if self._is_placeholder(data):
            raise ParseError(templates.PLACEHOLDER)
        if aligner.problems:
            raise ParseError(*aligner.problems, answer=to_json(data).decode())
        return data, recoveries + aligner.recoveries, aligner.selections

    def _is_placeholder(self, data: Any) -> bool:
        """Return whether every string in `data` is a placeholder, or `data` is a list ending in "..."."""
        if type(data) is list and len(data) > 1 and data[-1] in ("...", "…") and data.count(data[-1]) == 1:
            return True
        strings = (item for item in walk_values(data) if type(item) is str)
        first = next(strings, "")
        is_template = not self.root_node.choices and all(map(_PLACEHOLDER.fullmatch, chain([first], strings)))
        # Unless it names a field, it may be an XML tag.
        if is_template and first.startswith("<"):
            return type(data) is dict and fold_key(first[1:-1]) in self.root_node.field_names_by_folded_key
        return is_template and not (self.context.has_word("string") or self.context.has_word("type"))

    def _validate_data(
        self, data: Any, recoveries: list[str], selections: dict[Path, MemberSelection]
    ) -> ParseResult:
        answer = to_json(data)
        is_changed = exclude_wider_members(data, selections)
        try:
            value = self.validate(to_json(data) if is_changed else answer)
        except ValidationError as error:
            raise ParseError(*extract_problems(error, data, selections), answer=answer.decode()) from None
        if selections and (problems := find_selection_mismatches(value, selections)):
            raise ParseError(*problems, answer=answer.decode())
        return ParseResult(value, answer.decode(), tuple(dict.fromkeys(recoveries)), is_raw=True)

    def _is_envelope(self, data: object) -> bool:
        return self.is_enveloped and type(data) is dict and len(data) == 1 and ENVELOPE_KEY in data

    def _can_accept(self, *json_types: str) -> bool:
        return any(
            option.kind in (*json_types, "any") for option in self.root_node.options or [self.root_node]
        )

    def _search_answer(self, text: str, recoveries: list[str]) -> ParseResult:
        """Find the answer in a reply that is not a single JSON value."""
        if self.root_node.kind == "array" and (items := parse_json_lines(text)):
            raise_if_ambiguous_backslash(text)
            with contextlib.suppress(ParseError):
                return self.parse_data(items, [*recoveries, "read one item from each line"])
        all_candidates, prose = find_json_candidates(text)
        can_accept_text = any(option.passthrough_type is str for option in self.root_node.options)
        roles = {
            candidate: candidate.classify_role(self._is_answer_label, can_accept_text)
            for candidate in all_candidates
        }
        if CandidateRole.ANSWER not in roles.values():
            if all_candidates and not can_accept_text and self._can_accept("object", "array"):
                raise ParseError(templates.JSON_ONLY_MENTIONED)
            return self._parse_bare_value(strip_reasoning(prose), recoveries)
        candidates = [
            candidate for candidate in all_candidates if roles[candidate] is not CandidateRole.MENTION
        ]
        results, invalid_texts = self._parse_candidates(candidates, text, recoveries)
        answer_candidates = [
            candidate
            for candidate in candidates
            if roles[candidate] is CandidateRole.ANSWER and candidate.text in results
        ]
        if not answer_candidates:
            raise ParseError(templates.JSON_ONLY_MENTIONED)
        result = results[answer_candidates[0].text]
        has_invalid_answer = any(
            roles[candidate] is CandidateRole.ANSWER and candidate.text in invalid_texts
            for candidate in candidates
        )
        if has_invalid_answer or any(other.value != result.value for other in results.values()):
            raise ParseError(templates.MULTIPLE_ANSWERS)
        if not self._can_accept("object", "array") and self._is_contradicted(result, candidates, prose):
            raise ParseError(templates.MULTIPLE_ANSWERS)
        if result.answer.startswith("[") and any(candidate.is_incomplete for candidate in answer_candidates):
            raise ParseError(templates.ELIDED_JSON)
        if result.answer.startswith("[") and any(
            self._is_item(candidate.text) for candidate in candidates if candidate.text not in results
        ):
            raise ParseError(templates.FRAGMENTED_JSON)
        return result

    def _parse_candidates(
        self, candidates: list[JsonCandidate], text: str, recoveries: list[str]
    ) -> tuple[dict[str, ParseResult], set[str]]:
        """Return the results by candidate text (at least one), and the texts of the invalid answers."""
        invalid_texts: set[str] = set()
        results: dict[str, ParseResult] = {}
        failures: list[tuple[bool, int, ParseError]] = []
        for json_text in dict.fromkeys(candidate.text for candidate in candidates):
            candidate_recoveries = list(recoveries)
            if json_text != text:
                candidate_recoveries.append("left out the text around the answer")
            try:
                results[json_text] = self.parse_data(
                    parse_lenient_json(json_text, candidate_recoveries), candidate_recoveries
                )
            except ParseError as error:
                is_similar = _is_similar_to_schema(json_text, self.root_node)
                if results and is_similar:  # It may correct or continue the first answer.
                    raise ParseError(templates.MULTIPLE_ANSWERS) from None
                if is_similar and error.answer and not _TYPE_NAME_VALUE.search(json_text):
                    invalid_texts.add(json_text)
                failures.append((is_similar, len(json_text), error))
        if not results:
            closest_error = max(failures, key=lambda entry: entry[:2])[2]
            if closest_error.answer or self._can_accept("object", "array"):
                raise closest_error
            raise self._build_no_answer_error()
        return results, invalid_texts

    def _is_answer_label(self, label: str) -> bool:
        return self.context.is_answer_label(label, self.root_node.type_names)

    def _is_item(self, json_text: str) -> bool:
        return json_text[0] == "{" and _is_similar_to_schema(json_text, self.root_node.get_child(0))

    def _is_contradicted(self, result: ParseResult, candidates: list[JsonCandidate], prose: str) -> bool:
        for candidate in candidates:
            prose = prose.replace(candidate.text, "")
        values = find_bare_values(prose.strip(), self.root_node, self.context)
        return any(to_json(value).decode() != result.answer for value in values)

    def _parse_bare_value(self, text: str, recoveries: list[str]) -> ParseResult:
        values = find_bare_values(text, self.root_node, self.context)
        if not values and text and any(option.passthrough_type is str for option in self.root_node.options):
            fenced = _FENCED_STRING.fullmatch(text)
            values = [parse_lenient_json(fenced[1], recoveries) if fenced else text]
        if any(value != values[0] for value in values):
            raise ParseError(templates.MULTIPLE_ANSWERS)
        if values:
            return self.parse_data(values[0], [*recoveries, "read a bare value"])
        raise self._build_no_answer_error()

    def _build_no_answer_error(self) -> ParseError:
        if self.root_node.choices:
            return ParseError(templates.format_invalid_choice(self.root_node.choices))
        return ParseError(
            templates.NO_JSON if self._can_accept("object", "array") else templates.NOT_A_BARE_VALUE
        )


def _is_similar_to_schema(json_text: str, node: SchemaNode) -> bool:
    """Return whether `json_text` appears to be intended as a value of `node`."""
    options = node.options or [node]
    if json_text[0] == "[" and any(option.kind in ("array", "any") for option in options):
        return True
    first_key = re.match(r"[\[\s]*\{\W*([\w -]+)", json_text)
    return first_key is not None and any(
        option.kind == "object"
        and (not option.fields or fold_key(first_key[1]) in option.field_names_by_folded_key)
        for option in options
    )
