"""The calibration file."""

import json
import os
import uuid
from functools import lru_cache
from pathlib import Path
from typing import Final, Literal

from pydantic import BaseModel, Field, ValidationError

from .._errors import ConfigurationError
from .prompt_signature import PromptSignature

FORMAT_VERSION: Final = 1
type Signal = Literal["logprobs", "examples", "samples"]


class CalibratedModel(BaseModel, frozen=True):
    model: str
    signal: Signal
    answered_rows: int


class CalibrationFile(BaseModel, frozen=True, defer_build=True):
    format_version: Literal[1]
    function: str
    max_error_rate: float = Field(gt=0, lt=1)
    threshold: float = Field(ge=0, le=1)
    rows: int
    wrong_rows: int
    models: list[CalibratedModel] = Field(min_length=1)
    is_faked: bool
    digests: dict[str, str | None]
    """A digest of each part of the declaration. None if it needs source code that was unavailable."""
    prompt: PromptSignature


def load_calibration(path: str) -> CalibrationFile:
    try:
        status = os.stat(path)
        return _read_file(os.path.abspath(path), (status.st_ino, status.st_mtime_ns, status.st_size))
    except OSError as error:
        raise ConfigurationError(
            f"The calibration file {os.path.abspath(path)} cannot be read: {error.strerror}. "
            "Run calibrate(function, examples) once, and commit the file."
        ) from None


@lru_cache(maxsize=64)
def _read_file(path: str, version: object) -> CalibrationFile:
    """Return the file at `path`. `version` only invalidates the cache."""
    try:
        return CalibrationFile.model_validate_json(Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        problem = error.errors()[0]
    if (
        problem["loc"] == ("format_version",)
        and type(problem["input"]) is int
        and problem["input"] > FORMAT_VERSION
    ):
        raise ConfigurationError(
            f"The calibration file {path} has format version {problem['input']}, but this release reads "
            f"{FORMAT_VERSION}. Upgrade pytest-llm-contracts."
        )
    raise ConfigurationError(
        f"The calibration file {path} is damaged ({'.'.join(map(str, problem['loc']))} {problem['msg']}). "
        "Restore it from version control, or run calibrate() again."
    )


def save_calibration(path: str, calibration: CalibrationFile) -> None:
    """Replace the file atomically, since a running service may read it."""
    target = Path(path).resolve()
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        text = json.dumps(calibration.model_dump(), indent=1) + "\n"
        temporary_path.write_text(text, encoding="utf-8", newline="\n")
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
