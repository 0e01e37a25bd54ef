PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

.PHONY: demo test check bench generate pins

demo: $(VENV)/.product
	bash examples/warehouse/demo.sh

test: $(VENV)/.tools
	$(VENV)/bin/pytest -n auto --dist loadfile

check: $(VENV)/.tools
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache
	$(VENV)/bin/buf lint

bench: $(VENV)/.tools
	$(VENV)/bin/python -m benchmarks $(ONLY)

generate: $(VENV)/.tools
	$(VENV)/bin/python scripts/generate_stubs.py
	$(VENV)/bin/python scripts/generate_api_reference.py
	$(VENV)/bin/python scripts/generate_diagrams.py

# Needs uv.
pins:
	uv pip compile -q --upgrade --universal --python-version 3.15 --no-header --no-annotate pyproject.toml \
		--all-extras --group dev -o requirements/development.txt
	uv pip compile -q --upgrade --universal --python-version 3.15 --no-header --no-annotate pyproject.toml \
		-c requirements/development.txt -o requirements/product.txt

$(VENV)/.product: pyproject.toml requirements/product.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install -q -r requirements/product.txt -e .
	$(VENV)/bin/python -m compileall -q statemachines server client/python client/cli
	touch $@

$(VENV)/.tools: $(VENV)/.product requirements/development.txt
	$(VENV)/bin/python -m pip install -q -r requirements/development.txt
	touch $@
