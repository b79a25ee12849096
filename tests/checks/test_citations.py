"""`cited_from` and `Outcome.spans`."""

import dataclasses
import json
import pickle

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from llm_contracts import Span, checks, contract, ensures, prompt, run

DOCUMENTS = {1: "Bees dance.", 2: "In summer, Workers live six weeks."}
CHECK = checks.cited_from("source", key="document", quote="quote")


class Citation(BaseModel):
    document: int | None = Field(alias="doc")
    quote: str | None


class Answer(BaseModel):
    text: str
    citations: list[Citation]


def build_answer(document, quote):
    return {"text": "Not a quote.", "citations": [{"doc": document, "quote": quote}]}


def run_check(fake, check, output, answers, source=DOCUMENTS, **options):
    fake.set_replies(*map(json.dumps, answers))

    @contract(attempts=len(answers))
    @ensures(check, **options)
    @ensures(output)
    def cite(source):
        return prompt(str(source))

    return run(cite, source)


@pytest.mark.parametrize("options", [{}, {"at": "citations"}, {"at": "citations[*]"}])
def test_cited_from_normalizes_and_locates_quote(fake, options):
    outcome = run_check(fake, CHECK, Answer, [build_answer(2, "workers  live")], **options)
    assert outcome.value.citations[0].quote == "Workers live"
    assert outcome.spans == (Span(("citations", 0, "quote"), 2, 11, 23),)


@pytest.mark.parametrize(
    ("document", "quote", "reason"),
    [
        (1, "six weeks", "is not in the document that it cites"),
        (1, "", "is not in the document that it cites"),
        (3, "six weeks", "doc: 3 is not one of the documents"),
        (3, None, "doc: 3 is not one of the documents"),
        (None, "six weeks", "doc: null is not one of the documents"),
    ],
)
def test_cited_from_rejects_citation(fake, document, quote, reason):
    outcome = run_check(fake, CHECK, Answer, [build_answer(document, quote)])
    (violation,) = outcome.attempts[0].violations
    assert reason in violation.reason
    assert violation.paths == (("citations", 0),)
    assert outcome.spans == ()


def test_repair_can_change_document(fake):
    outcome = run_check(fake, CHECK, Answer, [build_answer(1, "six weeks"), build_answer(2, "six weeks")])
    assert [span.source for span in outcome.spans] == [2]


def test_repair_suggests_similar_key(fake):
    answer = [{"document": "return", "quote": "30 days"}]
    outcome = run_check(fake, CHECK, list[dict[str, str]], [answer], {"returns": "In 30 days."})
    assert 'write "returns"' in outcome.attempts[0].violations[0].reason


def test_cited_from_accepts_dict_with_key_as_text(fake):
    outcome = run_check(fake, CHECK, list[dict[str, str]], [[{"document": "1", "quote": "dance"}]])
    assert outcome.spans == (Span((0, "quote"), 1, 5, 10),)


@pytest.mark.parametrize("citation", [{"document": "1"}, {"quote": "dance"}, {"other": "dance"}])
def test_cited_from_rejects_selected_dict_without_field(fake, citation):
    assert not run_check(fake, CHECK, list[dict[str, str]], [[citation]], at="[*]").ok


def test_cited_from_rejects_invalid_declaration(fake):
    with pytest.raises(TypeError, match="'page'"):
        run_check(fake, checks.cited_from("source", key="page", quote="quote"), Answer, [{}])
    with pytest.raises(TypeError, match="must be a mapping"):
        run_check(fake, CHECK, Answer, [build_answer(0, "Bees")], ["Bees dance."])
    with pytest.raises(TypeError, match="two different fields"):
        checks.cited_from("source", key="quote", quote="quote")


@pytest.mark.parametrize(
    ("source", "key"),
    [("Li met Mara.", None), (["Hello.", "Li met Mara."], 1), ({"a": "Hello.", "b": ["Li met Mara."]}, "b")],
)
def test_spans_follow_dropped_items(fake, source, key):
    outcome = run_check(fake, checks.quoted_from("source", drop=True), list[str], [["Zed", "mara"]], source)
    assert outcome.spans == (Span((0,), key, 7, 11),)


def test_serialized_outcome_has_spans_but_no_source():
    @ensures(checks.quoted_from("source"))
    def extract(source) -> list[str]:
        return ["Mara"]

    source = ["Mara is confidential."]
    outcome = run(extract, source)
    source.clear()
    assert "confidential." not in repr(dataclasses.asdict(outcome))
    data = pickle.dumps(outcome)
    assert b"is confidential" not in data
    assert pickle.loads(data).spans == (Span((0,), 0, 0, 4),)


@seed(0)
@given(st.lists(st.lists(st.text("abİß😀", min_size=1), min_size=1), min_size=1), st.data())
def test_span_selects_value_in_source(word_lists, data):
    word = data.draw(st.sampled_from(data.draw(st.sampled_from(word_lists))))

    @ensures(checks.quoted_from("source"))
    def extract(source) -> list[str]:
        return [word]

    source = [" \r\n".join(words) for words in word_lists]
    outcome = run(extract, source)
    (span,) = outcome.spans
    assert source[span.source][span.start : span.end] == outcome.value[0]
