"""Schemas in the prompt and in the request, and the handling of provider rejections."""

import enum
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, create_model
from server import RawResponse, build_error, get_prompt_text

from llm_contracts import RefusalError, contract, ensures, prompt, run


class City(BaseModel):
    name: str


class Size(BaseModel):
    metres: int


def ask(output_type, **params):
    return run(contract(ensures(output_type)(lambda: prompt("Hi", **params))))


@pytest.mark.parametrize(
    "body",
    [
        {"error": "response_format is not supported"},
        {
            "object": "error",
            "message": {"detail": [{"loc": ["body", "response_format"], "msg": "Extra inputs"}]},
        },
        b'[{"error": {"message": "The schema has too many states."}}]',
        {"error": {"message": "Provider returned error", "metadata": {"raw": "json_schema is unavailable"}}},
        b"This model has no structured output",
    ],
)
def test_a_rejection_in_any_shape_falls_back(server, body):
    server.set_replies(RawResponse(body, 400), {"name": "Lima"})
    assert len(ask(City).attempts) == 1
    assert server.requests[1]["response_format"] == {"type": "json_object"}


def test_only_an_unsupported_feature_downgrades_other_types(server):
    server.set_replies(
        build_error(400, "JSON schema conversion failed: bad pattern"), {"name": "Lima"}, {"metres": 3}
    )
    assert ask(City).ok and ask(Size).ok
    assert server.requests[-1]["response_format"]["type"] == "json_schema"


def test_a_reply_that_the_provider_found_invalid_is_a_failed_attempt(server):
    failed = {
        "message": "Failed to generate JSON.",
        "code": "json_validate_failed",
        "failed_generation": "Lima!",
    }
    server.set_replies(RawResponse({"error": failed}, 400), {"name": "Lima"})
    assert len(ask(City).attempts) == 2
    assert server.requests[1]["response_format"]["type"] == "json_schema"


def test_a_filtered_prompt_is_a_refusal(server):
    server.set_replies(
        RawResponse({"error": {"message": "The prompt was filtered.", "code": "content_filter"}}, 400)
    )
    with pytest.raises(RefusalError):
        ask(City)


def test_stream_false_reaches_the_api(server):
    server.set_replies("Hi")
    assert ask(str, stream=False).ok
    assert server.requests[0]["stream"] is False


def build_nested_model(levels):
    output_type = int
    for level in range(levels):
        output_type = create_model(f"Level{level}", inner=output_type)
    return output_type


def build_literal(count, prefix):
    return Literal[tuple(f"{prefix}{number}" for number in range(count))]


@pytest.mark.parametrize(
    ("output_type", "is_strict"),
    [
        (build_nested_model(10), True),
        (build_nested_model(11), False),
        (create_model("Two", a=build_literal(500, "a"), b=build_literal(500, "b")), True),
        (create_model("Two", a=build_literal(501, "a"), b=build_literal(500, "b")), False),
        (create_model("Long", a=build_literal(251, "a" * 60)), False),
    ],
)
def test_strict_modes_limits_are_totals(server, output_type, is_strict):
    server.set_replies("?")
    ask(output_type)
    assert server.requests[0]["response_format"]["json_schema"]["strict"] is is_strict


@pytest.mark.parametrize(
    ("output_type", "expected_text"),
    [
        (dict[enum.Enum("Meal", {"A": "lunch", "B": "supper"}), int], '{<key: "lunch" | "supper">: integer}'),
        (dict[Annotated[str, Field(pattern="^a+$")], int], '{<key: string (pattern "^a+$")>: integer}'),
        (
            Annotated[Decimal, Field(ge=0, max_digits=5, decimal_places=2)],
            "maxDecimalPlaces 2; maxDigits 5; minimum 0.0",
        ),
    ],
)
def test_schema_text_in_the_prompt(server, output_type, expected_text):
    server.set_replies("?")
    ask(output_type)
    assert expected_text in get_prompt_text(server.requests[0])
