"""Post-import callbacks, so that a suite that never imports a module does not pay for patching it."""

import importlib.util
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportHooks:
    def __init__(self, actions: Mapping[str, Callable[[ModuleType], None]]) -> None:
        self._actions = actions
        self._names_in_progress: set[str] = set()

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        for name, action in self._actions.items():
            if name in sys.modules:
                action(sys.modules[name])

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._actions or name in self._names_in_progress:
            return None
        self._names_in_progress.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._names_in_progress.remove(name)
        if spec and spec.loader:
            loader: Any = spec.loader
            original_exec_module = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                original_exec_module(module)
                if module.__name__ == name:  # A loader may serve several modules.
                    self._actions[name](module)

            loader.exec_module = exec_module
        return spec
