PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: setup book test test-fast lint

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[lab,test]"
	touch $@

book: setup
	$(BIN)/reprobook build

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

test-fast: lint
	$(BIN)/pytest -m "not slow"

test: lint
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadfile
