PYTHON ?= python3
BIN = .venv/bin

.PHONY: example test man

example: .venv/has-base
	$(BIN)/plmdb easy-search examples/query.fasta examples/target.fasta - tmp

test: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

man: .venv/has-test
	$(BIN)/python docs/make_man.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/has-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@
