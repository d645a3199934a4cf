PYTHON ?= python3
BIN := .venv/bin
# Written last, so that an interrupted install is repeated.
INSTALLED := .venv/.installed
UV := build/uv/bin/uv
# PyTorch is a download of several GB, so it moves only when this line does.
TORCH := torch==2.13.0

.PHONY: install constraints demo test test-slow test-lowest lint docs conformance bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[all,dev]"
	touch $@

$(UV):
	$(PYTHON) -m venv build/uv
	build/uv/bin/pip install --quiet uv

# Pin every package of the development environment at its newest version.
constraints: $(UV)
	echo "$(TORCH)" > build/held.txt
	echo "# The development environment. To refresh it, run: make constraints" > build/constraints.txt
	$(UV) pip compile --quiet pyproject.toml --extra all --extra dev --extra bench \
		--python-version 3.11 --constraint build/held.txt --no-header --no-annotate \
		>> build/constraints.txt
	mv build/constraints.txt constraints.txt

demo: $(INSTALLED)
	$(BIN)/mock-providers demo

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"
	@echo "Skipped: the slow tests, such as long simulations and the demo. Run: make test-slow"
	@echo "Skipped: the tests that need real servers or downloads. Run: make conformance"

test-slow: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

# The base install, with each dependency at the lowest version that pyproject.toml allows.
# Those versions have wheels for Python 3.11, but not for every later one.
test-lowest: $(UV)
	$(UV) venv --quiet --clear --python 3.11 build/lowest
	$(UV) pip install --python build/lowest --resolution lowest-direct --editable .
	$(UV) pip install --quiet --python build/lowest \
		hypothesis pytest pytest-asyncio pytest-xdist respx tomli-w trustme
	build/lowest/bin/pytest -m "not slow"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The reference pages come from the source. The tests fail if those in git are out of date.
docs: $(INSTALLED)
	$(BIN)/python -m tests.docs.reference
	$(BIN)/zensical build --strict --clean

# Real servers on loopback, and LibreOffice. See tests/conformance/README.md.
conformance: $(INSTALLED)
	$(BIN)/pytest --verbose tests/conformance

# RECORDINGS names one or more folders of labelled recordings. See benchmarks/README.md.
bench: export OMP_NUM_THREADS = 1
bench: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[bench]"
	$(BIN)/python benchmarks/machine.py
	$(BIN)/python benchmarks/mathematics.py
	$(BIN)/python benchmarks/client.py
	$(BIN)/python benchmarks/bulk.py
	$(BIN)/python benchmarks/waits.py
	$(BIN)/python benchmarks/files.py
	$(if $(RECORDINGS),$(BIN)/python benchmarks/accuracy.py $(RECORDINGS),@echo "To time refined against Dawid-Skene too, set RECORDINGS to a folder of recordings.")
