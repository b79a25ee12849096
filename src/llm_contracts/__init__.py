"""Design by contract for functions that call a language model.

PYTEST_DONT_REWRITE
"""

from . import checks
from ._api.batching import batch
from ._api.decorators import contract, ensures, requires
from ._api.plugins import notify_test_runner, plugins
from ._api.running import run, stream
from ._config import configure
from ._contracts.strategies import BestOf, Reflect, Repair, Resample, Strategy, Turn, Vote
from ._engine.body import prompt, with_contract
from ._errors import (
    ConfigurationError,
    ContractError,
    JudgeError,
    PostconditionError,
    PreconditionError,
    ProviderError,
    RefusalError,
)
from ._examples.example import Example
from ._hooks import hookimpl
from ._parsing.partials import Update
from ._types import Attempt, Outcome, Reply, Span, ToolCall, Usage, Verdict, Violation
lazy from ._evaluation.calibration import calibrate
lazy from ._evaluation.calibration_result import Calibration
lazy from ._evaluation.judges import build_judge
lazy from ._evaluation.results import Evaluation
lazy from ._evaluation.running import evaluate
lazy from ._examples.loading import load_examples

__all__ = [
    "Attempt",
    "BestOf",
    "Calibration",
    "ConfigurationError",
    "ContractError",
    "Evaluation",
    "Example",
    "JudgeError",
    "Outcome",
    "PostconditionError",
    "PreconditionError",
    "ProviderError",
    "Reflect",
    "RefusalError",
    "Repair",
    "Reply",
    "Resample",
    "Span",
    "Strategy",
    "ToolCall",
    "Turn",
    "Update",
    "Usage",
    "Verdict",
    "Violation",
    "Vote",
    "batch",
    "build_judge",
    "calibrate",
    "checks",
    "configure",
    "contract",
    "ensures",
    "evaluate",
    "hookimpl",
    "load_examples",
    "plugins",
    "prompt",
    "requires",
    "run",
    "stream",
    "with_contract",
]

notify_test_runner()
