"""The states of a call, and the methods of `CallState` in `state.py` that change them.

`CallState.phase` is the progress of the call. `finish` ends any phase but VIOLATED, in SUCCEEDED if an
attempt was accepted and otherwise in RAISED.

    CHECKING_ARGUMENTS -- await_task -------> AWAITING_TASK  a judged pre-condition needs the body's prompt
    either of those ----- begin_generating -> GENERATING     the pre-conditions hold
    any of those -------- mark_violated ----> VIOLATED       no attempt met the post-conditions in time

`CallState.body_kind` starts as NOT_RUN. The first run of the body sets it, and it decides on reruns.

    record_prompt -----> RETURNS_PROMPT  never runs again, since the runtime sends the requests
    record_model_call -> CALLS_MODEL     used `with_contract` or returned a response: runs once per attempt
    record_body_end ---> PLAIN           if still NOT_RUN: may have side effects, so reruns need `@contract`

PLAIN becomes CALLS_MODEL if the return value or the error then proves to be a model's. `forbid_rerun`
prevents further attempts for every kind, and cannot be undone.
"""

from enum import Enum, auto


class Phase(Enum):
    CHECKING_ARGUMENTS = auto()
    AWAITING_TASK = auto()
    GENERATING = auto()
    SUCCEEDED = auto()
    VIOLATED = auto()
    RAISED = auto()


class BodyKind(Enum):
    NOT_RUN = auto()
    RETURNS_PROMPT = auto()
    CALLS_MODEL = auto()
    PLAIN = auto()
