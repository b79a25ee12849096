"""The request that a body describes with `prompt()`."""

from typing import Any, NamedTuple

from .._contracts.tools import Tool
from .._messages import Message


class PromptSpec(NamedTuple):
    """The normalized arguments of `prompt()`."""

    task: list[Message]
    model: str | None
    client: object
    given: object
    params: dict[str, Any]
    tools: dict[str, Tool]
