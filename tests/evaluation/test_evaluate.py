import asyncio
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Literal

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from server import build_error, get_prompt_text

from llm_contracts import Example, Reply, contract, ensures, evaluate, load_examples, prompt, requires
from llm_contracts.testing import fake_model


@contract(attempts=1, fallback=lambda outcome: "spam")
@requires(lambda text: text)
def classify(text: str, tone: str = "") -> Literal["spam", "ham"]:
    return prompt(text + tone)


class Booking(BaseModel):
    name: str | None
    dishes: list[str]


@contract(attempts=1)
def extract(text: str) -> Booking:
    return prompt(text)


def build_examples(*labels):
    return [Example({"text": f"row {index}"}, label) for index, label in enumerate(labels)]


def test_scores_of_labels():
    examples = [*build_examples("spam", "spam", "spam", "ham"), Example({"text": "unlabelled"})]
    with fake_model("spam", "ham", "neither", "ham", "ham"):
        evaluation = evaluate(classify, examples)
    assert (evaluation.accuracy, evaluation.coverage) == (0.5, 0.8)
    assert evaluation.interval == pytest.approx((0.15, 0.85), abs=0.001)
    assert (evaluation.precision, evaluation.recall) == (2 / 3, 0.5)
    assert [row.correct for row in evaluation.rows] == [True, False, False, True, None]
    assert [row.example for row in evaluation.rows] == examples
    assert evaluation.confusion == {
        ("spam", "spam"): 1,
        ("spam", "ham"): 1,
        ("spam", None): 1,
        ("ham", "ham"): 1,
    }
    assert (evaluation.confusion["spam"]["ham"], evaluation.confusion["ham", "spam"]) == (1, 0)
    assert evaluation.usage.total_tokens == sum(row.outcome.usage.total_tokens for row in evaluation.rows)
    assert "accuracy 50.0%" in str(evaluation)
    assert "wrong: rows[1] row 1\n  expected: spam\n  actual:   ham" in str(evaluation)


def test_scores_of_fields():
    expected = [Booking(name="Li", dishes=["tea", "rice"]), {"name": None, "dishes": ["tea", "tea"]}]
    with fake_model({"name": "Li", "dishes": ["rice", "tea"]}, {"name": "Zed", "dishes": ["tea"]}):
        evaluation = evaluate(extract, build_examples(*expected))
    assert (evaluation.accuracy, evaluation.precision, evaluation.recall) == (0.5, 0.8, 0.8)
    name, dishes = evaluation.fields["name"], evaluation.fields["dishes"]
    assert (name.precision, name.recall, dishes.precision, dishes.recall) == (0.5, 1, 1, 0.75)
    assert dishes.f1 == pytest.approx(6 / 7)
    assert not evaluation.confusion


@given(st.lists(st.lists(st.integers(0, 3), max_size=3), max_size=4), st.randoms())
def test_lists_compare_as_multisets(answer, random):
    function = ensures(list[list[int]])(lambda text: prompt(text))
    shuffled = random.sample([random.sample(item, len(item)) for item in answer], len(answer))
    with fake_model(answer, answer):
        evaluation = evaluate(function, build_examples(shuffled, [*shuffled, []]))
    assert [row.correct for row in evaluation.rows] == [True, False]


def test_a_failed_row_is_wrong_even_if_none_is_expected():
    function = contract(attempts=1)(ensures(int | None)(lambda text: prompt(text)))
    with fake_model("many", None):
        assert [row.correct for row in evaluate(function, build_examples(None, None)).rows] == [False, True]


def test_refusals_and_preconditions_are_wrong_rows():
    with fake_model(Reply(refusal="No.")):
        evaluation = evaluate(classify, [Example({"text": ""}, "spam"), Example({"text": "Hi"}, "spam")])
    assert (evaluation.accuracy, evaluation.coverage) == (0, 0)


def test_a_score_function():
    with fake_model("spam", "ham"):
        evaluation = evaluate(
            classify, build_examples("spam", "spam"), score=lambda a, b: 1 if a == b else 0.5
        )
    assert (evaluation.accuracy, [row.correct for row in evaluation.rows]) == (0.75, [True, False])
    for score in (2, float("nan"), None):
        with fake_model("spam"), pytest.raises(ValueError, match="0 to 1"):
            evaluate(classify, build_examples("spam"), score=lambda result, expected, score=score: score)


def test_no_labels_and_no_examples():
    with fake_model("spam"):
        evaluation = evaluate(classify, [Example({"text": "Hi"})])
    assert "coverage 100.0%" in repr(evaluation)
    with pytest.raises(ValueError, match="No example has an `expected`"):
        _ = evaluation.accuracy
    with pytest.raises(ValueError, match="no example"):
        evaluate(classify, [])


def test_async_functions_and_partials():
    @contract
    async def add(first: int, *, second: int) -> int:
        return prompt(f"{first} + {second}")

    with fake_model(3) as model:
        assert asyncio.run(evaluate(partial(add, 1), [Example({"second": 2}, 3)])).accuracy == 1
    assert model.requests[0].messages[0]["content"].startswith("1 + 2")


@pytest.mark.parametrize("retry_on", [(), openai.APIError])
def test_a_provider_error_raises_and_stops_the_other_rows(server, retry_on):
    server.set_replies(build_error(500, "Down.", x_should_retry="false"))
    function = contract(retry_on=retry_on, attempts=1)(ensures(str)(lambda text: prompt(text)))
    with pytest.raises(openai.InternalServerError):
        evaluate(function, build_examples(*"a" * 50), concurrency=2)
    assert len(server.requests) <= 4


def test_a_process_pool(server):
    server.set_replies(lambda request: "spam" if "row 0" in get_prompt_text(request) else "neither")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        evaluation = evaluate(classify, build_examples("spam", "ham"), executor=pool)
    assert [row.correct for row in evaluation.rows] == [True, False]


def test_a_blank_cell_leaves_the_other_fields_labelled(tmp_path):
    (tmp_path / "rows.csv").write_text("text,name,dishes\nFor Li,Li,\n")
    with fake_model({"name": "Zed", "dishes": ["tea"]}):
        evaluation = evaluate(extract, load_examples(tmp_path / "rows.csv", ["name", "dishes"]))
    assert (evaluation.accuracy, list(evaluation.fields)) == (0, ["name"])


def test_an_answer_that_a_hook_redacts_cannot_be_scored(project):
    project.server.set_replies("bob@corp.com")
    project.write(
        "def pytest_llm_redact(text):\n    return text.replace('bob@corp.com', 'someone')", name="conftest"
    )
    project.write("""
        def test_mail():
            evaluate(ask, [Example({"text": "Who?"}, "bob@corp.com")])
    """)
    assert "rows[0] of ask() cannot be scored" in project.record(failed=1).text
