PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP = $(BIN)/python -m pip install --quiet --constraint constraints.txt
# Under a minute's tests, which use every compiled dependency of the plain install, and train and predict.
QUICK = $(addprefix tests/, \
	slides/test_slide_contract.py slides/test_masks.py annotations/test_annotation_contract.py \
	tasks/test_task_contract.py tasks/test_scores.py metrics models/test_devices.py test_extras.py \
	methods/test_auto.py::test_one_cases_expert_is_a_ridge_regression \
	inference/test_fast_path.py::test_jpeg_decoded_small_is_the_picture_made_small \
	inference/test_fast_path.py::test_other_networks_compile_to_the_same_maps \
	test_windows.py::test_training_and_predicting_twice_into_the_same_folders)

.PHONY: demo test quick lint pins wheel

demo: $(VENV)/.installed
	$(BIN)/fewslide demo

test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile --no-loadscope-reorder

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
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "fewslide needs Python 3.14 or 3.15: make PYTHON=python3.14")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing fewslide and PyTorch into $(VENV), once. On Linux that is about 7 GB; docs/install.md has a smaller way."
	$(PIP) --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(PIP) --editable '.[dev,yolo]'
	touch $@
