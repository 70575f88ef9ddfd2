# Everything is installed into .venv and built in build/.
# `make help` prints the comments that start with ##.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
# uv compiles no bytecode, so without this every process would compile PyTorch again.
unexport PYTHONDONTWRITEBYTECODE
# With ccache, the package and the C++ tests share one compilation of the library, as do the wheels.
export CMAKE_CXX_COMPILER_LAUNCHER ?= $(shell command -v ccache)
export CMAKE_CUDA_COMPILER_LAUNCHER ?= $(CMAKE_CXX_COMPILER_LAUNCHER)
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
SITE = $$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')

SOURCES := pyproject.toml CMakeLists.txt $(shell find cmake include integrations src python bench/native \
  -name __pycache__ -prune -o -type f -print)
CPP_FILES = $(shell find include src python tests bench examples integrations \
  -name '*.h' -o -name '*.c' -o -name '*.cpp' -o -name '*.cu')
SYCL_FILES = $(wildcard src/backends/sycl/*.cpp tests/sycl/*.cpp)
DEVELOP := SINKWELL_DEVELOP=ON CMAKE_PREFIX_PATH=$(CURDIR)/.venv/googletest/usr
CONFIGURE = $(BIN)/cmake -S . -G Ninja --log-level=WARNING $(addprefix -D,$(DEVELOP))
# For builds that share nothing through ccache. Each folder's headers are then read only once.
JOINED := -DCMAKE_UNITY_BUILD=ON
CTEST = $(BIN)/ctest --output-on-failure --parallel 2 --test-dir
# clang-tidy comes without omp.h. It borrows GCC's, less an argument that only GCC understands.
TIDY_FLAGS = -quiet '-extra-arg=-D__malloc__(...)=__malloc__' \
  -extra-arg=-idirafter$(shell $(CXX) -print-file-name=include)
TIDY = $(BIN)/clang-tidy $(TIDY_FLAGS)
# Takes a build's folder, and a pattern for those of its files that are to be checked.
TIDY_BUILD = $(BIN)/run-clang-tidy.py $(TIDY_FLAGS) -p
# Tracking scopes would put each of the kernels' vectors in memory, at several times the cost.
SANITIZE := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS \
  -fno-sanitize-address-use-after-scope
# The widest that this processor runs. Each kernel takes minutes to compile and test like that.
SANITIZED_KERNELS := $(if $(shell grep -s -m 1 avx512vl /proc/cpuinfo),avx512,avx2;neon)
# Sanitizers and emulation are 15 to 100 times slower, so those runs leave out the longest inputs.
LONG := *OverALongContext*:*InALongStream*:*On2048Keys*:QuantisedPairs.*
RANGE_QUICK := config files generate like_stock logits warm_generate
VLLM := .venv/vllm
LLAMA_CPP := .venv/llama.cpp
VALKEY := $(if $(shell command -v valkey-server || command -v redis-server),,.venv/valkey/installed)
# File by file, as from_pretrained does, since not every mirror can list a model's files.
DOWNLOAD_MODEL := import huggingface_hub as hub, os; print(os.path.commonpath([hub.hf_hub_download( \
  "HuggingFaceTB/SmolLM2-135M-Instruct", name) for name in ("config.json", "generation_config.json", \
  "model.safetensors", "tokenizer.json", "tokenizer_config.json")]))

.NOTPARALLEL:

## Getting started
.PHONY: demo help format clean

demo: .venv/demo ## Install the package and run the demo, as make alone does
	$(BIN)/python examples/demo.py

help: ## Show this list
	@awk -F ':.* ## ' '/^## / { print gap substr($$0, 4); gap = "\n" } \
	  /^[a-z%-]+:.* ## / { printf "  %-24s %s\n", $$1, $$2 }' Makefile

format: .venv/tools ## Format the C++ and the Python
	@$(BIN)/clang-format -i $(CPP_FILES)
	$(BIN)/ruff format

clean: ## Remove build/ and .venv
	rm -rf build .venv

## Checks that .ci/run makes
.PHONY: test test-cpp test-python test-transformers-range lint
.PHONY: build-sanitized test-sanitized build-arm test-arm

test: test-python test-cpp ## Run test-python and test-cpp

test-cpp: .venv/tools ## Run the C++ tests on each instruction set
	$(CONFIGURE) -B build/release
	$(BIN)/cmake --build build/release
	$(CTEST) build/release

test-python: .venv/installed .venv/ggml $(VALKEY) ## Run the Python tests, and the examples in the docs
	$(BIN)/pytest -q

# An end of transformers' range that .venv has is left to test-python.
test-transformers-range: .venv/installed ## Test the oldest and the newest (FULL=1: in full)
	sh tools/test_transformers_range.sh $(CURDIR)/.venv/transformers \
	  $(if $(FULL),tests/python/transformers,$(RANGE_QUICK:%=tests/python/transformers/test_%.py))

lint: .venv/installed .venv/ggml ## Check format, types and includes, and run clang-tidy
	@$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python tools/check_includes.py
	$(CONFIGURE) -B build/lint -DSINKWELL_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python \
	  $(JOINED) -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -Dexecutorch_ROOT="$(SITE)/executorch"
	$(TIDY_BUILD) build/lint '^(?!.*/site-packages/).*\.(cpp|cxx)$$'
	@$(TIDY) $(filter tests/python/%,$(CPP_FILES)) -- -std=c++20 \
	  $(addprefix -isystem $(LLAMA_CPP)/source/ggml/,include src)

# Without OpenMP, so that the library's own threads are tested too.
build-sanitized: .venv/tools
	$(CONFIGURE) -B build/sanitized -DCMAKE_BUILD_TYPE=None -DSINKWELL_OPENMP=OFF \
	  -DCMAKE_CXX_FLAGS='$(SANITIZE)' -DSINKWELL_KERNELS='$(SANITIZED_KERNELS)' \
	  $(JOINED)
	$(BIN)/cmake --build build/sanitized

test-sanitized: build-sanitized ## Run the C++ tests under ASan and UBSan
	GTEST_FILTER='-$(LONG)' SINKWELL_TEST_SEEDS=10 $(CTEST) build/sanitized

build-arm: .venv/tools
	$(CONFIGURE) -B build/arm --toolchain cmake/aarch64-on-qemu.cmake $(JOINED)
	$(BIN)/cmake --build build/arm --target sinkwell_tests

# qemu 7.2 itself aborts when a forked child starts a thread.
test-arm: build-arm ## Run the C++ tests for Arm, under qemu
	GTEST_FILTER='-$(LONG):*InAForkedChild*' SINKWELL_TEST_SEEDS=3 \
	  $(CTEST) build/arm --tests-regex '^neon'

## The CUDA back end
.PHONY: test-cuda test-cuda-python build-cuda test-gpu gpu-kit

# The emulation is slow. Without FULL=1 it leaves out the long cases, and takes seeds that are short.
CUDA_SHARED := *Batch*:Cases/*:*RandomDrafts*/3:*RandomScenario*/0:*RandomScenario*/7
CUDA_SHARED := $(CUDA_SHARED):Spans.*:Contents.*:*RandomSpans*/1:*RandomContents*/1
CUDA_LONG := *On2048Keys*:*ThreadsThatSplit*
CUDA_QUICK := Cuda*:Gpu*:Emulated*:*Borrowed*:*Blocks*:$(CUDA_SHARED):*RandomScenario*/13:*Outliers*:*Selection*:-$(CUDA_LONG)
HOPPER_QUICK := $(CUDA_SHARED):-$(CUDA_LONG)
EMULATED_TESTS := SINKWELL_TEST_SEEDS=14 build/sanitized/tests/cuda/sinkwell_emulated_tests --gtest_brief=1

test-cuda: build-sanitized ## Run its C++ tests in emulation (FULL=1: the long ones too)
	$(BIN)/cmake --build build/sanitized --target sinkwell_emulated_tests
	SINKWELL_CUDA_KERNEL=hopper $(EMULATED_TESTS) --gtest_filter='$(if $(FULL),*,$(HOPPER_QUICK))' & \
	  $(EMULATED_TESTS) --gtest_filter='$(if $(FULL),*,$(CUDA_QUICK))'; mma=$$?; wait $$! && exit $$mma

test-cuda-python: .venv/installed .venv/tools ## Run its Python tests in emulation
	$(CONFIGURE) -B build/emulated -DSINKWELL_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python
	$(BIN)/cmake --build build/emulated --target emulated_core
	SINKWELL_EMULATED_CORE=build/emulated/tests/cuda/_core.so $(BIN)/pytest -q tests/cuda

# A register spill is an error in a development build.
build-cuda: .venv/tools ## Compile it with nvcc
	$(CONFIGURE) -B build/cuda -DSINKWELL_CUDA=ON
	$(BIN)/cmake --build build/cuda --target sinkwell-cuda

GPU_REPORT := build/gpu-report.txt
# This installs nothing. It takes its tools from .venv if they are there, and otherwise from PATH.
test-gpu: ## Test and time it on a device, in under eight minutes (GPU_REPORT: the file)
	$(PYTHON) tools/test_gpu.py '$(GPU_REPORT)'

gpu-kit: ## Put what test-gpu needs on a machine without a network in build/gpu-kit
	PYTHON=$(PYTHON) sh tools/pack_gpu_kit.sh build/gpu-kit

## The SYCL back end
.PHONY: test-sycl build-sycl lint-sycl

SYCL := $(CURDIR)/.venv/sycl
# The kernels are compiled when they first run, and kept in build/sycl.
ON_SYCL := OCL_ICD_FILENAMES=$(SYCL)/lib/libintelocl.so LD_LIBRARY_PATH=$(SYCL)/lib \
  SYCL_CACHE_PERSISTENT=1 SYCL_CACHE_DIR=$(CURDIR)/build/sycl/kernels

build-sycl: .venv/tools .venv/sycl/installed
	$(CONFIGURE) -B build/sycl -DSINKWELL_SYCL=ON -DSINKWELL_SYCL_COMPILER=$(SYCL)/bin/icpx \
	  -DSINKWELL_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python -DSINKWELL_KERNELS=
	$(BIN)/cmake --build build/sycl --target sinkwell_sycl_tests _core

lint-sycl: .venv/tools .venv/sycl/installed ## Run clang-tidy on what needs its headers
	@printf '%s\n' $(SYCL_FILES) | xargs -I FILE -P 2 $(TIDY) FILE -- -std=c++20 -w '-DSINKWELL_VERSION=""' \
	  $(addprefix -I,include src src/backends/sycl tests/cpp tests/gpu tests/sycl) \
	  $(addprefix -isystem ,$(SYCL)/include .venv/googletest/usr/include)

test-sycl: .venv/installed build-sycl ## Run its tests on the SYCL runtime (QUICK=1: as CI does)
	$(ON_SYCL) $(if $(QUICK),SINKWELL_TEST_SEEDS=5) build/sycl/tests/sycl/sinkwell_sycl_tests --gtest_brief=1
	rm -rf build/sycl/package && mkdir build/sycl/package
	cp -r "$(SITE)/sinkwell" build/sycl/package
	cp build/sycl/python/binding/_core*.so build/sycl/package/sinkwell
	$(ON_SYCL) PYTHONPATH=build/sycl/package:$(SYCL)/python $(BIN)/pytest -q tests/sycl

## Long checks, which CI leaves out
.PHONY: sweep test-ggml test-llama-cpp test-serve test-vllm
.PHONY: test-install analyse fuzz build-fuzzer test-threads endurance

sweep: .venv/installed ## Try every causal-LM type of transformers, and write the docs' table
	PYTHONPATH=tools $(BIN)/python -m sweep docs/reference/models.md

test-ggml: .venv/installed .venv/ggml $(LLAMA_CPP)/model.gguf ## Run llama.cpp's programs with the back end
	$(BIN)/cmake --build $(LLAMA_CPP)/build --target test-backend-ops llama-perplexity llama-server
	$(BIN)/pytest -q --capture=no tests/python/ggml tests/llama_cpp -k 'not packaged'

test-llama-cpp: .venv/installed $(LLAMA_CPP)/packages/installed $(LLAMA_CPP)/model.gguf ## Run conda-forge's llama.cpp and llama-cpp-python with it
	$(BIN)/pytest -q --capture=no tests/llama_cpp -k packaged

# PyPI's vLLM brings a PyTorch of its own, so it has an environment of its own.
test-vllm: $(VLLM)/installed ## Run the real vLLM with the back end (ARGS: pytest's flags)
	$(VLLM)/bin/pytest -q tests/vllm $(ARGS)

test-serve: .venv/installed $(VALKEY) ## Run sinkwell serve on the real model, and for 1,000 requests
	SINKWELL_TEST_REQUESTS=1000 $(BIN)/pytest -q tests/python/cli/serve tests/serve

test-install: .venv/tools ## Try every way to install, in clean environments
	@for tool in g++ clang++ ccache git nm qemu-x86_64; do command -v $$tool >/dev/null || \
	  { echo "test-install: $$tool is not on PATH. See docs/guide/installing.md."; exit 1; }; done
	$(BIN)/pytest -q tests/install --ignore tests/install/test_dist.py $(ARGS)

analyse: TIDY_FLAGS += '-config={Checks: "-*,clang-analyzer-*", WarningsAsErrors: "*"}'
analyse: .venv/tools ## Run clang-tidy's static analysis at full depth
	$(CONFIGURE) -B build/analyse -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON
	$(TIDY_BUILD) build/analyse '^$(CURDIR)/src/.*\.cpp$$'

FUZZ_SECONDS := 1200
FUZZ_CXX := clang++
FUZZ_cache := -max_len=1500 -len_control=0
FUZZ_borrowed := -max_len=300 -len_control=0
FUZZ_ring := $(FUZZ_borrowed)
FUZZ_saved := -max_len=16384 -malloc_limit_mb=64 tests/fuzz/seeds tests/fixtures/format1

fuzz: fuzz-cache fuzz-borrowed fuzz-ring fuzz-saved ## Run each fuzzer for FUZZ_SECONDS

# A callback for each comparison in the kernels' loops would take most of the time.
build-fuzzer: .venv/tools
	$(CONFIGURE) -B build/fuzz -DCMAKE_CXX_COMPILER=$(FUZZ_CXX) -DCMAKE_BUILD_TYPE=None \
	  -DSINKWELL_OPENMP=OFF -DSINKWELL_KERNELS='$(SANITIZED_KERNELS)' $(JOINED) \
	  -DCMAKE_CXX_FLAGS='$(SANITIZE) -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp'
	$(BIN)/cmake --build build/fuzz --target sinkwell_fuzzer

# Findings and the grown corpus are left in build/fuzz.
fuzz-%: build-fuzzer ## Run one fuzzer: cache, borrowed, ring or saved
	mkdir -p build/fuzz/$*
	SINKWELL_FUZZ=$* build/fuzz/tests/sinkwell_fuzzer build/fuzz/$* $(FUZZ_$*) -timeout=60 \
	  -max_total_time=$(FUZZ_SECONDS) -print_final_stats=1 -artifact_prefix=build/fuzz/$*-

# ThreadSanitizer cannot see inside OpenMP, nor follow a forked child that starts threads.
test-threads: .venv/tools ## Run the tests of threads under ThreadSanitizer
	$(CONFIGURE) -B build/threads -DCMAKE_BUILD_TYPE=None -DSINKWELL_OPENMP=OFF \
	  -DCMAKE_CXX_FLAGS='-O1 -g1 -fsanitize=thread' -DSINKWELL_KERNELS= $(JOINED)
	$(BIN)/cmake --build build/threads --target sinkwell_tests
	SINKWELL_TEST_SEEDS=10 TSAN_OPTIONS=halt_on_error=1 build/threads/tests/sinkwell_tests \
	  --gtest_brief=1 --gtest_filter='*Thread*:Parallel*:*Random*:*Saved*:Transfer*:-*InAForkedChild*'

endurance: .venv/installed ## Run a long stream, many sequences, and calls at ten times their size
	$(BIN)/python bench/endurance.py $(ARGS)
	$(BIN)/python bench/scaling.py

## Releasing
.PHONY: wheel test-wheel test-released

wheel: .venv/tools $(if $(filter x86_64,$(shell uname -m)),.venv/sycl/installed) ## Build manylinux wheels and the source package in dist/ (ARGS: uv build's flags)
	PATH="$$PATH:$(SYCL)/bin" sh tools/build_wheels.sh $(CURDIR)/.venv/wheels $(ARGS)

test-wheel: wheel ## Install each of those, and a git address, in clean environments
	$(BIN)/pytest -q tests/install/test_dist.py

test-released: .venv/installed .venv/tools ## Run the released commit's docs, examples and C programs on this build
	$(BIN)/pytest -q tests/released

## Benchmarks
.PHONY: bench bench-ggml

bench: .venv/installed .venv/ggml ## Time attention beside every peer (ARGS: more flags)
	$(BIN)/sinkwell bench --ggml $(LLAMA_CPP)/build $(ARGS)

# At a small depth the gap is smaller than a machine's drift, so the settings take many turns.
bench-ggml: BENCH_MODEL := bench/ggml_model.py $(addprefix $(LLAMA_CPP)/,build model.gguf)
bench-ggml: .venv/installed .venv/ggml $(LLAMA_CPP)/model.gguf ## Time llama.cpp with and without the back end
	$(BIN)/cmake --build $(LLAMA_CPP)/build --target llama-bench
	$(BIN)/python bench/ggml_op.py $(LLAMA_CPP)/build
	$(BIN)/python $(BENCH_MODEL) --depths 0,128 --rounds 30
	$(BIN)/python $(BENCH_MODEL) --depths 8192

# What the targets above install.

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Only this processor's kernel, and nothing that the demo does without.
.venv/demo: $(SOURCES) | $(BIN)/pip
	rm -f .venv/installed
	$(BIN)/pip install --quiet uv
	$(INSTALL) --reinstall-package sinkwell '.[transformers]' -C cmake.define.SINKWELL_KERNELS=native \
	  -C cmake.define.CMAKE_UNITY_BUILD=ON -C cmake.define.SINKWELL_EXTRAS=OFF
	touch $@

# ccache shares only what one name of the compiler has built, and CMake's own choice is c++.
.venv/installed: $(SOURCES) .venv/tools
	CXX="$${CXX:-c++}" $(INSTALL) --reinstall-package sinkwell \
	  '.[transformers,executorch,mlx,bench,serve,redis]' \
	  $(addprefix -C cmake.define.,$(DEVELOP)) -C 'build.targets=_core;_native;ggml-sinkwell'
	touch $@

.venv/tools: tools/requirements.txt tools/get_googletest.sh | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(INSTALL) -r tools/requirements.txt
	sh tools/get_googletest.sh .venv/googletest
	touch $@

$(VLLM)/installed: $(SOURCES) $(wildcard tests/vllm/on_cpu/*.toml) .venv/tools
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(VLLM)
	CXX="$${CXX:-c++}" $(BIN)/uv pip install --quiet --python $(VLLM)/bin/python pytest \
	  --reinstall-package sinkwell '.[vllm]' 'vllm==0.36.*' --editable ./tests/vllm/on_cpu \
	  $(addprefix -C cmake.define.,$(DEVELOP)) -C 'build.targets=_core;_native;ggml-sinkwell'
	touch $@

.venv/sycl/installed: tools/get_sycl.sh | .venv/tools
	sh tools/get_sycl.sh $(SYCL)
	touch $@

.venv/valkey/installed: tools/get_valkey.sh
	sh tools/get_valkey.sh $(@D)
	touch $@

.venv/ggml: tools/get_llama_cpp.sh | .venv/tools
	sh tools/get_llama_cpp.sh $(LLAMA_CPP)
	$(BIN)/cmake --build $(LLAMA_CPP)/build --target ggml
	touch $@

$(LLAMA_CPP)/packages/installed: tools/get_packaged_llama_cpp.sh | .venv/ggml
	sh tools/get_packaged_llama_cpp.sh $(@D)
	touch $@

$(LLAMA_CPP)/model.gguf: | .venv/installed .venv/ggml
	$(BIN)/python $(LLAMA_CPP)/source/convert_hf_to_gguf.py --outtype q8_0 --outfile $@ \
	  "$$($(BIN)/python -c '$(DOWNLOAD_MODEL)')"
