"""Recording modes, request matching, misses, and the integrity of cassette files."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from server import RawResponse, build_completion, build_error, build_verdicts

from llm_contracts import Repair, Turn
from llm_contracts import _prompt_templates as templates
from pytest_llm_contracts.cassettes import files

HELLO = """
def test_hello():
    assert ask("Line one\\nSay hello\\nLine three") == "reply 1"
"""
TYPED = """
from pydantic import BaseModel, Field

class Pair(BaseModel):
    left: int = Field(description="The left one")
    right: int

@ensures(lambda result: result.left > 0, "Left is positive.")
@ensures(lambda result: result.right < 10)
def pair() -> Pair:
    return prompt("Give a pair", temperature=0.5)

def test_pair():
    assert pair().right == 2
"""
GOOD, BAD = {"left": 1, "right": 2}, {"left": 1, "right": 20}


def test_the_four_modes(project):
    project.write(HELLO)
    assert "pytest --llm-record test_app.py::test_hello" in project.replay(failed=1).text
    project.run("--llm-live", passed=1)
    assert project.files == {}
    project.server.set_numbered_replies()
    project.record(passed=1)
    recorded = project.files
    assert "1 replayed, 0 sent" in project.replay(passed=1).text
    project.replay("--llm-record", passed=1)
    assert project.files == recorded
    project.edit("reply 1", "reply 2")
    project.run("--llm-rerecord", passed=1)
    project.replay(passed=1)
    assert len(project.recordings) == 1


def test_a_one_word_edit_is_a_miss_with_a_diff_and_then_a_one_line_change(project):
    project.server.set_replies("reply 1")
    project.record_and_replay(HELLO)
    before = project.cassette_text.splitlines()
    project.edit("Say hello", "Say goodbye")
    project.replay(failed=1).stdout.re_match_lines([r'- +"Say hello",', r'\+ +"Say goodbye",'])
    project.record(passed=1)
    assert [
        new.strip() for old, new in zip(before, project.cassette_text.splitlines(), strict=True) if old != new
    ] == ['"Say goodbye",']


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.5", "0.6"),
        ("temperature", "model='other', temperature"),
        ("The left one", "The first one"),
        ("Left is positive.", "Left is above zero."),
        ("right: int", "right: float"),
        (
            'left: int = Field(description="The left one")\n    right: int',
            'right: int\n    left: int = Field(description="The left one")',
        ),
    ],
)
def test_any_change_to_the_normalized_request_is_a_miss(project, old, new):
    project.server.set_replies(GOOD)
    project.record_and_replay(TYPED)
    project.edit(old, new)
    assert "No recording" in project.replay(failed=1).text


def test_host_key_and_call_order_are_not_in_the_match_key(project, start_server, monkeypatch):
    project.record_and_replay("""
        def test_order():
            answers = {text: ask(text) for text in ["a", "b"]}
            assert answers == {"a": "reply 1", "b": "reply 2"}
            assert [ask("a"), ask("a")] == ["reply 3", "reply 4"]
    """)
    project.edit('in ["a", "b"]', 'in ["b", "a"]')
    other = start_server()
    monkeypatch.setenv("OPENAI_BASE_URL", other.root_url + "/gateway/openai/v1")
    monkeypatch.delenv("OPENAI_API_KEY")
    project.replay(passed=1)
    project.edit('assert [ask("a"), ', 'assert [ask("a"), ask("a"), ')
    assert "more often than it was recorded" in project.replay(failed=1).text
    assert other.requests == []


OWN_CLIENTS = {
    "prompt": 'prompt("Count")',
    "openai": 'openai.OpenAI().chat.completions.create(model="m", messages=with_contract("Count"), stop=["4"])',
    "responses": 'openai.OpenAI().responses.create(model="m", input=with_contract("Count"))',
    "anthropic": 'anthropic.Anthropic().messages.create(model="m4", max_tokens=9, messages=with_contract([{"role": "user", "content": [{"type": "text", "text": "Count"}]}]))',
    "flattened": 'openai.OpenAI().responses.create(model="m", input="\\n\\n".join(m["content"] for m in with_contract("Count")))',
    "thread": 'ThreadPoolExecutor().submit(openai.OpenAI().responses.create, model="m", input=with_contract("Count")).result()',
}


@pytest.mark.parametrize("client", OWN_CLIENTS)
def test_recordings_match_after_prompt_templates_change(project, monkeypatch, client):
    project.server.set_replies("many", "4", "12", build_verdicts(True))
    project.record_and_replay(f"""
        import anthropic, openai
        from concurrent.futures import ThreadPoolExecutor

        @ensures("It is a dozen.")
        @ensures(lambda result: result > 9, "Two digits.")
        @ensures(int)
        def count():
            return {OWN_CLIENTS[client]}

        def test_count():
            assert count() == 12
    """)
    assert "Reply with" not in project.cassette_text
    for name in (
        "instructions",
        "revision_request",
        "emphasized_instructions",
        "judge_request",
        "measurement",
    ):
        monkeypatch.setattr(
            templates, f"format_{name}", lambda *args, name=name: f"Quite another {name} text."
        )
    project.replay(passed=1)
    # Also with a different repair message layout.
    monkeypatch.setattr(
        Repair,
        "plan",
        lambda self, tried: [] if tried and tried[-1].acceptable else [Turn("stress", *tried[-1:])],
    )
    project.replay(passed=1)


def test_a_check_without_description_is_rechecked_offline(project):
    project.server.set_replies(BAD, GOOD)
    project.record_and_replay(TYPED)
    project.edit("result.right < 10", "result.right <= 5")
    project.replay(passed=1)
    project.edit("result.right <= 5", "result.right > 99")
    text = project.replay(failed=1).text
    assert "A check rejected the recorded reply" in text
    assert "result.right > 99" in text


def test_recordings_do_not_depend_on_the_negotiated_format(project, monkeypatch):
    project.server.set_replies(
        lambda request: (
            build_error(400, "response_format is unavailable") if "response_format" in request else GOOD
        )
    )
    project.record_and_replay(TYPED + "\ndef test_again():\n    pair()\n", passed=2)
    assert [recording["response"]["status"] for recording in project.recordings] == [200, 200]
    monkeypatch.setattr("llm_contracts._providers.negotiation._rejection_cache", set())
    project.replay("-k", "again", passed=1)


@pytest.mark.parametrize(
    ("mark", "ini"), [('@pytest.mark.llm(ignore=[r"id-\\w+"])', ""), ("", "llm_ignore = id-\\w+")]
)
def test_masks_are_for_matching_only(project, mark, ini):
    project.pytester.makeini(f"[pytest]\n{ini}")
    project.record_and_replay(f'{mark}\ndef test_id():\n    ask("Order id-" + os.urandom(8).hex())')
    assert project.server.requests[0]["messages"][0]["content"] in project.cassette_text


@pytest.mark.parametrize(
    "body",
    [
        "with contextlib.suppress(Exception): ask('a')",
        "with contextlib.suppress(BaseException): ask('a')",
        "with pytest.raises(BaseException): ask('a')",
        "ThreadPoolExecutor().submit(ask, 'a').exception()",
        "asyncio.run(gathered())",
        "list(batch(ask, ['a']))",
        "contract(retry_on=Exception, fallback=repr)(ask)('a')",
        "request.applymarker(pytest.mark.xfail); ask('a')",
        "with contextlib.suppress(BaseException): ask('a')\n            pytest.skip()",
    ],
)
def test_a_miss_cannot_be_suppressed(project, body):
    project.write(f"""
        import contextlib
        from concurrent.futures import ThreadPoolExecutor

        async def gathered():
            await asyncio.gather(ask_async("a"), return_exceptions=True)

        def test_it(request):
            {body}
    """)
    assert "No recording" in project.replay(failed=1).text


def test_a_failing_test_only_adds_and_a_passing_one_keeps_what_it_used(project):
    project.record_and_replay('def test_it():\n    assert ask("a")')
    project.edit('ask("a")', 'not ask("b")')
    project.record(failed=1)
    assert len(project.recordings) == 2
    project.edit("not ask", "ask")
    project.replay("--llm-record", passed=1)
    assert [recording["request"]["body"]["messages"][0]["content"] for recording in project.recordings] == [
        "b"
    ]


def test_a_failed_rerecord_destroys_nothing(project):
    project.record_and_replay("""
        @pytest.fixture(scope="session")
        def shared():
            return ask("shared")

        def test_it(shared):
            assert (shared, ask("own")) == ("reply 1", "reply 2")
    """)
    before = project.files
    project.run("--llm-rerecord", failed=1)
    assert project.files == before
    project.edit('"reply 1", "reply 2"', '"reply 5", "reply 6"')
    project.run("--llm-rerecord", passed=1)
    project.replay(passed=1)


def test_a_retried_429_is_not_recorded(project):
    project.server.set_replies(build_error(429, "slow down", retry_after_ms="1"), "reply 1")
    project.record_and_replay(HELLO)
    assert [recording["response"]["status"] for recording in project.recordings] == [200]


def test_a_final_error_is_stored_only_on_a_pass_and_replays_without_sleeping(project, monkeypatch):
    project.server.set_replies(build_error(500, "down", retry_after_ms="1"))
    project.write(HELLO)
    project.record(failed=1)
    assert project.files == {}
    project.write(
        'import openai\ndef test_it():\n    with pytest.raises(openai.InternalServerError):\n        ask("a")'
    )
    project.record(passed=1)
    assert len(project.recordings) == 1
    monkeypatch.setattr("time.sleep", None)
    project.replay(passed=1)


@pytest.mark.parametrize("last_statement", ["os._exit(9)", "raise KeyboardInterrupt"])
def test_a_kill_loses_nothing(project, last_statement):
    project.record_and_replay(HELLO)
    project.write(f'def test_hello():\n    ask("new")\n    {last_statement}')
    project.record(in_subprocess=True)
    assert len(project.recordings) == 2


def test_a_full_disk_loses_no_cassette(project, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    project.record_and_replay('def test_it():\n    ask("a")')
    before = project.files
    monkeypatch.setattr("posix.fsync", raise_disk_full)
    assert "could not be written" in project.run("--llm-rerecord", passed=1, errors=1).text
    assert project.files == before


def test_no_secrets_on_disk(project):
    image = base64.b64encode(b"a private picture" * 9).decode()
    headers = {"openai-organization": "org-private", "set-cookie": "id=private"}
    project.server.set_replies(
        RawResponse(build_completion("Mail ann@private.example").body, headers=headers),
        build_error(401, "Bad key sk-test-0123456789 (sk-te***private) for org-private"),
    )
    project.pytester.makeconftest(
        'def pytest_llm_redact(text):\n    return text.replace("ann@private.example", "ANN")'
    )
    project.record_and_replay(f"""
        import openai

        @contract
        def look() -> str:
            parts = [{{"type": "image_url", "image_url": {{"url": "data:image/png;base64,{image}"}}}}]
            return prompt(
                [{{"role": "user", "content": [*parts, {{"type": "text", "text": "ann@private.example"}}]}}],
                extra_query={{"token": "private"}},
                extra_headers={{"x-tenant": "private"}},
                extra_body={{"source": {{"type": "base64", "data": "{image}"}}, "api_key": "private"}},
            )

        def test_it():
            look()
            with pytest.raises(openai.AuthenticationError):
                ask("a")
    """)
    for secret in ("private", "sk-test", "127.0.0.1", image[:40]):
        assert secret not in project.cassette_text
    project.edit(f"base64,{image[:4]}", "base64,AAAA")
    project.replay(failed=1)


@pytest.mark.parametrize(
    ("corrupt", "expected_hint"),
    [
        (lambda content: b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"), None),
        (lambda content: content.decode().encode("utf-16"), None),
        (lambda content: json.dumps(json.loads(content), sort_keys=True).encode(), None),
        (lambda content: b"<<<<<<< HEAD\n" + content + b"=======\n>>>>>>> theirs\n", "merge conflict"),
        (lambda content: content[:200], "cut off"),
        (lambda content: b"", "cut off"),
        (lambda content: content.replace(b'"format_version": 3', b'"format_version": 4'), "Upgrade"),
        (lambda content: content.replace(b'"status"', b'"state"'), "not a cassette"),
    ],
)
def test_a_modified_or_corrupt_cassette_file(project, corrupt, expected_hint):
    project.record_and_replay(HELLO)
    [(path, content)] = project.files.items()
    path.write_bytes(corrupt(content))
    if expected_hint is None:
        project.replay(passed=1)
    for flags in ([], ["--llm-record"]) if expected_hint else ():
        text = project.replay(*flags, failed=1).text
        assert expected_hint in text
        assert str(path) in text
        assert path.read_bytes() == corrupt(content)


def test_file_names_are_distinct_and_portable(project):
    project.record_and_replay(
        """
        @pytest.mark.parametrize("text", ["a/b", "a:b", "Yes", "yes", "字" * 300, "字" * 301, "../..", "a::b"])
        def test_it(text):
            ask(text)
        """,
        passed=8,
    )
    names = {path.relative_to(project.path).as_posix().lower() for path in project.files}
    assert len(names) == 8
    assert all(
        len(name) < 120 and name.isascii() and name.count("/") == 2 and ":" not in name for name in names
    )


KEYS = st.sampled_from(["$lines", "$$lines", "a"]) | st.text(max_size=3)
LEAVES = st.none() | st.integers() | st.floats(allow_nan=False) | st.text("a \n\r1\u2028\ud800é")


@given(
    st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2))
)
def test_any_body_round_trips_through_the_cassette(tmp_path_factory, body):
    path = tmp_path_factory.getbasetemp() / "round-trip.json"
    recording = {
        "request": {"path": "/", "body": body},
        "response": {"status": 200, "headers": {}, "json": body},
    }
    files.save_cassette(path, "owner", [recording], {})
    assert files.load_cassette(path)["recordings"] == [recording]
