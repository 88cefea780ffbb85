# Each target makes the virtual environment that it needs.
PYTHON ?= $(if $(filter Windows_NT,$(OS)),python,python3)
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test test-quick test-gpu test-portability test-windows wheels lint adapter

demo: adapter
	$(BIN)/wgpu-native-ffi demo

# test_waiting.py runs alone: it keeps the adapter busy for a calibrated time, which other work would skew.
# Hundreds of tests start a Python, which would compile the package anew where it may not write bytecode.
test: $(VENV)/.has-test adapter
	$(BIN)/python -m compileall -q wgpu_native_ffi
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal --ignore tests/gpu/safety/test_waiting.py
	$(BIN)/pytest tests/gpu/safety/test_waiting.py

# For use while working
test-quick: $(VENV)/.has-test adapter
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal --quick

# For a real GPU: adds the tests that are too large for a software adapter.
test-gpu: $(VENV)/.has-test
	$(BIN)/pytest -m "not software"

# These two need Debian, and install what else they need.
test-portability: $(VENV)/.has-package
	sh scripts/check-portability.sh $(BIN)/python

test-windows: $(VENV)/.has-package
	sh scripts/test-windows.sh $(BIN)/python

wheels: $(VENV)/.has-package
	$(BIN)/python scripts/build_wheels.py

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

adapter: $(VENV)/.has-package
ifneq ($(OS),Windows_NT)
	@sh scripts/ensure-adapter.sh $(BIN)/python
endif

$(VENV)/.has-package: pyproject.toml build_ffi.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	@echo done > $@

$(VENV)/.has-%: $(VENV)/.has-package
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@echo done > $@
