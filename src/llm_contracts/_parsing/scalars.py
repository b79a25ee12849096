"""Parse a bare choice, boolean, number or date from a reply."""

import re
from typing import Any

from .choices import find_matching_choices
from .context import NEUTRAL_LABELS, ParseContext
from .schema_tree import SchemaNode, fold_key
from .syntax import parse_strict_json

_MAX_TEXT_LENGTH = 2000
_BOOLEAN_WORDS = {"yes": True, "true": True, "no": False, "false": False}
_DELIMITED_VALUE = re.compile(
    r"```(?:\w*\r?\n)?([^`]+)```|<(answer|result|output)>([^<]+)</\2>|\\boxed\{([^{}]+)\}"
)
_NEGATION_OR_HEDGE = re.compile(
    r"(?i)\b(?:not|never|or|but|maybe|perhaps|unless|instead|example|wrong|actually)\b|n['’]t"
)
_LABEL = re.compile(r"[#*_ ]*(\w+(?: \w+)?)[*_]*:[*_]*\s+|(?:the |my )?((?:final )?\w+) is:?\s+", re.I)
_FINAL_ANSWER_LINE = re.compile(r"(?im)^[#*_ ]*+(?:(?:final )?answer|result|verdict)[*_]*:.*$")
# Adjacent words that modify a value, as in "over <answer>5</answer> million".
_QUALIFIER = re.compile(
    r"(?i)(?:\b(?:than|at least|at most|up to|over|under|minus|negative)\s|(?<=\S\s)-)\0"
    r"|\0[ \t]*(?!(?:is|because|since|as|and|so|which|based)\b)(?:(?-i:[a-z])|[%\d×^/]|\.\d)"
)
_HEDGE = re.compile(r"(?i)\b(?:wait|actually|however|but|correction|maybe|perhaps|unless|instead|or)\b")
# A heading prefix, a plus sign, an emoji, the parenthesis of "B)", and the suffix of "Yes, it is".
_IGNORED_AFFIX = re.compile(
    r"^#{1,6} |^\+(?=\d)| ?[\U0001f300-\U0001faff]$|(?<=^[A-Za-z])\)$"
    r"|(?i:(?<=^yes), (?:it|they|that) (?:is|are|does|do)$"
    r"|(?<=^no), (?:it|they|that) (?:is|are|does|do)(?: not|n't)$)"
)
_DECORATED = re.compile(r"""([*_`"']).+\1|“.+”|‘.+’|\(.+\)|\$.+\$|.*[^.][.!。]""", re.DOTALL)


def find_bare_values(text: str, node: SchemaNode, context: ParseContext) -> list[Any]:
    """Return each value that `text` presents as its answer. A word inside a sentence never counts."""
    lines = _FINAL_ANSWER_LINE.findall(text)
    if lines and text.endswith(lines[-1]) and text != lines[0] and not _DELIMITED_VALUE.search(text):
        # An explanation, and then the answer on a line of its own.
        values_by_line = [_parse_decorated_scalar(line.strip(), node, context) for line in lines]
        # A bare value on the first line also counts as an answer.
        first_values = _parse_decorated_scalar(text.partition("\n")[0].strip(), node, context)
        if not all(values_by_line):
            return []
        return [value for values in (first_values, *values_by_line) for value in values]
    if len(text) > _MAX_TEXT_LENGTH:
        return []
    if re.search(r":\s*\n\d+\.$", text):  # The start of a numbered list.
        return []
    first_paragraph, _, remaining_text = text.replace("\r\n", "\n").partition("\n\n")
    if (
        remaining_text
        and (values := _parse_decorated_scalar(first_paragraph.strip(), node, context))
        and _is_explanation_only(remaining_text, values, node)
    ):
        return values
    if delimited_texts := [match[match.lastindex or 0].strip() for match in _DELIMITED_VALUE.finditer(text)]:
        surrounding_text = _DELIMITED_VALUE.sub("\0", text)
        if len(set(delimited_texts)) == 1 and (
            _QUALIFIER.search(surrounding_text) or _NEGATION_OR_HEDGE.search(surrounding_text)
        ):
            return []
        return [
            value
            for delimited_text in delimited_texts
            for value in _parse_decorated_scalar(delimited_text, node, context)
        ]
    return _parse_decorated_scalar(text, node, context)


def _is_explanation_only(text: str, values: list[Any], node: SchemaNode) -> bool:
    """Return whether `text`, which follows an answer, neither retracts it nor names another value."""
    if (
        _HEDGE.search(text)
        or _FINAL_ANSWER_LINE.search(text)
        or _DELIMITED_VALUE.search(text)
        or len(text.split()) < 3
    ):
        return False
    options = node.options or [node]
    if any(option.kind not in ("choice", "boolean", "null") for option in options):
        # A number on the first line may be a step number, or the first of several values.
        return False
    other_choices = [str(choice) for option in options for choice in option.choices if choice not in values]
    other_choices += [
        word
        for word, boolean in _BOOLEAN_WORDS.items()
        if type(values[0]) is bool and boolean is not values[0]
    ]
    return not any(re.search(rf"(?i)(?<!\w){re.escape(other)}(?!\w)", text) for other in other_choices)


def _parse_decorated_scalar(text: str, node: SchemaNode, context: ParseContext) -> list[Any]:
    if len(text) > _MAX_TEXT_LENGTH:
        return []
    while not (
        values := [value for option in node.options or [node] for value in _parse_scalar(option, text)]
    ):
        label = _LABEL.match(text)
        if label and _is_answer_label(label[1] or label[2], node, context):
            text = text[label.end() :]
        elif affix := _IGNORED_AFFIX.search(text):
            text = text[: affix.start()] + text[affix.end() :]
        elif _DECORATED.fullmatch(text) and not (text[0] == "(" and text[1].isdigit()):
            text = (text[:-1] if text[-1] in ".!。" else text[1:-1]).strip()
        else:
            break
    return [value for index, value in enumerate(values) if value not in values[:index]]


def _is_answer_label(label: str, node: SchemaNode, context: ParseContext) -> bool:
    if fold_key(label) in NEUTRAL_LABELS:
        return True
    json_types = {option.kind for option in node.options or [node]}
    # "Hard: easy" names two choices, and under any other label `false` may answer another question.
    return (
        "boolean" not in json_types
        and context.is_answer_label(label, node.type_names)
        and not _parse_scalar(node, label)
    )


def _parse_scalar(node: SchemaNode, text: str) -> list[Any]:
    if node.kind == "choice":
        return find_matching_choices(text, node.choices)
    if node.kind == "boolean":
        return [_BOOLEAN_WORDS[text.lower()]] if text.lower() in _BOOLEAN_WORDS else []
    if node.kind == "null":
        return [None] if text.lower() in ("null", "none") else []
    text = re.sub(r"^(-?)(?=\.\d+$)", r"\g<1>0", text.replace("−", "-"))
    if node.kind in ("integer", "number") and re.fullmatch(
        r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?", text, re.A
    ):
        return [parse_strict_json(text)]
    if (
        node.kind == "string"
        and "format" in node.schema
        and re.fullmatch(r"\w\S*(?:(?<!:) \d\S*)?(?<![.*`])", text)
    ):
        return [text]
    return []
