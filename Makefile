PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint lab setup notebooks samples

demo: $(READY)
	$(BIN)/python tools/run_notebooks.py --print --to build/demo notebooks/01_quickstart.ipynb

test: lint
	$(BIN)/pytest
	$(BIN)/pytest --nbval --nbval-current-env --nbval-sanitize-with notebooks/nbval.cfg notebooks

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lab: $(READY)
	$(BIN)/jupyter lab notebooks

setup: $(READY)

# Run the tutorials and save their outputs in place.
notebooks: $(READY)
	$(BIN)/python tools/run_notebooks.py --to notebooks notebooks/*.ipynb

samples: $(READY)
	rm -rf data_samples/profiles
	$(BIN)/python -m data_samples.generator

$(READY): pyproject.toml tools/make_env.py
	$(PYTHON) tools/make_env.py
	touch $@
