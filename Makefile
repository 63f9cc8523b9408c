PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test test-slow test-containers lint wheel-check install-check reference bench bench-gpu

demo: $(READY)
	$(BIN)/fu run

test: lint
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not slow"

test-slow: $(READY)
	$(BIN)/pytest -m slow

test-containers: $(READY)
	$(BIN)/pytest tests/containers

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: $(READY)
	bash .ci/wheel-check

install-check: $(READY)
	bash .ci/install-check

reference: $(READY)
	$(BIN)/python docs/make_reference.py
	$(BIN)/python experiments/papers/tables.py

bench: $(READY)
	$(BIN)/python experiments/bench/run.py $(ARGS)

bench-gpu:
	$(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON)) experiments/bench/gpu.py bench-gpu.md $(ARGS)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info[:2] in ((3, 11), (3, 12)) else \
		"fu-flower needs Python 3.11 or 3.12. Name one: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
