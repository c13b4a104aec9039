PYTHON ?= python3
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := .venv/$(SCRIPTS)
FLOORS := .venv/floors

.PHONY: demo test floors

demo: .venv/core
	$(BIN)/odgcn demo

test: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# The main job, on a plain install of the oldest releases that pyproject.toml allows.
floors: $(FLOORS)/installed
	NUMBA_CACHE_DIR=$(FLOORS)/numba $(FLOORS)/$(SCRIPTS)/python .ci/main_job.py

$(FLOORS)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(FLOORS)
	$(PYTHON) .ci/floors.py > $(FLOORS)/floors.txt
	$(FLOORS)/$(SCRIPTS)/pip install --quiet --no-compile --constraint $(FLOORS)/floors.txt --editable . pytest
	touch $@

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/core
