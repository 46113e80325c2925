PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test generate

demo: $(VENV)/.runs
	$(BIN)/skill-eval --cli "python evals/demo_agent.py" evals/release-prepare

test: $(VENV)/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/skill-eval check --strict evals skills
	$(BIN)/pytest -n auto -rs

# The CLI reference and the schemas of stored records. A test fails when they are stale.
generate: $(VENV)/.runs
	$(BIN)/python tests/generated.py

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

# A virtual environment that uv made has no pip.
$(VENV)/.runs $(VENV)/.tests: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m ensurepip > /dev/null
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".$(if $(findstring tests,$@),[dev])"
	touch $@
