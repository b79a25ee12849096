import json

import pytest

SOURCE = """
from llm_contracts.testing import check_answer, fake_model

with fake_model("At import"):
    GREETING = ask("Hi")

def test_faked():
    with fake_model("", "Hello"):
        assert ask("Hi") == "Hello"
    assert check_answer(ask, "", "Hi")

def test_mixed():
    with fake_model("Hello"):
        assert ask("Hi") == "Hello"
    assert ask("Hi") != "Hello"
"""


@pytest.mark.parametrize(
    "option", ["-q", "--llm-record", "--llm-rerecord", "--llm-live", "--llm-mutate", "-n2"]
)
def test_a_faked_call_is_in_no_cassette_report_or_gate(project, option):
    project.write(SOURCE)
    project.record(passed=2)
    result = project.run(option, "--llm-report=report.json", "--llm-fail-under=100", passed=2)
    assert result.ret == 0
    assert [path.name for path in project.files] == ["test_mixed.json"]
    assert len(project.recordings) == 1
    assert "Hello" not in json.dumps(json.loads((project.path / "report.json").read_text()))
