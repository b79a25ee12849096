"""Formatting a description such as "At most {self.limit} words" with the arguments of a call."""

import re
from collections.abc import Mapping
from typing import Any

_PLACEHOLDER = re.compile(
    r"""\{(?P<name>\w+)(?P<steps>(?:\.\w+|\[(?:\w+|'\w+'|"\w+")\])*)"""
    r"(?P<style>(?:![rs])?(?::[+]?\d*[,_]?(?:\.\d+)?[dfeg%]?)?)\}"
)


def format_description(description: str, arguments: Mapping[str, Any]) -> str:
    """Return `description` with each placeholder replaced from `arguments`.

    Braces that do not name a parameter are left unchanged, since a description may contain JSON.
    """

    def format_placeholder(match: re.Match[str]) -> str:
        if match["name"] not in arguments:
            return match[0]
        format_string = "{0" + re.sub("['\"]", "", match["steps"]) + (match["style"] or "!s") + "}"
        try:
            return format_string.format(arguments[match["name"]])
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise TypeError(
                f"{match[0]} cannot be filled in, in the description {description!r}: "
                f"{type(error).__name__}: {error}"
            ) from None

    return _PLACEHOLDER.sub(format_placeholder, description) if "{" in description else description
