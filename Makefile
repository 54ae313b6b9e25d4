# Each target makes the environment that it needs. Only Python 3.11 or later is required.
PYTHON ?= python3
VENV ?= .venv
TESTS ?=
WORKERS ?= auto
PYTHONS ?= $(PYTHON)
BIN := $(VENV)/bin

.PHONY: demo test lint docs notebooks installs gpu

demo: $(VENV)/installed-plot
	$(BIN)/jaxinfer demo

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest -q -n $(WORKERS) --maxprocesses 8 --dist loadfile --slowest 20 $(TESTS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/installed-dev
	$(BIN)/mkdocs build

notebooks: $(VENV)/installed-dev
	mkdir -p build/notebooks
	for file in notebooks/*.py; do \
	  $(BIN)/jupytext --quiet --to ipynb --output build/$${file%.py}.ipynb $$file || exit; \
	done

installs:
	.ci/installs $(PYTHONS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jaxinfer needs Python 3.11 or later: make PYTHON=/path/to/python")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

# Runs in the active environment, which needs the extras dev and cuda12 or cuda13. No network.
gpu:
	$(PYTHON) -c 'import jax, cupy; jax.devices("gpu")'
	XLA_FLAGS= $(PYTHON) -m pytest -q -p no:benchmark -n auto --maxprocesses 14 tests/integrate/engines -k "not nvrtc"
	$(PYTHON) -m benchmarks.gpu
