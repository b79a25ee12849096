"""Runs at startup in a covered test's child process, which may use any Python version or environment."""

import contextlib
import importlib
import os
import sys

sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
with contextlib.suppress(ImportError, SyntaxError):
    importlib.import_module("pytest_llm_contracts.child_hooks").install_hooks()

# This module shadows the environment's `sitecustomize`, so import that too if it exists.
_this_module = sys.modules.pop(__name__)
try:
    importlib.import_module("sitecustomize")
except ImportError:
    sys.modules[__name__] = _this_module
