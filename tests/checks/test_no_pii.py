"""What `no_pii` detects and ignores, and its options."""

from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from llm_contracts import checks, ensures, run

VALUES = {
    "email": "mara.lind@example.org",
    "phone": "+44 20 7946 0958",
    "card": "4000 0566 5566 5556",
    "iban": "DE89 3704 0044 0532 0130 00",
}


def is_accepted(text, **options):
    @ensures(checks.no_pii(**options))
    def get_answer() -> str:
        return text

    return run(get_answer).ok


@seed(0)
@given(
    st.uuids().map(str)
    | st.binary(min_size=16, max_size=32).map(bytes.hex).filter(lambda text: not text.isdecimal())
    | st.integers(10**9, 2 * 10**9 - 1).map(str)
    | st.builds(
        lambda moment, pattern: moment.replace(year=2000 + moment.year % 25 * 4).strftime(pattern),
        st.datetimes(),
        st.sampled_from(["%Y%m%d%H%M%S", "%Y%m%d-%H%M%S", "%Y-%m-%d %H:%M:%S.%f +0000", "%d.%m.%Y %H:%M"]),
    )
    | st.builds("{:.4f} {:.4f}".format, st.floats(-90, 90), st.floats(-180, 180))
)
def test_identifier_is_accepted_and_hides_no_adjacent_value(identifier):
    assert is_accepted(f"See {identifier}.")
    for value in (*VALUES.values(), "020 7946 0958", "415-555-2671"):
        assert not is_accepted(f"{identifier} {value}")
        assert not is_accepted(f"{value} {identifier}")


@pytest.mark.parametrize(
    "text",
    [
        "git clone git@example.com:team/app.git",
        "postgres://app:secret@db.example.com/main",
        "4012\n8888\n8888\n1881",
        "import flask\n@app.route",
        "+37.7749-122.4194",
        "2019 2020 2021 2022 2023 2024 2025 2026",
    ],
)
def test_technical_text_is_accepted(text):
    assert is_accepted(text)


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 \r\n> 1111 1111",
        "4111-1111-\n1111-1111",
        "4111 11\n11 1111 1111",
        "cc4111111111111111",
        "50%4111111111111111",
        "٤١١١ ١١١١ ١١١١ ١١١١",
        "DE89 3704 0044\n0532 0130 00",
        "DE89370400440532013000",
        "MA64011519000001205000534921",
        "mara@\nexample.org",
        "mara@example.\norg",
        "mara@example.org:password",
        "https://example.com,mara@example.org",
        "https://mara%40example.org:secret@example.com/",
        "(415)\n555-2671",
        "415 555\n2671",
        "020 7946\n0958",
        "020 7946 0958 020 7946 0959",
        "+49 1701234567",
        "+1.4155552671, +1.4155552672",
        "415.555.2671",
        "01.42.68.53.00",
        "06-12-24-56-78",
        "2024-03-05 01-23-45-30-76",
        "07400.126024",
    ],
)
def test_personal_data_is_rejected(text):
    assert not is_accepted(text)


@pytest.mark.parametrize("value", VALUES.values())
@pytest.mark.parametrize("encode", [quote, quote_plus, lambda value: quote(quote(value))])
def test_percent_encoded_value_is_rejected_unless_allowed(value, encode):
    url = f"https://example.com/?q={encode(value)}"
    assert not is_accepted(url)
    assert is_accepted(url, allow=[value])


@pytest.mark.parametrize("kind", VALUES)
def test_kinds_selects_what_is_detected(kind):
    assert [name for name, value in VALUES.items() if not is_accepted(value, kinds=[kind])] == [kind]


def test_regions_selects_national_formats():
    assert not is_accepted("612 34 56 78", regions=["ES"])
    assert is_accepted("(415) 555-2671", regions=["GB"])
    assert not is_accepted("+1 415 555 2671", regions=[])


@pytest.mark.parametrize(
    ("allowed", "accepted", "rejected"),
    [
        ("help@example.com", "_Help@Example.com_.", "self-help@example.com"),
        ("help@example.com", "'help@example.com'", "help@example.com.au"),
        ("+44 20 7946 0958", "020 7946 0958", "020 7946 0958 020 7946 0959"),
        ("(415) 555-2671", "+1 415-555-2671", "+49 4155552671"),
        ("4111111111111111", "4111-1111-1111-1111", "4111 1111 1111 1111 4012 8888 8888 1881"),
        (VALUES["iban"], "de89370400440532013000", "GB82 WEST 1234 5698 7654 32"),
    ],
)
def test_allow_matches_whole_values_in_any_notation(allowed, accepted, rejected):
    assert is_accepted(accepted, allow=[allowed])
    assert not is_accepted(rejected, allow=[allowed])


def test_streamed_prefix_of_allowed_value_or_uuid_is_accepted():
    check = checks.no_pii(allow=["help@example.com", "+49 30 9018201"])
    text = "help@example.com, +49 30 9018201, 31102878-5951-46e1-9022-3eca950ee291"
    assert all(check.so_far(text[:end], None)[0] for end in range(len(text)))
    assert not check.so_far("help@example.co is", None)[0]


@pytest.mark.parametrize(
    "options",
    [{"kinds": []}, {"kinds": ["name"]}, {"regions": ["UK"]}, {"allow": ["@example.com"]}, {"allow": [1]}],
)
def test_invalid_option_is_rejected(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        checks.no_pii(**options)


def test_options_are_in_stable_form_and_rule():
    assert checks.no_pii().stable_form() == "no_pii()"
    check = checks.no_pii(kinds={"phone", "email"}, allow="help@example.com")
    assert check.stable_form() == "no_pii(kinds=['email', 'phone'], allow=['help@example.com'])"
    assert check.describe() == 'Leave out e-mail addresses and phone numbers, except "help@example.com".'


@pytest.mark.parametrize("separator", ["  ", "\t", " - ", "  –  ", " \t ", "&nbsp;"])
@pytest.mark.parametrize("value", ["5555 5555 5555 4444", VALUES["iban"], VALUES["phone"], "415 555 2671"])
def test_padded_value_is_rejected_unless_allowed(value, separator):
    text = value.replace(" ", separator)
    assert not is_accepted(text)
    assert is_accepted(text, allow=[value])


@pytest.mark.parametrize("label", ["IBAN", "iban", "Konto"])
def test_iban_attached_to_a_label_is_rejected(label):
    assert not is_accepted(f"{label}DE89370400440532013000", kinds="iban")


@pytest.mark.parametrize(
    "at_sign", ["&#64;", "&#x40;", "&commat;", "&amp;#64;", "\\u0040", "\\\\u0040", "\\x40", "\\u{40}"]
)
def test_escaped_address_is_rejected_unless_allowed(at_sign):
    assert not is_accepted(f"jo{at_sign}example.com")
    assert is_accepted(f"jo{at_sign}example.com", allow=["jo@example.com"])


def test_invalid_escape_is_accepted():
    assert is_accepted("\\ud800 \\u{fffff} \\xzz &#xffffffff; &#" + "0" * 5000)


@pytest.mark.parametrize(
    "template", ["{}までご連絡ください", "请联系{}谢谢", "センター{}へ", "{}으로", "ติดต่อ{}ครับ"]
)
def test_allow_matches_an_address_in_unspaced_text(template):
    assert is_accepted(template.format("Help@x.com"), allow=["help@x.com"])
    for other in (
        "myhelp@x.com",
        "help@x.com.cn",
        "help@x.community",
        "help@x.com或jo@x.com",
        "jo@x.com或help@x.com",
        "4111111111111111或help@x.com",
    ):
        assert not is_accepted(template.format(other), allow=["help@x.com"])
