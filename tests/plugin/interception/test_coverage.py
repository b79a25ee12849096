"""Which requests the plugin intercepts, in which types of test, and which it passes through.

These tests also exercise each vcrpy internal that the interception depends on.
"""

import json

import pytest
from server import RawResponse, build_chat_stream, build_completion

NO_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")


@pytest.mark.parametrize(
    "gather",
    [
        "asyncio.run(together(texts))",
        "list(ThreadPoolExecutor(50).map(ask, texts))",
    ],
)
def test_fifty_distinct_and_fifty_identical_concurrent_calls(project, gather):
    numbers = iter(range(100))
    project.server.set_replies(lambda request: f"{request['messages'][0]['content']} {next(numbers)}")
    project.record_and_replay(f"""
        from concurrent.futures import ThreadPoolExecutor

        async def together(texts):
            return await asyncio.gather(*map(ask_async, texts))

        def test_it():
            texts = [f"q{{n}}" for n in range(50)] + ["same"] * 50
            answers = {gather}
            assert [answer.split()[0] for answer in answers] == texts
            assert len(set(answers)) == 100
    """)


def test_kinds_of_test(project):
    project.plugins.append("anyio")
    source = """
        import unittest
        from fastapi import FastAPI
        from fastapi.testclient import TestClient

        app = FastAPI()
        app.post("/v1/chat/completions")(ask)
        app.get("/async")(ask_async)

        @pytest.mark.asyncio
        async def test_asyncio():
            await ask_async("a")

        @pytest.mark.anyio
        async def test_anyio():
            await ask_async("a")

        @pytest.mark.llm
        def test_fastapi():
            with TestClient(app) as client:
                assert client.post("/v1/chat/completions?text=a").json() != client.get("/async?text=a").json()

        class Case(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                cls.shared = ask("shared")

            def test_unittest(self):
                self.assertNotEqual(ask("a"), self.shared)
    """
    project.record_and_replay(source, passed=5)
    project.edit(
        "ask_async(text: str) -> str:\n    return prompt(text",
        'ask_async(text: str) -> str:\n    return prompt(text + "!"',
    )
    project.replay(passed=1, failed=4)


FIXTURES = """
import openai, pytest
from test_app import ask

@pytest.fixture(scope="session", params=["x", "y"])
def topic(request):
    return request.param

@pytest.fixture(scope="session")
def story(topic):
    yield ask(topic)
    ask("goodbye")

@pytest.fixture(scope="module")
def direct():
    return openai.OpenAI().responses.create(model="m", input="direct").output_text
"""
USERS = """
def test_first(story, direct):
    ask(story + direct)

@pytest.mark.llm
@pytest.mark.parametrize("n", range(3))
def test_more(story, direct, n):
    ask(story + direct)
"""


@pytest.mark.parametrize("mode", ["--llm-record", "--llm-rerecord"])
@pytest.mark.parametrize("workers", ["0", "2"])
def test_wider_fixtures_are_recorded_once_and_any_subset_replays(project, mode, workers):
    project.pytester.makeconftest(FIXTURES)
    project.write(USERS)
    project.run(mode, "-n", workers, passed=8)
    assert len(project.server.requests) == 8 + 2 * 2 + 1
    project.replay("test_app.py::test_first[y]", passed=1)
    serial = project.replay("--llm-report=serial.json", passed=8)
    assert "unused" not in serial.text
    if workers != "0":
        project.replay("-n", workers, "--llm-report=parallel.json", passed=8)
        assert (project.path / "parallel.json").read_text() == (project.path / "serial.json").read_text()


POSTS = {
    "httpx2": "httpx2.post(url, json=body).text",
    "httpx": "httpx.post(url, json=body).text",
    "async httpx": "asyncio.run(httpx.AsyncClient().post(url, json=body)).text",
    "requests": "requests.post(url, json=body).text",
    "aiohttp": "asyncio.run(with_aiohttp(url, json=body))",
    "urllib": "gunzip(urllib.request.urlopen(url, json.dumps(body).encode()).read())",
}
LIBRARIES = """
import aiohttp, gzip, httpx, httpx2, json, requests, urllib.request
ROOT = os.environ["ANTHROPIC_BASE_URL"]

def gunzip(content):
    return (gzip.decompress(content) if content.startswith(b"\\x1f") else content).decode()

async def with_aiohttp(url, **options):
    async with aiohttp.ClientSession() as session, session.post(url, **options) as response:
        return await response.text()
"""
PATHS = [
    "/v1/embeddings",
    "/openai/deployments/blue/chat/completions?api-version=1",
    "/v1/messages",
    "/v1beta/models/gemini-pro:generateContent?key=s3cret-key",
    "/api/chat",
    "/custom/infer",
]


@pytest.mark.parametrize("library", POSTS)
def test_providers_paths_over_each_library(project, library):
    project.pytester.makeini("[pytest]\nllm_paths = /custom/infer")
    project.server.set_replies(
        lambda request: RawResponse({"echo": request["q"]}, headers={"content-encoding": "gzip"})
    )
    project.record_and_replay(
        f"""{LIBRARIES}
@pytest.mark.llm
@pytest.mark.parametrize("path", {PATHS}, ids=range(6))
def test_it(path):
    url, body = ROOT + path, {{"q": "größe", "model": "m", "input": "", "messages": [], "contents": []}}
    assert json.loads({POSTS[library]}) == {{"echo": "größe"}}
""",
        passed=6,
    )
    assert project.cassette_text.count('"echo": "größe"') == 6
    assert "s3cret" not in project.cassette_text
    project.edit("/blue/", "/green/")
    project.edit("gemini-pro", "gemini-flash")
    project.replay(passed=4, failed=2)


@pytest.mark.parametrize(
    "upload",
    [
        'openai.OpenAI().audio.transcriptions.create(model="w", file=("a.wav", SOUND))',
        'requests.post(URL, data={"model": "w"}, files={"file": SOUND})',
        'asyncio.run(with_aiohttp(URL, data={"model": "w", "file": io.BytesIO(SOUND)}))',
    ],
)
def test_multipart(project, upload):
    project.server.set_replies(RawResponse({"text": "heard"}))
    project.record_and_replay(f"""{LIBRARIES}
import io, openai
SOUND, URL = b"\\xff sound one", ROOT + "/v1/audio/transcriptions"

@pytest.mark.llm
def test_it():
    {upload}
""")
    assert "sound one" not in project.cassette_text
    project.edit("sound one", "sound two")
    project.replay(failed=1)


def test_streams_and_binary_responses(project):
    project.server.set_replies(
        "LOUD",
        "quiet now",
        build_chat_stream(["a", "b", "c"]),
        RawResponse(b"\xff\x00", headers={"content-type": "audio/mpeg"}),
    )
    project.record_and_replay("""
        import openai

        @pytest.mark.llm
        def test_it():
            quiet = ensures(lambda result: result.islower(), early=True)(ask)
            assert [update.delta for update in stream(quiet, "a")] == ["quie", "t no", "w", ""]
            with openai.OpenAI().chat.completions.create(model="m", messages=[], stream=True) as chunks:
                assert next(chunks).choices[0].delta.content == "a"
            assert openai.OpenAI().audio.speech.create(model="m", voice="v", input="a").content == b"\\xff\\x00"
    """)


def test_other_traffic_is_untouched(project):
    project.write(f"""{LIBRARIES}
import openai

@pytest.mark.llm
def test_other_paths():
    contract(lambda: httpx.post(ROOT + "/search").text + requests.get(ROOT + "/v1/messages").text)()

def test_unmarked_direct_call():
    openai.OpenAI().responses.create(model="m", input="a")

@pytest.mark.llm(live=True)
def test_opted_out():
    ask("a")

def test_mock_transport():
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json={build_completion("mocked").body}))
    with configure(client=openai.OpenAI(http_client=httpx2.Client(transport=transport))):
        assert ask("a") == "mocked"

def test_patched_transport(monkeypatch):
    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", lambda *_: httpx2.Response(200, json={build_completion("mocked").body}))
    assert ask("a") == "mocked"
""")
    project.run(passed=5)
    assert (len(project.server.requests), project.files) == (4, {})


def test_user_vcrpy_and_plugin_interception_coexist(project):
    project.plugins.append("recording")
    (project.path / "test_app.py").write_text("""
import os, pytest, requests, vcr

def ask():
    from llm_contracts import contract, prompt
    return contract(lambda: prompt("a"))()

def test_plain_vcr():
    with vcr.use_cassette("own.yaml"):
        assert ask() == "reply 1"

@pytest.mark.vcr
def test_pytest_recording():
    assert "reply 2" in requests.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json={}).text

def test_ours():
    assert ask() == "reply 3"
""")
    project.record("--record-mode=once", passed=3, in_subprocess=True)
    assert "unused" not in project.replay("--llm-prune", passed=3, in_subprocess=True).text
    assert sorted(path.suffix for path in project.files) == [".json", ".yaml"]


def test_replay_needs_no_key_and_no_variable(project, monkeypatch):
    project.pytester.makeconftest(
        "import anthropic, openai\nclients = openai.OpenAI(), anthropic.Anthropic()"
    )
    project.record_and_replay(
        """
        from conftest import clients

        def test_it():
            ask("a")
            contract(lambda: clients[1].messages.create(model="m", max_tokens=1, messages=with_contract("a")))()

        @pytest.mark.llm(live=True)
        def test_live_tests_see_the_real_environment():
            assert os.environ.get("OPENAI_API_KEY", "sk-").startswith("sk-")
    """,
        passed=2,
    )
    for name in (*NO_KEYS, "LLM_CONTRACTS_MODEL"):
        monkeypatch.delenv(name)
    project.pytester.makeini("[pytest]\nllm_model = test-model")
    project.replay(passed=2, in_subprocess=True)


def test_a_suite_that_does_not_use_the_plugin_has_no_overhead(project, monkeypatch):
    for name in NO_KEYS:
        monkeypatch.delenv(name)
    (project.path / "cassettes").mkdir()
    (project.path / "cassettes/theirs.json").write_text(json.dumps({"version": 1, "interactions": []}))
    (project.path / "test_plain.py").write_text("""
import os, sys
def test_it():
    assert not {"llm_contracts", "vcr", "openai", "pydantic", "pytest_llm_contracts.session.recorder"} & set(sys.modules)
    assert "OPENAI_API_KEY" not in os.environ
""")
    assert (
        "llm contracts"
        not in project.run(
            "-p", "no:recording", "-p", "no:langsmith_plugin", passed=1, in_subprocess=True
        ).text
    )


def test_a_call_at_collection_time_is_an_error(project):
    project.write('ANSWER = ask("a")')
    assert "Move the call into a fixture" in project.replay(errors=1).text
    project.pytester.makeconftest("import test_app")
    assert "Move the call into a fixture" in project.replay(in_subprocess=True).text


@pytest.mark.parametrize(
    ("flags", "mark", "expected_hint"),
    [
        (["--llm-record", "--llm-live"], "", "only one of"),
        (["--llm-model=x"], "", "needs --llm-live"),
        (["--llm-report=x.pdf"], "", "must end in"),
        (["--llm-fail-under=120"], "", "from 0 to 100"),
        (["-o", "llm_ignore=("], "", "not a valid regex"),
        ([], "@pytest.mark.llm(sample=3)", "takes only the keywords"),
        ([], "@pytest.mark.llm(samples=3, min_pass=90)", "share from 0 to 1"),
    ],
)
def test_invalid_options(project, flags, mark, expected_hint):
    project.write(f"{mark}\ndef test_it(): ...")
    result = project.replay(*flags)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert expected_hint in result.text
