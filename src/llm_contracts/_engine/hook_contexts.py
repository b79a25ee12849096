"""The contexts that plugins supply through the `llm_contracts_around` hook."""

from contextlib import AbstractContextManager, ExitStack

from .._messages import Additions
from .attempt_state import AttemptState


def enter_hook_contexts(attempt: AttemptState, additions: Additions) -> AbstractContextManager[object]:
    """Return the plugins' contexts and the call's limits as one context, for a body or a request."""
    call = attempt.call
    contexts = call.hook_relay.llm_contracts_around(trial=attempt.view, additions=additions)
    if not contexts:
        return call.limits.enter_scope()
    with ExitStack() as stack:
        for context in contexts:
            stack.enter_context(context)
        stack.enter_context(call.limits.enter_scope())
        return stack.pop_all()
