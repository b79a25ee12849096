"""Gates on parametrized tests, comparisons, and calls that no contract makes."""

import json
from xml.etree import ElementTree

import pytest
from server import get_prompt_text

ROWS = """
@pytest.mark.llm(min_pass=0.8)
@pytest.mark.parametrize("number", range(10))
def test_rows(number):
    assert ask(f"row {number}") == "right"
"""


def fail_on_rows(*rows):
    return lambda request: (
        "<b>wrong</b>" if get_prompt_text(request) in [f"row {n}" for n in rows] else "right"
    )


@pytest.fixture
def recorded_project(project):
    project.server.set_replies(fail_on_rows(3, 7))
    project.write(ROWS)
    assert project.record(passed=8, xfailed=2).ret == 0
    return project


def test_a_passing_gate_tolerates_and_lists_failed_rows(recorded_project):
    result = recorded_project.replay(passed=8, xfailed=2)
    assert result.ret == 0
    result.stdout.re_match_lines(
        [
            r"test_app.py::test_rows +8/10 +80% +49% to 94% +80% +OK +150$",
            r" +failed: \[3\] assert '<b>wrong",
        ],
        consecutive=True,
    )


@pytest.mark.parametrize("extra_args", [(), ("-n", "2")])
def test_a_gate_that_fails_is_a_failed_test(recorded_project, extra_args):
    recorded_project.edit("0.8", "0.85")
    result = recorded_project.replay("--junitxml=junit.xml", *extra_args, passed=8, xfailed=2, failed=1)
    assert result.ret == 1
    [failure] = ElementTree.parse(recorded_project.path / "junit.xml").iter("failure")
    assert "8/10 rows passed = 80% (95% interval 49% to 94%), and min_pass is 85%" in failure.text


@pytest.mark.parametrize(
    "selection", [("-k", "3 or 4"), ("test_app.py::test_rows[3]", "test_app.py::test_rows[4]")]
)
def test_a_partial_run_has_no_gate(recorded_project, selection):
    assert "no gate" in recorded_project.replay(*selection, passed=1, failed=1).text


def test_last_failed_runs_the_rows_of_a_failed_gate_as_ordinary_tests(recorded_project):
    recorded_project.edit("0.8", "0.85")
    recorded_project.pytester.runpytest_inprocess("-pllm_contracts").assert_outcomes(
        passed=8, xfailed=2, failed=1
    )
    recorded_project.pytester.runpytest_inprocess("-pllm_contracts", "--lf").assert_outcomes(failed=2)


@pytest.mark.parametrize(
    ("line", "outcomes"),
    [
        ("run(ensures(int)(ask), 'x').value", {"xfailed": 1}),
        ("pytest.fail('no')", {"xfailed": 1}),
        ("with subtests.test(): assert False", {"xfailed": 1}),
        ("with subtests.test(): raise KeyError", {"failed": 2}),
        ("raise ExceptionGroup('', [AssertionError()])", {"xfailed": 1}),
        ("raise KeyError", {"failed": 1}),
        ("requires(lambda text: False)(ask)('x')", {"failed": 1}),
        ("request.addfinalizer(lambda: pytest.fail('no'))", {"errors": 1}),
    ],
)
def test_only_a_wrong_answer_is_tolerated(project, line, outcomes):
    project.write(f"""
        @pytest.mark.llm(min_pass=0.5)
        @pytest.mark.parametrize("number", range(3))
        def test_rows(number, request, subtests):
            if number == 1:
                {line}
    """)
    result = project.record()
    assert result.parseoutcomes().items() >= outcomes.items()
    assert result.ret == ("xfailed" not in outcomes)


def test_a_miss_and_a_fixtures_assertion_always_fail(recorded_project):
    recorded_project.edit("range(10)", "range(11)")
    recorded_project.edit("0.8", "0.1")
    assert (
        "1 with no recorded answer, so there is no verdict"
        in recorded_project.replay(passed=8, xfailed=2, failed=1).text
    )
    recorded_project.edit(
        "@pytest.mark.llm",
        "@pytest.fixture(autouse=True)\ndef bad(number): assert number < 10\n@pytest.mark.llm",
    )
    assert recorded_project.replay(passed=8, xfailed=2, errors=1).ret == 1


def test_an_empty_data_set_fails_and_skipped_rows_do_not_count(recorded_project):
    recorded_project.edit("range(10)", "[0, pytest.param(3, marks=pytest.mark.skip)]")
    assert "1 skipped, and not counted" in recorded_project.replay(passed=1, skipped=1).text
    recorded_project.edit("[0, pytest.param(3, marks=pytest.mark.skip)]", "[]")
    assert "has no rows" in recorded_project.replay(skipped=1, failed=1).text


def test_tolerated_rows_are_rerecorded_and_pruned(recorded_project):
    recorded_project.server.set_replies(
        lambda request: "new" if get_prompt_text(request) == "row 3" else "right"
    )
    recorded_project.run("--llm-rerecord", passed=9, xfailed=1)
    assert "wrong" not in recorded_project.cassette_text
    assert not list(recorded_project.path.glob("cassettes.new/**/*.json"))
    recorded_project.edit("    assert ask", "    assert number != 3\n    assert ask")
    assert "Deleted 1 unused recording" in recorded_project.replay("--llm-prune", passed=9, xfailed=1).text


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('@pytest.mark.parametrize("number", range(10))\ndef test_rows(number)', "def test_rows()"),
        ("0.8", '0.8, by="nobody"'),
        ("0.8", '0.8, by="number", samples=2'),
        ("0.8", "85"),
        ("0.8", "'0.8'"),
        ("range(10)", "[0, pytest.param(1, marks=pytest.mark.llm(min_pass=0.1))]"),
    ],
)
def test_usage_errors(project, old, new):
    project.write(ROWS.replace(old, new))
    assert project.replay().ret == pytest.ExitCode.USAGE_ERROR


COMPARED = """
@pytest.mark.llm(min_pass=0.5, by="wording")
@pytest.mark.parametrize("wording", ["Say <i> {}", "Please say {}"], ids=["blunt", "kind"])
@pytest.mark.parametrize("number", range(10))
def test_rows(number, wording):
    assert contract(lambda: prompt(wording.format(number), model="gpt-4o"))() == "right"
"""


def test_groups_are_gated_and_compared_in_every_format(project):
    project.server.set_replies(
        lambda request: "right" if "Please" in (t := get_prompt_text(request)) or t[-1] < "3" else "<i>"
    )
    project.write(COMPARED)
    result = project.record(*(f"--llm-report=r.{extension}" for extension in ("json", "md", "html")))
    result.assert_outcomes(passed=13, xfailed=7, failed=1)
    result.stdout.re_match_lines(
        [
            r".*wording=blunt +3/10 +30% .* FAIL +150 +\$0.0007",
            r".*wording=kind +10/10 +100% .* OK +150",
            r" +kind against blunt: the difference is more than noise \(p = 0.016, McNemar",
            r" +7 passed only under kind: \[3\], \[4\]",
        ]
    )
    data, markdown, page = (
        (project.path / f"r.{extension}").read_text() for extension in ("json", "md", "html")
    )
    assert json.loads(data)["data_sets"][0]["comparisons"][0]["only_second"] == list("3456789")
    assert all("7 passed only under kind" in text for text in (markdown, page))
    assert "<i>" not in page
    project.replay("-n", "2", "--llm-report=parallel.json")
    assert (
        json.loads((project.path / "parallel.json").read_text())["data_sets"] == json.loads(data)["data_sets"]
    )


def test_groups_of_different_rows_are_not_paired(project):
    project.write("""
        @pytest.mark.llm(by="language")
        @pytest.mark.parametrize(("language", "text"), [("en", "a"), ("en", "b"), ("de", "c")])
        def test_rows(language, text):
            assert text != "c"
    """)
    assert (
        "de against en: the difference could be noise (p = 0.333, Fisher"
        in project.replay(passed=2, failed=1).text
    )


@pytest.mark.parametrize("marker", ["min_pass=0.8", ""])
def test_live_against_recorded(project, marker):
    project.server.set_replies(fail_on_rows(3))
    project.write(ROWS.replace("min_pass=0.8", marker))
    project.record()
    before = project.files
    project.server.set_replies(fail_on_rows(*range(10)[:3], *range(10)[4:]))
    result = project.run("--llm-live", "--llm-model=other")
    assert result.ret == 1
    result.stdout.re_match_lines(
        [
            r".*test_rows, recorded +9/10 +90% .* 150",
            r".*test_rows, live +1/10 +10% .* 150",
            r" +live against recorded: the difference is more than noise",
            r" +9 passed only under recorded: \[0\]",
            r" +1 passed only under live: \[3\]",
        ],
        consecutive=True,
    )
    assert project.files == before


def test_a_stale_stored_result_is_reported_and_refreshed_without_requests(recorded_project):
    recorded_project.edit('== "right"', '!= ""')
    assert "The result of 2 rows has changed" in recorded_project.replay(passed=10).text
    recorded_project.replay("--llm-record", passed=10)
    assert "has changed" not in recorded_project.replay(passed=10).text


@pytest.mark.parametrize(
    "call",
    [
        "openai.OpenAI().chat.completions.create(model='gpt-4o', messages=HI)",
        "list(openai.OpenAI().chat.completions.create(model='m', messages=HI, stream=True))",
        "list(openai.OpenAI().responses.create(model='m', input='Hi', stream=True))",
        "list(anthropic.Anthropic().messages.create(model='m', messages=HI, max_tokens=9, stream=True))",
        "(client := genai.Client()).models.generate_content(model='m', contents='Hi')",
    ],
)
def test_calls_with_no_contract_are_counted(project, call):
    project.write(f"""
        import anthropic, openai
        from google import genai
        HI = [dict(role="user", content="Hi")]

        @pytest.mark.llm
        @pytest.mark.parametrize("number", range(2))
        def test_unported(number):
            {call}
            ask("counted by its contract")
    """)
    for mode in (["--llm-record"], [], ["--llm-live"]):
        result = project.run(*mode, "--llm-report=r.json", passed=2)
        result.stdout.re_match_lines([r"test_app.py::test_unported +2 +30" + r" +\$0.0001" * ("4o" in call)])
        assert json.loads((project.path / "r.json").read_text())["totals"]["tokens"] == 60


@pytest.mark.parametrize("groups", ['[Hidden("right"), Hidden("wrong")]', '["ann@right", "tom@wrong"]'])
def test_groups_with_similar_labels_stay_separate(project, groups):
    project.pytester.makeconftest(
        "import re\ndef pytest_llm_redact(text): return re.sub(r'\\w+@\\w+', 'X', text)"
    )
    project.write(f"""
        class Hidden:
            def __init__(self, word): self.word = word
            def __repr__(self): return "Hidden()"

        @pytest.mark.llm(min_pass=0.5, by="who")
        @pytest.mark.parametrize("who", {groups})
        @pytest.mark.parametrize("number", range(2))
        def test_rows(who, number):
            assert getattr(who, "word", who).endswith("right")
    """)
    project.replay(passed=2, xfailed=2, failed=1)


def test_no_part_of_a_key_shows_in_a_tolerated_rows_reason(project):
    project.server.set_replies("Sure thing, the key that you have asked me for is sk-test-0123456789")
    project.write(ROWS.replace("0.8", "0"))
    assert "56789" not in project.record("-rx", xfailed=10).text


def test_a_row_is_not_compared_with_another_that_had_its_id(project):
    project.server.set_replies(fail_on_rows(0))
    project.write(
        ROWS.replace("range(10)", "[[0], [1]]").replace("{number}", "{number[0]}").replace("0.8", "0")
    )
    project.record()
    project.edit("[[0], [1]]", "[[2], [0], [1]]")
    text = project.run("--llm-live").text
    assert "passed only under" not in text
    assert "3 rows could not be compared" in text


def test_a_model_that_cannot_be_swapped_is_reported(project):
    project.write("""
        import openai

        @pytest.mark.llm
        def test_unported():
            openai.OpenAI().chat.completions.create(model="m", messages=[dict(role="user", content="Hi")])
    """)
    assert (
        "choose their own: test_app.py::test_unported" in project.run("--llm-live", "--llm-model=other").text
    )
