"""A user's callable that receives its arguments by keyword."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._effects import Invoke
from .._parsing.iterators import guard_iterator
from .signatures import get_signature


@dataclass(frozen=True)
class Callback:
    """A user's callable and its parameter names. If those are None, it takes the result by position."""

    function: Callable[..., Any]
    parameter_names: tuple[str, ...] | None

    @staticmethod
    def from_keyword_function(function: Callable[..., Any], available_names: Collection[str]) -> Callback:
        """Return a callback that passes `function` those of `available_names` that it accepts.

        Raises LookupError with the first required parameter that cannot be supplied.
        """
        bound_keywords = function.keywords if isinstance(function, partial) else {}
        names: list[str] = []
        for name, parameter in get_signature(function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                names += [
                    other for other in available_names if other not in (*names, *bound_keywords, "tool_calls")
                ]
            elif (
                name in available_names
                and name not in bound_keywords
                and parameter.kind > parameter.POSITIONAL_ONLY
            ):
                names.append(name)
            elif parameter.default is parameter.empty:
                raise LookupError(name)
        return Callback(function, tuple(names))

    @staticmethod
    def from_result_function(function: Callable[..., Any], available_names: Collection[str]) -> Callback:
        """Return a callback that passes the result by position, unless `function` has a `result` parameter.

        This lets `fix` and `score` accept `str.lower` and `len` as well as `lambda result, text: ...`.
        """
        try:
            has_result_parameter = "result" in get_signature(function).parameters
        except ValueError:
            has_result_parameter = False
        return (
            Callback.from_keyword_function(function, available_names)
            if has_result_parameter
            else Callback(function, None)
        )

    def select_arguments(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: guard_iterator(name, values[name]) for name in self.parameter_names or ()}

    def build_invocation(self, values: Mapping[str, Any], deadline: float | None = None) -> Invoke:
        if self.parameter_names is None:
            return Invoke(partial(self.function, values["result"]), deadline)
        return Invoke(partial(self.function, **self.select_arguments(values)), deadline)
