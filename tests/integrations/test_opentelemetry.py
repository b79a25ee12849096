import asyncio
import json
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from llm_contracts import Vote, configure, contract, ensures, hookimpl, plugins, prompt, run, stream


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter.get_finished_spans


@ensures(lambda result: result.islower(), "Lower case, {name}.")
def greet(name) -> str:
    trace.get_tracer("app").start_span("in the body").end()
    return prompt(f"Greet {name}")


def test_a_span_for_the_call_and_a_child_for_each_attempt(server, spans):
    server.set_replies("PRIVATE", "private")
    greet("private")
    body, first, second, call = spans()
    assert [span.parent.span_id for span in (body, first, second)] == [
        first.context.span_id,
        *[call.context.span_id] * 2,
    ]
    assert [span.attributes.get("gen_ai.usage.input_tokens") for span in (first, second, call)] == [
        10,
        10,
        None,
    ]
    assert call.attributes["llm_contracts.usage.input_tokens"] == 20
    assert (first.attributes["gen_ai.provider.name"], first.attributes["gen_ai.request.model"]) == (
        "openai",
        "test-model",
    )
    events = [(e.name, e.attributes["gen_ai.evaluation.score.label"]) for e in first.events + second.events]
    assert events == [("gen_ai.evaluation.result", "fail"), ("gen_ai.evaluation.result", "pass")]


@pytest.mark.parametrize("captures_content", [False, True])
def test_spans_contain_no_text_unless_capture_is_enabled(server, spans, caplog, captures_content):
    server.set_replies("PRIVATE")
    with configure(trace_content=captures_content), caplog.at_level("DEBUG", "llm_contracts"):
        run(greet, "private")
    assert ("private" in "".join(span.to_json() for span in spans()).lower()) == captures_content
    assert spans()[-1].attributes["error.type"] == "PostconditionError"
    assert "attempt 1 broke ['Lower case, {name}.']" in caplog.text
    assert "private" not in caplog.text.lower()


def test_concurrent_samples_and_abandoned_streams_end_their_spans(server, spans):
    @contract(strategy=Vote(3))
    async def vote() -> str:
        return prompt("Hi")

    server.set_replies("a longer reply")
    asyncio.run(vote())
    assert len(spans()) == 4
    for _ in stream(greet, "x"):
        assert not trace.get_current_span().is_recording()
        break
    assert len(spans()) == 7


def test_plugins_load_by_entry_point_and_logging_is_silent(tmp_path):
    (tmp_path / "counter-1.dist-info").mkdir()
    (tmp_path / "counter-1.dist-info/METADATA").write_text("Name: counter\nVersion: 1\n")
    (tmp_path / "counter-1.dist-info/entry_points.txt").write_text("[llm_contracts]\ncounter = counter\n")
    (tmp_path / "counter.py").write_text(
        "import llm_contracts\n"
        "@llm_contracts.hookimpl\n"
        "def llm_contracts_call_finished(outcome): print(len(outcome.attempts))"
    )
    program = "from llm_contracts import *; run(contract(ensures(int)(lambda: 'x')))"
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("3\n", "")


def test_messages_have_parts(server, spans):
    server.set_replies("hello")
    with configure(trace_content=True):
        contract(lambda: prompt("Hi"))()
    attributes = spans()[0].attributes
    assert json.loads(attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Hi"}]}
    ]
    assert json.loads(attributes["gen_ai.output.messages"])[0]["finish_reason"] == "stop"


def test_hooks_get_read_only_views(server):
    class Plugin:
        @hookimpl
        def llm_contracts_attempt_started(self, trial):
            self.trial = trial

    server.set_replies("NO", "yes")
    plugins().register(plugin := Plugin())
    try:
        greet("Li")
    finally:
        plugins().unregister(plugin)
    call = plugin.trial.call
    assert (plugin.trial.number, call.name, dict(call.arguments), len(call.attempts)) == (
        2,
        "greet",
        {"name": "Li"},
        2,
    )
    with pytest.raises(AttributeError):
        call.attempts = ()
    with pytest.raises(TypeError):
        call.arguments["name"] = "Mara"
