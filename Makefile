PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --prefer-binary

.PHONY: demo test lint docs install

demo: install
	$(BIN)/mmlesion demo

test: lint
	$(BIN)/pytest -n 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	rm -rf build/manual && mkdir -p build/manual
	tar -c README.md CHANGELOG.md CITATION.cff docs configs/*/README.md | tar -x -C build/manual
	$(BIN)/mkdocs build --strict

install: .venv/.installed

# The mm* packages ask for OpenCV's desktop build, which cannot be imported without libGL.
# The headless build of the same module goes in last, so that servers work too.
.venv/.installed: pyproject.toml setup.py .python-version
	@echo "Installing into .venv (a few minutes, mostly PyTorch)"
	$(PYTHON) -m venv .venv
	$(PIP) --editable ".[dev]"
	$(PIP) --force-reinstall --no-deps opencv-python-headless
	touch $@
