"""Converts an HTTP request to the normalized request that is stored, and that to its match key.

Invariant: two requests share a key only if the user's input is the same. A normalized request excludes the
library's prompt templates, the host, the credentials and the order of JSON keys (except for a schema's
fields).
"""

import contextlib
import email
import email.policy
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

import jiter

from llm_contracts._plugin_api import Additions, is_secret_name, strip_id_suffix

from .files import Json
from .redaction import compute_digest, digest_redacted_text

type RequestKey = tuple[str, ...]

# The headers and query parameters that select the model or its behavior.
_ROUTING_NAME = re.compile(r"(?i)deployment|model|engine|provider|variant|adapter|guardrail|route\b|-beta$")
_HISTORY_FIELDS = ("messages", "input", "contents")
_MODEL_IN_PATH = re.compile(r"/(?:models?|deployments)/([^/]+)")


def normalize_request(
    path: str,
    query: str,
    headers: Mapping[str, str],
    body: bytes | None,
    content_type: str,
    candidates: Sequence[Additions],
) -> tuple[Json, Additions | None]:
    """Return the normalized request, and the element of `candidates` that it contains, if any.

    The texts and parameters that the library added are replaced by their stable form, under `contract`.
    """
    request: Json = {"path": path}
    for name, pairs in (("query", parse_qsl(query) if query else ()), ("headers", headers.items())):
        if routing_values := {key: value for key, value in pairs if _is_routing_name(key)}:
            request[name] = routing_values
    request["body"] = _parse_body(body, content_type)
    for additions in candidates if isinstance(request["body"], dict) else ():
        _revert_body_edits(additions, request["body"])
        for field in additions.params:
            _remove_field(request["body"], *field.split("."))
        if additions.texts:
            is_match = _remove_texts(additions.texts, request["body"])
        elif additions.example_turns:
            is_match = _find_turns(additions.example_turns, request["body"]) is not None
        else:
            is_match = not additions.stable_form.keys().isdisjoint(("tools", "logprobs"))
        if is_match:
            for turn_path in reversed(_find_turns(additions.example_turns, request["body"]) or ()):
                _remove_empty_containers(turn_path)
            return request | {"contract": additions.stable_form}, additions
    return request, None


def _revert_body_edits(additions: Additions, body: Json) -> None:
    """Restore the fields of `body` that the runtime changed after the API had rejected them."""
    for edit in additions.body_edits:
        parent_name, _, name = edit.path.rpartition(".")
        parent = body.setdefault(parent_name, {}) if parent_name else body
        if edit.is_append:
            parent[name] = parent[name][:-1]
        elif edit.original_value is None:
            parent.pop(name, None)
        else:
            parent[name] = edit.original_value


def _remove_field(body: Json, name: str, nested_name: str | None = None) -> None:
    if nested_name is not None and isinstance(body.get(name), dict):
        body[name].pop(nested_name, None)
    if nested_name is None or body.get(name) == {}:
        body.pop(name, None)


@lru_cache(maxsize=256)
def _is_routing_name(name: str) -> bool:
    return _ROUTING_NAME.search(name) is not None and not is_secret_name(name)


@dataclass(frozen=True)
class Mask:
    """An `llm_ignore` pattern. A row's parameters are exempt, since they distinguish it from other rows."""

    pattern: re.Pattern[str]
    exempt_texts: frozenset[str] = frozenset()

    def apply(self, text: str) -> str:
        return self.pattern.sub(lambda match: match[0] if match[0] in self.exempt_texts else "\0", text)


def build_masks(patterns: Sequence[re.Pattern[str]], parameter_texts: Sequence[str]) -> list[Mask]:
    return [
        Mask(pattern, frozenset(match[0] for text in parameter_texts for match in pattern.finditer(text)))
        for pattern in patterns
    ]


def build_match_key(request: Json, masks: Sequence[Mask]) -> RequestKey:
    """Return a key that is equal for requests that match.

    Its string values are separate elements, since escaping a long prompt is slow.
    """
    texts: list[str] = []

    def extract_text(text: str) -> str:
        texts.append(text)
        return ""

    return _format_canonical_form(request, masks, extract_text), *texts


def digest_request(request: Json, masks: Sequence[Mask]) -> str:
    """Return a digest that is equal for requests that match. Cassettes store it, so it must not change."""
    return digest_redacted_text(_format_canonical_form(request, masks, lambda text: text))


def _format_canonical_form(request: Json, masks: Sequence[Mask], replace_text: Callable[[str], str]) -> str:
    """Return the `repr` of what matching compares, with `replace_text` applied to each masked string."""

    def canonicalize(value: object, is_ordered: bool = False) -> object:
        if isinstance(value, str):
            if masks and not value.startswith("sha256:"):
                for mask in masks:
                    value = mask.apply(value)
            return replace_text(value)
        if type(value) is dict:
            keys = value if is_ordered else sorted(value)
            return {key: canonicalize(value[key], key == "properties" and not is_ordered) for key in keys}
        if type(value) is list:
            return [canonicalize(item) for item in value]
        return value

    # A mask for dates must not hide the date in a model's name.
    body = request.get("body")
    if type(body) is dict:
        histories = {name: body[name] for name in ("messages", "input") if type(body.get(name)) is list}
        request = request | {
            "body": body | {name: _strip_reasoning(turns) for name, turns in histories.items()}
        }
    return repr(
        (
            canonicalize(request),
            _MODEL_IN_PATH.findall(request["path"]),
            body.get("model") if type(body) is dict else None,
        )
    )


def _strip_reasoning(items: list[Any]) -> list[Any]:
    """Return turns or content parts without reasoning and id suffixes, which the library decides to send."""
    stripped_items = []
    for item in items:
        if type(item) is dict:
            if item.get("type") in ("reasoning", "thinking", "redacted_thinking"):
                continue
            item = {key: value for key, value in item.items() if not key.startswith("reasoning")}
            for key, value in item.items():
                if key in ("content", "tool_calls") and type(value) is list:
                    item[key] = _strip_reasoning(value)
                elif key in ("id", "call_id", "tool_call_id", "tool_use_id") and type(value) is str:
                    item[key] = strip_id_suffix(value)
            parts = item.get("content") if "tool_calls" in item else None
            if type(parts) is list and all(type(part) is dict and "text" in part for part in parts):
                item["content"] = "".join(part["text"] for part in parts) or None
        stripped_items.append(item)
    return stripped_items


def _parse_body(body: bytes | None, content_type: str) -> object:
    if not body:
        return None
    if content_type.lower().startswith("multipart/"):
        header = f"Content-Type: {content_type}\r\n\r\n".encode()
        parts: Any = email.message_from_bytes(header + body, policy=email.policy.HTTP).iter_parts()
        return [_parse_form_field(part) for part in parts]
    with contextlib.suppress(ValueError):
        return jiter.from_json(body)
    try:  # `json` is slower, but accepts lone surrogates, a byte order mark and UTF-16.
        return json.loads(body)
    except ValueError:
        return compute_digest(body)


def _parse_form_field(part: Any) -> Json:
    content, name = part.get_payload(decode=True), part.get_param("name", header="content-disposition")
    return {
        name: compute_digest(content) if part.get_filename() else content.decode(errors="backslashreplace")
    }


type ContainerPath = tuple[tuple[Any, Any], ...]
"""The path to a string: each enclosing container, with the key or index into it."""


def _remove_texts(texts: Sequence[str], body: Json) -> bool:
    """Remove `texts` from `body`, in any SDK's message format, and return whether they were removed.

    If any text is absent, `body` is unchanged.
    """
    paths = list(_iter_string_paths(body, ())) if texts else []
    edited: dict[int, str] = {}
    index, limit = len(paths) - 1, None
    # Search backwards: the last text is a library template, which anchors a short reply such as "4".
    for text in reversed(texts):
        while index >= 0:
            container, key = paths[index][-1]
            string = edited.get(index, container[key])
            is_label = key in ("role", "type", "id", "name", "status")
            if not is_label and (start := string.rfind(text, 0, limit)) >= 0:
                prefix = string[:start].removesuffix("\n\n")
                edited[index], limit = prefix + string[start + len(text) :], len(prefix)
                break
            index, limit = index - 1, None
        else:
            return False
    for index in sorted(edited, reverse=True):
        container, key = paths[index][-1]
        container[key] = edited[index]
        if not edited[index]:
            _remove_empty_containers(paths[index])
    return bool(texts)


def _find_turns(texts: Sequence[str], body: Json) -> list[ContainerPath] | None:
    """Return the paths of the first messages of `body` that equal `texts`, or None if one is absent."""
    paths = _iter_string_paths({name: body[name] for name in _HISTORY_FIELDS if name in body}, ())
    found_paths = []
    for text in texts:
        for path in paths:
            container, key = path[-1]
            if key in ("content", "text") and container[key] == text:
                found_paths.append(path)
                break
        else:
            return None
    return found_paths


def _remove_empty_containers(container_path: ContainerPath) -> None:
    """Remove the content block or message whose text is now empty, and each list that this empties."""
    for container, key in reversed(container_path):
        if type(container) is list:
            del container[key]
            if container:
                return


def _iter_string_paths(value: Any, container_path: ContainerPath) -> Iterator[ContainerPath]:
    for key, item in value.items() if type(value) is dict else enumerate(value):
        if type(item) is str:
            yield (*container_path, (value, key))
        elif type(item) in (dict, list):
            yield from _iter_string_paths(item, (*container_path, (value, key)))
