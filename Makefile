PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: search test lint install

search: $(INSTALLED)
	$(BIN)/arcl-tune search search_spaces/aflc_alpha.yaml

test: $(INSTALLED)
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt autoattack.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --require-hashes --requirement autoattack.txt
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
