PYTHON ?= python3
VENV ?= .venv
STAGE ?= build/stage
BIN := $(abspath $(VENV))/bin

.PHONY: demo test lint types generated

demo: $(VENV)/demo-installed
	$(BIN)/python examples/digits.py build/demo

test: lint types
	$(BIN)/python -m pytest -q -n auto

lint: $(VENV)/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy and import-linter cannot follow the editable mapping, so they get the installed layout.
types: $(VENV)/dev-installed
	rm -rf $(STAGE)/tosa_lower
	mkdir -p $(STAGE)
	cp -Rp tosa_lower pyproject.toml $(STAGE)
	cp -Rp converters rescale $(STAGE)/tosa_lower
	cd $(STAGE) && $(BIN)/mypy -p tosa_lower
	cd $(STAGE) && $(BIN)/lint-imports

generated: $(VENV)/dev-installed
	PYTHONPATH=tests $(BIN)/python reference_outputs/regenerate.py
	$(BIN)/python -c 'from tosa_lower.report.operators import page; print(page(), end="")' > docs/operators.md

$(VENV)/%-installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
