PYTHON ?= python3
BIN := .venv/bin
# The oracle of the tests. It is pinned so that a run means the same everywhere.
TORCH := torch==2.13.0

.PHONY: test quick lint demo bench gpu docs

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal

quick: .venv/dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/demo
	$(BIN)/python -m examples.demo

bench: .venv/dev
	$(BIN)/python -m benchmarks

# It runs in your own environment, since that is what it reports on.
gpu:
	$(PYTHON) -m benchmarks.gpu gpu-report.txt

docs: .venv/dev
	$(BIN)/python docs/generate.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet "$(TORCH)" -e ".[cpu,rtx,torch]"
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet "$(TORCH)" -e ".[dev]"
	touch $@ .venv/demo
