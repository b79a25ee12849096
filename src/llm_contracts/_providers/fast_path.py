"""The fast path through the openai SDK: `client.post` with a serialized body.

`create` converts every message recursively, which plain JSON does not need. Authentication, retries and
errors are the same on both paths. If a method is patched, the fast path is skipped so that the patch sees
every call.
"""

import inspect
import json
import sys
from collections.abc import Callable
from functools import cache, lru_cache, partial
from types import FunctionType, MethodType
from typing import Any

_NON_BODY_PARAMS = {"self", "extra_headers", "extra_query", "extra_body", "timeout"}
_UNSET_OPTIONS = ("headers", "max_retries", "timeout", "post_parser")
# Matches the SDK's serialization.
_encode_json = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False
).encode


def build_direct_post(
    client: Any, resource: Any, path: str, kwargs: dict[str, Any]
) -> Callable[[], Any] | None:
    """Return a function that posts like `resource.create(**kwargs)`, or None if `create` is required."""
    methods = (resource.with_raw_response.create, client.post, client.request)
    if type(client).__module__ != "openai" or not all(map(is_unpatched, methods)):
        return None
    body = kwargs.copy()
    # The SDK deep-copies the default of each omitted option, which is slow.
    options = dict.fromkeys(_UNSET_OPTIONS, sys.modules["openai"].not_given)
    options["security"] = {"bearer_auth": True}  # Never the admin key.
    if "timeout" in body:
        options["timeout"] = body.pop("timeout")
    extra_body = body.pop("extra_body", None) or {}
    if not body.keys() <= _get_body_fields(resource.__class__):
        return None
    try:
        content = _encode_json({**body, **extra_body}).encode()
    except TypeError, ValueError, RecursionError:  # Such as NOT_GIVEN, or a Pydantic model.
        return None
    url, response_class = _resolve_target(client.base_url, path)
    return partial(client.post, url, content=content, cast_to=response_class, options=options)


def is_unpatched(method: object) -> bool:
    """Return whether the SDK defines `method`, by its globals: a wrapper copies the name and module."""
    function = method.__func__ if type(method) is MethodType else method
    module = function.__globals__.get("__name__", "") if type(function) is FunctionType else ""
    return bool(module.startswith(("openai.", "anthropic.", "google.genai.")))


@cache
def _get_body_fields(resource: Any) -> set[str]:
    return inspect.signature(resource.create).parameters.keys() - _NON_BODY_PARAMS


@lru_cache(maxsize=64)
def _resolve_target(base_url: Any, path: str) -> tuple[str, Any]:
    """Return the URL as the SDK would join it, and the `Response` class of its httpx or httpx2."""
    url = base_url.copy_with(raw_path=base_url.raw_path + path.encode())
    return str(url), sys.modules[type(url).__module__.partition(".")[0]].Response
