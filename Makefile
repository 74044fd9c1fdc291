PYTHON ?= python3
BIN := .venv/bin
# With an NVIDIA driver, the demo needs the CUDA packages, and PyTorch to hold its data.
DEMO_NEEDS := $(if $(shell command -v nvidia-smi),'.[cu13]' torch,'.[cu13]')

.PHONY: demo test lint surface

demo: .venv/demo-ready
	$(BIN)/warploom demo

test: .venv/dev-ready
	$(BIN)/python -m pytest -n auto -q

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

surface: .venv/dev-ready
	$(BIN)/python tests/surface.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo-ready: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable $(DEMO_NEEDS)
	touch $@

.venv/dev-ready: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
