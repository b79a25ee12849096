"""The interface through which the runtime calls the modules of `_integrations`, and their registry.

This layer is below the engine, so `attempt` (an `AttemptState`) and `output` (an `OutputType`) are `Any`
here. Each override declares the real types.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar

from ._types import Reply


@dataclass(frozen=True)
class ExtractedCondition:
    """A condition that was declared with another package's decorator."""

    function: Callable[..., Any]
    description: str | None
    location: str


class Integration:
    """Support for one third-party package. Each method does nothing unless a subclass overrides it."""

    package: ClassVar[str]
    """The top-level module name. The integration is active once that module is imported."""

    def create_plugin(self) -> object | None:
        """Return a pluggy plugin to register, or None. Called even if the integration is inactive."""
        return None

    def extract_conditions(self, body: Any) -> tuple[Any, list[ExtractedCondition], list[ExtractedCondition]]:
        """Return `body` without the package's decorators, and their pre- and post-conditions."""
        return body, [], []

    def validate_body(self, body: Any) -> None:
        """Raise TypeError if `body`, which returned a prompt or a response, must return the answer itself."""

    def convert_task(self, task: Any) -> Any:
        """Return the messages in `task` if it is an object of the package, else `task`."""
        return task

    def convert_task_message(self, message: Any) -> list[dict[str, Any]] | None:
        """Convert `message`, an item of a task, to message dicts. Return None for an unknown type."""
        return None

    def convert_agent_turn(self, turn: Any) -> list[dict[str, Any]] | None:
        """Convert `turn`, which only an agent's history may hold, or return None for an unknown type."""
        return None

    def build_run_kwargs(self, messages: Sequence[Any], first_run: Sequence[Any]) -> dict[str, Any]:
        """Return an agent's keyword arguments for `messages`. `first_run` is the first attempt's history."""
        return {}

    def observe_body(self, attempt: Any) -> AbstractContextManager[None] | None:
        """Return a context that updates `attempt.tracked`, or None to be called again in `with_contract`."""
        return None

    def extract_answer(self, attempt: Any, output: Any, return_value: Any) -> Any:
        """Return the answer in `return_value` if it is an agent's result, else `return_value`."""
        return return_value

    def parse_response(self, response: object) -> Reply | None:
        """Extend the built-in `llm_contracts_read` hook. Return None for an unknown type."""
        return None


integrations_by_package: dict[str, Integration] = {}


def register_integration[T: Integration](integration_class: type[T]) -> type[T]:
    """Register an instance of the decorated class."""
    integrations_by_package[integration_class.package] = integration_class()
    return integration_class


def get_active_integrations() -> list[Integration]:
    """Return the integrations whose package is imported."""
    return [integration for package, integration in integrations_by_package.items() if package in sys.modules]
