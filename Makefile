PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
FRAMEWORKS := .venv/.frameworks

.PHONY: demo test lint lab setup notebooks samples bench

demo: $(READY)
	$(BIN)/python tools/run_notebooks.py --print --to build/demo notebooks/01_quickstart.ipynb

test: lint $(FRAMEWORKS)
	$(BIN)/pytest --numprocesses 2 --dist loadfile
	$(BIN)/pytest --nbval --nbval-current-env --nbval-sanitize-with notebooks/nbval.cfg notebooks

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lab: $(FRAMEWORKS)
	$(BIN)/jupyter lab notebooks

setup: $(READY)

# Run the tutorials and save their outputs in place.
notebooks: $(FRAMEWORKS)
	$(BIN)/python tools/run_notebooks.py --to notebooks notebooks/*.ipynb

bench: $(READY)
	$(BIN)/python benchmarks/overhead.py

samples: $(READY)
	rm -rf data_samples/profiles
	$(BIN)/python -m data_samples.generator

$(READY): pyproject.toml tools/make_env.py
	$(PYTHON) tools/make_env.py
	touch $@

$(FRAMEWORKS): $(READY)
	$(PYTHON) tools/make_env.py frameworks
	touch $@
