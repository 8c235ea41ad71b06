# `make demo` and `make test` set up .venv themselves.
PYTHON ?= python3
# TORCH=torch==2.13.0 picks a build; by default pip takes the newest, with CUDA on Linux.
TORCH ?= torch
BIN := .venv/bin
SOURCES := pyproject.toml CMakeLists.txt $(shell find cpp -type f -not -name '*.pyc')
STOCKFISH ?= $(shell PATH="$$PATH:/usr/games" command -v stockfish)
# gpu-check needs no network, so it also takes a Python that has the project already.
GPU_PYTHON ?= $(firstword $(wildcard $(BIN)/python) $(PYTHON))

.PHONY: demo test lint gpu-check

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q '$(TORCH)' || { rm -r .venv; exit 1; }

.venv/built: $(SOURCES) | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/extra-%: pyproject.toml | .venv/built
	$(BIN)/python -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
		print(*project["optional-dependencies"]["$*"], sep="\n")' > $@.txt
	$(BIN)/pip install -q -r $@.txt
	touch $@

# The tests compile every kernel under this Triton too: the lower bound in pyproject.toml.
.venv/oldest-triton: .venv/extra-test
	rm -rf $@
	$(BIN)/pip install -q --no-deps --target $@ "$$(sed -n 's/^triton>=/triton==/p' $<.txt)"
	mkdir -p $@

demo: .venv/built
	$(BIN)/python -m nnue_forge.cli.demo runs/demo $(STOCKFISH)

# Threads that spin while they wait would take the other worker's core.
test: .venv/built .venv/extra-test .venv/oldest-triton
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist loadgroup $(PYTEST_FLAGS)

lint: .venv/built .venv/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $$(find cpp tests -name '*.h' -o -name '*.cpp')
	find cpp -name '*.cpp' | xargs -P 2 -n 4 $(CXX) -std=c++20 -fsyntax-only -fopenmp -Icpp \
		$$([ "$$(uname -m)" = x86_64 ] && echo -mavx2 -mbmi2) -Wall -Wextra -Wshadow -Werror \
		-DNNUE_MODULE=checked -isystem $$($(BIN)/python -m nanobind --include_dir) \
		-isystem $$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')

gpu-check:
	$(GPU_PYTHON) -m benchmarks.gpu_check $(GPU_CHECK_FLAGS)
