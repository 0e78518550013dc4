PYTHON ?= python3
BIN := .venv/bin
# The oracle of the tests. It is pinned so that a run means the same everywhere.
TORCH := torch==2.14.1 torchvision==0.29.1
# Compiling only what is imported saves minutes of installing, as long as the result is kept.
INSTALL := pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test quick lint demo bench zoo operators gpu docs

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

bench: .venv/dev .venv-zoo/done
	$(BIN)/python -m benchmarks
	OMP_NUM_THREADS=1 YOLO_OFFLINE=true .venv-zoo/bin/python -m benchmarks.front_end
	OMP_NUM_THREADS=1 YOLO_OFFLINE=true .venv-zoo/bin/python -m benchmarks.answers

# Its libraries stay out of the tests' environment. The page is written even if a model fails.
zoo: .venv-zoo/done
	rm -rf build/zoo
	OMP_NUM_THREADS=1 YOLO_OFFLINE=true .venv-zoo/bin/pytest -q -n 2 --dist worksteal zoo; \
	status=$$?; .venv-zoo/bin/python -m zoo.page && exit $$status

operators: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/python -m docs.operators

# It runs in your own environment, since that is what it reports on.
gpu:
	$(PYTHON) -m benchmarks.gpu gpu-report.txt

docs: .venv/dev
	$(BIN)/python docs/generate.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo: pyproject.toml | $(BIN)/python
	$(BIN)/$(INSTALL) $(TORCH) -e ".[cpu,rtx,torch]"
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/$(INSTALL) $(TORCH) -e ".[dev]"
	touch $@ .venv/demo

.venv-zoo/done: pyproject.toml zoo/requirements.txt
	$(PYTHON) -m venv .venv-zoo
	.venv-zoo/bin/$(INSTALL) $(TORCH) -r zoo/requirements.txt -e ".[cpu,rtx,transformers,timm]"
	touch $@
