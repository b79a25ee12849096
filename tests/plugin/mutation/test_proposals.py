"""The lines that `--llm-mutate` proposes."""

import json
import re

import pytest
from server import get_prompt_text

APP = """
from pydantic import BaseModel

class Note(BaseModel):
    people: list[str]
    total: int
    mood: str
    summary: str

@contract
def read(text: str, api_key: str) -> Note:
    return prompt(text)

@pytest.mark.parametrize("number", range(12))
def test_it(number):
    assert read(f"Ann{number} paid Bob {number + 1} euros", "Ann0 Bob").total == number + 1
"""


def build_note(request, wrong=()):
    name, _, other, total = get_prompt_text(request).split()[:4]
    people = [name, "Robert" if name in wrong else other]
    return {
        "people": people,
        "total": int(total),
        "mood": ["calm", "glad"][int(total) % 2],
        "summary": "A debt.",
    }


def run_mutation(project, *arguments):
    result = project.replay("--llm-mutate", "--llm-report=r.json", *arguments)
    lines = re.findall(r"^ +(@ensures.*)$", result.text, re.MULTILINE)
    return lines, json.loads((project.path / "r.json").read_text())["mutation"][0], result.text


@pytest.mark.parametrize("hidden", [False, True])
def test_pasted_lines_pass_and_raise_the_score_as_stated(project, hidden):
    project.server.set_replies(build_note)
    project.record_and_replay(APP, passed=12)
    source = (project.path / "test_app.py").read_text()
    lines, before, text = run_mutation(project)
    assert (project.path / "test_app.py").read_text() == source
    assert {line.partition("  #")[0] for line in lines} == {
        '@ensures(checks.quoted_from("text"), at="people[*]")',
        '@ensures(checks.numbers_from("text"), at="total")',
        '@ensures(checks.one_of(["calm", "glad"]), at="mood")',
        '@ensures(checks.unique(), at="people")',
        '@ensures(checks.words(at_least=1), at="summary")',
    }
    assert all("holds on 12 of 12 answers" in line and "too few" not in line for line in lines)
    assert run_mutation(project, "-n", "2")[0] == lines

    inserted_lines = [line.replace(")  #", ", hidden=True)  #") if hidden else line for line in lines]
    project.edit("@contract\ndef read", "\n".join([*inserted_lines, "def read"]))
    (project.replay if hidden else project.record)(passed=12)
    remaining_proposals, after, _ = run_mutation(project)
    predicted_count = before["caught"] + sum(int(re.search(r"catches (\d+)", line)[1]) for line in lines)
    assert (after["caught"], after["mutants"], remaining_proposals) == (
        predicted_count,
        before["mutants"],
        [],
    )
    assert f"To catch {predicted_count}/{before['mutants']}" in text


def test_one_valid_answer_excludes_a_proposal_and_a_failing_tests_answer_does_not(project):
    project.server.set_replies(lambda request: build_note(request, wrong=["Ann5"]))
    project.record_and_replay(APP, passed=12)
    assert "quoted_from" not in "".join(run_mutation(project)[0])
    project.edit(
        "    assert read(",
        "    assert number != 5 or not read('Ann5 paid Bob 6 euros', '')\n    assert read(",
    )
    assert re.search(
        "quoted_from.*holds on 11 of 11 .* refuses 1 of failing tests", "\n".join(run_mutation(project)[0])
    )


def test_too_few_answers(project):
    project.server.set_replies(build_note)
    project.record_and_replay(APP, passed=12)
    lines, _, text = run_mutation(project, "-k", "2 or 3")
    assert lines
    assert all("too few answers to trust (2 distinct)" in line for line in lines)
    assert "10 more answers are recorded" in text
