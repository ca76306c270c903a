# Every target does its own set-up, in .venv.

PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
C_SOURCES := $(shell find src -name '*.[ch]')
PIP := $(BIN)/python -m pip install --quiet
LOCK := uv pip compile --quiet pyproject.toml --universal --python-version 3.11 --no-header --no-annotate

# Any build will do. It is not in the lock file, since PyPI's would bring its own pins of CUDA.
TORCH ?= torch==2.13.0

.PHONY: demo test lint lock clean

demo: .venv/built
	$(BIN)/python examples/saxpy.py
	$(BIN)/python examples/mandelbrot.py

test: .venv/built .venv/clients
	$(BIN)/python -m pytest -n auto $(TESTS)

lint: .venv/built
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Needs uv. Versions that are already in the file are kept.
lock:
	$(LOCK) --extra dev --output-file requirements.lock
	echo torch | $(LOCK) --extra clients --excludes - -c requirements.lock --output-file clients.lock

clean:
	rm -rf .venv build dist src/*.egg-info src/softwarp/abi/lib src/softwarp/runtime/engine/*.so

.venv/installed: requirements.lock
	$(PYTHON) -m venv .venv
	$(PIP) --requirement requirements.lock
	touch $@

.venv/built: .venv/installed pyproject.toml setup.py $(C_SOURCES)
	$(PIP) --no-deps --no-build-isolation --editable .
	touch $@

# PyCUDA has no wheel. It is built against our libcuda, and unoptimized, which is much quicker.
.venv/clients: clients.lock | .venv/built
	$(PIP) $(TORCH)
	grep -v '^pycuda=' clients.lock | $(PIP) --no-warn-conflicts --requirement /dev/stdin
	CPATH=$$(echo $(CURDIR)/.venv/lib/*/site-packages/nvidia/cu13/include) \
		LIBRARY_PATH=$(CURDIR)/src/softwarp/abi/lib CXXFLAGS='-O0 -w' \
		$(PIP) --no-build-isolation --constraint clients.lock pycuda \
		--config-settings=--build-option=--conf:CUDA_ENABLE_CURAND=False
	touch $@
