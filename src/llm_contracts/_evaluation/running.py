"""`evaluate`: call a function on labelled examples, and score its answers."""

from collections.abc import Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, overload

from .._api.batching import Arguments, has_retried_error, is_request_blocked, iter_batch
from .._api.plugins import get_hook_relay
from .._api.running import resolve_contract
from .._config import Configuration, Settings, get_settings
from .._effects import is_async
from .._errors import PostconditionError, PreconditionError, RefusalError
from .._examples.binding import BoundExample, bind_examples
from .._examples.comparison import build_key, select_labelled_fields
from .._examples.example import UNLABELLED, Example
from .._providers.rejections import is_provider_error
from .._types import Outcome
from .results import Evaluation, EvaluationRow

__tracebackhide__ = True
type ScoreFunction = Callable[[Any, Any], float]


@overload
def evaluate[T](  # type: ignore[overload-overlap]
    function: Callable[..., Coroutine[Any, Any, T]],
    examples: Iterable[Example],
    concurrency: int = 8,
    executor: Executor | None = None,
    score: Callable[[T, Any], float] | None = None,
) -> Coroutine[Any, Any, Evaluation[T]]: ...
@overload
def evaluate[T](
    function: Callable[..., T],
    examples: Iterable[Example],
    concurrency: int = 8,
    executor: Executor | None = None,
    score: Callable[[T, Any], float] | None = None,
) -> Evaluation[T]: ...
def evaluate(
    function: Any,
    examples: Iterable[Example],
    concurrency: int = 8,
    executor: Executor | None = None,
    score: ScoreFunction | None = None,
) -> Any:
    """Call `function` on each of `examples`, and return an `Evaluation`. Await it if `function` is async.

    A row that violates the contract is wrong, and no `fallback` applies. Any other error is raised.

    concurrency, executor: as for `batch`.
    score: replaces equality. It takes the answer and the expected value, and returns 0 to 1.
    """
    job = EvaluationJob.create(function, examples, score)
    return job.run(function, concurrency, executor, job.build_evaluation, {})


def find_fatal_error(outcome: Outcome[Any]) -> BaseException | None:
    """Return the error of `outcome`, unless it shows that the answer is wrong."""
    error = outcome.error
    if is_request_blocked(error):  # It is raised after the last row, so that every miss is counted.
        return None
    if not isinstance(error, PostconditionError):
        return None if isinstance(error, PreconditionError | RefusalError) else error
    if has_retried_error(outcome):  # Pickling drops the cause.
        if error.__cause__ is None:
            return error
        if is_provider_error(error.__cause__):
            return error.__cause__
    return None


@dataclass
class EvaluationJob:
    name: str
    is_async: bool
    examples: list[BoundExample]
    score: ScoreFunction | None
    is_faked: bool

    @staticmethod
    def create(function: Any, examples: Iterable[Example], score: ScoreFunction | None) -> EvaluationJob:
        contract, args, kwargs = resolve_contract(function, (), {})
        if score is not None and (not callable(score) or is_async(score)):
            raise TypeError(f"score must be a sync function of (result, expected), not {score!r}.")
        bound_arguments = contract.signature.bind_partial(*args, **kwargs).arguments
        bound_examples = bind_examples(contract, examples, bound_arguments, score is not None)
        if not bound_examples:
            raise ValueError(f"There is no example to evaluate {contract.name}() on.")
        return EvaluationJob(
            contract.name, contract.is_async, bound_examples, score, "script" in get_settings()
        )

    def run(
        self,
        function: Any,
        concurrency: int,
        executor: Executor | None,
        build_result: Callable[[list[Outcome[Any]]], object],
        settings: Settings,
    ) -> Any:
        """Call `function` on each example. Return `build_result(outcomes)`, or a coroutine for it."""
        inputs = [Arguments(example.arguments) for example in self.examples]
        with Configuration(settings | {"is_evaluating": True}):  # The batch keeps the settings.
            outcomes = iter_batch(function, inputs, concurrency, executor, find_fatal_error)

        def finish_run(outcomes: list[Outcome[Any]]) -> object:
            for outcome in outcomes:
                if outcome.error and is_request_blocked(outcome.error):
                    raise outcome.error
            return build_result(outcomes)

        async def collect_async() -> object:
            return finish_run([outcome async for outcome in outcomes])

        return collect_async() if self.is_async else finish_run(list(outcomes))

    def build_evaluation(self, outcomes: Sequence[Outcome[Any]]) -> Evaluation[Any]:
        evaluation = Evaluation(
            self.name,
            (
                EvaluationRow(
                    bound.example,
                    outcome,
                    self.compute_score(outcome, bound),
                    bound.arguments,
                    bound.expected,
                )
                for bound, outcome in zip(self.examples, outcomes, strict=True)
            ),
        )
        if not self.is_faked:
            get_hook_relay().llm_contracts_evaluated(evaluation=evaluation)
        return evaluation

    def compute_score(self, outcome: Outcome[Any], bound: BoundExample) -> float | None:
        if bound.expected is UNLABELLED:
            return None
        if not outcome.ok:
            return 0.0
        if self.score is None:
            actual = select_labelled_fields(outcome.value, bound.expected)
            return float(build_key(actual) == build_key(bound.expected))
        score = self.score(outcome.value, bound.expected)
        if not hasattr(score, "__float__") or not 0 <= score <= 1:
            raise ValueError(f"score must return a number from 0 to 1, but returned {score!r}.")
        return float(score)
