"""Gate two prompts on a data set, and compare them. triage.csv is model-written and model-labelled."""

from pathlib import Path
from typing import Literal

import pytest

from llm_contracts import contract, load_examples, prompt

PROMPTS = {
    "team": "Which team should handle this message? {message}",
    "topic": 'A customer wrote: "{message}"\nWhat is it about?',
}
ROWS = load_examples(Path(__file__).with_name("triage.csv"), expected="team")


@contract
def triage(message: str, wording: str) -> Literal["billing", "shipping", "account", "bug"]:
    return prompt(PROMPTS[wording].format(message=message), model="smollm3:3b", temperature=0)


@pytest.mark.llm(min_pass=0.6, by="wording")
@pytest.mark.parametrize("wording", PROMPTS)
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.inputs["id"])
def test_triage(row, wording):
    assert triage(row.inputs["message"], wording) == row.expected
