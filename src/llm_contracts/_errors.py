"""Exception classes, one per cause. Each is constructed from its message alone, so it can be pickled."""

from typing import Any

import icontract

from ._types import Outcome


class ContractError(Exception):
    """Base class of the errors that this library raises from a contracted call."""


class PreconditionError(ContractError, icontract.ViolationError):
    """The arguments violated a `requires` condition. No answer was generated."""

    outcome: Outcome[Any]


class PostconditionError(ContractError, icontract.ViolationError):
    """No answer satisfied the contract. `outcome` contains every attempt."""

    outcome: Outcome[Any]


class RefusalError(ContractError):
    """The model refused to answer, or a content filter blocked the reply."""


class JudgeError(ContractError):
    """The judge returned no valid verdict in two tries."""


class ProviderError(ContractError):
    """The provider's response contains no answer: it has an error, no choices, or a tool call."""


class ConfigurationError(ContractError, ValueError):
    """No model or no API key is configured."""


class AmbiguousFixError(TypeError):
    """The return value of a `fix` is ambiguous. Unlike errors from a soft check's `fix`, it propagates."""


class BudgetExceeded(Exception):
    """Internal to the engine loop: the call exceeded its `timeout` or `token_budget`."""


class StepLimitExceeded(BudgetExceeded):
    """Internal to the engine loop: the model requested more than `max_steps` rounds of tool calls."""


class FakeModelError(AssertionError):
    """A mistake in a test that uses `fake_model`."""
