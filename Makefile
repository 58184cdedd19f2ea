# Needs Python 3.11 to 3.13 and make; PYTHON names an interpreter.
# Only `install`, `test-install` and `test-cluster` need a network.
BIN := .venv/bin
STAMP := .venv/.installed

.PHONY: install demo test lint test-learning test-recovery test-install test-manual test-cluster

install: $(STAMP)

# The pinned set holds the build backend too, so the checkout is built from it and not from the latest one.
$(STAMP): requirements.txt pyproject.toml
	sh cluster/make-venv.sh .venv
	$(BIN)/python -m pip install --no-deps --no-compile --requirement requirements.txt
	@# On all cores, unlike pip. A few files that packages ship are not meant to compile.
	$(BIN)/python -m compileall -qq -j0 .venv/lib 2>/dev/null || true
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

test-learning: install
	$(BIN)/pytest -m learning --numprocesses 2 --dist worksteal

test-recovery: install
	$(BIN)/pytest -m recovery --numprocesses 2 --dist worksteal

test-install: install
	$(BIN)/pytest -m install

test-manual: install
	$(BIN)/pytest -m manual

# Its test of `ray up` needs root, iproute2, rsync and OpenSSH with its server, or skips and says why.
test-cluster: install
	$(BIN)/pytest -m cluster -rs
