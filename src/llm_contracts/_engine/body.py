"""The functions that a body calls, `prompt` and `with_contract`, and the runner that sets their context."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from inspect import iscoroutine
from string.templatelib import Template
from typing import Any, NoReturn, cast

from .._contracts.tools import partition_tools
from .._effects import Invoke, Steps
from .._integration_registry import get_active_integrations
from .._messages import format_conversation, render_templates, to_messages
from .._parsing.iterators import is_exhausted
from .attempt_state import AttemptState
from .hook_contexts import enter_hook_contexts
from .http_observer import observe_imported_clients, observe_sdk_clients, raise_if_faked, running_bodies
from .pacing import wait_before_body, wait_in_body
from .prompt_spec import PromptSpec
from .request_plan import RequestPlan
from .state import CallState, current_body_attempt
from .user_tool_loop import Messages, record_body_tool_calls, reject_unobserved_tools, to_message_dicts

_RETURN_PROMPT_MESSAGE = "prompt() only describes a request, so the body must end in `return prompt(...)`."


class _PromptPlaceholder:
    """The return value of `prompt()`. Any use of it as the answer raises TypeError."""

    def __init__(self, prompt: PromptSpec) -> None:
        self._prompt = prompt

    def _raise_misuse_error(self, *args: object) -> NoReturn:
        raise TypeError(
            f"{_RETURN_PROMPT_MESSAGE} To use the answer, call the contracted function from another one."
        )

    __str__ = __format__ = __bool__ = __eq__ = __ne__ = __len__ = __iter__ = __getitem__ = _raise_misuse_error
    __add__ = __radd__ = __contains__ = _raise_misuse_error

    def __await__(self) -> NoReturn:
        raise TypeError(f"{_RETURN_PROMPT_MESSAGE} That holds in `async def` too, with no `await`.")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self._raise_misuse_error()

    def __repr__(self) -> str:
        return "<prompt() that has not been sent>"


@dataclass
class _BodyRun:
    attempt_state: AttemptState
    plan: RequestPlan
    prompts: list[_PromptPlaceholder] = field(default_factory=list)
    message_list: Messages | None = None
    is_finished: bool = False
    observers: ExitStack = field(default_factory=ExitStack)
    observed_packages: set[str] = field(default_factory=set)

    def observe_imported_libraries(self) -> None:
        """Observe new imports. Runs as the body starts, and again in each `with_contract` call."""
        observe_imported_clients()
        for integration in get_active_integrations():
            if integration.package in self.observed_packages:
                continue
            if observer := integration.observe_body(self.attempt_state):
                self.observed_packages.add(integration.package)
                self.observers.enter_context(observer)


_current_body_run: ContextVar[_BodyRun | None] = ContextVar("llm_contracts_body", default=None)


def prompt[T](  # type: ignore[type-var]
    text_or_messages: str | Template | Iterable[Any],
    *,
    model: str | None = None,
    client: Any = None,
    given: Any = None,
    **params: Any,
) -> T:  # pyright: ignore[reportInvalidTypeVarUse]
    """Describe a request for the runtime to send. Return it from a contracted body, which then runs once.

    `client` is an OpenAI, Anthropic or Gemini client, or a callable on the messages.
    `given` is passed to checks and validators, and `params` to the API. The functions in `tools=` run when
    the model calls them, each after its own pre-conditions.
    """
    run = _get_body_run("prompt")
    if params.get("stream"):
        raise TypeError("prompt() takes no stream=True. Call the function through stream(fn, ...) instead.")
    params = render_templates(params)
    tools, tool_dicts = partition_tools(params.get("tools") or ())
    if tools:
        del params["tools"]
        if tool_dicts:
            params["tools"] = tool_dicts
    run.prompts.append(
        _PromptPlaceholder(PromptSpec(to_messages(text_or_messages), model, client, given, params, tools))
    )
    return cast(T, run.prompts[-1])


def with_contract(text_or_messages: str | Template | Iterable[Any], *, given: Any = None) -> Messages:
    """Return this attempt's messages (task, schema, rules and repair), for a body that calls a model."""
    run = _get_body_run("with_contract")
    attempt = run.attempt_state
    raise_if_faked(attempt.call)
    raise_if_prompt_required(attempt)
    attempt.call.raise_if_out_of_budget()
    attempt.call.contract.output.raise_if_no_schema()
    wait_in_body(attempt)
    observe_sdk_clients()
    run.observe_imported_libraries()
    attempt.set_task(to_messages(text_or_messages), given)
    attempt.call.record_model_call(attempt.task)
    if attempt.number > 1 and len(format_conversation(attempt.task)) < len(
        format_conversation(attempt.call.first_task or [])
    ):
        _raise_if_arguments_exhausted(attempt.call, lambda value: isinstance(value, Iterator))
    messages = attempt.call.transcript.build_messages(attempt.task, run.plan.additions)
    attempt.set_messages(to_message_dicts(messages))
    run.message_list = Messages.build_for_attempt(
        (dict(message) if isinstance(message, dict) else message for message in messages), attempt
    )
    attempt.tracked.set_tool_call_source("list", run.message_list.get_tool_calls)
    return run.message_list


def raise_if_prompt_required(attempt: AttemptState) -> None:
    call = attempt.call
    policy = call.contract.policy
    if call.is_streaming or policy.models or policy.bound:
        features = {"stream()": call.is_streaming, "models=": policy.models, "max_error_rate=": policy.bound}
        feature = next(name for name, is_used in features.items() if is_used)
        raise TypeError(
            f"{feature} needs the runtime to send the request, but {call.name}() calls a client of its own. "
            "Make it `return prompt(..., client=...)`."
        )


def run_body(attempt: AttemptState, plan: RequestPlan) -> Steps[Any]:
    """Run the body and return its result. If that is a prompt, store it in `call.prompt`."""
    call = attempt.call
    if attempt.number > 1:
        _raise_if_arguments_exhausted(call, is_exhausted)
    if call.settings.get("requests_per_minute"):
        yield from wait_before_body(attempt)
        call.raise_if_out_of_budget()
    run = _BodyRun(attempt, plan)
    token = _current_body_run.set(run)
    attempt_token = current_body_attempt.set(attempt)
    running_bodies.add(attempt)
    try:
        with enter_hook_contexts(attempt, call.transcript.merge_additions(plan.additions)), run.observers:
            run.observe_imported_libraries()
            body = partial(call.contract.body, *call.args, **call.kwargs)
            result = yield Invoke(body, call.limits.deadline)
    except Exception as error:
        if run.prompts and call.contract.output.is_subject_of(error):
            raise TypeError(_RETURN_PROMPT_MESSAGE) from error
        attempt.record_body_error()
        _finish_body_run(run)
        raise
    finally:
        run.is_finished = True
        running_bodies.discard(attempt)
        _current_body_run.reset(token)
        current_body_attempt.reset(attempt_token)
    if iscoroutine(result):
        result.close()
        raise TypeError(f"{call.name}() returned a coroutine. Add the missing `await`.")
    if run.prompts or type(result) is _PromptPlaceholder:
        if len(run.prompts) != 1 or result is not run.prompts[0]:
            raise TypeError(f"{call.name}() made a prompt() that it did not return. {_RETURN_PROMPT_MESSAGE}")
        if attempt.messages:
            raise TypeError("prompt() adds the contract itself. Give it the task, without with_contract().")
        call.record_prompt(result._prompt)
    _finish_body_run(run)
    return result


def _finish_body_run(run: _BodyRun) -> None:
    attempt = run.attempt_state
    attempt.call.record_body_end()
    for reply in attempt.tracked.replies:
        attempt.record_usage(reply, attempt.messages)
    if attempt.call.prompt is None:
        has_new_client = observe_imported_clients()
        if has_new_client:
            attempt.tracked.record_late_http_client()
        record_body_tool_calls(attempt, run.plan.additions, run.message_list)
        reject_unobserved_tools(attempt)


def _raise_if_arguments_exhausted(call: CallState, is_exhausted: Callable[[object], bool]) -> None:
    for name, value in call.arguments.items():
        if is_exhausted(value):
            raise TypeError(
                f"{call.name}() needs another attempt, but the first one used up `{name}`, which is a "
                f"{type(value).__name__}. Pass a list, or for a file, its text."
            )


def _get_body_run(name: str) -> _BodyRun:
    run = _current_body_run.get()
    if run is None or run.is_finished:
        raise TypeError(
            f"{name}() works only inside the body of a contracted function. "
            "Decorate the function with @contract, @requires or @ensures."
        )
    return run
