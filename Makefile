PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint install

run: install
	@exec $(BIN)/scorefield serve --example $(ARGS)

test: install
	$(BIN)/pytest --numprocesses=2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
