"""Errors for invalid declarations, API misuse and missing settings, and their messages."""

import functools

import pydantic.v1
import pytest
from server import RawResponse, build_completion

from llm_contracts import (
    ConfigurationError,
    RefusalError,
    contract,
    ensures,
    prompt,
    requires,
    run,
    stream,
    with_contract,
)


@contract
def ask_text(text="Hi") -> str:
    return prompt(text)


def wrap_function(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


async def async_check(result):
    return True


@pytest.mark.parametrize(
    ("decorator", "problem"),
    [
        (ensures(lambda reslt: True), "asks for 'reslt'"),
        (requires(lambda result: True), "asks for 'result'"),
        (ensures(async_check), "async check"),
        (contract(attempts=0), "at least 1"),
        (contract(models="one"), "list of model names"),
        (contract(timeout=0), "positive"),
        (contract(strategy=dict), "must be an instance"),
        (contract(retry_on=["KeyError"]), "exception classes"),
        (ensures(int, soft=True), "not to the output type"),
        (ensures("Polite.", early=True), "code check"),
        (ensures(42), "Expected a callable"),
        (lambda f: ensures(int)(ensures(str)(f)), "two output types"),
        (lambda f: contract(attempts=1)(contract(attempts=2)(f)), "two @contract policies"),
        (lambda f: contract(wrap_function(contract(f))), "between two"),
        (lambda f: contract(functools.cache(contract(f))), "between two"),
    ],
)
def test_an_invalid_declaration_fails_immediately_with_the_signature(decorator, problem):
    def greet(name: str) -> str: ...

    with pytest.raises((TypeError, ValueError), match=rf"greet\(name: str\) -> str: .*{problem}"):
        decorator(greet)


def test_generators_and_pydantic_v1_are_rejected():
    class Old(pydantic.v1.BaseModel):
        x: int

    def generator():
        yield

    def old() -> list[Old]: ...

    with pytest.raises(TypeError, match="use stream"):
        contract(generator)
    with pytest.raises(TypeError, match="from pydantic import BaseModel"):
        contract(old)


@pytest.mark.parametrize("entry", [run, stream])
def test_a_foreign_decorator_is_never_bypassed(entry):
    with pytest.raises(TypeError, match="would bypass"):
        entry(wrap_function(ask_text))
    with pytest.raises(TypeError, match="has no contract"):
        entry(len, "")


@pytest.mark.parametrize(
    "misuse",
    [
        str,
        bool,
        "{}".format,
        lambda p: p == 1,
        lambda p: p.text,
        lambda p: None,
        lambda p: [p],
        lambda p: prompt("2"),
    ],
)
def test_misusing_a_prompt_raises_type_error(misuse):
    with pytest.raises(TypeError, match=r"return prompt\(...\)"):
        contract(lambda: misuse(prompt("Hi")))()


@pytest.mark.parametrize("function", [prompt, with_contract])
def test_prompt_and_with_contract_raise_outside_a_body(function):
    with pytest.raises(TypeError, match="inside the body of a contracted function"):
        function("Hi")


def test_missing_settings_say_how_to_set_them(server, monkeypatch, pytestconfig):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(ConfigurationError, match="OPENAI_API_KEY"):
        ask_text()
    monkeypatch.delenv("LLM_CONTRACTS_MODEL")
    with pytest.raises(ConfigurationError, match="LLM_CONTRACTS_MODEL"):
        ask_text()


def test_terminal_escapes_in_model_text_are_escaped(server):
    server.set_replies(RawResponse(build_completion(None, refusal="no\x1b[2J").body))
    with pytest.raises(RefusalError, match=r"no\\x1b\[2J"):
        ask_text()
