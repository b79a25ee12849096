"""Default settings: for the process, for a `with` block, and from the environment.

`configure()` cannot know whether a `with` statement will enter its result. Its settings therefore become
visible to other threads only after the calling statement completes, and entering the result removes them from
the process-wide settings.
"""

import os
import sys
import threading
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from contextvars import ContextVar, Token
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, Literal, get_args

Mode = Literal["auto", "json_schema", "json_object", "prompt"]
type Settings = dict[str, Any]

_UNSET: Any = sentinel("_UNSET")


@dataclass(eq=False)
class _Layer:
    """The settings of a `configure()` call whose result is still referenced and may yet be entered."""

    settings: Settings
    handle: weakref.ref[Configuration]
    thread_id: int
    call_site: tuple[CodeType, int | None] | None
    """The code object and line number of the calling statement. None once it is known to have completed."""

    def is_visible(self) -> bool:
        if self.call_site is None or self.thread_id == threading.get_ident() or self.handle() is None:
            return True
        frame: FrameType | None = sys._current_frames().get(self.thread_id)
        while frame:
            if (frame.f_code, frame.f_lineno) == self.call_site or frame.f_code in _ENTERING_CODES:
                return False
            frame = frame.f_back
        self.call_site = None
        return True


_process_settings: Settings = {}
_layers: list[_Layer] = []
_open_blocks: list[Configuration] = []
_lock = threading.RLock()
active_scripts: list[Any] = []
"""The scripts of the open `fake_model` blocks, innermost last. They apply to every thread."""
_block_settings: ContextVar[Settings | None] = ContextVar("llm_contracts_settings", default=None)


class Configuration:
    """Settings that apply inside a `with` block, in the current thread or task only."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tokens: list[Token[Settings | None]] = []

    def __enter__(self) -> None:
        with _lock:
            _layers[:] = [layer for layer in _layers if layer.handle() is not self]
            _open_blocks.append(self)
        self._tokens.append(_block_settings.set({**(_block_settings.get() or {}), **self._settings}))

    def __exit__(self, *exc_info: object) -> None:
        with _lock:
            _open_blocks.remove(self)
        _block_settings.reset(self._tokens.pop())


_ENTERING_CODES = (Configuration.__enter__.__code__, ExitStack.enter_context.__code__)


def configure(
    *,
    model: str | None = _UNSET,
    client: Any = _UNSET,
    judge_model: str | None = _UNSET,
    judge_client: Any = _UNSET,
    judge_params: Mapping[str, Any] | None = _UNSET,
    mode: Mode | None = _UNSET,
    trace_content: bool | None = _UNSET,
    cache: str | os.PathLike[str] | None = _UNSET,
    failure_log: str | os.PathLike[str] | None = _UNSET,
    requests_per_minute: float | None = _UNSET,
) -> Configuration:
    """Set defaults for the process or, in a `with` block, for the current thread or task only.

    An omitted argument keeps its current value, and None unsets it.

    model, client: the defaults for `prompt()`.
    judge_model, judge_client: the defaults for judged conditions.
    judge_params: request parameters for the judge alone, such as `temperature`.
    mode: how the output schema is sent to the provider.
    trace_content: if True, OpenTelemetry spans include prompts and replies.
    cache: the path of an SQLite file that stores accepted answers, and answers equal requests.
    failure_log: the path of a file to which each failed call is appended as a JSON line.
    requests_per_minute: spaces the requests of this process evenly.
    """
    settings = {name: value for name, value in locals().items() if value is not _UNSET}
    if settings.get("mode") not in (None, *get_args(Mode)):
        raise ValueError(f"mode must be one of {', '.join(get_args(Mode))}, not {mode!r}.")
    if settings.get("judge_params") is not None:
        _validate_judge_params(judge_params)
        settings["judge_params"] = dict(settings["judge_params"])
    for name in ("cache", "failure_log"):
        if settings.get(name) is not None:
            settings[name] = _resolve_file_path(name, settings[name])
    if (rate := settings.get("requests_per_minute")) is not None and not (
        type(rate) in (int, float) and rate > 0
    ):
        raise ValueError(f"requests_per_minute must be a positive number or None, not {rate!r}.")
    handle = Configuration(settings)
    caller = sys._getframe(1)
    call_site = (caller.f_code, caller.f_lineno)
    with _lock:
        _layers.append(_Layer(settings, weakref.ref(handle), threading.get_ident(), call_site))
    return handle


def _resolve_file_path(name: str, path: object) -> str:
    """Return `path` as an absolute one, which stays valid if the working directory changes."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name} must be the path of a file, or None, not {path!r}.")
    absolute_path: str = os.path.abspath(os.path.expanduser(path))
    if os.path.isdir(absolute_path):
        raise ValueError(f"{name} must be the path of a file, but {absolute_path} is a directory.")
    return absolute_path


def _validate_judge_params(params: object) -> None:
    if not isinstance(params, Mapping) or not all(isinstance(name, str) for name in params):
        raise TypeError('judge_params must map parameter names to values, as in {"temperature": 0}.')
    for name in ("model", "client"):
        if name in params:
            raise ValueError(f"judge_params cannot contain {name!r}. Use configure(judge_{name}=...).")
    for name in ("messages", "input", "contents", "stream"):
        if name in params:
            raise ValueError(f"judge_params cannot contain {name!r}, which the library sets.")


def describe_other_block(*names: str) -> str:
    """Return an error hint if a `with` block in another thread or task sets one of `names`, else ""."""
    local_settings = _block_settings.get() or {}
    with _lock:
        matches = [
            name
            for name in names
            if name not in local_settings and any(block._settings.get(name) for block in _open_blocks)
        ]
    if not matches:
        return ""
    return (
        f" A `with configure({matches[0]}=...)` block is open in another thread or task, such as an "
        "application's lifespan, and applies only there. Call configure() without `with` to set it for all."
    )


def get_settings() -> Settings:
    """Return the effective settings for the current thread or task."""
    with _lock:
        while _layers and _layers[0].handle() is None:
            _process_settings.update(_layers.pop(0).settings)
        settings = _process_settings.copy()
        for layer in _layers:
            if layer.is_visible():
                settings.update(layer.settings)
    settings.update(_block_settings.get() or {})
    for script in active_scripts[-1:]:
        settings["script"] = script
    settings["model"] = settings.get("model") or os.environ.get("LLM_CONTRACTS_MODEL") or None
    return settings
