"""Compatibility with format version 1, whose normalized requests have fewer fields than current ones.

Such a recording keeps the label `"format_version": 1`, and is matched against the request as version 1 would
have normalized it.
"""

import dataclasses
import re
from typing import Any

from pydantic import BaseModel

from llm_contracts._plugin_api import Call, Trial, get_call_details, get_task_messages, to_text

from .redaction import redact_request

type Json = dict[str, Any]
VERSION_LABEL = {"format_version": 1}

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_HIDDEN_ARGUMENT = re.compile(r"^(?:self|cls|client)$|^_|(?:^|_)(?:key|token|secret|password|credentials?)$")
_NEWER_DECIMAL_KEYWORDS = ("multipleOf", "maxDigits", "maxDecimalPlaces")
_ATTACHMENT_TYPES = ("image_url", "input_audio", "file")
_NULL_REVISION = re.compile(r',\s*"revision"\s*:\s*null\b|"revision"\s*:\s*null\s*,\s*')


def migrate_recording(recording: Json) -> Json:
    """Return a version 1 `recording`, labeled and converted for replay.

    In version 1, `"revision": null` in a review meant that the answer is unchanged. If the output type allows
    None, it now revises the answer to None, so it is removed.
    """
    contract = recording["request"].get("contract", {})
    if "reviewing" in contract and {"type": "null"} in contract.get("schema", {}).get("anyOf", ()):
        recording = recording | {"response": _strip_null_revision(recording["response"])}
    return VERSION_LABEL | recording | {"request": redact_request(recording["request"], {}, str)[0]}


def _strip_null_revision(value: object) -> object:
    if isinstance(value, dict):
        return {key: _strip_null_revision(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strip_null_revision(item) for item in value]
    return _NULL_REVISION.sub("", value) if isinstance(value, str) else value


def downgrade_request(request: Json, trial: Trial | None) -> Json:
    """Return the unredacted normalized `request` in the form of version 1."""
    request = {name: item for name, item in request.items() if name not in ("query", "headers")}
    if trial is None or "contract" not in request:
        return request
    contract, body = dict(request["contract"]), request["body"]
    call, details = trial.call, get_call_details(trial.call)
    described_checks = [
        check for check in (*details.preconditions, *details.postconditions) if check.description
    ]
    legacy_rules = {
        check.format_rule(call.arguments): _format_description(check.name, call) for check in described_checks
    }
    for key in {"rules", "judge"} & contract.keys():
        contract[key] = [legacy_rules.get(rule, rule) for rule in contract[key]]
    if details.type_description and "rules" in contract:
        contract["rules"][0] = details.type_description
    if "schema" in contract:
        contract["schema"] = _downgrade_schema(contract["schema"])
    if "judge" in contract:
        body = {key: value for key, value in body.items() if key in ("model", "messages")}
    if "judge" in contract and "answer" not in contract:
        contract = {"judge": contract["judge"], "arguments": _format_judged_arguments(call)}
        body = body | {"messages": []}
    elif "judge" in contract:
        contract = {key: value for key, value in contract.items() if key not in ("given", "tools")}
        body = body | {"messages": _build_attachment_messages(trial)}
    return request | {"body": body, "contract": contract}


def list_request_variants(request: Json) -> list[Json]:
    """Return the version 1 requests whose recording can serve `request`.

    Version 1 repaired a short answer as a whole. That reply also serves a repair request for single fields.
    """
    contract = request.get("contract", {})
    whole_answer_request = request | {
        "contract": {key: item for key, item in contract.items() if key != "fields"}
    }
    return [request, whole_answer_request] if "fields" in contract else [request]


def _build_attachment_messages(trial: Trial) -> list[Json]:
    contents = [
        message["content"] for message in get_task_messages(trial) if isinstance(message.get("content"), list)
    ]
    attachments = [
        block
        for content in contents
        for block in content
        if isinstance(block, dict) and block.get("type") in _ATTACHMENT_TYPES
    ]
    return [{"role": "user", "content": attachments}] if attachments else []


def _format_description(description: str, call: Call) -> str:
    return _PLACEHOLDER.sub(lambda match: str(call.arguments.get(match[1], match[0])), description)


def _downgrade_schema(schema: object) -> object:
    if isinstance(schema, list):
        return [_downgrade_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    newer_keywords = _NEWER_DECIMAL_KEYWORDS if schema.get("format") == "decimal" else ()
    return {key: _downgrade_schema(item) for key, item in schema.items() if key not in newer_keywords}


def _format_judged_arguments(call: Call) -> dict[str, str]:
    formatted_arguments = {}
    for check in get_call_details(call).preconditions:
        if check.kind == "judge":
            words = set(re.findall(r"\w+", check.name.lower()))
            argument_names = [name for name in call.arguments if name.lower() in words]
            if not argument_names:
                argument_names = [
                    name for name in call.arguments if not _HIDDEN_ARGUMENT.search(name.lower())
                ]
            for name in argument_names:
                value = call.arguments[name]
                has_custom_str = any("__str__" in vars(base) for base in type(value).__mro__[:-1])
                is_data = isinstance(value, BaseModel) or dataclasses.is_dataclass(value)
                formatted_arguments[name] = str(value) if has_custom_str and not is_data else to_text(value)
    return formatted_arguments
