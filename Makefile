# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-gpu lint adapter

demo: adapter
	$(BIN)/wgpu-native-ffi demo

test: $(VENV)/.has-test adapter
	$(BIN)/pytest

# For a real GPU: adds the tests that are too large for a software adapter.
test-gpu: $(VENV)/.has-test
	$(BIN)/pytest -m "not software"

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

adapter: $(VENV)/.has-package
	@sh scripts/ensure-adapter.sh $(BIN)/python

$(VENV)/.has-package: pyproject.toml build_ffi.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.has-%: $(VENV)/.has-package
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
