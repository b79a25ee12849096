"""A span names the cloud platform that served the request."""

import openai
import pytest
from google import genai
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from llm_contracts import contract, prompt

CLIENT_FACTORIES = {
    "azure.ai.openai": lambda url: openai.AzureOpenAI(azure_endpoint=url, api_key="key", api_version="1"),
    "aws.bedrock": lambda url: openai.BedrockOpenAI(base_url=url, api_key="key"),
    "gcp.vertex_ai": lambda url: genai.Client(vertexai=True, api_key="key", http_options={"base_url": url}),
}


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter.get_finished_spans


@pytest.mark.parametrize("name", CLIENT_FACTORIES)
def test_provider_name(server, spans, name):
    @contract
    def ask() -> str:
        return prompt("Question", client=CLIENT_FACTORIES[name](server.root_url))

    server.set_replies("ok")
    ask()
    assert spans()[0].attributes["gen_ai.provider.name"] == name
