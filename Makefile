# The distribution's comes first: it is an optimized build, and those of version managers mostly aren't.
PYTHON ?= $(firstword $(foreach name,/usr/bin/python3 python3 python3.14 python3.13 python3.12 python3.11,\
	$(shell $(name) -c 'import sys; sys.version_info >= (3, 11) and print(sys.executable)' 2>/dev/null)))
BIN := .venv/bin
# The tests often wait, so there is one process more than there are cores.
PYTEST = $(BIN)/pytest --numprocesses=$$(($$(nproc) + 1)) --maxprocesses=4 --dist=loadfile --no-loadscope-reorder

.PHONY: run setup test-setup test test-backends backend-fixtures toolchain-fixtures lint bench lock supported

run: setup
	@exec $(BIN)/sandgate up $(ARGS)

setup: supported
	@$(PYTHON) -m scripts.bootstrap run

test-setup: supported
	@$(PYTHON) -m scripts.bootstrap test

test: test-setup $(if $(SLOW),toolchain-fixtures)
	$(PYTEST) -m 'not backend $(if $(SLOW),,and not slow)' $(ARGS)

# Docker, the microVM, the hosted providers, llama.cpp and Ollama. It needs root, on Debian or a relative.
test-backends: backend-fixtures
	$(PYTEST) -m backend $(ARGS)

backend-fixtures: test-setup
	@$(PYTHON) -m scripts.backend_fixtures
	@$(BIN)/python -m scripts.model_fixtures

toolchain-fixtures: test-setup
	@$(PYTHON) -m scripts.toolchain_fixtures

lint: export SANDGATE_DATA_DIR = $(CURDIR)/.venv/lint-data
lint: supported
	@$(PYTHON) -m scripts.bootstrap test --python-only
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m scripts.check_migrations

bench: backend-fixtures
	$(BIN)/python -m tests.benchmarks $(ARGS)

# Needs uv. The lock files hold names and versions only, so they work with any package index.
LOCK := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
lock:
	$(LOCK) pyproject.toml --group test --output-file requirements/test.lock
	$(LOCK) pyproject.toml --group run --constraint requirements/test.lock --output-file requirements/run.lock
	echo openai-codex-cli-bin | $(LOCK) - --constraint requirements/test.lock --output-file requirements/image.lock
	$(LOCK) --group providers --output-file requirements/providers.lock
	cd requirements/node && npm install --silent --package-lock-only --omit-lockfile-registry-resolved

supported:
ifneq ($(shell uname -s),Linux)
	$(error Sandgate's sandbox needs Linux. On macOS and Windows run: docker compose up --build)
endif
ifeq ($(PYTHON),)
	$(error Sandgate needs Python 3.11 or later. Install it, or name it: make run PYTHON=/path/to/python)
endif
