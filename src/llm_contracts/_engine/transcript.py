"""The tool turns of one call. The transcript is append-only, and each later attempt continues from it.

That keeps a tool from running twice, a provider's prompt cache valid, and Anthropic's thinking blocks bound
to the turns that they followed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .. import _prompt_templates as templates
from .._contracts.tools import Tool
from .._messages import Additions, Message, build_message
from .._providers.tool_turns import strip_id_suffix
from .._types import Reply, ToolCall, ToolRequest

_NO_ADDITIONS = Additions()


@dataclass
class ToolStep:
    """A tool call that ran."""

    attempt_number: int
    round_number: int
    tool: Tool
    arguments: dict[str, Any]
    """A copy from before the tool ran."""
    raw_arguments: str
    result: str = ""


@dataclass
class Transcript:
    turns: list[Any] = field(default_factory=list)
    """The messages after the task."""
    all_calls: list[ToolCall] = field(default_factory=list)
    steps: list[ToolStep] = field(default_factory=list)
    round_count: int = 0
    _last_step_by_key: dict[str, ToolStep] = field(default_factory=dict)
    _task_additions: Additions = _NO_ADDITIONS
    """The suffix and examples of the request that the first turn followed."""
    _library_texts: list[str] = field(default_factory=list)
    _stable_entries: list[Any] = field(default_factory=list)
    """The representation of `_library_texts` in a recording."""

    @property
    def calls(self) -> list[ToolCall]:
        """The tool calls that ran."""
        return [call for call in self.all_calls if not call.violations]

    @property
    def visible_calls(self) -> list[ToolCall]:
        """The tool calls that ran, without the default arguments that the model was not shown."""
        if not self.steps:
            return self.calls
        return [
            replace(call, arguments=step.tool.get_visible_arguments(step.arguments, step.raw_arguments))
            for call, step in zip(self.calls, self.steps, strict=True)
        ]

    @property
    def rejected_calls(self) -> list[ToolCall]:
        return [call for call in self.all_calls if call.violations]

    def merge_additions(self, additions: Additions) -> Additions:
        """Return `additions` with the task's original suffix, and with all library texts sent since."""
        if not self.turns:
            return additions
        stable = additions.stable_form | (
            {"earlier": list(self._stable_entries)} if self._stable_entries else {}
        )
        return replace(
            additions,
            suffix=self._task_additions.suffix,
            example_turns=self._task_additions.example_turns,
            tool_round_texts=tuple(self._library_texts),
            stable_form=stable,
        )

    def build_messages(self, task: Sequence[Message], additions: Additions) -> list[Any]:
        if not self.turns:
            return additions.apply_to(task)
        return [*self._task_additions.apply_to(task), *self.turns, *_build_exchange_turns(additions, task)]

    def add_turns(self, additions: Additions, task: Sequence[Message], turns: Sequence[Any]) -> None:
        """Append the exchange in `additions`, and the `turns` that followed that request."""
        if not self.turns:
            self._task_additions = Additions(additions.suffix, example_turns=additions.example_turns)
        if additions.exchange:
            self._library_texts += additions.exchange
            answer = additions.exchange[0] if additions.repaired_answer is None else additions.repaired_answer
            self._stable_entries.append({"repairing": answer})
        self.turns += [*_build_exchange_turns(additions, task), *turns]

    def begin_round(self, additions: Additions, reply: Reply) -> None:
        self.round_count += 1
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in reply.tool_requests
        ]
        message: Message = {"role": "assistant", "content": reply.text or None, "tool_calls": calls}
        if reply.native_message:
            message["native_message"] = reply.native_message
        self.add_turns(additions, [], [message])

    def add_result(self, request: ToolRequest, text: str, rejected_call: ToolCall | None) -> None:
        self.turns.append({"role": "tool", "tool_call_id": request.id, "content": text})
        if rejected_call:
            self.all_calls.append(rejected_call)
            self._library_texts.append(text)
            # As for an answer: a description is part of the match key, and a check without one is rerun.
            rules = [violation.stable_rule for violation in rejected_call.violations if violation.stable_rule]
            self._stable_entries.append({"refused": strip_id_suffix(request.id), "rules": rules})

    def add_repeat(self, request: ToolRequest, step: ToolStep) -> None:
        self._library_texts.append(templates.DUPLICATE_TOOL_CALL)
        self.add_result(request, templates.DUPLICATE_TOOL_CALL + step.result, rejected_call=None)

    def add_step(self, step: ToolStep, result: object) -> ToolCall:
        self.steps.append(step)
        self._last_step_by_key[step.tool.build_call_key(step.raw_arguments)] = step
        self.all_calls.append(ToolCall(step.tool.name, step.arguments, result))
        return self.all_calls[-1]

    def find_repeated_step(self, attempt_number: int, tool: Tool, raw_arguments: str) -> ToolStep | None:
        """Return the same call from this round or an earlier attempt. Across rounds, a model may poll."""
        step = self._last_step_by_key.get(tool.build_call_key(raw_arguments))
        return (
            step
            if step and (step.attempt_number < attempt_number or step.round_number == self.round_count)
            else None
        )


def _build_exchange_turns(additions: Additions, task: Sequence[Message]) -> list[Message]:
    return [
        build_message(role, text, reference_messages=task)
        for role, text in zip(("assistant", "user"), additions.exchange, strict=False)
    ]
