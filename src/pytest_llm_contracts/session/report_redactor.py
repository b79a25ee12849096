"""The secrets that a run has seen, and their redaction from the text of reports."""

import functools

from ..cassettes.privacy import get_hooks, redact_text
from ..cassettes.redaction import Redactor, get_environment_keys
from ..run import Run
from ..scopes import Scope


class ReportRedactor:
    def __init__(self, run: Run) -> None:
        self.request_secrets: set[str] = set()
        self.last_scope: Scope | None = None
        """The scope whose hooks apply while none is running."""
        self._run = run

    def redact(self, text: str) -> str:
        return self.build_redactor()(text)

    def build_redactor(self) -> Redactor:
        """Return a function that redacts text for a report of the current test."""
        scope = self._run.scope or self.last_scope
        hooks = get_hooks(scope.item.ihook if scope else self._run.config.hook)
        return functools.partial(redact_text, hooks=hooks, secrets=self.get_secrets())

    def get_secrets(self) -> set[str]:
        return self.request_secrets | set(get_environment_keys().values())
