"""Waiting for a request's turn under `requests_per_minute`."""

import time
from functools import partial
from weakref import WeakSet

lazy import anyio

from .._contracts.contract import Contract
from .._effects import Invoke, Steps
from .._errors import BudgetExceeded
from .._pacing import reserve_start_time
from .attempt_state import AttemptState
from .state import CallState

_contracts_with_own_client: WeakSet[Contract] = WeakSet()


def _reserve_delay(call: CallState) -> float:
    rate = call.settings.get("requests_per_minute")
    if not rate or call.script or call.hook_relay.llm_contracts_setting(name="pacing", value="on") == "":
        return 0
    try:
        return reserve_start_time(rate, call.limits.deadline)
    except BudgetExceeded:
        call.limits.expire_deadline()
        raise


def wait_for_turn(call: CallState) -> Steps[None]:
    if delay := _reserve_delay(call):
        yield Invoke(partial(anyio.sleep if call.contract.is_async else time.sleep, delay))


def wait_before_body(attempt: AttemptState) -> Steps[None]:
    """Wait if the body is known to call its own client. An async body cannot wait in `with_contract`."""
    if attempt.call.contract in _contracts_with_own_client:
        attempt.mark_paced()
        yield from wait_for_turn(attempt.call)


def wait_in_body(attempt: AttemptState) -> None:
    """Take a turn for the request that follows `with_contract`, unless the body has waited for one."""
    call = attempt.call
    if call.settings.get("requests_per_minute") and not attempt.is_paced:
        attempt.mark_paced()
        _contracts_with_own_client.add(call.contract)
        delay = _reserve_delay(call)
        if not call.contract.is_async:
            time.sleep(delay)
