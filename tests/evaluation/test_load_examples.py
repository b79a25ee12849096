import csv
import io
import json

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from llm_contracts import Example, load_examples

CLEAN = 'id,text,expected\n007,"Hi, ""Zoë""\nBye",spam\n12345678901234567890,a;b,ham\n'
SEMICOLONS = 'id;text;expected\n007;"Hi, ""Zoë""\nBye";spam\n12345678901234567890;"a;b";ham\n'
EXAMPLES = [
    Example({"id": "007", "text": 'Hi, "Zoë"\nBye'}, "spam"),
    Example({"id": "12345678901234567890", "text": "a;b"}, "ham"),
]


def load_content(directory, content, name="rows.csv", **options):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_examples(directory / name, **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        SEMICOLONS,
        f"sep=;\n{SEMICOLONS}",
        f"Expected\nTickets, March\n\n{SEMICOLONS};;\n \n",
        f"Tickets,,\n,,\n{CLEAN}",
        CLEAN.replace("id,text,expected", " ID , Text , EXPECTED "),
        CLEAN.replace("am\n", "am,,\n"),
        CLEAN.replace("expected\n", "expected,,\n"),
        CLEAN + "id,text,expected\n",
    ],
)
def test_variants_give_the_same_examples(tmp_path, content):
    assert load_content(tmp_path, content, "ROWS.TSV") == EXAMPLES
    unlabelled = [Example({**example.inputs, "expected": example.expected}) for example in EXAMPLES]
    if content in (CLEAN, SEMICOLONS, f"Tickets,,\n,,\n{CLEAN}"):
        assert load_content(tmp_path, content, expected=None) == unlabelled


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "line 2: the byte 0xeb is not valid UTF-8"),
        ("text,expected".encode("utf-16-le"), "byte order mark"),
        (b"PK\x03\x04", "workbook"),
        ("", "no rows"),
        ("text,expected\n,\n", "no rows"),
        ('text,expected\na,b\n"c,d\ne,f\n', "line 3: a quote is unclosed"),
        ("text,expected\na,b,c\n", "line 2: .* has 3 cells"),
        ("text,expected\na,b\nc, d,\n", "line 3: .* has 3 cells"),
        ("text,expected\na\n", "line 2: .* has 1 cells"),
        ("text,Text,expected\na,b,c\n", "'text', 'Text' are duplicates"),
        ("Title\ntext;label\na;b\n", "no column 'expected'. Its columns are 'text', 'label'"),
        ('{"text": "a", "label": "b"}', "no column 'expected'"),
        ('{"expected": 1}\n{"expected": 1', "line 2: invalid JSON"),
        ('{"expected": 1}\n[1]', "line 2: .* not an object"),
        ('{"expected": 1, "expected": 2}', "duplicate"),
        pytest.param('{"expected": ' + "[" * 200_000, "line 1", id="nesting"),
    ],
)
def test_malformed_files(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"rows.csv.*{message}"):
        load_content(tmp_path, content)


def test_a_long_cell_leaves_the_field_size_limit_unchanged(tmp_path):
    limit = csv.field_size_limit()
    assert load_content(tmp_path, f"text,expected\n{'a' * (limit + 1)},b")[0].expected == "b"
    assert csv.field_size_limit() == limit


def test_a_single_column_and_padded_delimiters(tmp_path):
    assert load_content(tmp_path, 'text\n"a, b"\nc; d\n', expected=None) == [
        Example({"text": "a, b"}),
        Example({"text": "c; d"}),
    ]
    assert load_content(tmp_path, 'expected, text\na, "b, c"\n') == [Example({"text": "b, c"}, "a")]


def test_json_values_stay_as_written(tmp_path):
    content = '{"Price": 1.10, "tags": [1e3, "é"], "note": null, "expected": true}\n\n{"price": 2}'
    assert load_content(tmp_path, content, "rows.JSONL") == [
        Example({"price": "1.10", "tags": '[1e3, "é"]', "note": ""}, "true"),
        Example({"price": "2"}),
    ]


CELLS = st.text('ab0 ,;\t|"\n\u2028é')


@seed(0)
@given(st.lists(st.tuples(CELLS, CELLS.filter(str.strip)), min_size=1), st.sampled_from(",;\t"))
def test_round_trip(tmp_path_factory, rows, delimiter):
    directory, file = tmp_path_factory.getbasetemp(), io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("text", "expected"), *rows])
    lines = [json.dumps({"text": text, "expected": label}, ensure_ascii=False) for text, label in rows]
    examples = [Example({"text": text}, label) for text, label in rows]
    assert load_content(directory, file.getvalue()) == examples
    assert load_content(directory, "\n".join(lines), "rows.jsonl") == examples
