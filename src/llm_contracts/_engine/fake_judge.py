"""The judge's verdicts under `fake_model`."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._contracts.conditions import Condition, JudgedCondition
from .._providers.fake import FakeProvider, Script
from .routes import Route
from .state import CallState


def _list_sentences(check: Condition, arguments: Mapping[str, Any]) -> list[str]:
    """Return the texts that name `check` in `verdicts`: with `arguments` substituted, and as declared."""
    return [check.format_rule(arguments), check.name]


def declare_sentences(call: CallState) -> None:
    """Declare the judged conditions of `call`, which may fail before it reaches the judge."""
    assert call.script
    if call.script.verdicts:
        for check in (*call.contract.preconditions, *call.contract.postconditions):
            if isinstance(check, JudgedCondition):
                call.script.declared_sentences.update(_list_sentences(check, call.arguments))


def build_fake_judge_route(
    script: Script, checks: Sequence[Condition], arguments: Mapping[str, Any], keys: Sequence[str]
) -> Route:
    """Return a route that answers with the scripted verdict of each of `checks`, under its key in `keys`."""
    reply = {}
    for key, check in zip(keys, checks, strict=True):
        sentences = [text for text in _list_sentences(check, arguments) if text in script.verdicts]
        script.declared_sentences.update(sentences)  # The sentence of `build_judge` is in no contract.
        holds = script.verdicts[sentences[0]] if sentences else True
        reply[key] = {"reason": "The verdict is from fake_model().", "holds": holds}
    return Route(FakeProvider(script, lambda request: reply, expects_text=False), "", {})
