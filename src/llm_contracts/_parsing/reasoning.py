"""Remove reasoning blocks, which are never the answer, from complete replies and from streams."""

import re
from collections.abc import Iterable
from itertools import groupby

from .. import _prompt_templates as templates
from .errors import ParseError

_FINAL_CHANNEL = tuple(
    f"<|channel|>final{constraint}<|message|>"
    for constraint in ("", " <|constrain|>json", "<|constrain|>json", " json")
)
# Model-specific opening markers, each with its closing markers.
_NATIVE_BLOCKS = {
    "<think>": ("</think>",),
    "<thinking>": ("</thinking>",),
    "<seed:think>": ("</seed:think>",),
    "[think]": ("[/think]",),  # Mistral
    "◁think▷": ("◁/think▷",),  # Kimi
    "<|channel|>analysis": _FINAL_CHANNEL,  # gpt-oss
    "<|channel|>commentary": _FINAL_CHANNEL,
    "<|channel>thought": ("<channel|>",),  # Gemma
    "<unused94>thought": ("<unused95>",),  # MedGemma
    "<|start_thinking|>": ("<|end_thinking|>",),  # Cohere
    "<|begin_of_thought|>": ("<|end_of_thought|>",),
}
# A task may also request these tags as part of the answer.
_GENERIC_BLOCKS = {f"<{name}>": (f"</{name}>",) for name in ("thought", "reasoning", "scratchpad")}
_BLOCKS = _NATIVE_BLOCKS | _GENERIC_BLOCKS
# Markers that these models put around the answer.
_FRAMING_MARKERS = (
    *("<|start|>assistant", "<|return|>", "<|end|>", "<|start_response|>", "<|end_response|>"),
    *("<|begin_of_solution|>", "<|end_of_solution|>"),
)


def build_alternation(markers: Iterable[str]) -> str:
    """Return a case-insensitive pattern for the longest of `markers`.

    It is a trie, so the cost per character does not grow with the number of markers.
    """
    return f"(?ai:{_build_trie(sorted(set(markers), reverse=True))})"


def _build_trie(markers: list[str]) -> str:
    """Return the pattern for `markers`, whose descending order puts a prefix after its extensions."""
    if len(markers) == 1:
        return re.escape(markers[0])
    return "|".join(
        f"{re.escape(head)}(?:{_build_trie([marker[1:] for marker in group])})"
        for head, group in groupby(markers, key=lambda marker: marker[:1])
    )


_NATIVE_CLOSERS = {closer for closers in _NATIVE_BLOCKS.values() for closer in closers}
OPENERS = frozenset(_BLOCKS)
CLOSERS = frozenset(closer for closers in _BLOCKS.values() for closer in closers)
_CLOSER_BY_OPENER = {opener: re.compile(build_alternation(closers)) for opener, closers in _BLOCKS.items()}
_ALL_MARKERS = (*OPENERS, *_NATIVE_CLOSERS, *_FRAMING_MARKERS)
_MARKER = re.compile(build_alternation(_ALL_MARKERS))
_FENCE = re.compile(r"\n[ \t]*+```")
_MARKER_PREFIXES = {mark[:end] for mark in (*_ALL_MARKERS, *CLOSERS, "``") for end in range(1, len(mark) + 1)}
_MARKER_START = re.compile(r"[<\[◁`]")
_MAX_MARKER_LENGTH = max(map(len, _ALL_MARKERS))
_LEADING_OPENER = re.compile(
    rf"\s*+(?:{build_alternation(_FRAMING_MARKERS)}\s*+)*+(?P<opener>{build_alternation(OPENERS)})"
)


def find_block_end(text: str, opener: str, start: int) -> int:
    """Return the index after the end of the reasoning block whose content begins at `start`."""
    closer = _CLOSER_BY_OPENER[opener.lower()].search(text, start)
    if closer is None:
        raise ParseError(templates.UNTERMINATED_REASONING)
    return closer.end()


def strip_leading_reasoning(text: str) -> str:
    """Remove only the leading reasoning blocks, since a marker inside a JSON string is literal text."""
    text, start = _restore_channel_markers(text), 0
    while match := _LEADING_OPENER.match(text, start):
        start = find_block_end(text, match["opener"], match.end())
    return text[start:].strip()


def strip_reasoning(text: str) -> str:
    """Return the plain-text reply `text` without its reasoning blocks."""
    text = _restore_channel_markers(text)
    if "```" not in text and not _MARKER.search(text):
        return text.strip()
    reasoning_filter = ReasoningFilter()
    visible = reasoning_filter.feed(text, is_last=True)
    if reasoning_filter.is_inside_block:
        raise ParseError(templates.UNTERMINATED_REASONING)
    return visible.strip()


def _restore_channel_markers(text: str) -> str:
    """Restore gpt-oss's special tokens, which some servers reduce to the channel names."""
    if text.startswith("analysis") and "assistantfinal" in text:
        return "<|channel|>" + text.replace("assistantfinal", _FINAL_CHANNEL[0], 1)
    return text


class ReasoningFilter:
    """Removes reasoning from streamed text, and buffers only a possible prefix of a marker.

    A marker inside a sentence, a code fence or an XML answer is literal text.
    """

    def __init__(self, keeps_xml: bool = True) -> None:
        self.restart_count = 0
        """How often all preceding text proved to be reasoning whose opening marker was in the prompt."""
        self.has_reasoning = False
        self._keeps_xml = keeps_xml
        self._buffer = ""
        self._visible_chunks: list[str] = []
        self._closer: re.Pattern[str] | None = None
        self._possible_xml_chunks: list[str] = []
        """Leading blocks in generic tags. They are part of the answer if another element follows."""
        self._first_character = self._last_characters = ""
        self._is_at_line_start = True
        self._is_fenced = self._has_literal_opener = self._is_framed = self._is_collecting = False

    @property
    def is_inside_block(self) -> bool:
        return self._closer is not None

    def feed(self, delta: str, is_last: bool = False) -> str:
        """Consume `delta`, and return the new text that is known to belong to the answer."""
        text, position = self._buffer + delta, 0
        safe_end = len(text) if is_last else _find_partial_marker_start(text)
        while (match := (self._closer or _MARKER).search(text, position)) and match.start() < safe_end:
            self._consume_text(text[position : match.start()])
            position = match.end()
            if self._closer:
                self._consume_text(match[0])
                self._closer, self._is_at_line_start, self.has_reasoning = None, True, True
            else:
                self._handle_marker(match[0], next_character=text[position : position + 1])
        safe_end = max(safe_end, position)
        self._consume_text(text[position:safe_end])
        self._buffer = text[safe_end:]
        visible, self._visible_chunks = "".join(self._visible_chunks), []
        return visible

    def _handle_marker(self, marker_text: str, next_character: str) -> None:
        marker = marker_text.lower()
        is_special = "|" in marker
        if self._is_fenced:
            pass
        elif marker in _FRAMING_MARKERS:
            if self._is_framed or not self._first_character:
                self._is_framed = True
                return
        elif marker in _BLOCKS:
            if not self._first_character or (
                self._is_at_line_start and marker in _NATIVE_BLOCKS and self._first_character != "<"
            ):
                self._closer, self._is_framed = _CLOSER_BY_OPENER[marker], self._is_framed or is_special
                self._is_collecting = self._keeps_xml and marker in _GENERIC_BLOCKS
                self._consume_text(marker_text)
                return
            self._has_literal_opener = True
        elif not self._has_literal_opener and not self._is_in_sentence(next_character):
            if self._first_character:
                self.restart_count += 1
            self._visible_chunks, self._possible_xml_chunks, self._first_character, self._last_characters = (
                [],
                [],
                "",
                "",
            )
            self._is_at_line_start, self._is_framed, self.has_reasoning = True, is_special, True
            return
        self._consume_text(marker_text)

    def _is_in_sentence(self, next_character: str) -> bool:
        if re.fullmatch(r"[\w:] ", self._last_characters):
            return True
        return re.fullmatch(r"""[ `'"(][ `'".,)]""", self._last_characters[-1:] + next_character) is not None

    def _consume_text(self, text: str) -> None:
        if self._closer:
            if self._is_collecting:
                self._possible_xml_chunks.append(text)
            return
        if not self._first_character:
            stripped = text.lstrip("\ufeff").lstrip()
            if not stripped:
                if self._possible_xml_chunks:
                    self._possible_xml_chunks.append(text)
                return
            self._first_character = stripped[0]
            if self._possible_xml_chunks and self._first_character == "<":
                self._append_visible_text("".join([*self._possible_xml_chunks, text.removesuffix(stripped)]))
            text = stripped
        self._append_visible_text(text)
        if "```" in text and len(_FENCE.findall("\n" + text if self._is_at_line_start else text)) % 2:
            self._is_fenced = not self._is_fenced
        if tail := text.rstrip(" \t"):
            self._is_at_line_start = tail[-1] == "\n"

    def _append_visible_text(self, text: str) -> None:
        self._visible_chunks.append(text)
        self._last_characters = (self._last_characters + text[-2:])[-2:]


def _find_partial_marker_start(text: str) -> int:
    """Return the index of a trailing partial marker, or `len(text)` if there is none.

    A complete trailing marker also counts if its meaning depends on the next character.
    """
    for match in _MARKER_START.finditer(text, max(len(text) - _MAX_MARKER_LENGTH, 0)):
        if text[match.start() :].lower() in _MARKER_PREFIXES and not text.endswith("```"):
            return match.start()
    return len(text)
