# Each target makes the virtual environment that it needs. To use an interpreter as it is: make validate PYTHON=python3
ARGS ?=

ifeq ($(origin PYTHON), command line)
READY :=
else
PYTHON := .venv/bin/python
READY := .venv/ready
endif

.PHONY: validate test lint format models bench limits hashes oclgrind fences mutations cross

validate: $(READY)
	$(PYTHON) -m validation $(ARGS)

test: $(READY:ready=ready-for-tests)
	$(PYTHON) -m pytest -n 2 --dist loadfile $(ARGS)

CLANG_FORMAT = $(PYTHON) -c 'from clang_format import clang_format as run; run()'
KERNELS = $(shell find gpu examples -name '*.cl' -o -name '*.h')

lint: $(READY:ready=ready-for-tests)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	@echo clang-format && $(CLANG_FORMAT) --dry-run --Werror $(KERNELS)
	$(PYTHON) -m mypy
	$(PYTHON) -c 'from importlinter.cli import lint_imports_command as run; run()'

format: $(READY:ready=ready-for-tests)
	$(PYTHON) -m ruff format .
	@echo clang-format && $(CLANG_FORMAT) -i $(KERNELS)

hashes: $(READY)
	$(PYTHON) -m validation.hashes $(ARGS)

bench: $(READY:ready=ready-for-tests)
	$(PYTHON) -m benchmarks $(ARGS)

ZOO_PYTHON := $(if $(READY),.venv-zoo/bin/python,$(PYTHON))

models: $(READY:.venv/%=.venv-zoo/%)
	$(ZOO_PYTHON) -m zoo $(ARGS)

limits: $(READY)
	$(PYTHON) -m benchmarks.limits

oclgrind: $(READY)
	$(PYTHON) -m validation.proof.oclgrind $(ARGS)

fences: $(READY)
	$(PYTHON) -m validation.proof.fences $(ARGS)

mutations: $(READY)
	$(PYTHON) -m validation.proof.mutate $(ARGS)

cross: $(READY:ready=ready-for-cross)
	$(PYTHON) -m validation.proof.cross $(ARGS)

.venv/ready: setup.cfg
	python3 -m venv .venv
	$(PYTHON) -m pip install --quiet --editable '.[pocl]'
	touch $@

# The zoo's exporters need other versions than the tests do.
.venv-zoo/ready: setup.cfg zoo/requirements.txt
	python3 -m venv .venv-zoo
	$(ZOO_PYTHON) -m pip install --quiet --editable '.[pocl]' --requirement zoo/requirements.txt
	touch $@

.venv/ready-for-cross: .venv/ready
	$(PYTHON) -m pip install --quiet --no-deps 'nvidia-cuda-nvcc==13.0.*'  # for its ptxas
	touch $@

.venv/ready-for-tests: .venv/ready
	$(PYTHON) -m pip install --quiet --editable '.[test]'
	$(PYTHON) -m pip install --quiet --no-deps openvino  # a test oracle; its dependencies hold only telemetry
	touch $@
