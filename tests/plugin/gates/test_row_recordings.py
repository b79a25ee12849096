"""A row or sample keeps its own reply, and only a model's answer counts in a gate."""

import json

import pytest
from server import build_error, get_prompt_text

ROWS = """
@pytest.mark.llm(min_pass=0.75)
@pytest.mark.parametrize("row", [{"text": text} for text in "abcd"])
def test_rows(row):
    assert ask(row["text"]) == "re:" + row["text"]
"""
SAMPLES = "@pytest.mark.llm(samples=4, min_pass=0.5)\ndef test_samples():\n    assert ask('a') == 're:a'"


def echo_prompt(request):
    return "re:" + get_prompt_text(request)


@pytest.fixture
def recorded_project(project):
    project.server.set_replies(echo_prompt)
    project.write(ROWS)
    project.record(passed=4)
    project.server.set_replies(echo_prompt)
    return project


@pytest.mark.parametrize(
    ("texts", "flags"), [("xabcd", []), ("bcd", []), ("dcba", []), ("cxad", []), ("dxcba", ["-n2"])]
)
def test_moving_rows_sends_only_the_new_ones(recorded_project, texts, flags):
    recorded_project.edit('"abcd"', repr(texts))
    recorded_project.record(*flags, passed=len(texts), in_subprocess=bool(flags))
    assert [get_prompt_text(request) for request in recorded_project.server.requests] == ["x"] * (
        "x" in texts
    )
    recorded_project.replay(passed=len(texts))


def test_an_ignore_pattern_never_gives_a_row_another_rows_reply(project):
    project.server.set_replies(echo_prompt)
    project.pytester.makeini("[pytest]\nllm_ignore = \\d+")
    project.record_and_replay(ROWS.replace('"abcd"', '["11", "22", "33"]'), passed=3)
    project.edit('"11", "22", "33"', '"33", "11", "22"')
    project.replay(failed=3)
    project.replay("--llm-record", passed=3)


@pytest.mark.parametrize("status", [401, 429, 500, 503])
@pytest.mark.parametrize("source", [ROWS, SAMPLES], ids=["rows", "samples"])
def test_a_transient_error_fails_the_run_and_is_sent_again(project, source, status):
    failure = build_error(status, "unavailable", x_should_retry="false")
    project.server.set_replies(echo_prompt, failure, echo_prompt)
    project.write(source)
    assert project.record().ret == 1
    assert "unavailable" not in project.cassette_text
    project.server.set_replies(echo_prompt)
    assert project.record().ret == 0
    assert len(project.server.requests) == 1
    assert project.replay().ret == 0


def test_a_rerecording_that_fails_its_gate_replaces_nothing(recorded_project):
    before = recorded_project.files
    recorded_project.server.set_replies(
        lambda request: echo_prompt(request) if get_prompt_text(request) < "c" else "wrong"
    )
    assert recorded_project.run("--llm-rerecord").ret == 1
    assert recorded_project.files == before
    recorded_project.edit("0.75", "0.5")
    recorded_project.replay("--llm-adopt", passed=2, xfailed=2)
    assert "wrong" in recorded_project.cassette_text


def test_a_second_failed_rerecording_keeps_the_first_ones_replies(project):
    project.record_and_replay("def test_it():\n    assert ask('a') == 'reply 1'")
    project.run("--llm-rerecord", failed=1)
    project.run("--llm-rerecord", failed=1)
    files = [path for path in project.path.glob("cassettes.new/**/*") if path.is_file()]
    staged = "".join(path.read_text() for path in files)
    assert "reply 2" in staged
    assert "reply 3" in staged


@pytest.mark.parametrize("skipped_index", [0, 3])
def test_a_skipped_sample_does_not_hide_failures(project, skipped_index):
    project.write(f"""
        indexes = iter(range(4))

        @pytest.mark.llm(samples=4, min_pass=0.5)
        def test_it():
            if next(indexes) == {skipped_index}:
                pytest.skip("not applicable")
            assert ask("a") == "right"
    """)
    project.record(failed=1)


def test_a_data_set_whose_rows_all_skip_fails_unless_a_marker_skips_them(recorded_project):
    recorded_project.edit("    assert ask", "    pytest.skip()\n    assert ask")
    assert recorded_project.replay().ret == 1
    recorded_project.edit("@pytest.mark.llm", "@pytest.mark.skip\n@pytest.mark.llm")
    assert recorded_project.replay().ret == 0


def test_stubbed_calls_do_not_count_toward_fail_under(project):
    project.server.set_replies("LOUD", "quiet")
    project.write("""
        import httpx2, openai
        from server import build_completion

        def test_recorded():
            ensures(lambda result: result.islower())(ask)("a")

        def test_stubbed():
            transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=build_completion("ok").body))
            with configure(client=openai.OpenAI(http_client=httpx2.Client(transport=transport))):
                assert [ask("b") for _ in range(20)] == ["ok"] * 20
    """)
    assert project.record("--llm-fail-under=50", passed=2).ret == 1


@pytest.mark.parametrize("marker", ["xfail", "filterwarnings('error')"])
def test_prune_deletes_nothing_after_a_miss(project, marker):
    project.record_and_replay(
        f"def test_old():\n    ask('old')\n@pytest.mark.{marker}\ndef test_it():\n    ask('a')".replace(
            "xfail", "xfail(False, reason='')"
        ),
        passed=2,
    )
    before = project.files
    project.edit("def test_old():\n    ask('old')\n", "")
    project.edit("ask('a')", "ask('b')")
    if marker == "xfail":
        project.edit("False", "True")
    project.replay("--llm-prune", failed=1)
    assert project.files == before


def test_recordings_are_written_in_format_3(recorded_project):
    assert {json.loads(content)["format_version"] for content in recorded_project.files.values()} == {3}


@pytest.mark.parametrize("source", [ROWS, SAMPLES], ids=["rows", "samples"])
@pytest.mark.parametrize("handler", ["return 're:' + text", "pytest.skip()", "pytest.xfail()"])
def test_a_handled_transient_error_still_gives_no_verdict(project, source, handler):
    project.server.set_replies(
        echo_prompt, build_error(429, "unavailable", x_should_retry="false"), echo_prompt
    )
    wrapper = f"def ask(text, ask=ask):\n    try:\n        return ask(text)\n    except Exception:\n        {handler}"
    project.write(f"{wrapper}\n{source}")
    assert project.record().ret == project.replay().ret == 1
    assert "unavailable" not in project.cassette_text


def test_a_row_that_passes_after_a_failover_counts(project):
    failure = build_error(503, "unavailable", x_should_retry="false")
    project.server.set_replies(
        lambda request: failure if request["model"] == "down" else echo_prompt(request)
    )
    failover = (
        "import openai\nask = contract(models=['down', 'up'], retry_on=openai.InternalServerError)(ask)"
    )
    project.record_and_replay(failover + ROWS, passed=4)


def test_a_skip_after_a_failed_subtest_leaves_the_sample_failed(project):
    project.write("""
        @pytest.mark.llm(samples=3, min_pass=0.9)
        def test_it(subtests):
            if ask("a") != "reply 1":
                with subtests.test():
                    assert False
                pytest.skip()
    """)
    assert project.record().ret == project.replay().ret == 1
