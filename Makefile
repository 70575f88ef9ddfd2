# Everything is installed into .venv and built in build/.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

SOURCES := pyproject.toml CMakeLists.txt \
  $(shell find include src python bench/native -name __pycache__ -prune -o -type f -print)
CPP_FILES = $(shell find include src python tests bench examples -name '*.h' -o -name '*.cpp')
CONFIGURE = $(BIN)/cmake -S . -G Ninja -DSINKWELL_DEVELOP=ON --log-level=WARNING \
  -DCMAKE_PREFIX_PATH=$(CURDIR)/.venv/googletest/usr
CTEST = $(BIN)/ctest --output-on-failure --parallel 2 --test-dir
# clang-tidy comes without omp.h. It borrows GCC's, less an argument that only GCC understands.
TIDY = $(BIN)/clang-tidy --quiet -p build/lint '--extra-arg=-D__malloc__(...)=__malloc__' \
  --extra-arg=-idirafter$(shell $(CXX) -print-file-name=include)
# Tracking scopes would put each of the kernels' vectors in memory, at several times the cost.
SANITIZE := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS \
  -fno-sanitize-address-use-after-scope
# Sanitizers and emulation are 15 to 100 times slower, so those runs leave out the longest inputs.
LONG := *OverALongContext*:*InALongStream*:*On2048Keys*:QuantisedPairs.*

.PHONY: demo test test-cpp test-python test-sanitized test-arm lint format bench clean
.PHONY: build-sanitized build-arm
.NOTPARALLEL:

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: test-cpp test-python

test-cpp: .venv/tools
	$(CONFIGURE) -B build/release
	$(BIN)/cmake --build build/release
	$(CTEST) build/release

test-python: .venv/installed .venv/tools .venv/ggml
	$(BIN)/pytest -q

# Without OpenMP, so that the library's own threads are tested too.
build-sanitized: .venv/tools
	$(CONFIGURE) -B build/sanitized -DCMAKE_BUILD_TYPE=None -DSINKWELL_OPENMP=OFF \
	  -DCMAKE_CXX_FLAGS='$(SANITIZE)'
	$(BIN)/cmake --build build/sanitized

test-sanitized: build-sanitized
	GTEST_FILTER='-$(LONG)' SINKWELL_TEST_SEEDS=10 $(CTEST) build/sanitized

build-arm: .venv/tools
	$(CONFIGURE) -B build/arm --toolchain cmake/aarch64-on-qemu.cmake
	$(BIN)/cmake --build build/arm --target sinkwell_tests

# qemu 7.2 itself aborts when a forked child starts a thread.
test-arm: build-arm
	GTEST_FILTER='-$(LONG):*InAForkedChild*' SINKWELL_TEST_SEEDS=3 \
	  $(CTEST) build/arm --tests-regex '^neon'

lint: .venv/installed .venv/tools
	@$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python tools/check_includes.py
	$(CONFIGURE) -B build/lint -DSINKWELL_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python
	@printf '%s\n' $(filter %.cpp,$(CPP_FILES)) | \
	  xargs -n 1 -P "$$(getconf _NPROCESSORS_ONLN)" $(TIDY)

format: .venv/tools
	@$(BIN)/clang-format -i $(CPP_FILES)
	$(BIN)/ruff format

bench: .venv/installed .venv/tools .venv/ggml
	$(BIN)/sinkwell bench --ggml .venv/ggml $(ARGS)

clean:
	rm -rf build .venv

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: $(SOURCES) | $(BIN)/pip
	$(BIN)/pip install '.[transformers,bench]'
	touch $@

.venv/tools: tools/requirements.txt tools/get_googletest.sh | $(BIN)/pip
	$(BIN)/pip install --quiet -r tools/requirements.txt
	sh tools/get_googletest.sh .venv/googletest
	touch $@

.venv/ggml: tools/get_ggml.sh | .venv/tools
	sh tools/get_ggml.sh $@
	touch $@
