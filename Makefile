PYTHON ?= python3
# Tools run as modules, since those that .venv borrows from an Ascend host have no script in it.
RUN := .venv/bin/python
READY := .venv/.ready
FRAMEWORKS := .venv/.frameworks
MINDSPORE := build/mindspore

.PHONY: demo test lint pytest installs wheelhouse lab setup notebooks samples bench mindspore standin

demo: $(READY)
	$(RUN) tools/run_notebooks.py --print --to build/demo notebooks/01_quickstart.ipynb

# Installing and linting each leave a core idle, so all run side by side.
# Most installed modules are never imported, so each is compiled on first use, and then kept.
test:
	PIP_COMPILE=0 PYTHONDONTWRITEBYTECODE= $(MAKE) --jobs 3 installs lint pytest

# Files go in their own order, which has the long ones early, and the tutorials fill the end.
# tests/conftest.py makes each file a group, and one more of the tests that share the real profiles.
# Threads of numpy and torch would only spin against the other worker.
pytest: $(FRAMEWORKS)
	OMP_NUM_THREADS=1 $(RUN) -m pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder \
		--nbval --nbval-current-env --nbval-sanitize-with notebooks/nbval.cfg tests notebooks

installs:
	$(PYTHON) tools/check_installs.py

lint: $(FRAMEWORKS)
	$(RUN) -m ruff check
	$(RUN) -m ruff format --check
	$(RUN) -m mypy
	$(RUN) -c "from importlinter.cli import lint_imports_command as lint; lint()"

# The tests against the real MindSpore. It takes 3 GB, so they are not part of `make test`.
mindspore: $(MINDSPORE)/.ready
	OMP_NUM_THREADS=1 $(MINDSPORE)/bin/python -m pytest tests/real_mindspore

# All of the hardware checks, without a card. It takes minutes, so it is not part of `make test`.
standin: $(FRAMEWORKS)
	$(RUN) -m tests.npu_standin $(RUN) tools/check_hardware.py --device cpu --backend npu

lab: $(FRAMEWORKS)
	$(RUN) -m jupyterlab notebooks

setup: $(READY)

# Run the tutorials and save their outputs in place.
notebooks: $(FRAMEWORKS)
	$(RUN) tools/run_notebooks.py --to notebooks notebooks/*.ipynb

# For only some: make bench GROUPS="tables trace"
bench: $(FRAMEWORKS)
	$(RUN) -m benchmarks.speed $(GROUPS)
	$(if $(GROUPS),,$(RUN) -m benchmarks.many_ranks)
	$(if $(GROUPS),,$(RUN) -m benchmarks.overhead)
	$(if $(GROUPS),,$(RUN) -m benchmarks.predictions)
	$(if $(GROUPS),,$(RUN) -m benchmarks.verdicts)
	$(if $(GROUPS),,$(RUN) -m benchmarks.watching)

# The kit and all that it needs, for a host without a network. Wheels only, so this fails where one lacks a build.
# Run it with the host's version of Python, since some dependencies are needed only by some versions.
ARCH ?= aarch64
wheelhouse:
	rm -rf build/wheelhouse
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir build/wheelhouse .
	$(PYTHON) -m pip download --quiet --dest build/wheelhouse --only-binary :all: \
		--platform manylinux2014_$(ARCH) --platform manylinux_2_28_$(ARCH) \
		"$$(ls build/wheelhouse/*.whl)[notebook,cluster,prometheus]" "numpy==1.26.*"

samples: $(READY)
	rm -rf data_samples/profiles
	$(RUN) -m data_samples.generator

$(READY): pyproject.toml tools/make_env.py
	$(PYTHON) tools/make_env.py
	touch $@

# An environment of its own, since the kit must work there without torch.
$(MINDSPORE)/.ready: pyproject.toml
	$(PYTHON) -m venv $(MINDSPORE)
	$(MINDSPORE)/bin/python -m pip install --quiet --editable ".[mindspore]" filelock hypothesis pytest
	touch $@

$(FRAMEWORKS): $(READY)
	$(PYTHON) tools/make_env.py frameworks
	touch $@
