# The long checks: docs/internals/reliability.md has their results. The Makefile includes this.
.PHONY: fuzz build-fuzzer test-threads endurance

FUZZ_SECONDS := 1200
FUZZ_CXX := clang++
FUZZ_cache := -max_len=1500 -len_control=0
FUZZ_borrowed := -max_len=300 -len_control=0
FUZZ_saved := -max_len=16384 -malloc_limit_mb=64 tests/fuzz/seeds tests/fixtures/format1

fuzz: fuzz-cache fuzz-borrowed fuzz-saved

# A callback for each comparison in the kernels' loops would take most of the time.
build-fuzzer: .venv/tools
	$(CONFIGURE) -B build/fuzz -DCMAKE_CXX_COMPILER=$(FUZZ_CXX) -DCMAKE_BUILD_TYPE=None \
	  -DSINKWELL_OPENMP=OFF -DSINKWELL_KERNELS='$(SANITIZED_KERNELS)' -DSINKWELL_PRECOMPILE=ON \
	  -DCMAKE_CXX_FLAGS='$(SANITIZE) -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp'
	$(BIN)/cmake --build build/fuzz --target sinkwell_fuzzer

# Findings and the grown corpus are left in build/fuzz.
fuzz-%: build-fuzzer
	mkdir -p build/fuzz/$*
	SINKWELL_FUZZ=$* build/fuzz/tests/sinkwell_fuzzer build/fuzz/$* $(FUZZ_$*) -timeout=60 \
	  -max_total_time=$(FUZZ_SECONDS) -print_final_stats=1 -artifact_prefix=build/fuzz/$*-

# ThreadSanitizer cannot see inside OpenMP, nor follow a forked child that starts threads.
test-threads: .venv/tools
	$(CONFIGURE) -B build/threads -DCMAKE_BUILD_TYPE=None -DSINKWELL_OPENMP=OFF \
	  -DCMAKE_CXX_FLAGS='-O1 -g1 -fsanitize=thread' -DSINKWELL_KERNELS= -DSINKWELL_PRECOMPILE=ON
	$(BIN)/cmake --build build/threads --target sinkwell_tests
	SINKWELL_TEST_SEEDS=10 TSAN_OPTIONS=halt_on_error=1 build/threads/tests/sinkwell_tests \
	  --gtest_brief=1 --gtest_filter='*Thread*:Parallel*:*Random*:*Saved*:-*InAForkedChild*'

endurance: .venv/installed
	$(BIN)/python bench/endurance.py $(ARGS)
