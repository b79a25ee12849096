"""How `quoted_from` matches typeset text, clitics and numbers."""

import time

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from llm_contracts import checks, ensures, run


@ensures(checks.quoted_from("source"))
def return_quotes(source: str | list[str], quotes: list[str]) -> list[str]:
    return quotes


@pytest.mark.parametrize(
    ("source", "quote", "expected"),
    [
        ("the inter-\nnational court", "international", "inter-\nnational"),
        ("the inter\xad\r\n  national court", "international", "inter\xad\r\n  national"),
        ("a well-\nknown com-\npany", "well-known company", "well-\nknown com-\npany"),
        ("the ﬁnal oﬃce", "final office", "ﬁnal oﬃce"),
        ("the final office", "ﬁnal", "final"),
        ("ef-\nﬁcient cœur", "efficient coeur", "ef-\nﬁcient cœur"),
        ("Reve\u200bnue rose", "Revenue rose", "Reve\u200bnue rose"),
        ("Re\u2060ve\u200d\ufeffnue", "revenue", "Re\u2060ve\u200d\ufeffnue"),
        ("wait… then", "wait... then", "wait… then"),
        ("wait . . . then", "wait… then", "wait . . . then"),
        ("it was −5 °C", "-5 °C", "−5 °C"),
        ("1\u202f200 €", "1 200", "1\u202f200"),
    ],
)
def test_typeset_text_is_normalized_to_the_source(source, quote, expected):
    assert return_quotes(source, [quote]) == [expected]


@pytest.mark.parametrize(
    ("source", "quote"),
    [
        ("سافر وبالقاهرة", "القاهرة"),
        ("قرأ كتابهم", "كتاب"),
        ("بين 1980 و1990", "1990"),
        ("גר ובירושלים", "ירושלים"),
        ("pages 3-5", "5"),
        ("5%-7%", "7%"),
        ("COVID-19", "19"),
        ("Revenue¹ rose", "Revenue"),
        ("Revenue¹ rose", "Revenue¹ rose"),
        ("Net tax²³ rose", "Net tax"),
        ("1,2,3", "2"),
        ("2024-01-15,30", "30"),
        ("B12 500 mg", "500 mg"),
        ("- 5 apples", "5 apples"),
        ("See Fig.5", "5"),
        ("It costs $250.", "250"),
        ("pre- and post-war", "pre-"),
        ("a | - | b", "-"),
        ("use --force", "--force"),
        ("Paris-\nBerlin", "Berlin"),
        ("1990年-1995年", "1995年"),
    ],
)
def test_quote_on_a_boundary_is_accepted(source, quote):
    assert return_quotes(source, [quote]) == [quote]


@pytest.mark.parametrize(
    ("source", "quote"),
    [
        ("Give .5 mg", "5 mg"),
        ("Give 2,5 mg", "5 mg"),
        ("Give 2,5 mg", "Give 2"),
        ("Give 1 1/2 tablets", "1/2 tablets"),
        ("1 200 000 €", "200 000 €"),
        ("CHF 1'200", "200"),
        ("₹1,20,000", "20,000"),
        ("Balance: -$250", "$250"),
        ("Balance: -$250", "250"),
        ("气温为-5度", "5度"),
        ("三十五人", "五人"),
        ("๑๒๓", "๒๓"),
        ("p = 1e-5", "5"),
        ("pages 3-5", "-5"),
        ("- 5 apples", "-5 apples"),
        ("10-\n20", "1020"),
        ("un-\na-\nble", "able"),
        ("re-sign", "resign"),
        ("10² m", "10"),
        ("5 km²", "5 km"),
        ("5 feet²", "5 feet"),
        ("un\u200bable", "able"),
        ("12\u200b34", "34"),
        ("un-\nable to pay", "able to pay"),
        ("a gen-\nerator of 5 MW", "generator of 5 mW"),
        ("he is not guilty", "he is ... guilty"),
        ("في القاهرة", "قاه"),
        ("في مدينة", "دينة"),
        ("وليلى", "و"),
    ],
)
def test_fragment_is_rejected(source, quote):
    assert not run(return_quotes, source, [quote]).ok


@seed(0)
@given(st.integers(0, 10**12), st.sampled_from(["-", "−", ""]), st.sampled_from([",.", ".,", " ,", "'."]))
def test_only_the_whole_number_is_accepted(cents, sign, separators):
    number = sign + f"{cents / 100:,.2f}".translate(str.maketrans(",.", separators))
    source = f"Total: {number} today"
    assert return_quotes(source, [number]) == [number]
    for index in range(1, len(number)):
        assert not run(return_quotes, source, [number[index:]]).ok
        assert not run(return_quotes, source, [number[:index]]).ok


@seed(0)
@given(st.text("aB1 .,-\n\xadﬁ…ولهم東\u0301", max_size=80))
def test_whole_source_is_a_quote(text):
    source = f"x {text} y"
    assert return_quotes(["other text", source], [source]) == [source]


@pytest.mark.parametrize(
    "build_case",
    [
        lambda count: (lines := [":".join(f"{n:015b}") for n in range(count)], lines),
        lambda count: (lines := [f"{'INFO ok ' * 10}job{n}" for n in range(count)], lines),
        lambda count: (["INFO job done"] * count, ["info job done " * (count // 2)]),
        lambda count: (["-" * 10] * count, ["-" * 5 * count]),
    ],
    ids=["few_distinct_tokens", "common_prefix", "long_quote", "hyphens"],
)
def test_time_is_linear_on_a_log(build_case):
    def measure_seconds(line_count):
        lines, quotes = build_case(line_count)
        start_time = time.process_time()
        return_quotes("\n".join(lines), quotes)
        return time.process_time() - start_time

    assert measure_seconds(4000) < 30 * measure_seconds(400)


@pytest.mark.parametrize(
    "number",
    ["1億2000万", "3万5千", "1兆2,000億", "1억 2000만", "1.5 亿", "△500百万", "▲ 1,200", "负5", "マイナス5"],
)
def test_only_the_whole_cjk_number_is_accepted(number):
    source = f"利益は{number}円です"
    assert return_quotes(source, [f"{number}円"]) == [f"{number}円"]
    for index in range(1, len(number)):
        assert not run(return_quotes, source, [f"{number[index:]}円"]).ok
        assert not run(return_quotes, source, [number[:index]]).ok
