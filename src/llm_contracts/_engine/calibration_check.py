"""Verifying, before any request, that a calibration file was made for the call at hand."""

from collections.abc import Iterable
from enum import Enum
from typing import NoReturn
from weakref import WeakKeyDictionary

from .._calibration.digests import compute_declaration_digests, compute_digest
from .._calibration.file import CalibrationFile, load_calibration
from .._calibration.prompt_signature import PromptSample
from .._contracts.contract import Contract
from .._effects import Steps
from .._errors import ConfigurationError
from .._messages import format_conversation
from .escalation_state import EscalationState, RequestSummary
from .routes import resolve_model_name
from .shots import get_shot_index
from .state import CallState

PARAMS_PART = "set of request parameters"
# These do not affect the answer, and may differ between calls.
_METADATA_PARAMS = frozenset(
    {"extra_headers", "extra_query", "http_options", "timeout", "metadata", "user", "store"}
    | {"safety_identifier", "prompt_cache_key", "service_tier"}
)
_digests_by_contract: WeakKeyDictionary[Contract, dict[str, str | None]] = WeakKeyDictionary()


def _get_declaration_digests(call: CallState) -> Steps[dict[str, str | None]]:
    contract, source = call.contract, call.contract.policy.examples
    if contract not in _digests_by_contract:
        shots = (yield from get_shot_index(call, source)).shots if source and not source.retriever else []
        example_digest = compute_digest([(shot.inputs, shot.answer) for shot in shots])
        _digests_by_contract[contract] = compute_declaration_digests(contract) | {
            "example set": example_digest
        }
    judge_settings = [call.settings.get(name) for name in ("judge_model", "judge_params")]
    return _digests_by_contract[contract] | {
        "judge": compute_digest(contract.judged_conditions and judge_settings)
    }


def _compute_params_digest(call: CallState) -> str:
    assert call.prompt
    params = {
        name: value for name, value in sorted(call.prompt.params.items()) if name not in _METADATA_PARAMS
    }
    return compute_digest([params, [tool.recorded_spec for tool in call.prompt.tools.values()]])


def _build_prompt_sample(call: CallState, parameter_names: Iterable[str]) -> PromptSample:
    assert call.prompt
    arguments = {name: call.arguments.get(name) for name in parameter_names}
    return PromptSample(
        "\n".join(format_conversation([message]) for message in call.prompt.task),
        {
            name: value if isinstance(value, str) and not isinstance(value, Enum) else None
            for name, value in arguments.items()
        },
    )


def load_valid_calibration(call: CallState) -> Steps[CalibrationFile]:
    bound = call.contract.policy.bound
    assert bound
    calibration = load_calibration(bound.path)
    if calibration.max_error_rate > bound.max_error_rate:
        _raise_stale(call, f"max_error_rate, {calibration.max_error_rate:g}")
    if calibration.is_faked and not call.script:
        _raise_stale(call, "model, a fake one")
    for name, digest in (yield from _get_declaration_digests(call)).items():
        stored_digest = calibration.digests.get(name, "")
        if (
            None not in (digest, stored_digest)
            and digest != stored_digest
            and not (call.script and name == "judge")
        ):
            _raise_stale(call, name)
    if len(calibration.models) != max(1, len(call.contract.policy.models)):
        _raise_stale(call, "list of models")
    return calibration


def check_request(call: CallState, escalation: EscalationState) -> Steps[None]:
    """Raise unless the body's prompt is the calibrated one. While `calibrate` runs, record it instead."""
    if escalation.calibration:
        _validate_request(call, escalation.calibration)
        return
    models = [resolve_model_name(call, index) for index in range(max(1, len(call.contract.policy.models)))]
    sample = _build_prompt_sample(call, call.settings["calibration_parameters"])
    digests = yield from _get_declaration_digests(call)
    escalation.record_request(RequestSummary(models, digests, _compute_params_digest(call), sample))


def _validate_request(call: CallState, calibration: CalibrationFile) -> None:
    for index, calibrated in enumerate(calibration.models):
        if not call.script and resolve_model_name(call, index) != calibrated.model:
            _raise_stale(call, f"model, {calibrated.model!r}")
    if calibration.digests.get(PARAMS_PART, "") not in (None, _compute_params_digest(call)):
        _raise_stale(call, PARAMS_PART)
    if not calibration.prompt.matches(_build_prompt_sample(call, calibration.prompt.parameters)):
        _raise_stale(
            call, "prompt", " Text that changes, such as a date, must be an input of the calibration rows."
        )


def _raise_stale(call: CallState, part: str, hint: str = "") -> NoReturn:
    assert call.contract.policy.bound
    raise ConfigurationError(
        f"The calibration file {call.contract.policy.bound.path} was made for another {part}, so it does not "
        f"bound the errors of {call.name}(). Nothing was sent. Run calibrate() again.{hint}"
    )
