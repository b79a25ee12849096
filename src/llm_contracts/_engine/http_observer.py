"""Observing the model requests that a body sends by itself, to learn whether a tool has run in it.

A request that carries a new tool result proves that a tool ran, whatever loop or SDK ran it. The HTTP
clients are observed through `sys.monitoring`, so nothing is patched and no other function is slowed.
"""

import contextlib
import importlib
import inspect
import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from operator import attrgetter
from types import CodeType

from .._config import active_scripts
from .._messages import format_conversation
from .._providers.tool_turns import find_result_keys
from .attempt_state import AttemptState
from .state import CallState, current_body_attempt

# For each client, the functions that return a request, or the bytes of a response.
_HTTPX_FUNCTIONS = ("Client.build_request", "Response.read", "Response.aread")
_OBSERVED_FUNCTIONS = {
    "httpx2": _HTTPX_FUNCTIONS,
    "httpx": _HTTPX_FUNCTIONS,
    "requests": ("Session.prepare_request",),
    "botocore.awsrequest": ("AWSRequest.prepare",),
}
_UNASSIGNED_TOOL_IDS = (4, 3)
_CONVERSATION = re.compile(rb'"(?:messages|contents|input)": ?["\[]')
_TOOL_OFFER = re.compile(rb'"(?:tools|functions)": ?\[\s*\{')
_TOOL_RESULT = re.compile(
    rb'"role": ?"(?:tool|function)"|"(?:tool_result|functionResponse|toolResult)"|_call_output"'
)
_TOOL_REQUEST = re.compile(rb'"tool_calls":\s*\[\s*\{|"type":\s*"(?:tool_use|function_call)"|"functionCall"')
_TASK_SAMPLE_LENGTH = 200
_SDK_HEADERS = ("x-stainless-lang", "x-goog-api-client")
_OWN_CLIENT_MESSAGE = (
    "{caller} calls a client of its own, so fake_model() cannot answer it. Nothing was sent. "
    "Make it `return prompt(..., client=...)` from a contracted function, or test it with a recording."
)

running_bodies: set[AttemptState] = set()
_observed_modules: dict[str, object] = {}


class OverlapError(TypeError):
    """A concurrent sample was about to use tools. It is rerun sequentially."""


@contextlib.contextmanager
def observe_callable_client(attempt: AttemptState) -> Iterator[None]:
    """Observe the requests of a callable `client=`, which may be an agent with its own tools."""
    attempt.reset_tracking()
    tracked = attempt.tracked
    observe_imported_clients()
    token = current_body_attempt.set(attempt)
    running_bodies.add(attempt)
    try:
        yield
    finally:
        running_bodies.discard(attempt)
        current_body_attempt.reset(token)
        known_count = max(tracked.initial_result_count, sum(1 for _ in find_result_keys(attempt.messages)))
        if tracked.sent_results.total() > known_count:
            attempt.call.forbid_rerun(
                "It was not retried, since its client ran a tool. Give the tools to prompt(tools=...), "
                "or run the loop in the body and append each turn to the list from with_contract()."
            )


def raise_if_faked(call: CallState) -> None:
    if call.script:
        raise call.script.record_error(_OWN_CLIENT_MESSAGE.format(caller=f"{call.name}()"))


def observe_sdk_clients() -> None:
    """Observe the SDKs' HTTP client from its first request, even if no SDK has been imported yet."""
    importlib.import_module("httpx2")
    observe_imported_clients()


def observe_imported_clients() -> bool:
    """Start to observe each HTTP client that has been imported. Return whether there was a new one."""
    has_new_client = False
    for name, functions in _OBSERVED_FUNCTIONS.items():
        module = sys.modules.get(name)
        if module is not _observed_modules.get(name):
            with contextlib.suppress(AttributeError):  # Another thread is still importing it.
                for function in functions:
                    _observe_returns(attrgetter(function)(module))
                _observed_modules[name], has_new_client = module, True
    return has_new_client


def _observe_returns(function: Callable[..., object]) -> None:
    if (tool_id := _claim_tool_id()) is not None:
        code = inspect.unwrap(function).__code__
        sys.monitoring.set_local_events(tool_id, code, sys.monitoring.events.PY_RETURN)


@cache
def _claim_tool_id() -> int | None:
    for tool_id in _UNASSIGNED_TOOL_IDS:
        if sys.monitoring.get_tool(tool_id) in (None, __name__):
            sys.monitoring.free_tool_id(tool_id)
            sys.monitoring.use_tool_id(tool_id, __name__)
            sys.monitoring.register_callback(tool_id, sys.monitoring.events.PY_RETURN, _handle_return)
            return tool_id
    return None


def _handle_return(code: CodeType, offset: int, return_value: object) -> None:
    if not (running_bodies or active_scripts):
        return
    attempt = current_body_attempt.get()
    if attempt not in running_bodies:
        attempt = None
    if type(return_value) is bytes:
        if attempt and _TOOL_REQUEST.search(return_value):
            _defer_if_overlapping(attempt)
            attempt.record_pending_tool_request()
        return
    content = getattr(return_value, "_content", None) or getattr(return_value, "body", None)
    content = content.encode(errors="replace") if isinstance(content, str) else content
    if not (isinstance(content, bytes) and _CONVERSATION.search(content)):
        return
    if attempt:
        _record_request(attempt, content, is_own_context=True)
        return
    for script in active_scripts[-1:]:  # Other requests may go to the application under test.
        if any(name in getattr(return_value, "headers", ()) for name in _SDK_HEADERS):
            raise script.record_error(_OWN_CLIENT_MESSAGE.format(caller="Code in the block"))
    # A thread without the body's context is attributed to each body whose task it sends.
    for candidate in running_bodies.copy():
        if _has_task_text(content, candidate):
            _record_request(candidate, content, is_own_context=False)


def _defer_if_overlapping(attempt: AttemptState) -> None:
    if attempt.may_overlap:
        attempt.defer()
        raise OverlapError


def _has_task_text(content: bytes, attempt: AttemptState) -> bool:
    """Return whether `content` has the task's text. Always true before `with_contract` is called."""
    sample = format_conversation(attempt.task[-1:]).strip().partition("\n")[0][:_TASK_SAMPLE_LENGTH]
    encodings = (json.dumps(sample, ensure_ascii=is_ascii)[1:-1] for is_ascii in (False, True))
    return any(encoding.encode(errors="replace") in content for encoding in encodings)


def _hash_conversation(request: object) -> int:
    """Return a hash of the first user turn of `request`."""
    turns = request.get("messages") or request.get("contents") if isinstance(request, dict) else None
    for turn in turns if isinstance(turns, list) else ():
        if isinstance(turn, dict) and turn.get("role") == "user":
            return hash(format_conversation([turn]))
    return 0


def _record_request(attempt: AttemptState, content: bytes, is_own_context: bool) -> None:
    raise_if_faked(attempt.call)
    tracked = attempt.tracked
    if tracked.running_tools:  # The request belongs to a tool that the framework has reported.
        return
    result_keys: Counter[str] = Counter()
    if _TOOL_RESULT.search(content):
        with contextlib.suppress(ValueError):
            data = json.loads(content)
            conversation = _hash_conversation(data)  # Some servers restart call ids per conversation.
            result_keys.update(f"{conversation} {key}" for key in find_result_keys(data))
    offers_tools = _TOOL_OFFER.search(content) is not None
    if is_own_context and not tracked.request_count:
        attempt.call.raise_if_out_of_budget()
        attempt.record_initial_results(result_keys.total())
    if is_own_context and (offers_tools or attempt.is_deferred):
        _defer_if_overlapping(attempt)
    attempt.record_http_request(result_keys, offers_tools)
