PYTHON ?= python3
BIN := .venv/bin
# With an NVIDIA driver, the demo needs the CUDA packages, and PyTorch to hold its data.
DEMO_NEEDS := $(if $(shell command -v nvidia-smi),'.[cu13]' torch,'.[cu13]')

# The oldest releases that the `cu12` extra admits. They go beside the venv's own, not over them.
OLDEST_CUDA := nvidia-cuda-nvrtc-cu12==12.8.61 cuda-bindings==12.8.0 cuda-pathfinder==1.2.0

.PHONY: demo test test-oldest-nvrtc lint surface

demo: .venv/demo-ready
	$(BIN)/warploom demo

test: .venv/dev-ready
	$(BIN)/python -m pytest -n auto -q

test-oldest-nvrtc: .venv/dev-ready .venv/oldest-cuda/ready
	PYTHONPATH=.venv/oldest-cuda $(BIN)/python -m pytest -q --oldest-nvrtc tests/test_oldest_nvrtc.py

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

.venv/oldest-cuda/ready: Makefile | $(BIN)/python
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target $(@D) $(OLDEST_CUDA)
	touch $@
