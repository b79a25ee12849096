"""The progress of a call under `max_error_rate`. A stage is the run of the strategy on one of `models`."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._calibration.file import CalibrationFile, Signal
from .._calibration.prompt_signature import PromptSample
from .._types import Attempt, Outcome


class Stage(NamedTuple):
    answer: Attempt | None
    signal: Signal | None
    confidence: float | None
    token_count: int


class RequestSummary(NamedTuple):
    """What `calibrate` stores about the requests of a call."""

    models: list[str]
    digests: dict[str, str | None]
    params_digest: str
    prompt: PromptSample


@dataclass
class EscalationState:
    calibration: CalibrationFile | None
    """None while `calibrate` runs."""
    stages: list[Stage] = field(default_factory=list)
    """The finished stages."""
    attempt_count: int = 0
    """The number of attempts in the finished stages."""
    request_summary: RequestSummary | None = None

    @property
    def signal(self) -> Signal | None:
        """The calibrated signal of the current stage, or None while `calibrate` runs."""
        return self.calibration.models[len(self.stages)].signal if self.calibration else None

    def add_stage(self, stage: Stage, attempt_count: int) -> None:
        self.stages.append(stage)
        self.attempt_count = attempt_count

    def record_request(self, summary: RequestSummary) -> None:
        self.request_summary = summary

    def complete_outcome(self, outcome: Outcome[Any]) -> None:
        outcome.confidence = next(
            (stage.confidence or 0.0 for stage in self.stages[::-1] if stage.answer), 0.0
        )
        if self.calibration is None:
            vars(outcome)["_escalation"] = self


def get_escalation(outcome: Outcome[Any]) -> EscalationState:
    """Return the stages of a call that `calibrate` made."""
    escalation: EscalationState = vars(outcome)["_escalation"]
    return escalation
