PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP = $(BIN)/python -m pip install --quiet --constraint constraints.txt
# About a minute's tests, which use every compiled dependency, and train and predict.
QUICK = $(addprefix tests/,annotations/test_annotations.py models/test_devices.py test_extras.py slides/test_masks.py metrics slides/test_slide_formats.py slides/test_slides.py test_windows.py)

.PHONY: demo test quick lint pins wheel

demo: $(VENV)/.installed
	$(BIN)/fewslide demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q

quick: $(VENV)/.installed-dev
	$(BIN)/pytest -q $(QUICK)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Checks that the pins resolve to wheels on every supported Python and system.
pins: $(VENV)/.installed-dev
	$(BIN)/python .ci/check_pins.py

# Builds the wheel and tries it outside the checkout with the extras hidden.
wheel: $(VENV)/.installed-dev
	rm -rf build dist
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .
	$(BIN)/python tests/wheel_check.py dist/*.whl

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fewslide needs Python 3.11 to 3.14: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing fewslide and PyTorch into $(VENV), once. On Linux that is about 7 GB; docs/install.md has a smaller way."
	$(PIP) --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(PIP) --editable '.[dev,yolo]'
	touch $@
