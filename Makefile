PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
BIN := $(VENV)/bin

.PHONY: demo test test-full test-wheel lint reference

demo: $(VENV)/.product
	$(BIN)/simgemm run catlass-basic --verify --plot occupancy.png

test: $(VENV)/.test
	$(BIN)/pytest -n $(JOBS) -q

test-full: $(VENV)/.test $(VENV)/.dev
	$(BIN)/pytest -n $(JOBS) -q -m ""
	$(BIN)/python tests/installs.py wheel sdist git --dependencies newest oldest

test-wheel: $(VENV)/.dev
	$(BIN)/python tests/installs.py wheel

lint: $(VENV)/.test $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

reference: $(VENV)/.product
	$(BIN)/python docs/reference.py
	$(BIN)/python tests/public_names.py

$(VENV)/.product: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("simgemm needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.test $(VENV)/.dev: $(VENV)/.%: $(VENV)/.product
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
