"""Gates, reports, mutation and drift."""

import json
from xml.etree import ElementTree

import pytest
from server import build_verdicts

SAMPLED = """
set_up = []

@pytest.fixture(scope="module")
def wide():
    set_up.append(1)

@pytest.fixture
def fresh():
    return []

class TestIt:
    @pytest.mark.llm(samples=10, min_pass=0.9)
    def test_it(self, fresh, wide):
        assert (fresh, set_up, vars(self)) == ([], [1], {})
        fresh.append(1)
        self.dirty = True
        assert ask("a") != "reply 3"
"""


def test_samples_pass_as_one_test(project):
    text = project.record_and_replay(SAMPLED).text
    assert "9/10 = 90% (95% Wilson interval 60% to 98%)" in text
    project.edit("0.9", "0.95")
    text = project.replay(failed=1).text
    assert "The first to fail, sample 3" in text
    assert "reply 3" in text


def test_increasing_samples_records_only_new_ones_and_a_miss_is_not_tolerated(project):
    project.record_and_replay(SAMPLED)
    project.edit("samples=10, min_pass=0.9", "samples=12, min_pass=0.1")
    assert "No recording" in project.replay(failed=1).text
    project.record(passed=1)
    assert len(project.server.requests) == 12
    project.replay("-n", "1", passed=1)


LOWER = """
@ensures(lambda result: result.islower(), "Lower | <b>case</b>.")
def lower(text) -> str:
    return prompt(text, model="gpt-4o")

def test_it():
    for text in "abc":
        lower(text)
    assert not run(lower, "d").ok
"""
MARKUP_TEXT = "<SCRIPT>alert(1)</SCRIPT>\x1b[2J"


@pytest.fixture
def recorded_project(project):
    project.server.set_replies("a", "b", MARKUP_TEXT + " one", "fine one", "NO")
    project.record_and_replay(LOWER)
    return project


def test_the_terminal_section(recorded_project):
    recorded_project.replay().stdout.re_match_lines(
        [
            r"function +calls +first try +repaired +failed +tokens +cost",
            r"test_app.lower +4 +50% +1 +1 +105 +\$0.0005",
            r" +4x Lower",
            "Model calls: 7 replayed, 0 sent.",
        ],
        consecutive=True,
    )


def test_the_terminal_section_stays_short(project):
    project.write("""
        def test_it():
            for number in range(20):
                body = lambda: prompt("x" if number == 19 else "1")
                body.__qualname__ = f"f{number:02}"
                run(ensures(int)(body))
    """)
    project.server.set_replies(lambda request: request["messages"][0]["content"][0])
    project.record(passed=1).stdout.re_match_lines([r"test_app.f19 +1 +0%", "5 functions .* left out"])


@pytest.mark.parametrize(("required", "status"), [(50, 0), (50.1, 1)])
def test_fail_under(recorded_project, required, status):
    result = recorded_project.replay(f"--llm-fail-under={required}", passed=1)
    assert result.ret == status
    assert "50.0% of calls passed on the first attempt" in result.text


def test_a_failing_test_shows_its_attempts(recorded_project):
    recorded_project.edit("assert not run", "assert run")
    result = recorded_project.replay(failed=1)
    result.stdout.fnmatch_lines(
        ["test_app.lower, attempt 1", "*prompt: c", "*reply: *SCRIPT*", "*broke: *Lower*"]
    )
    assert "\x1b[2J" not in result.text


def test_report_files(recorded_project):
    recorded_project.replay(
        *(f"--llm-report=out/r.{extension}" for extension in ("json", "md")), "--junitxml=junit.xml"
    )
    data, markdown = (
        (recorded_project.path / f"out/r.{extension}").read_text("utf-8") for extension in ("json", "md")
    )
    assert json.loads(data)["calls"][2]["attempts"][0]["reply"] == MARKUP_TEXT + " one"
    assert json.loads(data)["functions"][0]["first_try_rate"] == 0.5
    assert "| `test_app.lower` | 4 | 50% | 1 | 1 | 105 | $0.0005 | `4x Lower \\| <b>case</b>.` |" in markdown
    properties = {
        p.get("name"): p.get("value")
        for p in ElementTree.parse(recorded_project.path / "junit.xml").iter("property")
    }
    assert (properties["llm_calls"], properties["llm_repaired"], properties["llm_replayed"]) == (
        "4",
        "1",
        "7",
    )


MUTATED = """
from pydantic import BaseModel

class Bill(BaseModel):
    people: list[str]
    total: int

runs = []

@contract
def bare(text) -> Bill:
    runs.append(text)
    return prompt(text)

async def is_known(result, text):
    return all(name and name in text.split() for name in result.people)

@ensures("It is fair.")
@ensures(lambda result: ask("Is it fine?"), "Asks a model.")
@ensures(lambda result: result.total is not None, "Has a total.")
@ensures(lambda result: 0 < result.total < 100)
@ensures(is_known)
async def checked(text) -> Bill:
    return prompt(text)

@pytest.mark.parametrize("name", ["Ann", "Bob"])
def test_it(name):
    runs.clear()
    bare(name).people.clear()
    asyncio.run(checked(name))
    assert runs == [name]
"""


def bill(request):
    text = request["messages"][0]["content"]
    return build_verdicts(True) if "rule_1" in text else {"people": text.split()[:1], "total": 5}


def test_mutation(project):
    project.server.set_replies(bill)
    project.record_and_replay(MUTATED, passed=2)
    before = project.files
    result = project.replay(
        "--llm-mutate", *(f"--llm-report=r.{extension}" for extension in ("json", "md", "html")), passed=2
    )
    result.stdout.re_match_lines(
        [
            r".* llm mutation ",
            r"test_app.bare +0% +0/20",
            r" +`people` .*can hold a name that was never in the answer",
            r" +`result` can be the answer to another input",
            r" +`total` .*can be negative",
            r"test_app.checked +80% +16/20",
            r" +`people` can be empty, can hold an item twice$",
            r" +not measured: It is fair.",
            r" +not measured: Asks a model.",
            r" +never broken: Has a total.",
        ]
    )
    assert all(
        "can be negative" in (project.path / f"r.{extension}").read_text()
        for extension in ("json", "md", "html")
    )
    project.replay("--llm-mutate", "-n", "2", "--llm-report=parallel.json", passed=2)
    parallel, serial = (json.loads((project.path / name).read_text()) for name in ("parallel.json", "r.json"))
    assert parallel == serial
    assert project.files == before


def test_mutants_are_capped_and_the_types_own_limits_count(project):
    project.server.set_replies({f"f{n}": 1 for n in range(200)})
    project.record_and_replay("""
        from pydantic import PositiveInt, create_model

        def test_it():
            ensures(create_model("Wide", **{f"f{n}": (PositiveInt, ...) for n in range(200)}))(ask)("a")
    """)
    project.replay("--llm-mutate").stdout.re_match_lines([r"test_app.ask +50% +50/100"])


@pytest.mark.parametrize(
    ("calls", "note"), [(2, "too small to support"), (8, r"first-try rate fell \(p < 0.05\)")]
)
def test_drift_and_model_comparison(project, calls, note):
    project.server.set_replies(
        lambda request: "NO" if request["model"] == "cheap" and len(request["messages"]) == 1 else "ok"
    )
    project.record_and_replay(
        LOWER.replace('"abc"', f"'x' * {calls}").replace('assert not run(lower, "d").ok', "")
    )
    before = project.files
    project.run("--llm-live", "--llm-model=cheap", passed=1).stdout.re_match_lines(
        [
            rf"test_app.lower +100% \({calls}/{calls}\) -> 0% \(0/{calls}\) +100% .* -> 100% .* 15 -> 30",
            f".*{note}",
            f" +newly broken: {calls}x Lower",
        ]
    )
    assert project.files == before
