PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

# The plain C and C++. That leaves out a generated table, and templates/types*.h, whose text is
# pasted into every library's public header.
C_FILES := $(filter-out templates/runtime/correction_weights.h, $(wildcard \
	templates/*.c templates/*/*.[ch] tests/c/*.[ch] benchmarks/*.c examples/*/*.[ch] examples/*/*.cpp \
	integrations/*/source/*.h integrations/*/source/*.cpp tests/llama_cpp/*/*.h tests/llama_cpp/*/*.cpp \
	tests/gpu/llama_cpp/*.h tests/gpu/llama_cpp/*.cpp))
CLANG_FORMAT := $(BIN)/clang-format --style=file:templates/.clang-format

# Each worker's builds compile on every core, so a few workers keep any machine busy.
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder

.PHONY: all test test-slow lint format-c refit gpu-libraries clean

all: $(INSTALLED)
	$(BIN)/aotgemm build specs/llm.yaml

test: $(INSTALLED)
	$(PYTEST)

# These are the tests that compile many kernels. docs/contributing.md says what they cover.
test-slow: all
	$(PYTEST) -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(CLANG_FORMAT) --dry-run --Werror $(C_FILES)

format-c: $(INSTALLED)
	$(CLANG_FORMAT) -i $(C_FILES)

# Fits the cost model to its samples; see cost_model/README.md. With several threads, the order of
# a matrix product's sums could depend on the number of cores.
refit: $(INSTALLED)
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m cost_model.refit

# For running the GPU tests on a machine that lacks the compilers.
gpu-libraries: $(INSTALLED)
	$(BIN)/python tests/gpu/libraries.py

clean:
	rm -rf .venv build/*

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "aotgemm needs Python 3.11+; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
