"""The scales, ranges, list markers and dates that `numbers_from` compares."""

from datetime import date, datetime, time, timedelta

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from llm_contracts import checks, ensures, run

EXPONENTS = {"k": 3, " lakh": 5, "m": 6, "MM": 6, "\nmillion": 6, " crore": 7, "億": 8, " Mrd.": 9, "T": 12}


def is_accepted(value, text):
    @ensures(checks.numbers_from("text"))
    @ensures(type(value))
    def get_answer(text):
        return value

    return run(get_answer, text).ok


@pytest.mark.parametrize(
    ("text", "correct", "incorrect"),
    [
        ("It was $5 million.", "$5m", "$5 zillion"),
        ("It was $5 million.", 5, 1_000_000),
        ("It was $5 zillion.", "$5 zillion", "$5 gazillion"),
        ("It was $5.", "5 dollars", "$5Q"),
        ("Five million dollars went to 7.", 5_000_000, 7_000_000),
        ("It has 5m users.", "5m users", "5b users"),
        ("The pole is 5 m long.", "5 metres", 5_000_000),
        ("5 Milliarden Euro", "5 billion", "5 Billionen"),
        ("3 mil millones", 3 * 10**9, 3000),
        ("5 करोड़ रुपये", 5 * 10**7, 5 * 10**5),
        ("1億2千5百万円", 125_000_000, 100_000_000),
        ("1억 2000만 원", 120_000_000, 20_000_000),
        ("2 crore 50 lakh", 25_000_000, 20_000_000),
        ("£2-3m", 2_000_000, 2000),
        ("between 5 and 6 million", "5-6 million", "5-6 billion"),
        ("from $900 to $1.2 million", "$900", 900_000_000),
        ("a loss of $(1.2) million", -1_200_000, -1200),
        ("$'000 | 2019\nTax | (412 )", -412_000, 2_019_000),
        ("EURm\nSales | 41", 41_000_000, 41_000),
        ("単位：百万円\n売上 | 41", 41_000_000, 41_000),
        ("(in millions)\nA | 7\n(in thousands)\nB | 9\nC | 4", 4000, 4_000_000),
        ("Sold in millions of homes for $40.", 40, 40_000_000),
        ("It is 48.", "1. It is 48.\n2) Still 48.", "7. It is 48."),
        ("Due March 15, 2024, or in 9 days.", date(2024, 3, 15), date(2024, 3, 9)),
        ("am 5. März 2024", date(2024, 3, 5), date(2024, 5, 3)),
        ("on 15/03/24", date(2024, 3, 15), date(2015, 3, 24)),
        ("2024-03-15 at 3:30 pm", datetime(2024, 3, 15, 15, 30), datetime(2024, 3, 15, 3, 30)),
        ("at 9am", time(9), time(21)),
        ("for 90 minutes", timedelta(minutes=90), timedelta(minutes=80)),
        ("△500百万円", -5e8, 5e8),
        ("▲500百万円", -5e8, 5e8),
        ("Sales ▲5%", 5, -5),
        ("Saldo 1.200,50-", -1200.5, 1200.5),
        ("a 1,000- to 2,000-seat hall", 1000, -1000),
        ("Net loss − 5.2 million", -5.2e6, 5.2e6),
        ("10 − 4", 4, -4),
        ("Margin 0.5%", "0.5 percent", "50%"),
        ("Margin ½%", "0.5%", "50%"),
        ("Margin 0.5 to 1%", "0.5%", "50%"),
        ("up 25 bps", "0.25%", "25%"),
        ("up 25%", 25, "25 basis points"),
        ("Timeout: 30 seconds", timedelta(seconds=30), timedelta(days=30)),
        ("took 250ms", timedelta(milliseconds=250), timedelta(seconds=250)),
        ("1h30m", timedelta(minutes=90), timedelta(minutes=30)),
        ("2 hours and 5 minutes", timedelta(minutes=125), timedelta(days=2)),
        ("nach 1,5 Stunden", timedelta(minutes=90), timedelta(days=1.5)),
        ("2時間30分かかる", timedelta(minutes=150), timedelta(days=2)),
        ("3 months, or a 14-day trial", timedelta(weeks=2), timedelta(days=3)),
        ("timeout: 30", timedelta(seconds=30), timedelta(seconds=31)),
        ("2024-03-04 10:15\n2024-03-05 18:20", datetime(2024, 3, 5, 18, 20), datetime(2024, 3, 4, 18, 20)),
        ("9am on 4 May 2024, 5pm on 6 May 2024", datetime(2024, 5, 6, 17), datetime(2024, 5, 4, 17)),
        ("4 May 2024\nLunch 1pm\n6 May 2024", datetime(2024, 5, 4, 13), datetime(2024, 5, 6, 13)),
        ("2024-03-04", "March 4, 2024", "2024-04-03"),
        ("(in millions)\nRevenue 1,200", "Revenue $1,200 million", "Revenue $1,200"),
        ("(in millions)\nRevenue | 1,200 | 900", 1200, "$900"),
        ("(in millions)\nRevenue $1,200", "(in millions) Revenue $1,200", "$1,200"),
        ("(in millions)\nStaff 1,200", "1,200 employees", "1,200 billion"),
        ("(in millions, except per share data) ... EPS 2.35", "EPS $2.35", "EPS $2.35 million"),
        ("(in millions, except per share data)\nSales 9.25\nEPS 2.35", 9_250_000, 2_350_000),
        ("١٢٬٥٠٠ ريال", 12500, 500),
        ("١٢٫٥ ريال", 12.5, 12),
    ],
)
def test_only_equal_value_is_accepted(text, correct, incorrect):
    assert is_accepted(correct, text)
    assert not is_accepted(incorrect, text)


@seed(0)
@given(st.integers(1, 9999), st.sampled_from(list(EXPONENTS)), st.sampled_from(list(EXPONENTS)))
def test_scales_match_only_at_equal_magnitude(number, source_scale, answer_scale):
    is_equal = EXPONENTS[source_scale] == EXPONENTS[answer_scale]
    assert is_accepted(f"${number}{answer_scale}", f"${number}{source_scale}") == is_equal


@seed(0)
@given(
    st.lists(st.sampled_from([*"0159.,-()$%万億 \n/m½", " million", " to ", "e9", "in thousands"])).map(
        "".join
    )
)
def test_text_is_accepted_as_its_own_source(text):
    assert is_accepted(text, text)
