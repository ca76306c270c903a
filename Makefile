# Every target does its own set-up, in .venv.

PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
C_SOURCES := $(shell find src -name '*.[ch]')

.PHONY: demo test lint lock clean

demo: .venv/built
	$(BIN)/python examples/saxpy.py
	$(BIN)/python examples/mandelbrot.py

test: .venv/built
	$(BIN)/python -m pytest -n auto $(TESTS)

lint: .venv/built
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Needs uv. Versions that are already in the file are kept.
lock:
	uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file requirements.lock

clean:
	rm -rf .venv build dist src/*.egg-info src/softwarp/abi/lib src/softwarp/runtime/engine/*.so

.venv/installed: requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.lock
	touch $@

.venv/built: .venv/installed pyproject.toml setup.py $(C_SOURCES)
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
