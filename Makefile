# Everything is installed into .venv and built in build/.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
# uv compiles no bytecode, so without this every process would compile PyTorch again.
unexport PYTHONDONTWRITEBYTECODE
# With ccache, the package and the C++ tests share one compilation of the library.
export CMAKE_CXX_COMPILER_LAUNCHER ?= $(shell command -v ccache)
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
SITE = $$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')

SOURCES := pyproject.toml CMakeLists.txt $(shell find cmake include integrations src python bench/native \
  -name __pycache__ -prune -o -type f -print)
CPP_FILES = $(shell find include src python tests bench examples integrations \
  -name '*.h' -o -name '*.c' -o -name '*.cpp')
DEVELOP := SINKWELL_DEVELOP=ON CMAKE_PREFIX_PATH=$(CURDIR)/.venv/googletest/usr
CONFIGURE = $(BIN)/cmake -S . -G Ninja --log-level=WARNING $(addprefix -D,$(DEVELOP))
CTEST = $(BIN)/ctest --output-on-failure --parallel 2 --test-dir
# clang-tidy comes without omp.h. It borrows GCC's, less an argument that only GCC understands.
TIDY = $(BIN)/clang-tidy --quiet '--extra-arg=-D__malloc__(...)=__malloc__' \
  --extra-arg=-idirafter$(shell $(CXX) -print-file-name=include)
# Tracking scopes would put each of the kernels' vectors in memory, at several times the cost.
SANITIZE := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS \
  -fno-sanitize-address-use-after-scope
# The widest that this processor runs. Each kernel takes minutes to compile and test like that.
SANITIZED_KERNELS := $(if $(shell grep -s -m 1 avx512vl /proc/cpuinfo),avx512,avx2;neon)
# Sanitizers and emulation are 15 to 100 times slower, so those runs leave out the longest inputs.
LONG := *OverALongContext*:*InALongStream*:*On2048Keys*:QuantisedPairs.*
RANGE_QUICK := config files generate like_stock logits warm_generate
LLAMA_CPP := .venv/llama.cpp
DOWNLOAD_MODEL := import huggingface_hub as hub; print(hub.snapshot_download( \
  "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*config.json", "tok*", "*.safetensors"]))

.PHONY: demo test test-cpp test-python test-sanitized test-arm lint analyse format bench clean
.PHONY: build-sanitized build-arm test-ggml bench-ggml test-transformers-range
.NOTPARALLEL:

demo: .venv/demo
	$(BIN)/python examples/demo.py

test: test-python test-cpp

test-cpp: .venv/tools
	$(CONFIGURE) -B build/release
	$(BIN)/cmake --build build/release
	$(CTEST) build/release

test-python: .venv/installed .venv/ggml
	$(BIN)/pytest -q

# The ends of transformers' range that .venv does not have.
test-transformers-range: .venv/installed
	sh tools/test_transformers_range.sh $(CURDIR)/.venv/transformers \
	  $(if $(FULL),tests/python/transformers,$(RANGE_QUICK:%=tests/python/transformers/test_%.py))

test-ggml: .venv/installed .venv/ggml $(LLAMA_CPP)/model.gguf
	$(BIN)/cmake --build $(LLAMA_CPP)/build --target test-backend-ops llama-perplexity llama-server
	$(BIN)/pytest -q --capture=no tests/python/ggml tests/llama_cpp

# Without OpenMP, so that the library's own threads are tested too.
build-sanitized: .venv/tools
	$(CONFIGURE) -B build/sanitized -DCMAKE_BUILD_TYPE=None -DSINKWELL_OPENMP=OFF \
	  -DCMAKE_CXX_FLAGS='$(SANITIZE)' -DSINKWELL_KERNELS='$(SANITIZED_KERNELS)' \
	  -DSINKWELL_PRECOMPILE=ON
	$(BIN)/cmake --build build/sanitized

test-sanitized: build-sanitized
	GTEST_FILTER='-$(LONG)' SINKWELL_TEST_SEEDS=10 $(CTEST) build/sanitized

build-arm: .venv/tools
	$(CONFIGURE) -B build/arm --toolchain cmake/aarch64-on-qemu.cmake -DSINKWELL_PRECOMPILE=ON
	$(BIN)/cmake --build build/arm --target sinkwell_tests

# qemu 7.2 itself aborts when a forked child starts a thread.
test-arm: build-arm
	GTEST_FILTER='-$(LONG):*InAForkedChild*' SINKWELL_TEST_SEEDS=3 \
	  $(CTEST) build/arm --tests-regex '^neon'

# $(call tidy,BUILD,FILES)
tidy = printf '%s\n' $(filter %.cpp,$(2)) | \
  xargs -n 1 -P "$$(getconf _NPROCESSORS_ONLN)" $(TIDY) -p build/$(1)

lint: .venv/installed .venv/ggml
	@$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python tools/check_includes.py
	$(CONFIGURE) -B build/lint -DSINKWELL_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python \
	  -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -Dexecutorch_ROOT="$(SITE)/executorch"
	@$(call tidy,lint,$(filter-out integrations/ggml/% tests/install/%,$(CPP_FILES)))
	$(BIN)/cmake -S integrations/ggml -B build/lint-ggml -G Ninja --log-level=ERROR \
	  -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -Dsinkwell_ROOT="$(SITE)/sinkwell/native" \
	  -DGGML_SOURCE=$(CURDIR)/$(LLAMA_CPP)/source
	@$(call tidy,lint-ggml,$(wildcard integrations/ggml/*))

analyse: TIDY += '--config={Checks: "-*,clang-analyzer-*", WarningsAsErrors: "*"}'
analyse: .venv/tools
	$(CONFIGURE) -B build/analyse -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON
	@$(call tidy,analyse,$(filter src/%,$(CPP_FILES)))

format: .venv/tools
	@$(BIN)/clang-format -i $(CPP_FILES)
	$(BIN)/ruff format

bench: .venv/installed .venv/ggml
	$(BIN)/sinkwell bench --ggml $(LLAMA_CPP)/build $(ARGS)

# At a small depth the gap is smaller than a machine's drift, so the settings take many turns.
bench-ggml: BENCH_MODEL := bench/ggml_model.py $(addprefix $(LLAMA_CPP)/,source build model.gguf)
bench-ggml: .venv/installed .venv/ggml $(LLAMA_CPP)/model.gguf
	$(BIN)/cmake --build $(LLAMA_CPP)/build --target llama-bench
	$(BIN)/python bench/ggml_op.py $(LLAMA_CPP)/source $(LLAMA_CPP)/build
	$(BIN)/python $(BENCH_MODEL) --depths 0,128 --rounds 30
	$(BIN)/python $(BENCH_MODEL) --depths 8192

include cuda.mk
include reliability.mk
include install.mk

clean:
	rm -rf build .venv

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo: $(SOURCES) | $(BIN)/pip
	$(BIN)/pip install '.[transformers]'
	touch $@

# ccache shares only what one name of the compiler has built, and CMake's own choice is c++.
.venv/installed: $(SOURCES) .venv/tools
	CXX="$${CXX:-c++}" $(INSTALL) --reinstall-package sinkwell \
	  '.[transformers,executorch,mlx,bench]' \
	  $(addprefix -C cmake.define.,$(DEVELOP)) -C 'build.targets=_core;_native'
	touch $@

.venv/tools: tools/requirements.txt tools/get_googletest.sh | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(INSTALL) -r tools/requirements.txt
	sh tools/get_googletest.sh .venv/googletest
	touch $@

.venv/ggml: tools/get_llama_cpp.sh | .venv/tools
	sh tools/get_llama_cpp.sh $(LLAMA_CPP)
	$(BIN)/cmake --build $(LLAMA_CPP)/build --target ggml
	touch $@

$(LLAMA_CPP)/model.gguf: | .venv/installed .venv/ggml
	$(BIN)/python $(LLAMA_CPP)/source/convert_hf_to_gguf.py --outtype q8_0 --outfile $@ \
	  "$$($(BIN)/python -c '$(DOWNLOAD_MODEL)')"
