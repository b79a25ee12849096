"""Selecting the labelled examples that a request shows, and adding them to its plan."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from .. import _prompt_templates as templates
from .._contracts.learning import ShotSource
from .._effects import Invoke, Steps, run_steps_blocking
from .._examples.example import UNLABELLED, Example, PartialAnswer, fold_name
from .._examples.shot import Shot
from .._parsing.schema import ENVELOPE_KEY
from .._redaction import to_redacted_data
from .._values import to_reply_json, to_reply_text, to_text
from .attempt_state import AttemptState
from .failures import escape_unprintable, format_violations
from .request_plan import RequestPlan
from .state import CallState
lazy from .._examples.binding import BoundExample, bind_examples
lazy from .._examples.comparison import build_key
lazy from .._examples.retrieval import TextIndex
lazy from .offline import check_given_answer

_MAX_QUOTED_LENGTH = 200


def build_search_text(inputs: Mapping[str, Any]) -> str:
    """Return the scalar values in `inputs`, without the names that all examples share."""
    stack, texts = list(inputs.values()), []
    while stack:
        value = stack.pop()
        if isinstance(value, dict | list):
            stack += value.values() if isinstance(value, dict) else value
        elif value is not None:
            texts.append(str(value))
    return "\n".join(reversed(texts))


def _to_inputs(arguments: Mapping[str, Any]) -> dict[str, Any]:
    inputs: dict[str, Any] = to_redacted_data(dict(arguments))
    return inputs


def _select_inputs(call: CallState, names: Iterable[str]) -> dict[str, Any]:
    return _to_inputs({name: call.arguments[name] for name in names if name in call.arguments})


def _build_identity(inputs: Mapping[str, Any]) -> str:
    """Return a key that is equal for inputs that differ only in letter case or whitespace."""
    return " ".join(build_search_text(dict(sorted(inputs.items()))).casefold().split())


class ShotIndex:
    def __init__(self, shots: list[Shot]) -> None:
        self.shots = shots
        self._names = sorted({name for shot in shots for name in shot.inputs})
        self._text_index = TextIndex(build_search_text(shot.inputs) for shot in shots)
        self._indexes_by_identity: dict[str, set[int]] = defaultdict(set)
        for index, shot in enumerate(shots):
            self._indexes_by_identity[_build_identity(shot.inputs)].add(index)
        self._name_sets = {frozenset(shot.inputs) for shot in shots}

    def select_nearest(self, call: CallState, count: int) -> list[Shot]:
        """Return `count` shots, nearest first. The first examples stand in if too few share a term."""
        excluded: set[int] = set()
        for names in self._name_sets if call.settings.get("is_evaluating") else ():
            excluded |= self._indexes_by_identity.get(_build_identity(_select_inputs(call, names)), set())
        query = build_search_text(_select_inputs(call, self._names))
        limit = min(count + len(excluded), len(self.shots))
        indexes = dict.fromkeys(chain(self._text_index.find_nearest(query, limit), range(limit)))
        return list(islice((self.shots[index] for index in indexes if index not in excluded), count))


def get_shot_index(call: CallState, source: ShotSource) -> Steps[ShotIndex]:
    """Return the index of `source.examples`. The first call validates them all, and builds it."""
    contract = call.contract
    key = (repr(contract.output_type), *((check.name, check.location) for check in contract.code_conditions))

    def build_index() -> None:
        with source.cache.lock:
            if key not in source.cache:
                source.cache[key] = ShotIndex(
                    run_steps_blocking(_build_shots(call, source.examples), contract.is_async)
                )

    if key not in source.cache:
        yield Invoke(build_index, blocking=True)
    index: ShotIndex = source.cache[key]
    return index


def select_shots(call: CallState, source: ShotSource) -> Steps[list[Shot]]:
    """Return the examples to show in `call`, nearest first."""
    if source.retriever is None:
        assert source.shots
        return (yield from get_shot_index(call, source)).select_nearest(call, source.shots)
    with call.limits.enter_scope():
        examples = yield source.retriever.build_invocation(call.arguments, call.limits.deadline)
    examples = list(examples) if isinstance(examples, Iterable) else [examples]
    if not all(isinstance(example, Example) for example in examples):
        raise TypeError(f"The examples= callable of {call.name}() must return a list of Example objects.")
    shots = yield from _build_shots(call, examples)
    if call.settings.get("is_evaluating"):
        shots = [
            shot
            for shot in shots
            if _build_identity(shot.inputs) != _build_identity(_select_inputs(call, shot.inputs))
        ]
    return shots[: source.shots]


def _build_shots(call: CallState, examples: Sequence[Example]) -> Steps[list[Shot]]:
    shots = []
    input_names = {fold_name(name) for example in examples for name in example.inputs}
    other_arguments = {
        name: value for name, value in call.arguments.items() if fold_name(name) not in input_names
    }
    for index, bound in enumerate(bind_examples(call.contract, examples, other_arguments)):
        shots.append((yield from _build_shot(call, index, bound)))
    return shots


def _build_shot(call: CallState, index: int, bound: BoundExample) -> Steps[Shot]:
    contract, inputs = call.contract, _to_inputs(bound.arguments)

    def build_error(problem: str) -> ValueError:
        quoted_inputs = escape_unprintable(to_text(inputs), _MAX_QUOTED_LENGTH)
        return ValueError(f"examples[{index}] of {call.name}(), with the inputs {quoted_inputs}, {problem}")

    if bound.expected is UNLABELLED or isinstance(bound.expected, PartialAnswer):
        raise build_error("has no complete expected value to show. Label it, or remove it.")
    if not inputs:
        raise build_error("has no input that names a parameter.")
    # The model is shown what it should write, which is the value before any validator.
    expected = bound.expected if bound.example.source else bound.example.expected
    answer = (to_reply_json if contract.output.response_schema else to_reply_text)(expected)
    example_call = call.copy_for_example(bound.arguments)
    missing_names = {"given", "tool_calls", *contract.signature.parameters} - example_call.arguments.keys()
    checks = [
        check
        for check in contract.code_conditions
        if not (check.soft or any(map(check.has_parameter, missing_names)))
    ]
    value, violations = yield from check_given_answer(AttemptState(example_call, 1), answer, checks)
    if violations:
        raise build_error(
            "\n".join(["breaks the contract. Correct it, or remove it.", *format_violations(violations)])
        )
    if expected is bound.expected and build_key(value) != build_key(expected):
        raise build_error("changes when it is validated again. Give its expected value as plain data.")
    return Shot(inputs, answer, bound.expected)


def add_shots(call: CallState, plan: RequestPlan, is_sent_by_runtime: bool) -> RequestPlan:
    """Return `plan` with the call's examples as turns before the task, nearest last.

    The schema moves in front of them, where a server can cache it.
    """
    if not call.shots:
        return plan
    schema = call.contract.output.response_schema
    is_enveloped = schema is not None and is_sent_by_runtime and schema.object_rooted is not schema
    turns = []
    for shot in reversed(call.shots):
        answer = f'{{"{ENVELOPE_KEY}":{shot.answer}}}' if is_enveloped else shot.answer
        turns += [templates.format_example_inputs(shot.inputs), answer]
    suffix = plan.additions.suffix
    if schema:
        instructions = templates.format_instructions(
            [], (schema.object_rooted if is_enveloped else schema).prompt_text
        )
        if suffix.startswith(instructions):
            suffix, turns[0] = suffix.removeprefix(instructions).lstrip("\n"), f"{instructions}\n\n{turns[0]}"
    stable_form = plan.additions.stable_form | {
        "examples": [[shot.inputs, shot.answer] for shot in call.shots]
    }
    return replace(
        plan,
        additions=replace(plan.additions, suffix=suffix, example_turns=tuple(turns), stable_form=stable_form),
    )
