"""Formatting arguments for a judge: every input is disclosed, and every credential is redacted."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .._redaction import is_client, redact_value
from .._secrets import is_secret_name
from .._values import TypeName, to_text, walk_values

_WITHHELD_PARAMETER_NAMES = {"client", "headers", "extra_headers", "default_headers", "env", "environ"}


def format_arguments_for_judge(
    function_name: str,
    arguments: Mapping[str, Any],
    referenced_names: Collection[str],
    model_parameters: Collection[str],
    task: str | None,
) -> dict[str, str]:
    """Return the text of the arguments in `referenced_names` or, if `task` is None, of all of them.

    Raises TypeError if an argument that a condition may refer to cannot be disclosed.
    """
    texts = {}
    for name, value in arguments.items():
        if name not in referenced_names and (task is not None or name.startswith("_")):
            continue
        if name in ("self", "cls") or is_client(value):
            continue
        is_withheld = is_secret_name(name) or name.lower() in _WITHHELD_PARAMETER_NAMES
        if is_withheld and name not in model_parameters:
            if name in referenced_names and value is not None and not (task and str(value) in task):
                raise TypeError(
                    f"A condition of {function_name}() names `{name}`, which is withheld from the "
                    "judge as a credential. Rename the parameter, or reword the condition."
                )
            continue
        if isinstance(value, Iterator):
            raise TypeError(
                f"The judge has to see `{name}`, which is a {type(value).__name__} and can be read "
                "only once. Make it a list, or for a file, pass its text."
            )
        data = redact_value(value)
        opaque_type = next((child for child in walk_values(data) if isinstance(child, TypeName)), None)
        if opaque_type and (name in referenced_names or not referenced_names):
            raise TypeError(
                f"The judge of {function_name}() cannot see `{name}`, since a {opaque_type} "
                "has no text. Pass its text, or have the condition name the parameter that it is about."
            )
        texts[name] = to_text(data)
    return texts
