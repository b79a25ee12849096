"""A new process imports only the features that it uses."""

import subprocess
import sys

UNUSED_PACKAGES = ("_calibration", "_evaluation", "_storage")


def run_program(source):
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_a_plain_call_imports_no_unused_feature():
    module_names = run_program("""
import sys
from llm_contracts import ensures, prompt

@ensures(lambda result: len(result) == 2)
def list_numbers() -> list[int]:
    return prompt("Hi", client=lambda messages: "[1, 2]")

assert list_numbers() == [1, 2]
print(*sys.modules)
""")
    assert not {f"llm_contracts.{name}" for name in UNUSED_PACKAGES} & set(module_names)


def test_every_public_name_is_listed_and_resolves():
    run_program("""
import llm_contracts
for module in (llm_contracts, llm_contracts.checks):
    assert set(module.__all__) <= set(dir(module))
    for name in module.__all__:
        getattr(module, name)
""")
