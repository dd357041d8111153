PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint lint-containers install

run: install
	@exec $(BIN)/scorefield serve --example $(ARGS)

test: install
	$(BIN)/pytest --numprocesses=2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry core service

lint-containers: export SCOREFIELD_API_TOKEN = unused
lint-containers: export POSTGRES_PASSWORD = unused
lint-containers: install
	$(BIN)/hadolint docker/Dockerfile
	docker-compose --file docker/compose.yaml config --quiet
	docker-compose --file docker/compose.gpu.yaml config --quiet
	$(BIN)/kubernetes-validate --strict docker/kubernetes/*.yaml docker/secret.example.yaml

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
