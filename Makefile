PYTHON ?= python3

.PHONY: demo test lint bench bench-model

# Each target has an environment of its own, named after its dependency group.
.PRECIOUS: .venv-%/ready
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet 'pip>=25.1'
	.venv-$*/bin/python -m pip install --quiet --editable . --group $*
	touch $@

demo: .venv-examples/ready
	LLM_CONTRACTS_MODEL= .venv-examples/bin/python -m pytest examples -q -s

test: .venv-dev/ready
	LLM_CONTRACTS_MODEL= .venv-dev/bin/python -m pytest -q -n auto

lint: .venv-dev/ready
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy --strict src
	.venv-dev/bin/lint-imports --no-cache

bench: .venv-peers/ready
	.venv-peers/bin/python benchmarks/cpu.py
	.venv-peers/bin/python benchmarks/providers.py
	.venv-peers/bin/python benchmarks/fake_calls.py
	.venv-peers/bin/python benchmarks/interfaces.py
	.venv-peers/bin/python benchmarks/concurrency.py
	.venv-peers/bin/python benchmarks/scaling.py
	.venv-peers/bin/python benchmarks/number_checks.py
	.venv-peers/bin/python benchmarks/reading.py
	.venv-peers/bin/python benchmarks/pii_checks.py
	.venv-peers/bin/python benchmarks/quote_checks.py
	.venv-peers/bin/python benchmarks/replay.py
	.venv-peers/bin/python benchmarks/evaluations.py
	.venv-peers/bin/python benchmarks/shots.py
	@echo "Truth and tokens need a model server: make bench-model"

# Needs smollm3:3b, smollm2:1.7b and smollm2:360m behind MODEL_URL, which defaults to a local Ollama.
bench-model: .venv-peers/ready
	.venv-peers/bin/python benchmarks/truth.py
	.venv-peers/bin/python benchmarks/truth.py --set wnut17 --rows 16
	.venv-peers/bin/python benchmarks/truth.py --model smollm2:1.7b --rows 10
	.venv-peers/bin/python benchmarks/truth.py --model smollm2:360m --set banking77 --only unchecked lambda one_of
	.venv-peers/bin/python benchmarks/repair.py
	.venv-peers/bin/python benchmarks/repair.py --set ifeval --model smollm3:3b
	.venv-peers/bin/python benchmarks/patching.py
	.venv-peers/bin/python benchmarks/judge.py
	.venv-peers/bin/python benchmarks/few_shot.py --bound 0.1
	.venv-peers/bin/python benchmarks/few_shot.py --set restaurant8k
	.venv-peers/bin/python benchmarks/tools.py
