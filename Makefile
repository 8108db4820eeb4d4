PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints/default.txt

COMMA := ,
BIN := $(VENV)/bin
READY := $(VENV)/installed$(EXTRAS)
PRESENT = $(firstword $(wildcard $(BIN)/python) $(PYTHON))
OPTIONS = $(if $(SEEDS),--seeds $(SEEDS)) $(if $(OUT),--out "$(OUT)") \
	$(if $(RECIPE),--recipe $(RECIPE)) $(if $(STEPS),--steps $(STEPS)) $(if $(REDRAW),--redraw)

.DEFAULT_GOAL := help
.PHONY: $(shell awk -F : '/^[a-z-]+:.*\#\# / { print $$1 }' Makefile)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-25s %s\n", $$1, $$2 }' Makefile
	@echo
	@echo "  Experiments and benchmarks take SEEDS=0,1,2, OUT=folder and REDRAW=1."
	@echo "  Experiments also take RECIPE=paper and STEPS=100."

install: $(READY) ## Make the environment (other targets do so too); EXTRAS=cuda or tpu

$(READY): pyproject.toml $(CONSTRAINTS)
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("compsmc needs Python 3.11 or later: try make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile -c $(CONSTRAINTS) -e '.[test,lint,notebooks,docs$(if $(EXTRAS),$(COMMA)$(EXTRAS))]'
	@touch $@

rule-experiment: $(READY) ## Reproduce Figure 2: rule learning and one-shot inference
	$(BIN)/compsmc experiment rule $(OPTIONS)

controls-experiment: $(READY) ## Reproduce Figure 3a-d: GRUs, and the model without its gate
	$(BIN)/compsmc experiment controls $(OPTIONS)

meta-learning-experiment: $(READY) ## Reproduce Figure 3e, f: inference against gradient steps
	$(BIN)/compsmc experiment meta-learning $(OPTIONS)

motor-experiment: $(READY) ## Reproduce Figure 4: motor skills
	$(BIN)/compsmc experiment motor $(OPTIONS)

mismatch-experiment: $(READY) ## Reproduce Figure A1: too many or too few modules, and novelty
	$(BIN)/compsmc experiment mismatch $(OPTIONS)

growth-experiment: $(READY) ## Grow a model, and let fit count the modules
	$(BIN)/compsmc experiment growth $(OPTIONS)

recipes-experiment: $(READY) ## Ablate the default recipe, and time the paper's
	$(BIN)/compsmc experiment recipes $(OPTIONS)

gumbel-experiment: $(READY) ## Train by Gumbel-softmax alone, as the paper does
	$(BIN)/compsmc experiment gumbel $(OPTIONS)

suite: $(READY) ## Judge fit's defaults on every family of data; QUICK=1 takes fixed subsets
	$(BIN)/compsmc experiment suite $(OPTIONS) $(if $(QUICK),--quick)

grammar-experiment: $(READY) ## Read planted grammars back, and compare a bird before and after a lesion
	$(BIN)/compsmc experiment grammar $(OPTIONS)

error-rates-experiment: $(READY) ## Check the tests and intervals of compare and grammar by simulation
	$(BIN)/compsmc experiment error-rates $(OPTIONS)

recomp-experiment: $(READY) ## Reproduce the recomp paper: letters n-z from one drawing each
	$(BIN)/compsmc experiment recomp $(OPTIONS)

recomp-authors-experiment: $(READY) ## Test the recomp paper's claims with its authors' settings
	$(BIN)/compsmc experiment recomp-authors $(OPTIONS)

omniglot-experiment: $(READY) ## Reproduce its appendix, and classify Omniglot from one drawing
	$(BIN)/compsmc experiment omniglot $(OPTIONS)

comparison-experiment: $(READY) ## Set inference against recomp, on motor skills and on letters
	$(BIN)/compsmc experiment comparison $(OPTIONS)

estimation-experiment: $(READY) ## Check estimates, intervals and posteriors; then benchmark-dhaka
	$(BIN)/compsmc experiment estimation $(OPTIONS)
	$(if $(COMPSMC_DATA),$(MAKE) benchmark-dhaka $(if $(OUT),OUT="$(OUT)/dhaka"),@echo "Dhaka was skipped: it needs COMPSMC_DATA.")

imitation-experiment: $(READY) ## Watch one demonstration, then do the task; installs MuJoCo
unseen-tasks-experiment: $(READY) ## The same on Meta-World and BabyAI; installs those
imitation-experiment unseen-tasks-experiment:
	$(BIN)/python -m pip install --quiet --no-compile -c $(CONSTRAINTS) -e '.[robots]'
	$(BIN)/compsmc experiment $(@:-experiment=) $(OPTIONS)

benchmark-dhaka: $(READY) ## Filter and fit the Dhaka cholera model beside pypomp
	$(BIN)/compsmc experiment dhaka-benchmark $(OPTIONS)

benchmark-measles: $(READY) ## Filter London's measles beside pypomp
	$(BIN)/compsmc experiment measles-benchmark $(OPTIONS)

benchmark-vrnn: $(READY) ## Time a variational RNN's gradient beside a plain scan
	$(BIN)/compsmc experiment vrnn-benchmark $(OPTIONS)

benchmark-posterior: $(READY) ## Time the default posterior on four models
	$(BIN)/compsmc experiment posterior-benchmark $(OPTIONS)

benchmark: $(READY) ## Time the filter beside particles, cuthbert, smcx and smcjax
	$(BIN)/compsmc experiment speed-benchmark $(OPTIONS)

benchmark-gradients: $(READY) ## Measure each gradient estimator's bias and spread
	$(BIN)/compsmc experiment gradient-benchmark $(OPTIONS)

# It downloads nothing. Where compsmc is not installed, it runs a copy from build/site.
device-check: ## Check answers and speed on a GPU or TPU, with the JAX that is installed
	@rm -rf build/site
	@$(PRESENT) -P -c 'import compsmc.experiments' 2>/dev/null || $(PRESENT) -m pip install \
		--quiet --no-index --no-deps --no-build-isolation --target build/site .
	PYTHONPATH=build/site$${PYTHONPATH:+:$$PYTHONPATH} $(PRESENT) -P -m compsmc experiment device-check $(OPTIONS)

benchmark-scale: $(READY) ## Time the fit and infer commands on a million frames
	$(BIN)/compsmc experiment scale-benchmark $(OPTIONS)

benchmark-latency: $(READY) ## Time the commands on small recordings beside dynamax, and one-shot inference
	$(BIN)/python -m compileall -qq -j0 $(VENV)/lib compsmc || true  # as a plain pip install does
	$(BIN)/compsmc experiment latency-benchmark $(OPTIONS)

benchmark-reading: $(READY) ## Time compsmc.read on a million rows, beside pandas
	$(BIN)/compsmc experiment reading-benchmark $(OPTIONS)

notebooks: $(READY) ## Run the notebooks, and store their pictures in them
	$(BIN)/python notebooks/run.py

docs: $(READY) ## Build the manual in build/manual; a warning is an error
	$(BIN)/mkdocs build --strict

wheel: $(READY) ## Build a wheel in dist/
	rm -rf build/lib dist
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .

test: $(READY) ## Run the tests, and the examples in the docs
	$(BIN)/pytest -n 2 --dist loadgroup -m 'not long'

test-all: $(READY) ## Run the long tests too
	$(BIN)/pytest -n 2 --dist loadgroup

test-versions: wheel ## Install and test the oldest and newest versions, on Python 3.11 and 3.13
	.ci/versions

test-quick: $(READY) ## Run the tests that are not marked slow
	$(BIN)/pytest -n 2 --dist loadgroup -m 'not slow and not long'

lint: $(READY) ## Check style, types and the layers of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY) ## Format the code, and mend what ruff can
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
