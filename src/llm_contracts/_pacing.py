"""Spacing the requests of this process evenly, for `requests_per_minute`."""

import threading
import time

from ._errors import BudgetExceeded

_lock = threading.Lock()
_next_start_time = 0.0


def reserve_start_time(requests_per_minute: float, deadline: float | None) -> float:
    """Reserve the next start time, and return the seconds until then.

    Raises `BudgetExceeded`, and reserves nothing, if that time is after `deadline`.
    """
    global _next_start_time
    with _lock:
        now = time.monotonic()
        start_time = max(now, _next_start_time)
        if deadline is not None and start_time >= deadline:
            raise BudgetExceeded
        _next_start_time = start_time + 60 / requests_per_minute
    return start_time - now
