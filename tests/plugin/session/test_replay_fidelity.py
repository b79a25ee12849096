"""Replay returns the recorded replies, gates count the right calls, and a miss is reported once."""

import json
import time

import pytest
from server import build_error, get_prompt_text


@pytest.mark.parametrize(
    "inputs", ['["q"] * 16', "[f\"day {n + int(os.environ.get('LATER', 0))}\" for n in range(16)]"]
)
def test_each_item_of_a_batch_gets_its_own_answer(project, monkeypatch, inputs):
    project.write(f"""
        @pytest.mark.llm(ignore=[r"\\d+"])
        def test_it():
            print("GOT", [outcome.value for outcome in batch(ask, {inputs})])
    """)
    runs = [project.record("-s")]
    monkeypatch.setenv("LATER", "1")
    runs += [project.replay("-s") for _ in range(3)]
    assert len({line for run in runs for line in run.outlines if "GOT" in line}) == 1


@pytest.mark.parametrize("is_async", [False, True])
def test_a_timeout_replays_until_it_is_raised(project, is_async):
    project.server.set_replies(lambda request: time.sleep(2) or "late")
    project.record_and_replay(f"""
        def test_it():
            busy = contract(timeout=0.6, fallback=lambda outcome: "busy")({"ask_async" if is_async else "ask"})
            assert {"asyncio.run" if is_async else ""}(busy("a")) == "busy"
    """)
    project.edit("timeout=0.6", "timeout=60")
    assert "timeout of 0.6 s" in project.replay(failed=1).text


@pytest.mark.parametrize(
    ("call", "raised"),
    [
        (
            "contract(lambda: prompt('a', client=openai.OpenAI(timeout=0.2, max_retries=1)))()",
            "openai.APITimeoutError",
        ),
        ("asyncio.run(asyncio.wait_for(ask_async('a'), 0.5))", "TimeoutError"),
    ],
)
def test_an_abandoned_request_replays(project, call, raised):
    project.server.set_replies(lambda request: time.sleep(2) or "late")
    project.record_and_replay(
        f"import openai\ndef test_it():\n    with pytest.raises({raised}):\n        {call}"
    )


def test_a_deployment_header_is_part_of_the_match_key(project):
    project.record_and_replay("""
        def test_it():
            contract(lambda: prompt("a", extra_headers={"azureml-model-deployment": "small", "x-trace": "1"}))()
    """)
    project.edit('"1"', '"2"')
    project.replay(passed=1)
    project.edit("small", "large")
    project.replay(failed=1)


def test_a_function_that_calls_no_model_does_not_raise_the_pass_rate(project):
    project.write("""
        def test_it():
            ensures(lambda result: result == "reply 2")(ask)("a")
            for _ in range(9):
                requires(lambda amount: amount > 0)(lambda amount: "done")(1)
    """)
    assert "FAIL: 0.0% of calls" in project.record("--llm-fail-under=80").text


@pytest.mark.parametrize(("min_pass", "status"), [(0.5, 0), (0.9, 1)])
def test_a_failed_subtest_fails_its_sample(project, min_pass, status):
    project.write(f"""
        @pytest.mark.llm(samples=4, min_pass={min_pass})
        def test_it(subtests):
            with subtests.test():
                assert ask("a") != "reply 2"
    """)
    result = project.record()
    assert "3/4" in result.text
    assert result.ret == status


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_one_edit_is_one_diff_and_one_command(project, workers):
    project.write("""
        @pytest.mark.parametrize("n", range(30))
        def test_it(n):
            ask(f"Summarise text {n}")
    """)
    project.record(passed=30)
    project.edit("Summarise", "Shorten")
    text = project.replay(*workers, failed=30).text
    assert text.count("--- recorded") == text.count("pytest --llm-record test_app.py") == 1
    assert "in 30 tests" in text


PERSON = """
from pydantic import BaseModel

class Person(BaseModel):
    name: str = ""
    age: int = 0

def test_it():
    assert ensures(Person)(lambda: prompt("a", temperature=0.25))().age == 3
"""


def test_a_failing_test_shows_the_whole_request(project):
    project.server.set_replies({"age": 4})
    project.write(PERSON)
    text = project.record(failed=1).text
    assert all(
        fragment in text
        for fragment in (
            '"temperature": 0.25',
            '"json_schema"',
            get_prompt_text(project.server.requests[0])[-20:],
        )
    )


def test_sorted_keys_replay_and_reordered_fields_still_miss(project):
    project.server.set_replies({"age": 3})
    project.record_and_replay(PERSON)
    [(path, content)] = project.files.items()
    path.write_text(json.dumps(json.loads(content), sort_keys=True))
    project.replay(passed=1)
    project.edit('    name: str = ""\n    age: int = 0', '    age: int = 0\n    name: str = ""')
    project.replay(failed=1)


def test_a_mask_hides_neither_the_model_nor_an_ordinary_query(project):
    project.record_and_replay("""
        @pytest.mark.llm(ignore=[r"\\d{4}-\\d\\d-\\d\\d"])
        def test_it():
            contract(lambda: prompt("Read http://x/?issueKey=A-1", model="m-2024-05-13"))()
    """)
    for old, new in (("05-13", "11-20"), ("A-1", "B-2")):
        project.edit(old, new)
        project.replay(failed=1)
        project.edit(new, old)


def test_concurrent_chains_keep_their_own_answers(project):
    numbers = iter(range(99))
    project.server.set_replies(
        lambda request: time.sleep(0.3 * (get_prompt_text(request) == "slow")) or str(next(numbers))
    )
    project.record_and_replay("""
        async def chain(first):
            return await ask_async(first), await ask_async("same")

        async def both():
            return await asyncio.gather(chain("slow"), chain("fast"))

        def test_it():
            assert asyncio.run(both()) == [("2", "3"), ("0", "1")]
    """)


def test_a_providers_error_counts_against_the_rate_and_replays_under_xfail(project):
    project.server.set_replies("fine", build_error(400, "no"))
    project.write("@pytest.mark.xfail\ndef test_it():\n    ask('a'), ask('b')")
    project.record(xfailed=1)
    assert "50.0% of calls" in project.replay("--llm-fail-under=90", xfailed=1).text
