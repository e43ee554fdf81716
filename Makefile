BIN := .venv/bin
UV := $(or $(shell command -v uv),.uv/bin/uv)

# Without cached bytecode, every process that a test starts would compile its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install lock demo test test-pages test-ui test-pack test-examples lint wheel bench

install: .venv/.installed

# Run from / so that a version manager does not require the interpreter in .python-version for this step.
.uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/pip install --quiet --disable-pip-version-check uv

# uv finds or downloads the interpreter that .python-version names.
.venv/.installed: pyproject.toml constraints.txt .python-version | $(filter .uv/%,$(UV))
	"$(UV)" venv --quiet --clear --seed .venv
	"$(UV)" pip install --quiet --python $(BIN)/python --constraints constraints.txt --editable ".[dev]"
	touch $@

lock: | $(filter .uv/%,$(UV))
	"$(UV)" pip compile --quiet --universal --all-extras --upgrade --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml

demo: install
	$(BIN)/tapestry demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile

test-pages: install
	$(BIN)/pytest -q -m ui tests/assets

test-ui: install
	$(BIN)/pytest -q -m ui

test-pack: install
	$(BIN)/pytest -q -m "pack and not ui"

# In an environment of its own, because a new library would make every stored artifact stale.
test-examples: | $(filter .uv/%,$(UV))
	"$(UV)" run --isolated --no-project --with-editable ".[dev,statsforecast,chronos]" pytest -q -m examples

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

wheel: install
	$(BIN)/pytest -q -m wheel

bench: install
	$(BIN)/python -m benchmarks.commands
