"""Find the top-level JSON values in text, and parse them strictly or leniently."""

import json
import re
from typing import Any, Literal

import jiter

from .. import _prompt_templates as templates
from .backslashes import raise_if_ambiguous_backslash
from .errors import MAX_CANDIDATE_COUNT, MAX_NESTING_DEPTH, ParseError
from .mentions import JsonCandidate
from .reasoning import CLOSERS, OPENERS, build_alternation, find_block_end

# An unterminated string or comment extends to the end of the text, so nothing is scanned twice.
_DOUBLE_QUOTED = r'"(?:[^"\\]++|\\.)*+"?'
_TRIPLE_QUOTED = r'"""(?:[^"\\]++|\\.|"(?!""))*+(?:""")?|' + r"'''(?:[^'\\]++|\\.|'(?!''))*+(?:''')?"
_OTHER_QUOTED = (
    r"'(?:[^'\\]++|\\.)*+'?"
    r"|‘(?:[^’\\]++|\\.|’(?!\s*+[,:}\]]))*+’?"
    r"|“(?:[^”\\]++|\\.|”(?!\s*+[,:}\]]))*+”?"
)
_COMMENT = r"(?://|\#)[^\n]*+|/\*(?:[^*]++|\*(?!/))*+(?:\*/)?"
_CLOSING_QUOTE = {'"': '"', "'": "'", "‘": "’", "“": "”"}
_DEPTH_CHANGES = {"{": 1, "[": 1, "}": -1, "]": -1}
# Each alternative of these two starts with a literal, so `re` skips other characters without trying any.
_PROSE_TOKEN = re.compile(build_alternation([*OPENERS, *CLOSERS, "{", "["]))
_BRACKET_TOKEN = re.compile(build_alternation([*CLOSERS, *_DEPTH_CHANGES]))
_JSON_TOKEN_STARTS = "".join({token[0] for token in (*CLOSERS, *_DEPTH_CHANGES, *_CLOSING_QUOTE, "/", "#")})
_JSON_TOKEN = re.compile(
    rf"(?=[{re.escape(_JSON_TOKEN_STARTS)}])(?:{_BRACKET_TOKEN.pattern}"
    rf"|(?P<skipped>{_TRIPLE_QUOTED}|{_DOUBLE_QUOTED}|(?<!\w)(?:{_OTHER_QUOTED})|{_COMMENT}))",
    re.DOTALL,
)
_LEADING_COMMA = re.compile(r"\s*+,")
_COMMA_AFTER_BRACKET = re.compile(r"[}\]]\s*+,")
_JSON_PREFIX = re.compile(
    r"""\{\s*+(?:["'‘“}#]|/[/*]|[\w$-]++\s*+:)|\[\s*+(?:["'‘“{\[\]\d#-]|/[/*]|(?i:true|false|null|none)\b)"""
)
_LENIENT_TOKEN = re.compile(
    rf"(?P<triple>{_TRIPLE_QUOTED})|(?P<double>{_DOUBLE_QUOTED})|(?P<other>{_OTHER_QUOTED})|(?P<comment>{_COMMENT})"
    r"|(?P<word>[\w$+.-]++)(?P<colon>\s*+:)?"
    rf"|(?P<space>[\u00a0\u202f\u3000])|(?P<empty>[{{\[]\s*+,)|(?P<comma>,)(?=(?:\s++|{_COMMENT})*+[}}\]])",
    re.DOTALL,
)
_STRING_ESCAPE = re.compile(r'\\.|["\x00-\x1f]', re.DOTALL)
_PYTHON_STRING_ESCAPE = re.compile(
    r"\\x(?:[0189][0-9a-f]|7f|a[0d])|\\U00(?:0[0-9a-f]|10)[0-9a-f]{4}|" + _STRING_ESCAPE.pattern, re.DOTALL
)
_ELISION = re.compile(
    r"\.\.\.|…|\b(?:more|etc|rest|remaining|others|omitted|truncated|so on|continue[sd]?)\b", re.IGNORECASE
)
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_KEY_BEFORE = re.compile(r"""["'][^"'\n]+["']\s*:\s*$""")
_MEMBER_AFTER = re.compile(
    r"""\s*+,\s*+(?:["'][^"'\n]++["']|\w++)\s*+:\s*+["'\[{\d]|\s*+,?\s*+(?:\.\.\.|…)"""
)
_CODE_BEFORE = re.compile(r"""(?:[=(,*"'-]|\breturn) ?\Z""")
_NAME_BEFORE = re.compile(r"(?<!json)(?<=[A-Za-z0-9_])")
_NESTED_CONTAINER_PREFIX = re.compile(r"[^{\[]*[,=]\s*+[{\[]")
# A half-open interval, and the brace of LaTeX's \boxed around a list.
_IGNORED_OPENER = re.compile(r"\[-?[\d.]{1,20}, ?-?[\d.]{1,20}\)|(?<=\\boxed)\{(?=\[)")
_MAX_UNMATCHED_OPENER_COUNT = 8


def parse_strict_json(text: str, float_mode: Literal["float", "decimal"] = "decimal") -> Any:
    """Parse standard JSON, or raise `ValueError`.

    By default non-integers become `Decimal`s, so that no digit is lost before the target type is known.
    """
    return jiter.from_json(
        text.encode(errors="surrogatepass"),
        allow_inf_nan=False,
        catch_duplicate_keys=True,
        float_mode=float_mode,
    )


def parse_lenient_json(text: str, recoveries: list[str]) -> Any:
    """Parse JSON, including Python and JavaScript literal syntax."""
    raise_if_ambiguous_backslash(text)
    try:
        return parse_strict_json(text)
    except ValueError:
        pass
    try:
        value = parse_strict_json(_LENIENT_TOKEN.sub(_normalize_token, text))
    except ValueError as error:
        raise ParseError(templates.format_invalid_json(str(error))) from None
    recoveries.append("read loosely written JSON")
    return value


def _normalize_token(token: re.Match[str]) -> str:
    text = token[0]
    match token.lastgroup:
        case "triple" if len(text) >= 6 and text[-3:] == text[:3]:
            return '"' + _STRING_ESCAPE.sub(_normalize_escape, text[3:-3]) + '"'
        case "double" | "other" if len(text) > 1 and text[-1] == _CLOSING_QUOTE[text[0]]:
            # Only Python writes \x escapes, and it double-quotes only a string with a single quote.
            escapes = _PYTHON_STRING_ESCAPE if "'" in text else _STRING_ESCAPE
            return '"' + escapes.sub(_normalize_escape, text[1:-1]) + '"'
        case "comment" if _ELISION.search(text):
            raise ParseError(templates.ELIDED_JSON)
        case "word" if text.startswith("..."):
            raise ParseError(templates.ELIDED_JSON)
        case "comment" | "comma" | "space":
            return " "
        case "colon":
            return f'"{token["word"]}":'
    return _PYTHON_WORDS.get(text, text)


def _normalize_escape(match: re.Match[str]) -> str:
    text = match[0]
    if text == "\\'":
        return "'"
    if len(text) == 2:
        return text
    return json.dumps(text if len(text) == 1 else chr(int(text[2:], 16)))[1:-1]


def find_json_candidates(text: str) -> tuple[list[JsonCandidate], str]:
    """Return the outermost JSON-like objects and lists in `text`, and the text after any reasoning."""
    candidates: list[JsonCandidate] = []
    position = answer_start = last_end = unmatched_count = 0
    error_message: str | None = None
    while True:
        token = _PROSE_TOKEN.search(text, position)
        if candidates and (bracket_end := _find_last_closing_bracket_end(text, position, token)):
            # A comma before an unmatched closing bracket shows that the candidate is part of a larger value.
            if _LEADING_COMMA.match(text, last_end) or _COMMA_AFTER_BRACKET.search(
                text, position, bracket_end
            ):
                error_message = templates.FRAGMENTED_JSON
            last_end = bracket_end
        if token is None:
            break
        position = token.end()
        if token[0].lower() in OPENERS:
            position = last_end = find_block_end(text, token[0], position)
        elif token[0] in _DEPTH_CHANGES:
            start = token.start()
            if _IGNORED_OPENER.match(text, start):
                continue
            is_json = _JSON_PREFIX.match(text, start)
            end_token = _find_group_end(text, start, _JSON_TOKEN if is_json else _BRACKET_TOKEN)
            if end_token is None:
                unmatched_count += 1
                if is_json or unmatched_count > _MAX_UNMATCHED_OPENER_COUNT:
                    raise ParseError(templates.UNTERMINATED_JSON)
                if _NESTED_CONTAINER_PREFIX.match(text, position):
                    error_message = templates.UNTERMINATED_JSON
                continue
            token, position = end_token, end_token.end()
            if token[0] in _DEPTH_CHANGES:
                last_end = position
                if is_json and not _is_markup(text, start, position):
                    candidates.append(JsonCandidate(text, start, position))
                    text_before = text[max(start - 80, 0) : start]
                    if _KEY_BEFORE.search(text_before) or _MEMBER_AFTER.match(text, position):
                        error_message = templates.FRAGMENTED_JSON
                    if len(candidates) > MAX_CANDIDATE_COUNT:
                        raise ParseError(templates.MULTIPLE_ANSWERS)
        if token[0].lower() in CLOSERS:
            candidates, error_message, answer_start, last_end = [], None, position, position
    if error_message:
        raise ParseError(error_message)
    return candidates, text[answer_start:].strip()


def parse_json_lines(text: str) -> list[Any] | None:
    """Return the objects of a JSON Lines reply, fenced or not, or None for any other reply."""
    lines = [line for line in text.split("\n") if line.strip() and not line.startswith("```")]
    if len(lines) < 2 or not all(line.lstrip().startswith("{") for line in lines):
        return None
    try:
        return [parse_strict_json(line) for line in lines]
    except ValueError:
        return None


def _find_last_closing_bracket_end(text: str, start: int, next_token: re.Match[str] | None) -> int:
    """Return the index after the last closing bracket between `start` and `next_token`, or 0 if none."""
    end = next_token.start() if next_token else len(text)
    return 1 + max(text.rfind("}", start, end), text.rfind("]", start, end))


def _find_group_end(text: str, start: int, token_pattern: re.Pattern[str]) -> re.Match[str] | None:
    """Return the bracket that closes the one at `start`, or an earlier end-of-reasoning marker."""
    depth = 0
    for token in token_pattern.finditer(text, start):
        if token.lastgroup == "skipped":
            continue
        depth += _DEPTH_CHANGES.get(token[0], 0)
        if depth == 0 or token[0] not in _DEPTH_CHANGES:
            return token
        if depth > MAX_NESTING_DEPTH:
            raise ParseError(templates.format_depth_exceeded(MAX_NESTING_DEPTH))
    return None


def _is_markup(text: str, start: int, end: int) -> bool:
    """Return whether `text[start:end]` is a subscript, a link, a checkbox or an empty literal in code."""
    if not text[start + 1 : end - 1].strip() and _CODE_BEFORE.search(text[max(start - 40, 0) : start]):
        return True
    return text[start] == "[" and bool(_NAME_BEFORE.match(text, start) or text.startswith("(", end))
