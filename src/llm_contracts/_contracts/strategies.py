"""Strategies, which plan the next requests and choose among the attempts. They do no I/O."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from .._types import Attempt, Violation, get_violation_rank


@dataclass(frozen=True)
class Turn:
    """One request to send.

    `approach` is "fresh" to repeat the original prompt, "revise" to send the previous answer with its
    violations or request only the invalid fields, "stress" to repeat the prompt with the violated rules
    appended, or "review" for a round of `Reflect`.
    """

    approach: Literal["fresh", "revise", "stress", "review"] = "fresh"
    previous: Attempt | None = None
    criteria: str = ""

    @property
    def violations(self) -> list[Violation]:
        return get_disclosed_violations(self.previous) if self.previous else []


def get_disclosed_violations(attempt: Attempt) -> list[Violation]:
    """Return the violations of `attempt` that may be sent to the model."""
    return [violation for violation in attempt.violations if violation.repairable and not violation.hidden]


def is_fully_passing(attempt: Attempt) -> bool:
    """Return whether `attempt` has no violation that another attempt should repair."""
    return all(violation.is_shadow for violation in attempt.violations)


def select_best_ranked(attempts: Sequence[Attempt]) -> list[Attempt]:
    if len(attempts) == 1:
        return list(attempts)
    best_rank = min(map(get_violation_rank, attempts))
    return [attempt for attempt in attempts if get_violation_rank(attempt) == best_rank]


class Strategy:
    """The base class of strategies. Override `plan`, and `choose` to change which answer is accepted."""

    min_attempts = 1
    default_attempts = 3
    score: Callable[..., Any] | None = None
    """If set, the acceptable answer with the highest score is chosen."""

    def plan(self, attempts: Sequence[Attempt]) -> Sequence[Turn]:
        """Return the next requests, which may run concurrently, or an empty sequence to stop."""
        raise NotImplementedError

    def choose(self, candidates: Sequence[Attempt]) -> Attempt | None:
        """Return the attempt to accept from `candidates`, which are acceptable and never empty."""
        return select_best_ranked(candidates)[-1]


@dataclass(frozen=True)
class Resample(Strategy):
    """Send the same request again until an answer passes."""

    def plan(self, attempts: Sequence[Attempt]) -> Sequence[Turn]:
        return [] if attempts and is_fully_passing(attempts[-1]) else [Turn()]


@dataclass(frozen=True)
class Repair(Strategy):
    """Send the model its violations, and change approach if a repair makes no progress. The default."""

    def plan(self, attempts: Sequence[Attempt]) -> Sequence[Turn]:
        if attempts and is_fully_passing(attempts[-1]):
            return []
        if not attempts or not get_disclosed_violations(attempts[-1]):
            return [Turn()]
        previous = attempts[-1]
        is_stalled = previous.approach in ("revise", "patch") and _get_violation_keys(
            attempts[-2]
        ) <= _get_violation_keys(previous)
        return [Turn("stress" if is_stalled or not previous.answer else "revise", previous)]


def _get_violation_keys(attempt: Attempt) -> set[object]:
    """Return keys that compare equal between attempts if a violation is unchanged.

    A changed reason counts as progress, except for a judge, which rephrases its reason each time.
    """
    return {
        (violation.name, violation.paths, None if violation.kind == "judge" else violation.reason)
        for violation in get_disclosed_violations(attempt)
    }


@dataclass(frozen=True)
class Reflect(Strategy):
    """Have the model review its answer against `criteria`, and revise it, until it declares it done."""

    criteria: str | Sequence[str]
    min_attempts = 2

    def plan(self, attempts: Sequence[Attempt]) -> Sequence[Turn]:
        latest = next((attempt for attempt in reversed(attempts) if attempt.answer), None)
        if latest is None or not latest.acceptable:
            return Repair().plan(attempts)
        criteria = self.criteria if isinstance(self.criteria, str) else "\n".join(self.criteria)
        return [] if latest.done else [Turn("review", latest, criteria)]

    def choose(self, candidates: Sequence[Attempt]) -> Attempt | None:
        return candidates[-1] if candidates[-1].done else None


def _has_error(attempt: Attempt) -> bool:
    return any(violation.kind == "error" for violation in attempt.violations)


class _SamplingStrategy(Strategy):
    def __init__(self, n: int) -> None:
        if type(n) is not int or n < 1:
            raise ValueError(f"{type(self).__name__} needs an integer sample count of at least 1, not {n!r}.")
        self.n = self.min_attempts = self.default_attempts = n

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n})"

    def plan(self, attempts: Sequence[Attempt]) -> Sequence[Turn]:
        if all(map(_has_error, attempts)):  # No attempt yet, or only errors, which are not samples.
            return [Turn()] * self.n
        return [] if any(map(is_fully_passing, attempts)) else Repair().plan(attempts)


class BestOf(_SamplingStrategy):
    """Sample `n` answers, and take the one that `score` rates highest of those that pass."""

    def __init__(self, n: int, score: Callable[..., Any]) -> None:
        super().__init__(n)
        self.score = score


class Vote(_SamplingStrategy):
    """Sample `n` answers, and take the most common of those that pass. A tie goes to the earliest."""

    def choose(self, candidates: Sequence[Attempt]) -> Attempt | None:
        candidates = select_best_ranked(candidates)
        values = [candidate.value for candidate in candidates]
        return max(candidates, key=lambda candidate: values.count(candidate.value))
