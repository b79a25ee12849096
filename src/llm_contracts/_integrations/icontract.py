"""Converting the conditions of `icontract.require` and `icontract.ensure` to conditions of a `Contract`.

icontract raises at the first violation. Once converted, they are repaired and reported like any other.
"""

import re
from typing import Any, override

import icontract

from .._integration_registry import ExtractedCondition, Integration, register_integration

_ICONTRACT_RESERVED_NAMES = {"OLD", "_ARGS", "_KWARGS"}


@register_integration
class IcontractIntegration(Integration):
    package = "icontract"

    @override
    def extract_conditions(self, body: Any) -> tuple[Any, list[ExtractedCondition], list[ExtractedCondition]]:
        """Return `body` without icontract's checker, and its pre- and post-conditions in source order.

        A condition that needs icontract, for a snapshot or a custom `error`, stays on the body.
        """
        wrapped: Any = getattr(body, "__wrapped__", None)
        is_checker = (
            hasattr(body, "__preconditions__") and wrapped and not hasattr(wrapped, "__preconditions__")
        )
        if not is_checker or len(body.__preconditions__) > 1:  # Inherited groups are alternatives.
            return body, [], []
        preconditions: list[ExtractedCondition] = []
        postconditions: list[ExtractedCondition] = []
        require_contracts = [contract for group in body.__preconditions__ for contract in group]
        for decorator, contracts, extracted in (
            (icontract.require, require_contracts, preconditions),
            (icontract.ensure, body.__postconditions__, postconditions),
        ):
            for contract in contracts:
                if contract.error is None and _ICONTRACT_RESERVED_NAMES.isdisjoint(contract.condition_args):
                    location = re.sub(r"^File (.*), line (\d+).*", r"\1:\2", contract.location or "")
                    extracted.insert(
                        0, ExtractedCondition(contract.condition, contract.description, location)
                    )
                else:
                    wrapped = decorator(contract.condition, contract.description, error=contract.error)(
                        wrapped
                    )
        if hasattr(wrapped, "__postconditions__"):
            for snapshot in body.__postcondition_snapshots__:
                wrapped = icontract.snapshot(snapshot.capture, snapshot.name)(wrapped)
        return wrapped, preconditions, postconditions

    @override
    def validate_body(self, body: Any) -> None:
        """Raise TypeError if `body` still has an `icontract.ensure`.

        `body` returned a prompt or a response, so icontract checked that object, not the answer.
        """
        if getattr(body, "__postconditions__", None):
            raise TypeError(
                f"An icontract.ensure on {body.__name__}() cannot see the model's answer, since it uses OLD "
                "or error=, or is below another decorator. Declare it with @ensures."
            )
