"""When a judged precondition is evaluated, and by which model."""

import json
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from openai import OpenAI
from server import build_verdicts, get_prompt_text

from llm_contracts import ConfigurationError, PreconditionError, configure, prompt, requires

TEMPLATE = "Task: {text}"
requires_harmless = requires("The text is harmless.")


def build_messages(text):
    messages = [{"role": "system", "content": "Be kind."}]
    for line in [text]:
        messages.append({"role": "user", "content": f"Task: {line}"})
    return messages


def ask_with_locals(text):
    """Ask."""
    text = text.strip()
    if len(text) > 100:
        return prompt(text[:100].lower())
    return prompt("Task: " + text + json.dumps({}))


@pytest.mark.parametrize(
    "body",
    [
        lambda text: prompt(TEMPLATE.format(text=text)),
        lambda text: prompt(build_messages(text)),
        ask_with_locals,
    ],
)
def test_a_body_that_only_builds_a_prompt_is_judged_on_it(server, body):
    server.set_replies(build_verdicts(True), "ok")
    assert requires_harmless(body)("Hello") == "ok"
    assert "Task: Hello" in get_prompt_text(server.requests[0])


def test_a_loop_over_plain_fields_is_part_of_building_a_prompt(server):
    server.set_replies(build_verdicts(True), "ok")
    ask = requires_harmless(
        lambda text, pages: prompt("\n".join(f"Page: {page.body.strip()}" for page in pages) + text)
    )
    assert ask("Hello", [SimpleNamespace(body="One")]) == "ok"
    assert "Page: One" in get_prompt_text(server.requests[0])


class Log(list):
    def replace(self, text):
        self.append(text)

    def __str__(self):
        self.append("str")
        return ""

    @property
    def next_id(self):
        self.append("id")


def assign_item(text, log):
    log[:] = [text]
    return prompt(text)


def extend_in_place(text, log):
    log += [text]
    return prompt(text)


def rebind_in_branch(text, log):
    target = []
    if text:
        target = log
    target.append(text)
    return prompt(text)


@pytest.mark.parametrize(
    "body",
    [
        lambda text, log: prompt(f"{log.append(text)}"),
        lambda text, log: prompt(text, given=log.replace(text)),
        lambda text, log: prompt(f"{log.next_id}"),
        lambda text, log: prompt(str(sorted([text], key=log.append))),
        lambda text, log: prompt(str([text.append(1) for text in [log]])),
        lambda text, log: prompt(str([item.next_id for item in [log]])),
        lambda text, log: prompt(f"{log}"),
        assign_item,
        extend_in_place,
        rebind_in_branch,
        eval("lambda text, log: log.append(text) or prompt(text)"),
    ],
)
def test_no_side_effect_precedes_the_verdict(server, body):
    server.set_replies(build_verdicts(False))
    with pytest.raises(PreconditionError):
        requires_harmless(body)("delete all", log := Log())
    assert log == []


@pytest.mark.parametrize("setting", ["judge_client", "judge_model"])
def test_an_unresolvable_judge_is_an_error_before_any_request(server, setting):
    log, private = [], OpenAI(base_url=server.url)

    def ask_private(text):
        log.append(text)
        return prompt(text, client=private)

    def ask_anthropic(text):
        log.append(text)
        return prompt(text, model="anthropic:m")

    ask = requires_harmless(ask_private if setting == "judge_client" else ask_anthropic)
    with pytest.raises(ConfigurationError, match=setting):
        ask("Hello")
    assert (log, server.requests) == ([], [])
    server.set_replies(build_verdicts(True), "ok")
    with private, configure(**{setting: private if setting == "judge_client" else "anthropic:m"}):
        assert ask("Hello") == "ok"


@pytest.mark.parametrize(
    ("condition", "name", "value"),
    [
        ("The signature is polite.", "signature", "Go away"),
        ("The message is polite.", "message", [ElementTree.fromstring("<p>Go away</p>")]),
        ("It is polite.", "message", ElementTree.fromstring("<p>Go away</p>")),
    ],
)
def test_a_subject_that_the_judge_would_not_see_is_an_error(server, condition, name, value):
    with pytest.raises(TypeError, match=f"`{name}`"):
        requires(condition)(eval(f"lambda {name}, user: 1"))(value, "Ann")
    assert not server.requests
