"""The public base class of the built-in checks."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

type CheckTarget = Literal["value", "items", "lists", "strings", "everything"]


class Check:
    """A check that can constrain the request and normalize the answer, as well as validate it.

    A subclass defines `__call__`, which is written like any code check and may also take `source`. All other
    members are optional.
    """

    __call__: Callable[..., Any]

    looks_at: ClassVar[CheckTarget] = "value"
    """What `result` is: the `value`, each of its `items`, or each of its nested `lists` or `strings`.

    `everything` selects each nested key and leaf value.
    """
    source: str | Callable[..., Any] | None = None
    """A parameter's name, "given", or a callable that takes arguments by name."""
    drop = False
    """Whether a failing value is removed, where the type allows that."""
    is_from_prompt: ClassVar[bool] = False
    """Whether a valid value is copied from the prompt. If so, only values in it are suggested."""

    _is_confidential: ClassVar[bool] = False
    """Whether the text that it rejects is kept out of requests, spans and error messages."""
    _uses_generated_value: ClassVar[bool] = False
    """Whether it compares the JSON that the model generated, where validation converted that."""

    def describe(self) -> str:
        """Return the rule that is sent to the model. The default is the class docstring's first line."""
        return inspect.cleandoc(type(self).__doc__ or type(self).__name__).partition("\n")[0]

    def stable_form(self) -> str:
        """Return the identifier of this check in reports and recordings.

        Changing it makes recordings stale.
        """
        return self.describe()

    def prepare(self, source: Any) -> Any:
        """Return `source` as the other methods receive it. This runs once for all checked values."""
        return source

    def _prepare_incrementally(self, source: Any, previous: Any) -> Any:
        """Return `prepare(source)`. A built-in check reuses `previous`, the last such result or None."""
        return self.prepare(source)

    def _find_duplicate_indexes(self, result: Any) -> list[int]:
        """Return the indexes of the items of `result` that `unique` rejects as duplicates."""
        return []

    def mend(self, result: Any, source: Any) -> Any:
        """Return `result` normalized, without changing its meaning."""
        return result

    def choices(self, source: Any) -> Sequence[Any] | None:
        """Return every valid value, to narrow the request's schema to them, or None."""
        return None

    def nearest(self, result: Any, source: Any) -> Sequence[Any]:
        """Return a few valid values that are similar to `result`, to suggest in a repair."""
        return ()

    def so_far(self, result: Any, source: Any) -> Any:
        """Return the verdict on a `result` that is still being streamed. Used with `early=True`."""
        return True
