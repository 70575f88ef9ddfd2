if(CMAKE_CROSSCOMPILING)
  set(SINKWELL_GOOGLETEST /usr/src/googletest CACHE PATH "GoogleTest's source")
  set(CMAKE_POLICY_VERSION_MINIMUM 3.10)
  add_subdirectory(${SINKWELL_GOOGLETEST} googletest EXCLUDE_FROM_ALL)
  target_compile_options(gtest PRIVATE -w -O0)
else()
  find_package(GTest REQUIRED)
endif()
add_compile_options(-O1)  # More would take longer to compile than it saves.

# Each program that uses this supplies cpp/backend.h.
add_library(sinkwell_driver STATIC cpp/caller_tensor.cpp cpp/dice.cpp cpp/driver.cpp cpp/reference.cpp)
target_include_directories(sinkwell_driver PUBLIC cpp ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(sinkwell_driver PUBLIC sinkwell::sinkwell GTest::gtest)
target_precompile_headers(sinkwell_driver PRIVATE
  <gtest/gtest.h> <algorithm> <cmath> <functional> <random>)

# The cases that every back end goes through.
add_library(sinkwell_cases OBJECT
  cpp/frontend/borrowed_blocks_test.cpp cpp/frontend/borrowed_property_test.cpp
  cpp/frontend/cases_test.cpp cpp/frontend/contents_test.cpp cpp/frontend/drafts_test.cpp
  cpp/frontend/outliers_test.cpp cpp/frontend/property_test.cpp
  cpp/frontend/select_test.cpp cpp/frontend/spans_test.cpp)
target_link_libraries(sinkwell_cases PUBLIC sinkwell_driver)

add_library(sinkwell_fuzz_targets OBJECT
  cpp/cpu_backend.cpp cpp/model.cpp
  fuzz/borrowed_calls.cpp fuzz/cache_operations.cpp fuzz/ring_calls.cpp fuzz/saved_files.cpp)
target_include_directories(sinkwell_fuzz_targets PUBLIC fuzz)
target_link_libraries(sinkwell_fuzz_targets PUBLIC sinkwell_driver)

# For Clang, with -fsanitize=fuzzer-no-link in CMAKE_CXX_FLAGS.
add_executable(sinkwell_fuzzer EXCLUDE_FROM_ALL fuzz/main.cpp)
target_link_libraries(sinkwell_fuzzer PRIVATE sinkwell_fuzz_targets)
target_link_options(sinkwell_fuzzer PRIVATE -fsanitize=fuzzer)

add_library(sinkwell_cpu_cases OBJECT
  cpp/frontend/borrowed_test.cpp
  cpp/frontend/checks_test.cpp
  cpp/frontend/recall_test.cpp
  cpp/backends/plan_test.cpp
  cpp/frontend/ring_test.cpp
  cpp/cache/accept_test.cpp
  cpp/cache/eviction_test.cpp
  cpp/cache/memory_test.cpp
  cpp/cache/prefix_test.cpp
  cpp/cache/transfer_test.cpp
  cpp/cache/sequence_test.cpp
  cpp/cache/sizing_test.cpp
  cpp/cache/step_test.cpp
  cpp/cache/threads_test.cpp
  cpp/cache/trim_test.cpp
  cpp/core/control_groups_test.cpp
  cpp/core/parallel_test.cpp
  cpp/core/rule_test.cpp
  cpp/backends/accuracy_test.cpp
  cpp/backends/host_store_test.cpp
  cpp/backends/quantised_test.cpp
  cpp/main.cpp
  cpp/cache/saved_test.cpp
  fuzz/replay_test.cpp)
set_source_files_properties(cpp/cache/saved_test.cpp PROPERTIES
  COMPILE_DEFINITIONS SINKWELL_TESTS="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(sinkwell_cpu_cases PUBLIC sinkwell_fuzz_targets)
set(cpu_test_objects sinkwell_cpu_cases sinkwell_cases sinkwell_fuzz_targets)
_sinkwell_join_folders(${cpu_test_objects} sinkwell_driver)
add_executable(sinkwell_tests)
target_link_libraries(sinkwell_tests PRIVATE ${cpu_test_objects})
add_subdirectory(c)
# What every GPU goes through. Each vendor's folder builds them over its own vendor.h.
set(gpu_tests batch_test.cpp borrowed_test.cpp cache_test.cpp kernels_test.cpp main.cpp)
list(TRANSFORM gpu_tests PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/gpu/)
add_subdirectory(cuda)
if(SINKWELL_SYCL)
  add_subdirectory(sycl)
endif()

# A program of its own, because it replaces operator new.
add_executable(sinkwell_allocation_test
  cpp/allocator.cpp cpp/cache/allocation_test.cpp cpp/cache/out_of_memory_test.cpp)
target_include_directories(sinkwell_allocation_test PRIVATE cpp)
target_link_libraries(sinkwell_allocation_test PRIVATE sinkwell::sinkwell GTest::gtest_main)
add_test(NAME allocations COMMAND sinkwell_allocation_test --gtest_brief=1)
set_tests_properties(allocations PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)

# Likewise, because it has its own copy of the cache, which counts the basic blocks that run.
if(CMAKE_BUILD_TYPE STREQUAL Release AND NOT CMAKE_CROSSCOMPILING)
  get_target_property(cache_sources sinkwell SOURCES)
  list(FILTER cache_sources INCLUDE REGEX "^src/cache/[^/]+$")
  list(TRANSFORM cache_sources PREPEND ${PROJECT_SOURCE_DIR}/)
  add_library(sinkwell_counted_cache OBJECT ${cache_sources})
  set_target_properties(sinkwell_counted_cache PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(sinkwell_counted_cache PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(sinkwell_counted_cache PRIVATE -fsanitize-coverage=trace-pc)
  target_link_libraries(sinkwell_counted_cache PUBLIC sinkwell::sinkwell)
  add_executable(sinkwell_cost_test cpp/cache/cost_test.cpp)
  target_link_libraries(sinkwell_cost_test PRIVATE sinkwell_counted_cache GTest::gtest_main)
  if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(sinkwell_cost_test REUSE_FROM sinkwell_driver)
  endif()
  add_test(NAME costs COMMAND sinkwell_cost_test --gtest_brief=1)
  set_tests_properties(costs PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
endif()

if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  foreach(target IN ITEMS cases fuzz_targets cpu_cases allocation_test)
    target_precompile_headers(sinkwell_${target} REUSE_FROM sinkwell_driver)
  endforeach()
endif()

# Every test on every instruction set. Those that the processor lacks report themselves skipped.
set(isas portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND isas ${x86_kernels})
  add_subdirectory(amx)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND isas ${arm_kernels})
endif()
foreach(isa IN LISTS isas)
  add_test(NAME ${isa} COMMAND sinkwell_tests --gtest_brief=1)
  set_tests_properties(${isa} PROPERTIES
    ENVIRONMENT "SINKWELL_ISA=${isa};OMP_WAIT_POLICY=passive" SKIP_RETURN_CODE 77 TIMEOUT 900)
endforeach()

add_test(NAME installed_package COMMAND ${CMAKE_COMMAND}
  -DBUILD=${PROJECT_BINARY_DIR} -DEXAMPLES=${PROJECT_SOURCE_DIR}/examples
  -DCOMPILER=${CMAKE_CXX_COMPILER} "-DFLAGS=${CMAKE_CXX_FLAGS}"
  -P ${CMAKE_CURRENT_SOURCE_DIR}/installed_package.cmake)
# (0 + 1 + 2 + 3 + 99,940 + ... + 99,999) / 64 = 93,721.5
set_tests_properties(installed_package PROPERTIES PASS_REGULAR_EXPRESSION "position of 93721.5")
