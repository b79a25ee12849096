"""An async HTTP client whose cost per request does not grow with concurrency.

httpcore scans all of a pool's requests and connections whenever a request starts or ends. So requests are
spread over many small pools, and wait on a semaphore until a connection slot is free.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

lazy import anyio

# The same limits as the SDKs' default client.
_MAX_CONNECTIONS, _MAX_IDLE_CONNECTIONS = 1000, 100
_CONNECTIONS_PER_POOL = 4


@cache
def build_pooled_client_class(base_class: Any) -> Any:
    """Return a pooled subclass of `base_class`, an SDK's `DefaultAsyncHttpxClient`.

    Each pool is an instance of `base_class`, so it honors the proxy settings.
    """
    http: Any = sys.modules[base_class.__base__.__module__.partition(".")[0]]

    class PooledStream(http.AsyncByteStream):  # type: ignore[misc]
        """A response stream that holds its connection slot until it is closed."""

        def __init__(self, stream: Any, release_slot: Callable[[], None]) -> None:
            self._stream = stream
            self._release_slot: Callable[[], None] | None = release_slot

        def __aiter__(self) -> Any:
            return aiter(self._stream)

        async def aclose(self) -> None:
            try:
                await self._stream.aclose()
            finally:
                release_slot, self._release_slot = self._release_slot, None
                if release_slot:
                    release_slot()

    class PooledClient(base_class):  # type: ignore[misc]
        def __init__(self) -> None:
            self._ssl_context = http.create_ssl_context()  # Loading certificates is slow.
            super().__init__(verify=self._ssl_context)
            self._semaphore = anyio.Semaphore(_MAX_CONNECTIONS, fast_acquire=True)
            self._pools: list[Any] = []
            self._free_slots: list[Any] = []

        async def send(self, request: Any, **kwargs: Any) -> Any:
            await self._semaphore.acquire()
            if not self._free_slots:
                self._pools.append(base_class(verify=self._ssl_context, cookies=self.cookies.jar))
                self._free_slots += self._pools[-1:] * _CONNECTIONS_PER_POOL
            pool = self._free_slots.pop()

            def release_slot() -> None:
                self._free_slots.append(pool)
                self._semaphore.release()

            try:
                response = await pool.send(request, **kwargs)
            except BaseException:
                release_slot()
                raise
            if response.is_closed:
                release_slot()
                await self._close_if_surplus(pool)
            else:
                response.stream = PooledStream(response.stream, release_slot)
            return response

        async def _close_if_surplus(self, pool: Any) -> None:
            """Close `pool` if it is idle and surplus. Nothing else closes its connections after a burst."""
            if (
                len(self._free_slots) > _MAX_IDLE_CONNECTIONS
                and self._free_slots.count(pool) == _CONNECTIONS_PER_POOL
            ):
                self._pools.remove(pool)
                self._free_slots = [other for other in self._free_slots if other is not pool]
                await pool.aclose()

        async def aclose(self) -> None:
            for pool in self._pools.copy():
                await pool.aclose()
            await super().aclose()

    return PooledClient
