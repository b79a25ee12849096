"""The progress of a call's cache lookup."""

from dataclasses import dataclass

from .._storage.cache import CacheEntry


@dataclass
class CacheState:
    path: str
    is_pending: bool = True
    """Whether the first attempt has yet to finish its lookup."""
    key: bytes | None = None
    """None if the call cannot be cached."""
    hit: CacheEntry | None = None

    def finish_lookup(self, key: bytes | None, hit: CacheEntry | None) -> None:
        self.is_pending, self.key, self.hit = False, key, hit
