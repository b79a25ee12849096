"""Unit tests of contracted functions, with no model, API key or recording."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from types import TracebackType
from typing import Any, Self, overload

from ._api.running import resolve_contract
from ._config import active_scripts
from ._effects import run_steps_blocking
from ._engine.attempt_state import AttemptState
from ._engine.http_observer import observe_sdk_clients
from ._engine.offline import check_given_answer
from ._engine.state import CallState
from ._errors import FakeModelError
from ._hooks import NullHooks
from ._providers.fake import FakeRequest, Script, instantiate_error_class, is_reply_function
from ._types import Violation

__all__ = ["FakeModel", "FakeRequest", "check_answer", "fake_model"]
__tracebackhide__ = True


class FakeModel:
    """The context manager that `fake_model` returns."""

    def __init__(self, script: Script) -> None:
        self._script = script

    @property
    def requests(self) -> list[FakeRequest]:
        """The requests for an answer, in order. The judge's are not included."""
        return self._script.requests

    def __enter__(self) -> Self:
        observe_sdk_clients()
        active_scripts.append(self._script)
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        active_scripts.remove(self._script)
        declared = self._script.declared_sentences
        for sentence in self._script.verdicts:
            if sentence not in declared:
                message = (
                    f"fake_model() has a verdict on {sentence!r}, but no contract that was called in the "
                    "block declares that judged condition."
                )
                for match in get_close_matches(sentence, declared, n=1, cutoff=0):
                    message += f" Did you mean {match!r}?"
                if error is None:
                    raise FakeModelError(message)
                error.add_note(message)


def fake_model(*replies: object, verdicts: Mapping[str, bool] | None = None) -> FakeModel:
    """Return a context manager in which every `prompt()` of the process is answered from `replies`, in order.

    Parsing, checks, repair, tools and hooks run as usual, and nothing is sent. A request for which no reply
    is left raises `AssertionError`.

    replies: each is text as a model would write it, a value of the return type or its plain data, a
        `ToolCall` or a list of them, a `Reply`, or an exception to raise. The last one may be a callable,
        which takes the messages and returns any of those, for its request and all later ones.
    verdicts: whether each judged condition holds, by its text. One that is omitted holds.
    """
    if any(map(is_reply_function, replies[:-1])):
        raise TypeError("A callable reply answers all later requests too, so it must be the last one.")
    if verdicts is not None and not (
        isinstance(verdicts, Mapping)
        and all(isinstance(sentence, str) and type(holds) is bool for sentence, holds in verdicts.items())
    ):
        raise TypeError(f"verdicts must map the text of a judged condition to a bool, not be {verdicts!r}.")
    return FakeModel(Script(map(instantiate_error_class, replies), verdicts or {}))


@overload
def check_answer(
    function: Callable[..., Any], answer: object, /, *args: Any, given: object, **kwargs: Any
) -> list[Violation]: ...
@overload
def check_answer(
    function: Callable[..., Any], answer: object, /, *args: Any, tool_calls: object, **kwargs: Any
) -> list[Violation]: ...
@overload
def check_answer[**P](
    function: Callable[P, Any], answer: object, /, *args: P.args, **kwargs: P.kwargs
) -> list[Violation]: ...
def check_answer(function: Any, answer: object, /, *args: Any, **kwargs: Any) -> list[Violation]:
    """Return the violations of the return type and the code checks by `answer`, for the given arguments.

    `answer` is text as a model would write it, or a value of the return type or its plain data. The body,
    the pre-conditions, the judge and any fix do not run. For a check that takes `given` or `tool_calls`,
    pass that value as a keyword.
    """
    contract, args, kwargs = resolve_contract(function, args, kwargs)
    reserved_names = {"given", "tool_calls"} - contract.signature.parameters.keys()
    reserved_values = {name: kwargs.pop(name) for name in reserved_names if name in kwargs}
    if "given" in reserved_names - reserved_values.keys() and any(
        check.has_parameter("given") for check in contract.code_conditions
    ):
        raise TypeError(
            f"A check of {contract.name}() takes `given`, which its body would supply. Pass given=... too."
        )
    call = CallState(contract, args, kwargs, NullHooks)
    call.start_offline(reserved_values.get("tool_calls", ()))
    attempt = AttemptState(call, 1, given=reserved_values.get("given"))
    steps = check_given_answer(attempt, answer, call.contract.code_conditions)
    violations: list[Violation] = run_steps_blocking(steps, contract.is_async)[1]
    return violations
