import pytest

SUITE = """
@pytest.fixture(scope="module")
def shared():
    return ask("shared")

def test_a(shared):
    ask("a")
    ask("extra")

@pytest.mark.parametrize("n", [1, 2])
def test_b(n):
    ask(f"b{n}")

class TestC:
    def test_c(self):
        ask("c")
"""


def get_recorded_prompts(project):
    return {recording["request"]["body"]["messages"][0]["content"] for recording in project.recordings}


@pytest.fixture
def suite(project):
    project.write('def test_d():\n    ask("d")', "test_other")
    project.write(SUITE)
    project.record(passed=5)
    return project


@pytest.mark.parametrize("workers", ["0", "2"])
def test_unused_recordings_are_counted_then_pruned(suite, workers):
    suite.edit('    ask("extra")\n', "")
    suite.edit("[1, 2]", "[1]")
    suite.edit('ask("c")', "pass")
    (suite.path / "test_other.py").unlink()
    assert "4 unused recordings: delete with --llm-prune" in suite.replay(passed=3).text
    assert "Deleted 4" in suite.replay("--llm-prune", "-n", workers, passed=3).text
    assert get_recorded_prompts(suite) == {"shared", "a", "b1"}


def test_a_removed_fixture_is_pruned(suite):
    suite.edit('def shared():\n    return ask("shared")', "def other(): ...")
    suite.edit("(shared)", "()")
    suite.replay("--llm-prune", passed=5)
    assert "shared" not in get_recorded_prompts(suite)


@pytest.mark.parametrize(
    ("flags", "edit"),
    [
        (["-k", "test_d"], None),
        (["test_app.py::test_b[1]"], None),
        (["test_other.py"], None),
        (["--deselect", "test_app.py::TestC"], None),
        ([], ('ask("a")', "pytest.skip()")),
        ([], ('ask("a")', "assert False")),
        ([], ('ask("a")', "pytest.xfail()")),
        ([], ("import asyncio", "import nowhere, asyncio")),
        ([], ("class TestC", "pytest.importorskip('nowhere')\nclass TestC")),
        ([], ("class TestC:\n    def test_c(self):\n", "class TestC:\n  if False:\n    def test_c(self):\n")),
        ([], ("[1, 2]", "[]")),
    ],
)
def test_a_test_that_still_exists_is_never_pruned(suite, flags, edit):
    before = suite.files
    if edit:
        suite.edit(*edit)
    suite.replay("--llm-prune", *flags)
    assert suite.files == before


def test_a_renamed_tests_recording_is_reported_kept_and_reused(suite):
    suite.edit("def test_a(", "def test_renamed(")
    assert "cassettes/test_app/test_a.json has one" in suite.replay("--llm-prune", passed=4, failed=1).text
    suite.replay("--llm-record", "--llm-prune", passed=5)
    assert not (suite.path / "cassettes/test_app/test_a.json").exists()
    suite.replay(passed=5)
