"""Cassettes of every released format version keep replaying.

The projects in `format_1` and `format_2` were recorded by releases 0.1.0 and 0.2.0 from scripted replies.
Never record them again.
"""

import json
import shutil
from pathlib import Path

import pytest

TESTS_DIRECTORY = Path(__file__).parents[2]


@pytest.fixture
def format_1_project(project):
    shutil.copytree(TESTS_DIRECTORY / "format_1", project.path, dirs_exist_ok=True)
    return project


@pytest.fixture(autouse=True)
def _use_ini_model(server, monkeypatch):
    monkeypatch.delenv("LLM_CONTRACTS_MODEL")


def test_format_1_replays_fully_and_unchanged(format_1_project):
    before = format_1_project.files
    result = format_1_project.replay()
    assert result.ret == 0
    assert "unused" not in result.text
    assert format_1_project.files == before


def test_format_2_replays_fully_and_unchanged(project):
    shutil.copytree(TESTS_DIRECTORY / "format_2", project.path, dirs_exist_ok=True)
    before = project.files
    assert "unused" not in project.replay(passed=16, xfailed=2).text
    assert project.files == before


def test_format_1_cassettes_replay_after_a_rewrite(format_1_project):
    count = len(format_1_project.recordings)
    assert format_1_project.replay("--llm-record").ret == format_1_project.replay().ret == 0
    assert len(format_1_project.recordings) == count


def test_a_changed_request_is_still_a_miss(format_1_project):
    format_1_project.edit('"The case is about space."', '"The case is about cats."', name="test_released")
    format_1_project.edit("{self.limit} words", "{self.limit} letters", name="test_changed_since")
    assert format_1_project.replay().parseoutcomes()["failed"] == 2


def test_a_short_answer_that_version_1_repaired_as_a_whole_still_replays(project):
    project.server.set_replies(
        {"people": ["Mara", "Zed"], "place": "Rome"}, {"people": ["Mara"], "place": "Rome"}
    )
    project.record_and_replay("""
        from pydantic import BaseModel

        class Found(BaseModel):
            people: list[str]
            place: str

        @ensures(lambda result, text: all(name in text for name in result.people))
        def find(text) -> Found:
            return prompt(text, model="m")

        def test_it():
            assert find("Mara is in Rome.").people == ["Mara"]
    """)
    [(path, content)] = project.files.items()
    cassette = json.loads(content) | {"format_version": 1}
    del cassette["recordings"][1]["request"]["contract"]["fields"]
    path.write_text(json.dumps(cassette))
    project.replay(passed=1)
