PYTHON ?= python3
BIN := .venv/bin
# With an NVIDIA driver, the demo needs the CUDA packages, and PyTorch to hold its data.
DEMO_NEEDS := $(if $(shell command -v nvidia-smi),'.[cu13]' torch,'.[cu13]')

# The oldest releases that the `cu12` extra admits. They go beside the venv's own, not over them.
OLDEST_CUDA := nvidia-cuda-nvrtc-cu12==12.8.61 cuda-bindings==12.8.0 cuda-pathfinder==1.2.0

# The tracer rewrites Python's syntax and reads its bytecode, and both change with each release.
NEWEST_PYTHON := 3.15
NEWEST := .venv/python$(NEWEST_PYTHON)

# Many tests start a process, which takes two seconds longer if it has to compile the source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-oldest-nvrtc test-newest-python lint docs surface

demo: .venv/demo-ready
	$(BIN)/warploom demo

test: .venv/dev-ready
	$(BIN)/python -m pytest -n auto -q -m 'not slow'

test-slow: .venv/dev-ready
	$(BIN)/python -m pytest -n auto -q -m slow

test-oldest-nvrtc: .venv/dev-ready .venv/oldest-cuda/ready
	PYTHONPATH=.venv/oldest-cuda $(BIN)/python -m pytest -q --oldest-nvrtc tests/test_oldest_nvrtc.py

# PyTorch is left out for its size, and with it the one file that can't be imported without it.
test-newest-python: $(NEWEST)/ready
	$(NEWEST)/bin/python -m pytest -n auto -q tests/frontend \
		--ignore tests/frontend/calling/test_calls.py \
		'tests/test_manual.py::test_samples[docs/epilogues.md]'

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev-ready
	PYTHONPATH=tests $(BIN)/python docs/site/gather.py
	$(BIN)/zensical build --strict --clean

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

# That Python comes from the path, or else from conda-forge.
$(NEWEST)/bin/python: | $(BIN)/python
	if python$(NEWEST_PYTHON) -c '' 2>/dev/null; then python$(NEWEST_PYTHON) -m venv $(NEWEST); else \
		micromamba create -q -y -p $(abspath $(NEWEST)) -c conda-forge python=$(NEWEST_PYTHON) pip; fi

$(NEWEST)/ready: pyproject.toml | $(NEWEST)/bin/python
	$(NEWEST)/bin/python -m pip install --quiet --editable '.[test]'
	touch $@
