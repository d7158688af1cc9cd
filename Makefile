PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# One thread a test process: the processes already fill the cores. Bytecode is kept, as
# tests start many commands.
PYTEST := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

# The folder that holds the real data sets; see docs/reproduction.md.
DATA ?= data
# Further arguments for the command that a target runs.
ARGS ?=

.PHONY: help setup run lint test test-all bench bench-accuracy gpu-pack gpu-check reproduce reproduce-quick docs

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

test-all: .venv/.all lint docs  ## Also every launcher, kills, and installs from a wheel and from git
	$(PYTEST) $(ARGS)

bench: .venv/.bench  ## Time the engine against its peers
	$(BIN)/python -m benchmarks.speed $(ARGS)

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

TESTED := dev,docs,joblib,slurm,tensorboard,optuna,anndata,mudata,biom,r,survival
.venv/.dev: EXTRAS := $(TESTED)
.venv/.all: EXTRAS := $(TESTED),ray,bench
.venv/.bench: EXTRAS := bench,survival
.venv/.dev .venv/.all .venv/.bench: .venv/.base
	$(INSTALL) '.[$(EXTRAS)]'
	@touch $@
