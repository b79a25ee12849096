"""The position of a call among concurrent calls, so that a recording gives each of them its own reply."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

current_position_path: ContextVar[tuple[int, ...]] = ContextVar("llm_contracts_position", default=())
"""The index of the current call in each enclosing batch or group of samples, outermost first."""


@contextmanager
def enter_position(index: int) -> Iterator[None]:
    token = current_position_path.set((*current_position_path.get(), index))
    try:
        yield
    finally:
        current_position_path.reset(token)
