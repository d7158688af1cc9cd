PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# One thread a test process: the processes already fill the cores. Bytecode is kept, as
# tests start many commands.
PYTEST = PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

# The folder that holds the real data sets; see docs/reproduction.md.
DATA ?= data
# Further arguments for the command that a target runs.
ARGS ?=
# The folder for the environments of test-newest and test-oldest, which take about 6 GB each.
ENVS ?= build/envs
UV := $(ENVS)/uv/bin/uv

.PHONY: help setup run lint test test-all test-newest test-oldest bench bench-accuracy gpu-pack gpu-check reproduce reproduce-quick docs

help:  ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-16s %s\n", $$1, $$2}' Makefile

setup: .venv/.base  ## Create .venv and install the package

run: .venv/.base  ## Run the paper's sweep on the default data
	$(BIN)/python train.py -m 'projection.dim=range(1,100)' $(ARGS)

lint: .venv/.dev  ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev  ## Build the manual and the API reference into build/site
	$(BIN)/mkdocs build --strict

test: lint docs  ## Lint, build the docs, and run the quick tests
	$(PYTEST) -m 'not slow' $(ARGS)

test-all: .venv/.all lint docs test-newest test-oldest  ## Also the slow tests, and the two runs below
	$(PYTEST) $(ARGS)

test-newest: $(ENVS)/newest  ## Run the quick tests on Python 3.13 with the newest libraries allowed
test-oldest: $(ENVS)/oldest  ## The same on Python 3.11 with the oldest
test-newest test-oldest: BIN = $(ENVS)/$*/bin
# The extra `survival` is left out of the newest, as it holds scikit-learn back.
test-newest: RELEASES = --resolution highest --editable '.[$(TESTED)]'
test-oldest: RELEASES = --resolution lowest-direct --editable '.[$(TESTED),survival]'
# Each has a cache of its own, as one release of Numba discards another's kernels.
test-newest test-oldest: test-%:
	$(UV) pip install --quiet --python $(BIN)/python --exact --upgrade $(RELEASES)
	NUMBA_CACHE_DIR=$(abspath $(ENVS))/$*/kernels $(PYTEST) -m 'not slow' $(ARGS)

bench: .venv/.bench  ## Time the engine against its peers, and the commands against the latest release
	$(BIN)/python -m benchmarks.speed $(addprefix --data ,$(wildcard $(DATA))) $(ARGS)

bench-accuracy: .venv/.bench  ## Score the guided and evidence methods against their peers
	$(BIN)/python -m benchmarks.accuracy --data $(DATA) $(ARGS)

gpu-pack: .venv/.base  ## Pack what gpu-check needs on an offline machine into build/gpu
	$(BIN)/python -m benchmarks.gpu_pack --data $(DATA) $(ARGS)

# A copy with the packed wheels and no .venv is on the offline machine, where nothing is installed.
OFFLINE := $(if $(wildcard $(BIN)/python),,$(wildcard build/gpu/wheels))
gpu-check: $(if $(OFFLINE),,.venv/.dev)  ## On a GPU: test its engine, then time the sweep and the images
	$(if $(OFFLINE),$(PYTHON),$(BIN)/python) -m benchmarks.gpu_check --data $(DATA) $(ARGS)

reproduce: .venv/.base  ## Regenerate the paper's tables and figures
	$(BIN)/python -m benchmarks.reproduce --data $(DATA) $(ARGS)

reproduce-quick: .venv/.base  ## The same in a few minutes, on fewer splits, members and epochs
	$(BIN)/python -m benchmarks.reproduce --data $(DATA) --quick $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The tiny fit compiles and caches the CPU kernels, so that no run waits for them.
.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; the first time takes a few minutes."
	$(INSTALL) .
	$(BIN)/python -c "import rpvbnn; rpvbnn.RPVBNNClassifier(max_epochs=1).fit([[0], [1]], [0, 1])"
	@touch $@

TESTED := dev,joblib,slurm,tensorboard,optuna,anndata,mudata,biom,r
.venv/.dev: EXTRAS := $(TESTED),survival,docs
.venv/.all: EXTRAS := $(TESTED),survival,docs,ray,bench
.venv/.bench: EXTRAS := bench,survival
.venv/.dev .venv/.all .venv/.bench: .venv/.base
	$(INSTALL) '.[$(EXTRAS)]'
	@touch $@

$(UV):
	$(PYTHON) -m venv $(ENVS)/uv
	$(ENVS)/uv/bin/python -m pip install --quiet uv

# uv fetches a Python that it cannot find, and pyenv shows only the one that it is asked for.
$(ENVS)/newest: VERSION := 3.13
$(ENVS)/oldest: VERSION := 3.11
$(ENVS)/newest $(ENVS)/oldest: | $(UV)
	PYENV_VERSION=$(VERSION) $(UV) venv --quiet --python $(VERSION) $@
