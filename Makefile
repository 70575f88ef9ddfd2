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
LLAMA_CPP := .venv/llama.cpp
DOWNLOAD_MODEL := import huggingface_hub as hub; print(hub.snapshot_download( \
  "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*config.json", "tok*", "*.safetensors"]))

.PHONY: demo test test-cpp test-python test-sanitized test-arm lint format bench clean
.PHONY: build-sanitized build-arm test-ggml bench-ggml
.NOTPARALLEL:

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: test-cpp test-python

test-cpp: .venv/tools
	$(CONFIGURE) -B build/release
	$(BIN)/cmake --build build/release
	$(CTEST) build/release

test-python: .venv/installed .venv/ggml
	$(BIN)/pytest -q

test-ggml: .venv/installed .venv/ggml $(LLAMA_CPP)/model.gguf
	$(BIN)/cmake --build $(LLAMA_CPP)/build --target test-backend-ops llama-perplexity llama-server
	$(BIN)/pytest -q --capture=no tests/python/ggml tests/llama_cpp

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

bench: .venv/installed .venv/ggml
	$(BIN)/sinkwell bench --ggml $(LLAMA_CPP)/build $(ARGS)

bench-ggml: .venv/installed .venv/ggml $(LLAMA_CPP)/model.gguf
	$(BIN)/cmake --build $(LLAMA_CPP)/build --target llama-bench
	$(BIN)/python bench/ggml_op.py $(LLAMA_CPP)/source $(LLAMA_CPP)/build
	$(BIN)/python bench/ggml_model.py $(LLAMA_CPP)/source $(LLAMA_CPP)/build $(LLAMA_CPP)/model.gguf

include cuda.mk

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

.venv/ggml: tools/get_llama_cpp.sh | .venv/tools
	sh tools/get_llama_cpp.sh $(LLAMA_CPP)
	$(BIN)/cmake --build $(LLAMA_CPP)/build --target ggml
	touch $@

$(LLAMA_CPP)/model.gguf: | .venv/installed .venv/ggml
	$(BIN)/python $(LLAMA_CPP)/source/convert_hf_to_gguf.py --outtype q8_0 --outfile $@ \
	  "$$($(BIN)/python -c '$(DOWNLOAD_MODEL)')"
