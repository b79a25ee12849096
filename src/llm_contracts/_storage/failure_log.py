"""The failure log: one JSON line for each failed call."""

import json
import os
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from .._examples.example import FAILURE_LOG_VERSION, FAILURE_LOG_VERSION_KEY
from .._redaction import is_client, to_redacted_data
from .._secrets import is_secret_name
from .._types import Outcome

_lock = threading.Lock()


def build_failure_line(name: str, arguments: Mapping[str, Any], outcome: Outcome[Any]) -> bytes:
    inputs = {
        name: value
        for name, value in arguments.items()
        if not (name in ("self", "cls") or is_secret_name(name) or is_client(value) or callable(value))
    }
    record = {
        FAILURE_LOG_VERSION_KEY: FAILURE_LOG_VERSION,
        "function": name,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "inputs": to_redacted_data(inputs),
        "outcome": outcome.to_dict(),
    }
    # Escaping everything but ASCII keeps line separators and terminal controls out of the file.
    return json.dumps(record).encode() + b"\n"


def append_line(path: str, line: bytes) -> None:
    """Append `line` with one write, which the operating system does not interleave with another's."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with _lock, open(path, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        written_count = file.write(line)
        if written_count < len(line):  # The disk is full. A partial line would corrupt the next one too.
            file.truncate(file.tell() - written_count)
            raise OSError("No space left on device")
