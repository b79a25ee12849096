"""What a contract declares about labelled data: the examples that it shows, and its bound on errors."""

import threading
import uuid
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from .callbacks import Callback


class SharedCache(dict[Any, Any]):
    """A cache that is pickled as a reference, so that a worker process fills it once for all its tasks."""

    def __init__(self, token: str | None = None) -> None:
        self._token, self.lock = token or uuid.uuid4().hex, threading.RLock()

    def __reduce__(self) -> Any:
        return _get_shared_cache, (self._token,)


@lru_cache(maxsize=16)
def _get_shared_cache(token: str) -> SharedCache:
    return SharedCache(token)


@dataclass(frozen=True, eq=False)
class ShotSource:
    examples: tuple[Any, ...]
    retriever: Callback | None
    """The user's own retriever, in place of `examples`."""
    shots: int | None
    cache: SharedCache = field(default_factory=SharedCache)


@dataclass(frozen=True)
class ErrorBound:
    max_error_rate: float
    path: str
    """The calibration file."""
