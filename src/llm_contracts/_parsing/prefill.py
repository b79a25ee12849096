"""Joining a prefill with its reply. Some APIs return only the continuation, and others repeat the prefill."""

from .. import _prompt_templates as templates
from .errors import ParseError
from .syntax import parse_strict_json


def join_prefill(prefill: str, reply: str) -> str:
    """Return the whole answer. Raise `ParseError` if `reply` is valid JSON with and without `prefill`."""
    if not "".join(reply.split()).startswith("".join(prefill.split())):
        return prefill + reply
    if not prefill.strip() or not _is_json(prefill + reply):
        return reply
    if _is_json(reply):
        raise ParseError(templates.AMBIGUOUS_PREFILL)
    return prefill + reply


def _is_json(text: str) -> bool:
    try:
        parse_strict_json(text)
    except ValueError:
        return False
    return True
