"""`calibrate`: certify the confidence threshold of a function, and write its calibration file."""

import os
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Executor
from typing import Any, overload

from .._api.plugins import get_hook_relay
from .._api.running import resolve_contract
from .._calibration.file import FORMAT_VERSION, CalibratedModel, CalibrationFile, Signal, save_calibration
from .._calibration.prompt_signature import build_prompt_signature
from .._calibration.thresholds import (
    Point,
    StageResult,
    compute_curve,
    find_certified_point,
    find_required_count,
    iter_tested_points,
)
from .._contracts.learning import ErrorBound
from .._engine.calibration_check import PARAMS_PART
from .._engine.escalation_state import RequestSummary, Stage, get_escalation
from .._examples.binding import BoundExample
from .._examples.example import UNLABELLED, Example
from .._types import Outcome, Usage
from .calibration_result import Calibration
from .running import EvaluationJob, ScoreFunction

__tracebackhide__ = True


@overload
def calibrate[T](  # type: ignore[overload-overlap]
    function: Callable[..., Coroutine[Any, Any, T]],
    examples: Iterable[Example],
    concurrency: int = 8,
    executor: Executor | None = None,
    score: Callable[[T, Any], float] | None = None,
) -> Coroutine[Any, Any, Calibration]: ...
@overload
def calibrate[T](
    function: Callable[..., T],
    examples: Iterable[Example],
    concurrency: int = 8,
    executor: Executor | None = None,
    score: Callable[[T, Any], float] | None = None,
) -> Calibration: ...
def calibrate(
    function: Any,
    examples: Iterable[Example],
    concurrency: int = 8,
    executor: Executor | None = None,
    score: ScoreFunction | None = None,
) -> Any:
    """Certify the `max_error_rate` of `function` on `examples`, and write its calibration file.

    `examples` must be a random sample of real inputs, which was not used to develop the function. The options
    are those of `evaluate`, and a score below 1 is an error. Await the result if `function` is async.
    Raises ValueError, and writes nothing, if no threshold can be certified.
    """
    contract = resolve_contract(function, (), {})[0]
    bound = contract.policy.bound
    if bound is None:
        raise TypeError(
            f"{contract.name}() has no bound to certify. Give @contract max_error_rate= and calibration=."
        )
    job = EvaluationJob.create(function, examples, score)
    for index, example in enumerate(job.examples):
        if example.expected is UNLABELLED:
            raise ValueError(f"examples[{index}] has no expected value. Every calibration row needs one.")
    if len(job.examples) < find_required_count(0, bound.max_error_rate):
        raise ValueError(
            f"{_describe_requirement(bound)} There are only {len(job.examples)}. Nothing was sent."
        )
    directory = os.path.dirname(os.path.abspath(bound.path))
    if not os.access(directory, os.W_OK) or os.path.isdir(bound.path):
        raise ValueError(f"calibration={bound.path!r} must name a file in an existing, writable directory.")
    parameters = sorted({name for example in job.examples for name in example.arguments})
    return job.run(
        function,
        concurrency,
        executor,
        lambda outcomes: _certify_threshold(job, bound, parameters, outcomes),
        {"calibration_path": bound.path, "calibration_parameters": parameters},
    )


def _certify_threshold(
    job: EvaluationJob, bound: ErrorBound, parameters: list[str], outcomes: Sequence[Outcome[Any]]
) -> Calibration:
    escalations = list(map(get_escalation, outcomes))
    summaries = [escalation.request_summary for escalation in escalations if escalation.request_summary]
    models = _get_models(job, summaries)
    signals = [
        _select_signal(stage for escalation in escalations for stage in escalation.stages[index : index + 1])
        for index in range(len(models))
    ]
    rows = [
        [
            _score_stage(job, example, stage, signal)
            for stage, signal in zip(escalation.stages, signals, strict=False)
        ]
        for example, escalation in zip(job.examples, escalations, strict=True)
    ]
    curve = compute_curve(rows, len(models))
    point = find_certified_point(curve, bound.max_error_rate)
    if point is None:
        raise ValueError(_describe_failure(job, bound, curve))
    params_digests = {summary.params_digest for summary in summaries}
    save_calibration(
        bound.path,
        CalibrationFile(
            format_version=FORMAT_VERSION,
            function=job.name,
            max_error_rate=bound.max_error_rate,
            threshold=point.threshold,
            rows=len(rows),
            wrong_rows=point.wrong_count,
            models=[
                CalibratedModel(model=model, signal=signal, answered_rows=count)
                for model, signal, count in zip(models, signals, point.answer_counts, strict=True)
            ],
            is_faked=job.is_faked,
            digests=summaries[0].digests
            | {PARAMS_PART: params_digests.pop() if len(params_digests) == 1 else None},
            prompt=build_prompt_signature(parameters, [summary.prompt for summary in summaries]),
        ),
    )
    usage = Usage.from_sum(outcome.usage for outcome in outcomes)
    calibration = Calibration(
        job.name, bound.max_error_rate, len(rows), tuple(models), tuple(signals), point, tuple(curve), usage
    )
    if not job.is_faked:
        get_hook_relay().llm_contracts_calibrated(calibration=calibration)
    return calibration


def _get_models(job: EvaluationJob, summaries: Sequence[RequestSummary]) -> list[str]:
    if len({tuple(summary.models) for summary in summaries}) > 1:
        raise ValueError(
            f"{job.name}() used different models for different rows. Calibrate one function for each model."
        )
    return summaries[0].models if summaries else []


def _select_signal(stages: Iterable[Stage]) -> Signal:
    """Return the signal that most of `stages` had."""
    counts = Counter(stage.signal for stage in stages if stage.signal)
    return counts.most_common(1)[0][0] if counts else "logprobs"


def _score_stage(job: EvaluationJob, example: BoundExample, stage: Stage, signal: Signal) -> StageResult:
    is_wrong = job.compute_score(Outcome(accepted=stage.answer), example) != 1
    return StageResult(stage.confidence if stage.signal == signal else None, is_wrong, stage.token_count)


def _describe_requirement(bound: ErrorBound) -> str:
    none, one, two = (find_required_count(count, bound.max_error_rate) for count in range(3))
    return (
        f"max_error_rate={bound.max_error_rate:g} takes {none} accepted rows with no error, {one} with one, "
        f"and {two} with two."
    )


def _describe_failure(job: EvaluationJob, bound: ErrorBound, curve: Sequence[Point]) -> str:
    point = next(iter_tested_points(curve, bound.max_error_rate), None)
    if point is None:
        answer_count = curve[-1].answer_count if curve else 0
        cause = (
            f"Only {answer_count} of {len(job.examples)} rows had an answer. Add rows, or relax the checks."
        )
    else:
        cause = (
            f"Of the {point.answer_count} most confident rows, {point.wrong_count} were wrong, which "
            f"would take {find_required_count(point.wrong_count, bound.max_error_rate)} rows. Add rows or "
            "examples=, use a stronger model, or raise max_error_rate."
        )
    return (
        f"No threshold can be certified for {job.name}(), so no file was written. "
        f"{_describe_requirement(bound)} {cause}"
    )
