"""Measure CPU time per call for each provider, against its bare SDK with the same parsing and check."""

import json
import logging

import anthropic
import contestants
import httpx
import httpx2
import openai
from cpu import (
    MESSAGES,
    RULES,
    Order,
    build_completion,
    build_order_json,
    format_microseconds,
    time_interleaved,
)
from google import genai

SCHEMA = Order.model_json_schema()
JSON_SCHEMA_FORMAT = {"name": "Order", "schema": SCHEMA}
USAGE = {"input_tokens": 9, "output_tokens": 9}


def build_http_client(body, http_module=httpx2):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"content-type": "application/json"}
    return http_module.Client(
        transport=http_module.MockTransport(
            lambda _: http_module.Response(200, content=content, headers=headers)
        )
    )


def set_up_chat(text):
    client = openai.OpenAI(
        base_url="http://127.0.0.1/v1", api_key="none", http_client=build_http_client(build_completion(text))
    )
    output_format = {"type": "json_schema", "json_schema": JSON_SCHEMA_FORMAT}

    def call_sdk():
        response = client.chat.completions.create(model="m", messages=MESSAGES, response_format=output_format)
        return response.choices[0].message.content

    return client, "m", call_sdk


def set_up_responses(text):
    content_block = {"type": "output_text", "text": text, "annotations": []}
    output = [{"type": "message", "role": "assistant", "content": [content_block]}]
    body = {"object": "response", "status": "completed", "output": output, "usage": USAGE}
    client = openai.OpenAI(
        base_url="http://127.0.0.1/v1", api_key="none", http_client=build_http_client(body)
    )
    output_format = {"format": {"type": "json_schema", **JSON_SCHEMA_FORMAT}}
    return (
        client,
        "openai-responses:m",
        lambda: client.responses.create(model="m", input=MESSAGES, text=output_format).output_text,
    )


def set_up_anthropic(text):
    body = {
        "type": "message",
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "usage": USAGE,
    }
    client = anthropic.Anthropic(
        base_url="http://127.0.0.1", api_key="none", http_client=build_http_client(body)
    )
    output_format = {"format": {"type": "json_schema", "schema": SCHEMA}}

    def call_sdk():
        return (
            client.messages.create(model="m", messages=MESSAGES, max_tokens=99, output_config=output_format)
            .content[0]
            .text
        )

    return client, "anthropic:m", call_sdk


def set_up_gemini(text):
    body = {"candidates": [{"content": {"parts": [{"text": text}]}, "finishReason": "STOP"}]}
    options = {"base_url": "http://127.0.0.1", "httpx_client": build_http_client(body, httpx)}
    client = genai.Client(api_key="none", http_options=options)
    config = {"response_mime_type": "application/json", "response_json_schema": SCHEMA}
    config["automatic_function_calling"] = {"disable": True}
    return (
        client,
        "google:m",
        lambda: client.models.generate_content(model="m", contents="List.", config=config).text,
    )


def compare_with_sdk(set_up_provider, line_count, call_count=60):
    client, model, call_sdk = set_up_provider(build_order_json(line_count))
    contracted_function = contestants.build_contracted_function(client, model, Order, RULES)
    jobs = {
        "ours": lambda: [contracted_function(MESSAGES) and None for _ in range(call_count)],
        "bare": lambda: [RULES[0][1](Order.model_validate_json(call_sdk())) for _ in range(call_count)],
    }
    our_seconds, sdk_seconds = time_interleaved(jobs, round_count=5).values()
    return format_microseconds(sdk_seconds, call_count), f"{our_seconds / sdk_seconds:.2f}"


PROVIDERS = {
    "Chat Completions": set_up_chat,
    "Responses": set_up_responses,
    "Anthropic": set_up_anthropic,
    "Gemini": set_up_gemini,
}

if __name__ == "__main__":
    logging.disable()
    print("| API | Bare SDK, 1 item | 1 item | 100 items | 1,000 items |\n|---|--:|--:|--:|--:|")
    for name, set_up_provider in PROVIDERS.items():
        results = [
            compare_with_sdk(set_up_provider, line_count, call_count)
            for line_count, call_count in ((1, 60), (100, 60), (1000, 10))
        ]
        cells = [name, results[0][0], *(ratio for _, ratio in results)]
        print(f"| {' | '.join(cells)} |", flush=True)
