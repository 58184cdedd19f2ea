# Needs Python 3.11 and make. Only `install`, `test-install` and `test-cluster` need a network.
PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
STAMP := .venv/.installed

.PHONY: install demo test lint test-install test-cluster

install: $(STAMP)

# The pinned set holds the build backend too, so the checkout is built from it and not from the latest one.
$(STAMP): requirements.txt pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --no-deps --requirement requirements.txt
	$(BIN)/python -m pip install --no-deps --no-build-isolation --editable .
	touch $@

demo: install
	$(BIN)/raybow train cartpole

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-install: install
	$(BIN)/pytest -m install

# Needs root, iproute2, rsync and OpenSSH with its server. Without them it skips, and says why.
test-cluster: install
	$(BIN)/pytest -m cluster -rs
