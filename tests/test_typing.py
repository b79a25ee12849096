import subprocess
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "typing_cases/signatures.py"


@pytest.mark.parametrize(
    "checker", [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]], ids=lambda c: c[0]
)
def test_decorators_preserve_signatures_for_type_checkers(checker, monkeypatch):
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # Otherwise pyright checks online for updates.
    result = subprocess.run([sys.executable, "-m", *checker, CASES], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
