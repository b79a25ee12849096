"""Which tests and requests are intercepted, and the environment of a test and its child processes."""

import shutil

import pytest
from server import RawResponse, get_prompt_text

DIRECT_CALL = """
import openai

def call_directly():
    return openai.OpenAI().chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}])
"""


def test_a_test_that_only_mentions_a_contracted_function_is_not_covered(project):
    project.write(DIRECT_CALL + "def test_it():\n    assert ask is not None\n    call_directly()")
    project.record(passed=1)
    assert project.files == {}
    project.run(passed=1)
    assert len(project.server.requests) == 2


def test_a_direct_call_in_a_shared_fixture_before_coverage_names_the_marker(project):
    project.write(
        DIRECT_CALL
        + "@pytest.fixture(scope='module')\ndef reply():\n    return call_directly()\n"
        + "def test_it(reply):\n    ask('a')"
    )
    assert "@pytest.mark.llm" in project.run(failed=1).text
    project.record(passed=1)
    project.replay(passed=1)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/chat", {"message": "Hi"}),
        ("/api/chat", None),
        ("/v1/messages", {"to": "Ann", "text": "Hi"}),
        ("/summarize", {"model": "small", "prompt": "Hi"}),
        ("/support", {"messages": [{"role": "user", "content": "Hi"}]}),
    ],
)
def test_a_request_to_the_application_is_never_replayed(project, path, body):
    project.server.set_replies(RawResponse({"version": 1}))
    project.write(f"""
        import requests

        @pytest.mark.llm
        def test_it():
            assert requests.post("{project.server.root_url}{path}", json={body}).json() == {{"version": 1}}
    """)
    project.record(passed=1)
    assert project.files == {}
    project.server.set_replies(RawResponse({"version": 2}))
    project.run(failed=1)


@pytest.mark.parametrize(
    "construction",
    [
        "import openai; openai.AsyncOpenAI()",
        "import anthropic; anthropic.Anthropic()",
        "from google import genai; genai.Client()",
        "import pydantic_ai; pydantic_ai.Agent('openai-chat:m')",
        "import langchain_openai; langchain_openai.ChatOpenAI(model='m')",
    ],
)
def test_a_client_is_built_at_import_without_a_key(project, monkeypatch, construction):
    project.write("def test_it():\n    ask('a')")
    project.record(passed=1)
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.delenv(name)
    project.edit("def test_it", f"{construction}\ndef test_it")
    project.replay(passed=1, in_subprocess=True)


def test_an_uncovered_test_sees_the_real_environment(project, monkeypatch):
    project.record_and_replay("def test_it():\n    ask('a')")
    monkeypatch.delenv("OPENAI_API_KEY")
    project.write("""
        import subprocess

        def test_it():
            assert os.environ["OPENAI_API_KEY"]
            ask('a')

        def test_uncovered():
            assert type(os.environ) is os._Environ
            assert "OPENAI_API_KEY" not in os.environ
            assert subprocess.check_output("echo $OPENAI_API_KEY $ANTHROPIC_API_KEY", shell=True).split() == [
                b"sk-ant-0123456789"
            ]
    """)
    project.replay(passed=2)


@pytest.mark.parametrize(
    "start_child",
    [
        "subprocess.run(COMMAND, shell=True)",
        "subprocess.run(COMMAND, shell=True, env=dict(os.environ))",
        "os.system(COMMAND)",
    ],
)
def test_a_child_process_gets_no_real_key_in_replay(project, start_child):
    project.write(f"""
        import subprocess
        COMMAND = "echo $OPENAI_API_KEY $ANTHROPIC_API_KEY > keys.txt"

        @pytest.mark.llm
        def test_it():
            {start_child}
    """)
    project.replay(passed=1)
    assert "0123456789" not in (project.path / "keys.txt").read_text()
    project.record(passed=1)
    assert "sk-test-0123456789" in (project.path / "keys.txt").read_text()


def test_a_python_child_that_uses_only_an_sdk_is_replayed(project):
    (project.path / "child.py").write_text(DIRECT_CALL + "print(call_directly().choices[0].message.content)")
    project.record_and_replay("""
        import subprocess, sys

        @pytest.mark.llm
        def test_it():
            assert subprocess.check_output([sys.executable, "child.py"], text=True) == "reply 1\\n"
    """)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_a_model_call_of_another_program_fails_the_test(project):
    project.write("""
        @pytest.mark.llm
        def test_it():
            os.system("curl --silent --noproxy '*' --data '{}' $OPENAI_BASE_URL/chat/completions")
    """)
    assert "live=True" in project.replay(failed=1).text


@pytest.mark.parametrize(
    "target",
    ["builtins.open", "pathlib.Path.exists", "pathlib.Path.write_bytes", "os.replace", "os.makedirs"],
)
def test_a_file_system_mock_does_not_reach_the_cassettes(project, target):
    project.server.set_replies(lambda request: "re:" + get_prompt_text(request))
    project.record_and_replay(f"""
        from unittest import mock

        def test_it():
            ask("imports")
            with mock.patch("{target}") as mocked:
                assert ask("a") == "re:a"
            mocked.assert_not_called()
    """)
    assert len(project.recordings) == 2
