# Needs only Python 3.11+ and make: uv goes into .tools, and the locked packages into .venv.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
READY := .venv/.synced

.PHONY: run test test-slow test-data lint docs setup

run: $(READY)
	$(BIN)/python -m experiments.afa

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test-slow: $(READY)
	$(BIN)/pytest -m slow

test-data: $(READY)
	$(BIN)/pytest -m data

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(READY)
	$(BIN)/python docs/fill_tables.py
	$(BIN)/mkdocs build --strict --config-file docs/site/mkdocs.yml

setup: $(READY)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

$(READY): pyproject.toml uv.lock | $(UV)
	$(UV) sync --frozen --quiet --compile-bytecode --python $(PYTHON)
	touch $@
