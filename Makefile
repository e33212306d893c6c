PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
OLDEST ?= .venv-oldest
QUICK := -m pytest -q -n 2 --dist worksteal tests/api tests/callbacks tests/datamodules \
	tests/export tests/layers tests/predict tests/report tests/tasks tests/methods/test_every_task.py

define FLOORS
import re, tomllib
project = tomllib.load(open("pyproject.toml", "rb"))["project"]
for needed in sum(project["optional-dependencies"].values(), project["dependencies"]):
    if found := re.match(r"([\w-]+).*>=([\d.]+)", needed):
        print("==".join(found.groups()))
endef
export FLOORS

.PHONY: demo test test-quick test-oldest docs gpu-check lint packages install

demo: install
	$(BIN)/python -m zoo fit --config configs/idgl/wine.yaml

# Huge pages spare torch most of its page faults.
test: $(VENV)/.installed-dev
	THP_MEM_ALLOC_ENABLE=1 $(BIN)/python -m pytest -q -n 2 --dist worksteal

test-quick: $(VENV)/.installed-dev
	$(BIN)/python $(QUICK)

test-oldest:
	$(PYTHON) -m venv $(OLDEST)
	$(PYTHON) -c "$$FLOORS" > $(OLDEST)/floors.txt
	$(OLDEST)/bin/python -m pip install --quiet --constraint $(OLDEST)/floors.txt \
		--editable '.[chem,partition,tables,tune]' hypothesis pytest pytest-xdist
	$(OLDEST)/bin/python $(QUICK)

docs: $(VENV)/.installed-dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build --strict

gpu-check: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/gpu_check.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

packages: install
	.ci/packages $(BIN)/python

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) '.[dev]'
	touch $(VENV)/.installed $@
