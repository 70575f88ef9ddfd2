# The CUDA back end: docs/guide/cuda.md says what each of these checks. The Makefile includes this.
.PHONY: test-cuda test-cuda-python build-cuda test-gpu

CPP_FILES += $(wildcard src/backends/cuda/*.cu)
# The emulation is slow. Without FULL=1 it leaves out the long cases, and takes seeds that are short.
CUDA_QUICK := Cuda*:Emulated*:*Batch*:Cases/*:*RandomDrafts*/3:*RandomDrafts*/4
CUDA_QUICK := $(CUDA_QUICK):*RandomScenario*/0:*RandomScenario*/7:*RandomScenario*/13
CUDA_QUICK := $(CUDA_QUICK):-*On2048Keys*:*ThreadsThatSplit*
# On a device, the sanitizers run the back end's own tests.
GPU_CHECKED := Cuda*:*Batch*:-*On2048Keys*
SANITIZER = compute-sanitizer --error-exitcode 1 --report-api-errors no --tool

test-cuda: build-sanitized
	$(BIN)/cmake --build build/sanitized --target sinkwell_emulated_tests
	SINKWELL_TEST_SEEDS=14 build/sanitized/tests/cuda/sinkwell_emulated_tests \
	  --gtest_brief=1 --gtest_filter='$(if $(FULL),*,$(CUDA_QUICK))'

test-cuda-python: .venv/installed .venv/tools
	$(CONFIGURE) -B build/emulated -DSINKWELL_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python
	$(BIN)/cmake --build build/emulated --target emulated_core
	SINKWELL_EMULATED_CORE=build/emulated/tests/cuda/_core.so $(BIN)/pytest -q tests/cuda

# A register spill is an error in a development build.
build-cuda: .venv/tools
	$(CONFIGURE) -B build/cuda -DSINKWELL_CUDA=ON
	$(BIN)/cmake --build build/cuda --target sinkwell_cuda

# This installs nothing. It takes its tools from .venv if they are there, and otherwise from PATH.
test-gpu:
	@nvidia-smi -L 2>/dev/null | grep GPU || \
	  { echo "test-gpu: there is no CUDA device here. make test-cuda needs none."; exit 1; }
	@for tool in nvcc compute-sanitizer cmake ninja; do command -v $$tool >/dev/null || \
	  { echo "test-gpu: $$tool is not on PATH. See docs/guide/cuda.md."; exit 1; }; done
	@python3 -c 'import nanobind, pytest, torch; assert torch.cuda.is_available()' || \
	  { echo "test-gpu: python3 needs nanobind, pytest and PyTorch with CUDA."; exit 1; }
	cmake -S . -B build/gpu -G Ninja -DSINKWELL_DEVELOP=ON -DSINKWELL_CUDA=ON -DSINKWELL_PYTHON=ON \
	  -DCMAKE_CUDA_ARCHITECTURES=native -DPython_EXECUTABLE="$$(command -v python3)" \
	  -DCMAKE_PREFIX_PATH=$(CURDIR)/.venv/googletest/usr --log-level=WARNING
	cmake --build build/gpu --target sinkwell_gpu_tests _core
	rm -rf build/gpu/package && mkdir build/gpu/package && cp -r python/sinkwell build/gpu/package
	cp build/gpu/python/binding/_core*.so build/gpu/package/sinkwell
	SINKWELL_TEST_SEEDS=30 build/gpu/tests/cuda/sinkwell_gpu_tests --gtest_brief=1
	for tool in memcheck racecheck synccheck; do $(SANITIZER) $$tool \
	  build/gpu/tests/cuda/sinkwell_gpu_tests --gtest_brief=1 --gtest_filter='$(GPU_CHECKED)' \
	  || exit 1; done
	PYTHONPATH=build/gpu/package python3 -m pytest -q tests/cuda
	PYTHONPATH=build/gpu/package python3 bench/gpu.py
