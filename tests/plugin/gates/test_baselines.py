"""Evaluations under pytest, and their comparison with stored results."""

import json

import pytest
from server import build_error, build_verdicts, get_prompt_text

COMMON = """
TEXTS = list("abcdefghij")
LABELS = {text: text for text in TEXTS}

@contract
def label(text: str) -> str:
    return prompt(f"good {text}")
"""
EVALUATION = (
    COMMON
    + """
def test_it():
    evaluation = evaluate(label, [Example({"text": text}, LABELS[text]) for text in TEXTS])
    assert evaluation.accuracy >= 0.1
"""
)
DATA_SET = (
    COMMON
    + """
@pytest.mark.llm(min_pass=0.1)
@pytest.mark.parametrize("row", [[text, LABELS[text]] for text in TEXTS])
def test_it(row):
    assert label(row[0]) == row[1]
"""
)
FIXTURE = (
    COMMON
    + """
@pytest.fixture(scope="session")
def evaluation():
    return evaluate(label, [Example({"text": text}, LABELS[text]) for text in TEXTS])

def test_it(evaluation):
    assert evaluation.accuracy >= 0.1

def test_coverage(evaluation):
    assert evaluation.coverage == 1
"""
)
ASYNC = EVALUATION.replace("def label", "async def label").replace("= evaluate(", "= asyncio.run(evaluate(")
ASYNC = ASYNC.replace("in TEXTS])", "in TEXTS]))")
POOL = EVALUATION.replace("in TEXTS])", "in TEXTS], executor=pool)").replace(
    "    evaluation =",
    "    from concurrent.futures import ProcessPoolExecutor\n"
    "    with ProcessPoolExecutor(1) as pool:\n        evaluation =",
)
with_each_kind = pytest.mark.parametrize("source", [EVALUATION, DATA_SET], ids=["evaluation", "data_set"])


def build_reply(request):
    """Echo the row's text. The prompt "poor" gets 2 rows wrong, and "awful" gets 7 wrong."""
    quality, text = get_prompt_text(request).split()[:2]
    return "mistake" if text in {"poor": "ab", "awful": "abcdefg"}.get(quality, "") else text


@pytest.fixture
def project(project):
    project.server.set_replies(build_reply)
    return project


def record_baseline(project, source):
    project.write(source)
    assert project.record().ret == 0
    project.commit_files()


@pytest.mark.parametrize(
    ("source", "flags"),
    [(EVALUATION, []), (ASYNC, []), (FIXTURE, []), (FIXTURE, ["-n2"]), (POOL, [])],
    ids=["sync", "async", "fixture", "xdist", "process_pool"],
)
def test_only_new_rows_are_recorded_and_every_miss_is_counted(project, source, flags):
    options = {"in_subprocess": source is POOL or bool(flags)}
    project.write(source.replace('"abcdefghij"', '"aabcd"'))
    assert project.record(*flags, **options).ret == 0
    project.edit('"aabcd"', '"xdacab"')
    assert project.record(*flags, **options).ret == 0
    assert len(project.server.requests) == 6
    assert len(project.files) == 1
    project.edit('"xdacab"', '"bacadx"')
    assert "llm evaluations" in project.replay(*flags, **options).text
    project.edit("good", "fine")
    result = project.replay(*flags, **options)
    assert result.ret == 1
    assert result.text.count("6 requests have no recording") in (1, 2)


def test_a_provider_error_raises_and_keeps_the_paid_replies(project):
    failure = build_error(503, "unavailable", x_should_retry="false")
    project.server.set_replies(build_reply, build_reply, failure, build_reply)
    project.write(EVALUATION)
    assert "InternalServerError" in project.record(failed=1).text
    project.record(passed=1)
    assert len(project.server.requests) == 11


@pytest.mark.parametrize("source", [EVALUATION, FIXTURE], ids=["test", "fixture"])
def test_a_failed_assertion_shows_wrong_rows_and_stores_the_results(project, source):
    project.write(source.replace(">= 0.1", ">= 0.9"))
    project.record()
    project.edit("good", "poor")
    text = project.record().text
    assert all(
        part in text for part in ("80.0%", "wrong: rows[0] a", "actual: mistake", "regressed: rows[1] b")
    )
    assert "attempt 1" not in text
    assert "llm baseline" not in project.replay("--llm-record").text


@with_each_kind
@pytest.mark.parametrize(("quality", "exit_code"), [("poor", 0), ("awful", 1)])
def test_only_a_significant_regression_fails(project, source, quality, exit_code):
    record_baseline(project, source)
    project.edit("good", quality)
    project.edit("abcdefghij", "xjihgfedcba")
    assert "regressed: " in project.record().text
    result = project.replay(
        "--llm-baseline=HEAD", "--llm-report=r.md", "--llm-report=r.json", "--junitxml=r.xml"
    )
    assert result.ret == exit_code
    assert ("[baseline]" in (project.path / "r.xml").read_text()) == bool(exit_code)
    markdown = (project.path / "r.md").read_text()
    assert markdown.startswith("### llm baseline")
    assert all(part in markdown for part in ("100.0%", "150 -> 1", "mistake", "10 of 11 rows"))
    [baseline] = json.loads((project.path / "r.json").read_text())["baselines"]
    assert len(baseline["flipped"]) == (7 if exit_code else 2)


@with_each_kind
def test_an_improvement_passes(project, source):
    record_baseline(project, source.replace("good", "awful"))
    project.edit("awful", "good")
    project.record()
    result = project.replay("--llm-baseline=HEAD")
    assert (result.ret, result.text.count("improved: ")) == (0, 7)


@with_each_kind
def test_a_changed_label_is_no_regression(project, source):
    record_baseline(project, source)
    project.edit("{text: text for", '{text: text if text > "g" else "other" for')
    result = project.replay("--llm-baseline=HEAD")
    assert result.ret == 0
    assert "3 of 10 rows were compared" in result.text
    assert "has changed since the recording" in result.text


@with_each_kind
def test_new_and_absent_data_sets_are_named(project, source):
    record_baseline(project, source)
    project.edit("test_it", "test_other")
    project.record()
    result = project.replay("--llm-baseline=HEAD")
    assert result.ret == 0
    result.stdout.fnmatch_lines(
        ["*test_other* is new*", "*test_it* is at HEAD, but has no result in this run."]
    )


@with_each_kind
@pytest.mark.parametrize("is_corrupt", [True, False])
def test_a_baseline_without_readable_results_fails(project, source, is_corrupt):
    project.write(source)
    project.record()
    path, content = next(iter(project.files.items()))
    path.write_text(
        content.decode()[:99] if is_corrupt else json.dumps(json.loads(content) | {"outcomes": {}})
    )
    project.commit_files()
    path.write_bytes(content)
    assert project.replay("--llm-baseline=HEAD").ret == 1


@pytest.mark.parametrize("version", [1, 2])
def test_a_baseline_of_an_earlier_format_in_a_subdirectory(project, version):
    project.write(DATA_SET)
    project.record()
    for path, content in project.files.items():
        cassette = json.loads(content) | {"format_version": version}
        row = cassette["outcomes"].pop("(row)")
        if version == 2:
            cassette["outcomes"]["(row)"] = {"failed": False, "fingerprint": row["fingerprint"]}
        path.write_text(json.dumps(cassette))
    (project.path / "service").mkdir()
    for name in ("cassettes", "tox.ini", "test_app.py"):
        (project.path / name).rename(project.path / "service" / name)
    project.commit_files()
    project.edit("good", "awful", name="service/test_app")
    project.record("service")
    result = project.replay("service", "--llm-baseline=HEAD")
    assert (result.ret, "100.0% -> 30.0%" in result.text) == (1, True)


def test_an_unusable_ref_is_a_usage_error(project, monkeypatch):
    def assert_usage_error(ref, message):
        result = project.replay(f"--llm-baseline={ref}")
        assert (result.ret, message in result.text) == (pytest.ExitCode.USAGE_ERROR, True)

    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(project.path.parent))
    project.write(EVALUATION)
    assert_usage_error("HEAD", "not in a git repository")
    project.commit_files()
    for ref in ("origin/main", "--all", "", "^HEAD", "HEAD..HEAD"):
        assert_usage_error(ref, "no such commit")
    (project.path / ".git/shallow").touch()
    assert_usage_error("origin/main", "fetch-depth: 0")
    monkeypatch.setenv("PATH", "")
    assert_usage_error("HEAD", "needs git")


def test_evaluations_of_one_test_pair_by_their_rows(project):
    source = "def test_it():\n    for texts in ['ab', 'cd']:\n"
    project.write(COMMON + source + "        evaluate(label, [Example({'text': t}, t) for t in texts])")
    project.record(passed=1)
    project.edit("['ab', 'cd']", "['xy', 'cd', 'ab']")
    project.edit("good", "poor")
    assert project.record(passed=1).text.count("regressed: ") == 2


def test_a_live_run_compares_evaluations(project):
    project.record_and_replay(EVALUATION)
    project.server.set_replies(lambda request: "a")
    project.run("--llm-live", passed=1).stdout.fnmatch_lines(
        ["*label, recorded*10/10*", "*label, live*1/10*"]
    )


def test_redacted_text_reaches_no_file(project):
    project.pytester.makeconftest(
        "import re\ndef pytest_llm_redact(text):\n    return re.sub(r'Mara\\w*|score|inputs|rows', 'X', text)"
    )
    project.server.set_replies({"name": "other"})
    project.write("""
        @contract
        def extract(text: str) -> dict[str, str]:
            return prompt(text)

        def test_it():
            text = "\\nMara " + os.environ["OPENAI_API_KEY"]
            evaluate(extract, [Example({"text": text}, {"Mara1": "Mara2", "Mara3": text})])
    """)
    project.record("--llm-report=r.json", "--llm-report=r.md", "--llm-report=r.html", passed=1)
    text = project.cassette_text + "".join(path.read_text() for path in project.path.glob("r.*"))
    assert "Mara" not in text
    assert "sk-test" not in text
    [evaluation] = json.loads((project.path / "r.json").read_text())["evaluations"]
    assert (len(evaluation["fields"]), evaluation["rows"][0]["score"]) == (3, 0)


def test_the_cost_includes_judges(project):
    project.server.set_replies("a", build_verdicts(True))
    project.write(EVALUATION.replace('"abcdefghij"', '"a"').replace("@contract", "@ensures('It is polite.')"))
    project.record("--llm-report=r.json", passed=1)
    [evaluation] = json.loads((project.path / "r.json").read_text())["evaluations"]
    assert (evaluation["requests"], evaluation["tokens"]) == (2, 30)


@with_each_kind
def test_one_prompt_edit_is_shown_once(project, source):
    project.write(source.replace('list("abcdefghij")', "[f'row{index}' for index in range(60)]"))
    project.record()
    project.edit("good", "fine")
    result = project.replay("--junitxml=r.xml", failed=60 if source is DATA_SET else 1)
    assert len(result.outlines) < 50
    assert "in 60 tests" in result.text or "60 requests have no recording" in result.text
    assert "--llm-record" in result.text
    assert (project.path / "r.xml").read_text().count("<failure") == (60 if source is DATA_SET else 1)
