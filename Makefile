PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-full lint

demo: $(VENV)/.product
	$(BIN)/simgemm run catlass-basic --verify --plot occupancy.png

test: $(VENV)/.tools
	$(BIN)/pytest -n 2 -q

test-full: $(VENV)/.tools
	$(BIN)/pytest -n 2 -q -m ""

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.tools: $(VENV)/.product
	$(BIN)/pip install -q -e ".[test,lint]"
	touch $@
