"""Only a test that ran and passed drops a recording, and every received reply is stored."""

import re
import shlex

import pytest
from server import build_error

SUITE = """
@pytest.fixture(scope="module")
def shared():
    return ask("shared")

def test_it(shared):
    assert ask("a").startswith("reply")
"""


@pytest.mark.parametrize("mode", ["--llm-record", "--llm-rerecord", "--llm-prune"])
@pytest.mark.parametrize("dry", ["--setup-plan", "--setup-only"])
def test_a_dry_run_drops_nothing(project, mode, dry):
    project.record_and_replay(SUITE)
    before = project.files
    project.run(mode, dry)
    assert project.files == before


def test_pruning_keeps_doctest_recordings(project):
    project.write(
        'def helper():\n    """\n    >>> len(ask("d"))\n    7\n    """\ndef test_it():\n    ask("a")'
    )
    project.record("--doctest-modules", passed=2)
    project.replay("--llm-prune")
    project.replay("--llm-prune", "--doctest-modules", "-k", "not helper")
    assert len(project.recordings) == 2
    project.edit("def helper", "def gone():\n    pass\ndef _unused")
    project.edit(">>> len", "len")
    project.replay("--llm-prune", "--doctest-modules")
    assert len(project.recordings) == 1


def test_two_root_directories_may_share_a_cassette_directory(project):
    for name in "ab":
        (project.path / name).mkdir()
        (project.path / name / "pytest.ini").write_text("[pytest]\nllm_cassettes = ../cassettes")
        project.write(
            f"def test_{name}():\n    ask('x')\ndef test_same():\n    ask({name!r})", name=f"{name}/test_app"
        )
        project.record(name, passed=2)
    for name in "ba":
        project.replay(name, "--llm-record", "--llm-prune", passed=2)
    assert len(project.recordings) == 4


@pytest.mark.parametrize(("mode", "count"), [("--llm-record", 150), ("--llm-rerecord", 8)])
def test_recordings_survive_a_kill_immediately_after_a_batch(project, mode, count):
    project.write(
        f"def test_it():\n    list(batch(ask, list(map(str, range({count})))))\n    os.kill(os.getpid(), 9)"
    )
    project.run(mode, in_subprocess=True)
    project.edit("os.kill(os.getpid(), 9)", "")
    assert f"{count} replayed" in project.replay(passed=1).text


def test_the_replies_of_a_failed_rerecording_can_be_adopted(project):
    project.record_and_replay(SUITE.replace('.startswith("reply")', ' == "reply 2"'))
    before = project.files
    text = project.run("--llm-rerecord", failed=1).text
    assert project.files == before
    project.replay(passed=1)
    project.edit('"reply 2"', '"reply 4" and shared == "reply 3"')
    project.replay(*shlex.split(re.search(r"pytest (--llm-adopt .*)", text)[1]), passed=1)
    assert not list(project.path.glob("cassettes.new/**/*.json"))
    project.replay(passed=1)


def test_a_skipped_subtest_keeps_its_recordings(project):
    project.record_and_replay(
        "def test_it(subtests):\n    ask('a')\n    with subtests.test():\n        ask('b')"
    )
    project.edit("ask('b')", "pytest.skip()")
    project.replay("--llm-record", "--llm-prune")
    assert len(project.recordings) == 2


def test_a_rejected_key_replaces_no_answer(project):
    project.record_and_replay(
        "def test_it():\n    try:\n        ask('a')\n    except Exception:\n        pass"
    )
    before = project.files
    project.server.set_replies(build_error(401, "no"))
    assert "rejected the key" in project.run("--llm-rerecord").text
    assert project.files == before
