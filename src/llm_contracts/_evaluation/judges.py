"""`build_judge`: the judge of one sentence as a contracted function, which `evaluate` can measure."""

from collections.abc import Callable
from functools import partial
from string.templatelib import Template
from typing import Any, cast

from .._api.decorators import contract
from .._engine.judge import JudgeSpec
from .._examples.binding import OtherColumn
from .._messages import render_templates


def build_judge(sentence: str | Template) -> Callable[..., bool]:
    """Return a contracted function `(result, **inputs) -> bool` that judges as `@ensures(sentence)` does.

    `result` is the answer to judge, and an input named `task` is the prompt that it answers. The other inputs
    are shown to the judge as quoted data. Each `{name}` in `sentence` is replaced with that input.

    The judge's reason is in `Attempt.verdicts`. A reply with no clear verdict raises `PostconditionError`.
    """
    sentence = render_templates(sentence)
    if not isinstance(sentence, str) or not sentence.strip():
        raise TypeError(f"sentence must be a str that is not blank, not {sentence!r}.")
    return partial(judge, sentence)  # Unlike a closure, it can be pickled.


@contract(attempts=1)  # The engine already repeats a judge's request whose reply has no clear verdict.
def judge(_sentence: str, /, result: Any, **inputs: OtherColumn) -> bool:
    return cast(bool, JudgeSpec(_sentence, result, inputs))
