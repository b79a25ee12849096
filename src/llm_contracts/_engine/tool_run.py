"""The link between a tool call that a model requested and the contract of that tool."""

from dataclasses import dataclass, field

from .._contracts.contract import Contract
from .._types import Violation


@dataclass
class ToolRun[AttemptT]:
    """A tool call in progress. The tool's contract reads it to detect that a model is the caller."""

    name: str
    contract: Contract | None
    caller: AttemptT
    """The calling `AttemptState`. Its type is a parameter, since `state` imports this module."""
    model_parameters: frozenset[str]
    """The parameters whose values the model supplied. No other parameter is disclosed to it."""
    is_checking_guards: bool = False
    has_started: bool = False
    """Whether the tool's guards have passed."""
    violations: list[Violation] = field(default_factory=list)
