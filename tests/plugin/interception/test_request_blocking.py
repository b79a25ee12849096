"""Plain pytest sends no model request: not from a child process, a late job, or with the placeholder key."""

import json

import pytest
from server import RawResponse, build_error, get_prompt_text

DIRECT = """
import openai

def direct(text="direct"):
    reply = openai.OpenAI().chat.completions.create(model="m", messages=[{"role": "user", "content": text}])
    return reply.choices[0].message.content
"""
CLI = """
import openai, sys
from llm_contracts import contract, prompt
client = openai.OpenAI()
print(contract(lambda: prompt(sys.argv[1], client=client))())
"""


def echo_prompt(request):
    return "re:" + get_prompt_text(request)


@pytest.fixture
def remove_api_keys(project, monkeypatch):
    def remove():
        monkeypatch.delenv("OPENAI_API_KEY")
        monkeypatch.delenv("ANTHROPIC_API_KEY")

    return remove


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_pool_is_part_of_its_test(project, method):
    project.server.set_replies(echo_prompt)
    project.write(f"""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        def test_it():
            with ProcessPoolExecutor(2, multiprocessing.get_context({method!r})) as pool:
                assert [o.value for o in batch(ask, list("abca"), executor=pool)] == ["re:a", "re:b", "re:c", "re:a"]
    """)
    project.record(passed=1, in_subprocess=True)
    assert "4 replayed, 0 sent" in project.replay(passed=1, in_subprocess=True).text
    project.edit('list("abca")', 'list("abcd")')
    assert "No recording" in project.replay(failed=1, in_subprocess=True).text


def test_a_command_line_program_is_covered_and_cannot_suppress_a_miss(project, remove_api_keys):
    project.server.set_replies(echo_prompt)
    (project.path / "cli.py").write_text(CLI)
    (project.path / "test_cli.py").write_text(
        "import subprocess, sys\ndef test_it():\n"
        "    print(subprocess.run([sys.executable, 'cli.py', 'a'], capture_output=True, text=True).stdout)"
    )
    assert project.replay(in_subprocess=True).ret == 1
    project.record(passed=1, in_subprocess=True)
    remove_api_keys()
    assert "re:a" in project.replay("-s", passed=1, in_subprocess=True).text


@pytest.mark.parametrize("calls", ["ask(direct())", "direct(ask('a'))", "later.pop()(direct())"])
def test_direct_calls_beside_a_contracted_one(project, calls):
    project.write(DIRECT + f"later = __import__('collections').deque([ask])\ndef test_it():\n    {calls}")
    if calls.startswith("direct"):
        project.replay(failed=1)
    else:
        assert "Mark the test with @pytest.mark.llm" in project.run(failed=1).text
    project.record(passed=1)
    assert len(project.recordings) == 2
    project.replay(passed=1)


def test_other_tests_are_counted_or_all_covered(project):
    project.write(DIRECT + "def test_other():\n    direct()\ndef test_it():\n    ask('a')")
    for flags in (["--llm-record"], []):
        assert "1 model call went out unrecorded" in project.run(*flags, passed=2).text
    assert len(project.recordings) == 1
    project.replay("-o", "llm_cover_all=true", passed=1, failed=1)


@pytest.mark.parametrize(
    "body",
    [
        '{"model": "m", "input": with_contract("Hi")}',
        '{"dataframe_records": [{"text": with_contract("Name a planet.")[0]["content"]}]}',
        '{"inputs": "Hi", "parameters": {}}',
    ],
)
def test_a_model_call_is_recognized_by_its_content(project, body):
    project.write(f"""
        import httpx2
        URL = os.environ["OPENAI_BASE_URL"]

        @contract
        def own() -> str:
            httpx2.post(URL + "/search", json={{"query": "planets"}})
            return httpx2.post(URL + "/never-heard-of", json={body}).json()

        def test_it():
            own()
    """)
    project.record(passed=1)
    project.server.set_numbered_replies()
    project.run(passed=1)
    assert project.server.paths == ["/v1/search"]


@pytest.mark.parametrize(
    "start", ["threading.Timer(1, ask, ['late']).start()", "atexit.register(ask, 'late')"]
)
def test_a_job_that_outlives_the_run(project, start):
    project.write(
        f"import atexit, openai.resources.chat, threading\ndef test_it():\n    openai.OpenAI()\n    {start}"
    )
    assert "Nothing was sent" in project.replay(passed=1, in_subprocess=True).text


def test_the_placeholder_key_is_not_in_the_environment_and_is_never_sent(project, remove_api_keys):
    project.record_and_replay("def test_it():\n    ask('a')")
    remove_api_keys()
    project.write(
        """
        import openai, subprocess, sys
        client = openai.OpenAI()

        @pytest.mark.skipif(not os.getenv("OPENAI_API_KEY") and "OPENAI_API_KEY" not in os.environ, reason="no key")
        def test_integration():
            pass

        def test_other_programs():
            assert b"OPENAI_API_KEY" not in subprocess.check_output([sys.executable, "-c", "import os; print(os.environ)"])

        def test_any_request():
            client.models.list()
        """,
        name="test_more",
    )
    assert "placeholder" in project.replay(passed=2, skipped=1, failed=1).text


def test_a_live_test_gets_the_key_from_dotenv(project, remove_api_keys):
    project.record_and_replay(
        "def test_it():\n    ask('a')\n@pytest.mark.llm(live=True)\ndef test_live():\n    pass", passed=2
    )
    remove_api_keys()
    (project.path / ".env").write_text("OPENAI_API_KEY=from-dotenv")
    project.pytester.makeconftest("import dotenv\ndotenv.load_dotenv('.env')")
    project.edit("    pass", "    ask('b')")
    project.run(passed=2, in_subprocess=True)
    assert project.server.headers[-1]["authorization"] == "Bearer from-dotenv"


def test_boto3_replays_with_no_credentials_and_no_retries(project, monkeypatch):
    answer = {"output": {"message": {"role": "assistant", "content": [{"text": "Hi"}]}}}
    project.server.set_replies(RawResponse(json.dumps(answer).encode()), build_error(503, "busy"))
    # Any search for credentials would end at this server, where it would be counted.
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", project.server.root_url)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, str(project.path / "none"))
    project.write(f"""
        import boto3, botocore.config
        config = botocore.config.Config(retries={{"max_attempts": 1}})
        client = boto3.client("bedrock-runtime", region_name="us-east-1", endpoint_url={project.server.root_url!r}, config=config)

        @contract
        def converse(text) -> str:
            reply = client.converse(modelId="m", messages=[{{"role": "user", "content": [{{"text": text}}]}}])
            return reply["output"]["message"]["content"][0]["text"]

        def test_it():
            assert converse("a") == "Hi"
            with pytest.raises(botocore.exceptions.ClientError, match="503"):
                converse("b")
    """)
    with monkeypatch.context() as recording:
        recording.setenv("AWS_ACCESS_KEY_ID", "AKIATEST")
        recording.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
        project.record(passed=1, in_subprocess=True)
    assert "2 replayed" in project.replay(passed=1, in_subprocess=True).text


def test_an_applications_own_chat_route_is_not_a_model_call(project):
    project.write(
        f"import httpx2\ndef test_it():\n    ask('a')\n    httpx2.post('{project.server.root_url}/api/chat', json={{'q': 1}})"
    )
    project.record(passed=1)
    assert len(project.recordings) == 1
