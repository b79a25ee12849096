"""The HTML report."""

import re
from base64 import b64encode
from hashlib import sha256
from html import unescape

import pytest

MARKUP = "</script><IMG src=x onerror=\"alert('1')\"><!--\x1b[2J"


@pytest.fixture
def render_page(project):
    """Return a function that records `source` and returns its page. The model echoes the prompt."""
    project.server.set_replies(lambda request: request["messages"][0]["content"].split("\n")[0])

    def render(source, *args):
        project.write(source)
        project.record("--llm-report=r.html", *args)
        return read_page(project)

    return render


def read_page(project):
    return (project.path / "r.html").read_text("utf-8")


def extract_text(markup):
    return " ".join(unescape(re.sub("<[^>]*>", " ", markup)).split())


def extract_verdict(page):
    return extract_text(re.search("<header.*</header>", page, re.DOTALL)[0])


def find_rows(page):
    return re.findall('<details class="row".*?</details>', page, re.DOTALL)


def build_source(pairs, min_accuracy=0):
    return f"""
        def test_it():
            examples = [Example({{"text": actual}}, expected) for expected, actual in {pairs!r}]
            assert evaluate(ask, examples).accuracy >= {min_accuracy}
    """


@pytest.mark.parametrize(
    ("min_accuracy", "pattern"),
    [(0.5, "Passed 1 test passed, 0 failed"), (0.9, "Failed 0 tests passed.* test_app.py::test_it failed")],
)
def test_verdict_has_mode_date_and_scores(render_page, min_accuracy, pattern):
    verdict = extract_verdict(render_page(build_source([("a", "a"), ("a", "b")], min_accuracy)))
    assert re.match(pattern, verdict)
    assert re.search(r"Mode: record .* \d{4}-\d\d-\d\d .* accuracy 50%, 1 of 2 rows wrong", verdict)


def test_verdict_names_a_failed_first_try_gate(render_page):
    page = render_page("def test_it(): pass", "--llm-fail-under=80")
    assert re.match("Failed .* --llm-fail-under requires 80%", extract_verdict(page))


def test_wrong_rows_come_first_and_each_call_is_listed_once(render_page):
    page = render_page(build_source([("a", "a"), ("a", "a"), ("a", "b")]) + '        ask("other")')
    rows = list(map(extract_text, find_rows(page)))
    assert [row.split()[0] for row in rows] == ["wrong", "correct", "correct", "passed"]
    assert re.fullmatch("wrong #2 b a b Attempt 1 of 1 Prompt b Request .* Reply b", rows[0])
    assert rows[3].endswith("Reply other")


def test_only_wrong_fields_are_marked_and_matrix_cells_select_their_rows(render_page):
    page = render_page("""
        from pydantic import BaseModel

        class Ticket(BaseModel):
            team: str
            urgent: bool

        @contract
        def route(team: str) -> Ticket:
            return prompt(Ticket(team=team, urgent=True).model_dump_json())

        def test_it():
            evaluate(route, [Example({"team": team}, Ticket(team="a", urgent=True)) for team in "ab"])
    """)
    assert list(map(extract_text, re.findall("<mark.*?</mark>", page))) == ['team: "a"', 'team: "b"']
    tag = re.search(r'data-tag="(\d+)" value="a → b"', page)[1]
    tags_by_row = [re.search('data-tags="(.*?)"', row)[1].split() for row in find_rows(page)]
    assert [tag in tags for tags in tags_by_row] == [True, False]


@pytest.mark.parametrize(
    ("label_count", "has_list", "has_matrix"), [(2, False, True), (77, True, True), (130, True, False)]
)
def test_confusion_layout_depends_on_the_label_count(render_page, label_count, has_list, has_matrix):
    page = render_page(build_source([(f"label{index}", "label0") for index in range(label_count)]))
    assert ("The most frequent of" in page) == has_list
    assert ('<table class="matrix">' in page) == has_matrix


def test_data_set_rows_contain_the_attempts_of_each_group(render_page):
    page = render_page("""
        @pytest.mark.llm(min_pass=0.9, by="wording")
        @pytest.mark.parametrize("wording", ["x", "y-z"])
        @pytest.mark.parametrize("row", ["1-2", "2-1"])
        def test_rows(row, wording):
            assert ask(f"{row} {wording}") != "2-1 x"
    """)
    assert [re.findall(r"Reply (\S+ \S+)", extract_text(row)) for row in find_rows(page)] == [
        ["2-1 x", "2-1 y-z"],
        ["1-2 x", "1-2 y-z"],
    ]
    assert "wording=x failed its gate: 1/2 rows passed" in extract_verdict(page)


def test_live_rows_that_changed_are_marked(project, render_page):
    render_page("""
        @pytest.mark.parametrize("text", "ab")
        def test_rows(text):
            assert ask(text) == text
    """)
    project.server.set_replies("a")
    project.run("--llm-live", "--llm-report=r.html")
    assert "regressed b passed assert 'a' == 'b'" in extract_text(read_page(project))


def test_a_repair_shows_its_violation_and_diff(project, render_page):
    project.server.set_replies("BAD one", "fine one")
    page = render_page("""
        def test_it():
            ensures(lambda result: result.islower(), "Lower <u>case</u>.")(lambda: prompt("a"))()
    """)
    assert "<ins>fine </ins>one" in page
    assert "Lower &lt;u&gt;case" in find_rows(page)[0]


def test_text_is_escaped_and_only_the_pages_own_script_and_style_are_allowed(render_page):
    page = render_page(build_source([(MARKUP, MARKUP + "x"), ("a", MARKUP)]))
    assert not any(text in page for text in ("<IMG", "<!--", "\x1b", 'onerror="', "unsafe-", "style="))
    assert not re.search('href="[^#]', page)
    assert "default-src 'none'" in page
    for tag in ("script", "style"):
        [source] = re.findall(f"<{tag}>(.*?)</{tag}>", page, re.DOTALL)
        assert f"{tag}-src 'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'" in page


def test_labels_are_scored_lowest_f1_first(render_page):
    page = render_page(build_source([("a", "a"), ("a", "a"), ("b", "a"), ("b", "b")]))
    assert "F1 b 2 1.00 0.50 0.67 a 2 0.67 1.00 0.80" in extract_text(page)
