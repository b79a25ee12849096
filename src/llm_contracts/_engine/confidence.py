"""The signals from which an answer's confidence is computed. Each gives 0 to 1, and only ranks answers."""

import re
from collections.abc import Sequence
from math import exp, isnan

from .._examples.comparison import build_key
from .._examples.shot import Shot
from .._parsing.output_type import OutputType
from .._types import Attempt

SAMPLE_COUNT = 5
_REASONING_END = re.compile(r"(?s).*</think(?:ing)?>")
# A key, the content of a string, another scalar, or the end of a list, which decides how many items it has.
_JSON_TOKEN = re.compile(
    r'"(?:[^"\\]|\\.)*+"\s*+:|"((?:[^"\\]|\\.)*+)"|(-?\d[\d.eE+-]*|true|false|null|\[\s*\]|\])'
)


def compute_value_probability(logprobs: Sequence[tuple[str, float]], is_json: bool) -> float | None:
    """Return the joint probability of the tokens of the values, without keys, punctuation and whitespace."""
    text = "".join(token for token, _ in logprobs)
    start = reasoning.end() if (reasoning := _REASONING_END.match(text)) else 0
    is_value = bytearray(len(text))
    if is_json and re.search(r'["\[{]', text[start:]):
        for match in _JSON_TOKEN.finditer(text, start):
            if match.lastindex:
                value_start, value_end = match.span(match.lastindex)
                is_value[value_start:value_end] = b"\1" * (value_end - value_start)
    if not any(is_value):  # Plain text, a bare label, or an empty object.
        is_value[start:] = bytes(not character.isspace() for character in text[start:])
    value_logprobs, offset = [], 0
    for token, logprob in logprobs:
        if any(is_value[offset : offset + len(token)]):
            value_logprobs.append(logprob)
        offset += len(token)
    total = sum(value_logprobs)
    return exp(min(total, 0)) if value_logprobs and not isnan(total) else None


def is_label_type(output: OutputType) -> bool:
    if output.response_schema is None:
        return False
    options = output.root_node.options or [output.root_node]
    return all(option.choices or option.kind in ("boolean", "null") for option in options)


def compute_example_agreement(value: object, shots: Sequence[Shot]) -> float | None:
    """Return the share of `shots` whose label is `value`. The nth nearest has the weight 1/n."""
    weights = {rank: 1 / rank for rank in range(1, len(shots) + 1)}
    agreeing = [
        weights[rank] for rank, shot in enumerate(shots, 1) if build_key(shot.expected) == build_key(value)
    ]
    return sum(agreeing) / sum(weights.values()) if shots else None


def compute_sample_agreement(value: object, samples: Sequence[Attempt]) -> float:
    key = build_key(value)
    return sum(sample.acceptable and build_key(sample.value) == key for sample in samples) / len(samples)
