"""Distinguish JSON that is the answer of a reply from JSON that the reply only mentions."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

_CONTEXT_LENGTH = 200
_MARKUP = r"(?:[\s*_`>]|```\w*|</?\w+>)*"
_EXAMPLE_PREFIX = re.compile(
    r"(?i)(?:\b(?:format|schema|template|shape|structure|form|syntax) (?:is|would be|should be|must be)"
    r"|\b(?:expected|required|example|sample) (?:\w+ )?(?:format|schema|template|shape|structure)"
    r"|\bexample(?: (?:output|answer|response|json))?|\be\.g\.|\bsuch as|\bfor instance|\bplaceholder"
    r"|\b(?:would|might|could|should|will) (?:look|be something)|\bsomething like"
    r"|\b(?:is|are|was)(?: not|n't)|\bnot"
    r"|\binstead of|\brather than|\bI would (?:return|reply with|answer|output|give))"
    r"(?: like)?(?: this| so| as follows)?[\s,:(]*$"
)
_REFUSAL = re.compile(
    r"(?i)\b(?:I|we)(?: can(?:not|['’]t| not)| could(?: not|n['’]t)| won['’]t| need"
    r"|(?: am|['’]m| was) (?:not able|unable))"
    r"|\bunable to|\bplease (?:send|provide|share|paste|give|supply)"
    r"|\b(?:once|if|when) you (?:send|provide|share|paste)"
)
_HYPOTHETICAL_PREFIX = re.compile(
    r"(?i)\b(?:made-up|hypothetical|dummy|fictional (?:sample|example)|I will then)\b[^.\n]*:?[\s`\w]{0,12}$"
)
_RETRACTION = re.compile(
    r"(?i)[\s`,.]*(?:(?:no, |oh, |but )?(?:wait|actually|correction|oops|scratch that|sorry, I meant)\b"
    r"|(?:which|but that|but this|that) (?:is|was) (?:wrong|incorrect|not)|(?:and|but) none\b)"
)
_ANSWER_PREFIX = re.compile(
    r"(?i)(?:[:：=→]|->|\b(?:is|are|be|return|returning|get|gives?|found|so|answer|result))$"
)
_SENTENCE_END = re.compile(r"[.!。]$")
_FIELD_LABEL = re.compile(r"[-*#\s]*(\w+)[*_]*:$")
_CITATION = re.compile(r"\[\d{1,3}\]")
_CONTINUATION = re.compile(
    r"(?i)(?:^|[\n(])[\s`,.…(]*(?:(?:and|plus|\+|with) ?(?:\w+ ){0,2}(?:more|others)\b|\d+ (?:more|others)\b"
    r"|and so on|etc\b|(?:\w+ )?truncated|(?:to be )?continue[sd]\b|also,|oh,? and\b|I (?:forgot|missed))"
    r"|\b(?:rest|remaining|remainder|others)\b[^.\n]{0,40}\b(?:omitted|truncated|follow|left out|not shown)"
    r"|\bthere are (?:\w+ ){1,2}more\b|^\s*(?:,|and|plus|\+)\s*[\"'\d\[]"
)
_EXCERPT = re.compile(
    r"(?i)\b(?:first|top) (?:\w+ )(?:\w+ )?(?:out )?of (?:the )?\d+|\bpartial list|\bfirst few\b"
)


class CandidateRole(Enum):
    ANSWER = "presented as an answer"
    AMBIGUOUS = "not an answer by itself, but conflicts with a different answer"
    MENTION = "an example, a checkbox or a citation"


@dataclass(frozen=True)
class JsonCandidate:
    """An outermost pair of brackets, at `prose[start:end]`."""

    prose: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.prose[self.start : self.end]

    @property
    def text_before(self) -> str:
        return self.prose[max(self.start - _CONTEXT_LENGTH, 0) : self.start]

    @property
    def text_after(self) -> str:
        return self.prose[self.end : self.end + _CONTEXT_LENGTH]

    @property
    def is_citation(self) -> bool:
        return _CITATION.fullmatch(self.text) is not None

    @property
    def is_incomplete(self) -> bool:
        """Whether the surrounding text says that the list has more items."""
        return bool(
            _CONTINUATION.search(self.text_after) or _EXCERPT.search(self.text_before + self.text_after)
        )

    @property
    def is_inside_sentence(self) -> bool:
        left, right = self.text_before.rpartition("\n")[2], self.text_after.partition("\n")[0]
        return bool(re.search(r"\w", left) and re.match(r"""[\s,`"')]*[a-z]""", right))

    def classify_role(self, is_answer_label: Callable[[str], bool], can_accept_text: bool) -> CandidateRole:
        if _EXAMPLE_PREFIX.search(_strip_trailing_markup(self.text_before)):
            return CandidateRole.MENTION
        if _HYPOTHETICAL_PREFIX.search(self.text_before) or _RETRACTION.match(self.text_after):
            return CandidateRole.AMBIGUOUS
        left = _strip_trailing_markup(self.text_before.rpartition("\n")[2]).lstrip(" \t")
        right = re.sub(rf"^{_MARKUP}[.!。]?", "", self.text_after.partition("\n")[0]).strip()
        has_words_left, has_words_right = (re.search(r"\w", side) is not None for side in (left, right))
        if not has_words_left and not has_words_right:
            return CandidateRole.ANSWER
        is_empty = not self.text[1:-1].strip()
        # Empty brackets, and brackets that contain only numbers, are common in prose.
        may_be_prose = is_empty or can_accept_text or not re.search(r"""[:"'‘“]""", self.text)
        if label := _FIELD_LABEL.match(left):
            if label[1].lower() in ("input", "before", "original", "draft", "schema"):
                return CandidateRole.MENTION
            return (
                CandidateRole.ANSWER
                if not may_be_prose or is_answer_label(label[1])
                else CandidateRole.AMBIGUOUS
            )
        is_introduced = _ANSWER_PREFIX.search(left) is not None
        is_checkbox = self.text == "[ ]" and has_words_right
        is_range = (
            may_be_prose and re.search(r"(?i)\b(?:range|interval|between|within|in)$", left) is not None
        )
        is_operand = re.search(r"(?i)(?:\+|\b(?:and|or|plus))$", left) and "]" in left
        if (self.is_citation or is_checkbox or is_range) and not (is_introduced or is_operand):
            return CandidateRole.MENTION
        if not left.endswith(":") and _REFUSAL.search(self.text_before + self.text_after):
            return CandidateRole.AMBIGUOUS
        if can_accept_text:
            return CandidateRole.ANSWER if is_introduced and not has_words_right else CandidateRole.AMBIGUOUS
        is_separate_sentence = bool(_SENTENCE_END.search(left)) and not has_words_right
        return (
            CandidateRole.ANSWER
            if not may_be_prose or is_introduced or is_separate_sentence or not left
            else CandidateRole.AMBIGUOUS
        )


def _strip_trailing_markup(text: str) -> str:
    if text.rstrip().endswith("</think>"):  # Reasoning is not part of the sentence that follows it.
        return ""
    return re.sub(r"(?:```\w*|<\w+>|\$?\\boxed\{)$", "", text.rstrip()).rstrip(" \t\r\n*_`")
