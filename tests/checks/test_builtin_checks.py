"""The values that each built-in check accepts, normalizes and rejects."""

import ast
import json
import re
import unicodedata
from enum import Enum
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from llm_contracts import checks, ensures, run


def run_check(check, value, text="", output=None, **options):
    @ensures(check, **options)
    @ensures(output or type(value))
    def answer(text):
        return value

    return run(answer, text)


def to_nfd(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize(
    ("text", "written", "normalized"),
    [
        ("Mara Silva met Li.", "mara  SILVA", "Mara Silva"),
        ("in New\r\nYork today", "New York", "New\r\nYork"),
        ("She said “it’s fine”.", '"it\'s fine"', "“it’s fine”"),
        ("Ask Mara.", '"Mara"', "Mara"),
        ("may I come in May", "May", "May"),
        (to_nfd("José is here"), "josé", to_nfd("José")),
        ("İstanbul ist groß", "istanbul", "İstanbul"),
        ("Die Straße dort", "STRASSE", "Straße"),
        ("東京タワーに行った", "東京", "東京"),
        ("我喜欢Python语言", "python", "Python"),
        ("ไปกรุงเทพวันนี้", "กรุงเทพ", "กรุงเทพ"),
        ("서울에서 만나요", "서울", "서울"),
        ("Ann's book", "Ann", "Ann"),
        ("\ufeffC++ and $1,200.50 here", "c++", "C++"),
        (["first one", {"body": "second one"}], "Second One", "second one"),
    ],
)
def test_a_quote_is_normalized_to_the_source(text, written, normalized):
    assert run_check(checks.quoted_from("text"), written, text).value == normalized


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("Annabel came", "Ann"),
        ("José came", "Jose"),
        (to_nfd("José came"), "Jose"),
        ("नमस्ते दुनिया", "नमस"),
        ("the rapist", "therapist"),
        ("It costs 1,200.50", "200"),
        ("It costs 3.5", "5"),
        ("10² metres", "102"),
        ("I can't go", "I can"),
        ("Anything", ""),
        ("Anything", " "),
        (["ends with Mara", "Silva starts"], "Mara Silva"),
        ({"Mara": "a key is only a label"}, "Mara"),
        (None, "None"),
    ],
)
def test_text_that_is_not_a_source_span_is_rejected(text, written):
    assert not run_check(checks.quoted_from("text"), written, text).ok


@given(st.lists(st.text("abcXYZéß東", min_size=1), min_size=1), st.data())
def test_any_word_sequence_is_a_span_and_the_result_is_in_the_source(words, data):
    start = data.draw(st.integers(0, len(words) - 1))
    passage, text = " ".join(words[start : start + 3]), " ".join(words)
    assert run_check(checks.quoted_from("text"), passage, text).value == passage
    outcome = run_check(checks.quoted_from("text"), passage.upper(), text)
    assert outcome.value in text if outcome.ok else any(len(word) <= 4 for word in passage.split())


class Found(BaseModel):
    kind: Literal["person", "place"] = "person"
    people: list[str] = []
    place: str | None = None
    title: str = "untitled"


def test_drop_removes_only_optional_nodes():
    check, text = checks.quoted_from("text", drop=True), "Mara met Li"
    outcome = run_check(check, Found(people=["Zed", "mara", "Ann", "Li"], place="Rome"), text)
    assert outcome.value == Found(people=["Mara", "Li"])
    assert "dropped people[0], people[2], place" in outcome.best.recoveries[-1]
    assert not run_check(check, Found(title="Dr"), text).ok

    class AtLeastOne(BaseModel):
        people: list[str] = Field(min_length=1)

    assert not run_check(check, AtLeastOne(people=["Zed"]), text).ok


@pytest.mark.parametrize(
    ("text", "good", "bad"),
    [
        ("Total: $1,200.50.", 1200.5, 200.5),
        ("Summe: 1.200,50 €", 1200.5, 1.2),
        ("Summe: 1.200 €", 1200, 1.2),
        ("About 1,200 came", 1200, 1.2),
        ("pi is 3.142", 3.142, 3142),
        ("1\u202f200,5 euros", 1200.5, 200.5),
        ("CHF 1'200.50", 1200.5, 1),
        ("Rs 1,20,000", 120000, 20000),
        ("It was −5 outside", -5, 5),
        ("pages 3-5", 5, -5),
        ("Loss (1,200)", -1200, -200),
        ("worth 1.2 million", 1200000, 12),
        ("up 15%", 0.15, 1.5),
        ("two hundred and twenty-one guests", 221, 21),
        ("seven thirty", 30, 37),
        ("on 05.03.2024", 2024, 5.03),
        ("bolt,12,50", 50, 1250),
        ("١٢٣ items", 123, 12),
        ("just .5 left", 0.5, 5),
        ("Total: $1,200.50", "It is 1200.5 dollars.", "It is 1,250 dollars."),
        ("up 15%", "15 percent", "0.15%"),
        ({"p": 1.234, "t": "1,5 l"}, 1.234, 15),
        ("worth 1.2 million", "1,200,000", "1.2 billion"),
        ("12345678901234567890", 12345678901234567890, 12345678901234567891),
        ("Add 1/2 cup.", 0.5, 1.5),
        ("Add 1 1/2 cups.", 1.5, 0.5),
        ("A 2-3/4 inch nail", 2.75, -0.75),
        ("Add 1½ cups, or ¼ l.", 0.25, 0.5),
        ("Add 1½ cups.", 1.5, 5.5),
        ("It is -½.", -0.5, 0.5),
        ("Add ⅓ cup.", 0.33, 0.3),
        ("Due on 1/2/2024.", 2024, 0.5),
        ("It cost half a million.", 500_000, 1_000_000),
        ("Two and a half million came.", 2_500_000, 1_000_000),
        ("It rose 1½%.", 0.015, 0.15),
        ("Rated 4/5.", 4, 0.4),
        ("It cost 1 1/2 million.", 1_500_000, 2_000_000),
        ("Add 1/3 cup.", 1 / 3, 0.34),
        ("In 2023 1/2 of them left.", 0.5, 2023.5),
        ("Add 1½ cups.", "1 1/2 cups", "1¾ cups"),
        ("Add 0.5 cup and 1 egg.", "½ cup", "¾ cup"),
    ],
)
def test_numbers_match_in_any_notation(text, good, bad):
    check = checks.numbers_from("text")
    assert run_check(check, good, text).value == good
    assert not run_check(check, [good, bad], text).ok


@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from(["{}", "{:,}", "${:,}.", "of {:,}, and"]))
def test_any_written_number_is_found(number, style):
    assert run_check(checks.numbers_from("text"), number, style.format(number)).ok
    assert not run_check(checks.numbers_from("text"), number + 1, style.format(number)).ok


class Size(Enum):
    SMALL = "small"


def test_one_of():
    assert run_check(checks.one_of(["Billing", "Sales"]), ["billing ", "Sales"]).value == ["Billing", "Sales"]
    assert run_check(checks.one_of(Size), "SMALL").value == "small"
    assert run_check(checks.one_of("text"), 2, {2: "a passage"}).ok
    assert not run_check(checks.one_of(["US", "us"]), "Us").ok
    assert not run_check(checks.one_of([1]), True).ok
    assert not run_check(checks.one_of("text"), "a", []).ok
    with pytest.raises(TypeError, match="quoted_from"):
        run_check(checks.one_of("text"), "a", "abc")


@pytest.mark.parametrize(
    ("check", "good", "bad"),
    [
        (checks.words(at_most=2), "two words", "now three words"),
        (checks.words(at_least=2), ["a b", "c\nd"], ["a b", "c"]),
        (checks.words(at_most=3), "東京。", "東京に行った"),
        (checks.words(at_most=4), "สวัสดีครับ", "วันนี้อากาศดีมากฉันจึงออกไปเดินเล่น"),
        (checks.contains("Refund", "5 days"), "A refund in 5\ndays", "A refund soon"),
        (checks.contains("b"), {"x": ["a", "b"]}, {"b": "a"}),
        (checks.excludes("password"), "fine", "Your PASS\u200bWORDS"),
        (checks.excludes("secret"), {"a": 1}, {"secret": 1}),
        (checks.matches(r"[A-Z]\d+"), "A17", "A17\nand more"),
        (checks.matches(re.compile("a", re.I)), "A", "ba"),
        (checks.unique(), [1, True, {"a": 1}], [{"a": 1, "b": 2}, {"b": 2, "a": 1}]),
        (checks.unique(), {"a": [1], "b": [1]}, {"a": [1, 1]}),
        (checks.parses(ast.parse), "x = 1", "x = = 1"),
        (checks.parses(json.loads), "[1]", "Here: ```json\n[1]\n```"),
    ],
)
def test_remaining_builtin_checks(check, good, bad):
    assert run_check(check, good).value == good
    assert not run_check(check, bad).ok


@pytest.mark.parametrize(
    "fenced", ["```python\nx = 1\n```", "```\r\nx = 1\r\n```\n", "```x = 1```", "~~~py\nx = 1\n~~~"]
)
def test_a_code_fence_is_stripped_and_the_parser_runs_once(fenced):
    parsed = []
    assert run_check(checks.parses(parsed.append), fenced).value == "x = 1"
    assert parsed == ["x = 1"]


def test_two_code_blocks_are_not_treated_as_one():
    assert not run_check(checks.parses(ast.parse), "```\na\n```\n\n```\nb\n```").ok


@pytest.mark.parametrize(
    "text",
    [
        "Write to mara.s+x@example.co.uk.",
        "ｍａｒａ＠ｅｘａｍｐｌｅ．ｃｏｍ",
        "Call (415) 555-2671",
        "Call 555-123-4567",
        "Call 4155552671",
        "Ring 020 7946 0958 today",
        "+49 30 901820",
        "Tel. 01 42 68 53 00",
        "4111 1111 1111 1111 12/29",
        "4111.1111.1111.1111",
        "Amex 378282246310005.",
        "Pay DE89 3704 0044 0532 0130 00 by Friday",
        "gb82west12345698765432",
    ],
)
def test_personal_data_is_rejected_and_not_repeated(text):
    outcome = run_check(checks.no_pii(), {"notes": [text]})
    assert not outcome.ok
    assert not re.search(r"\d\d|example", outcome.best.violations[0].reason)


@pytest.mark.parametrize(
    "text",
    [
        "On 2024-03-05 at 10:30, or 05.03.2024",
        "Total 1,234,567.89 for order 48213",
        "pi is 3.14159265358979",
        "Card 4111 1111 1111 1112 is a typo",
        "Use logo@2x.png, @mara, or numpy@1.26.4",
        "From 1990-2005, see 192.168.10.20",
    ],
)
def test_other_numbers_are_not_personal_data(text):
    assert run_check(checks.no_pii(), text).ok


@pytest.mark.parametrize(
    "declare",
    [
        lambda: checks.words(),
        lambda: checks.words(at_least=3, at_most=2),
        lambda: checks.contains(),
        lambda: checks.excludes(["a"]),
        lambda: checks.one_of([]),
        lambda: checks.quoted_from("The text itself."),
        lambda: checks.parses("sql"),
        lambda: ensures(checks.unique),
        lambda: run_check(checks.quoted_from("txt"), "a"),
        lambda: run_check(checks.quoted_from("text"), "a", b"a"),
        lambda: run_check(checks.quoted_from("given"), "a"),
        lambda: run_check(checks.words(at_most=1), 5),
        lambda: run_check(checks.unique(), "aa"),
    ],
)
def test_a_misconfigured_check_is_an_error(declare):
    with pytest.raises((TypeError, ValueError)):
        declare()
