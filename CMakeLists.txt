cmake_minimum_required(VERSION 3.21)
project(sinkwell VERSION 0.2.0 LANGUAGES CXX)

option(SINKWELL_OPENMP "Run on OpenMP's threads where the compiler has it" ON)
option(SINKWELL_CUDA "Build the experimental CUDA back end, which needs nvcc" OFF)
option(SINKWELL_SYCL "Build the experimental SYCL back end, which needs icpx" OFF)
option(SINKWELL_INSTALL "Add the library, its headers and its package to the install target"
  ${PROJECT_IS_TOP_LEVEL})
if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_SHARED_LIBS "Build libsinkwell.so in place of libsinkwell.a" OFF)
  option(SINKWELL_PYTHON "Build the Python binding" OFF)
  option(SINKWELL_EXTRAS "With Python, also build the benchmark and the back end for ggml" ON)
  option(SINKWELL_DEVELOP "Build the tests and examples; warnings are errors" OFF)
endif()
if(BUILD_SHARED_LIBS AND (SINKWELL_PYTHON OR SINKWELL_DEVELOP))
  message(FATAL_ERROR "The Python modules and the tests need the static library. "
    "Turn BUILD_SHARED_LIBS off, or SINKWELL_PYTHON and SINKWELL_DEVELOP.")
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
if(SINKWELL_DEVELOP)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Werror>")
endif()

if(SKBUILD)
  # A wheel carries the C++ package too, for the plug-ins that are built where their host is.
  set(CMAKE_INSTALL_INCLUDEDIR sinkwell/native/include)
  set(CMAKE_INSTALL_LIBDIR sinkwell/native/lib)
  set(CMAKE_INSTALL_DATADIR sinkwell/native/share)
endif()

add_library(sinkwell
  src/backends/choice.cpp
  src/backends/cpu/agreement.cpp
  src/backends/cpu/backend.cpp
  src/backends/cpu/file_allocator.cpp
  src/backends/cpu/host_store.cpp
  src/backends/cpu/kernel.cpp
  src/backends/cpu/lists.cpp
  src/backends/cpu/page_format.cpp
  src/backends/cpu/page_rows.cpp
  src/backends/cpu/plan.cpp
  src/backends/cpu/read_arrays.cpp
  src/backends/cpu/run.cpp
  src/backends/cpu/slot_writer.cpp
  src/backends/cpu/summaries.cpp
  src/backends/cpu/system_allocator.cpp
  src/backends/cpu/table_rotation.cpp
  src/backends/slab_allocator.cpp
  src/backends/slab_store.cpp
  src/cache/admission.cpp
  src/cache/cache_state.cpp
  src/cache/checkpoints.cpp
  src/cache/handles.cpp
  src/cache/history.cpp
  src/cache/page_list.cpp
  src/cache/page_pool.cpp
  src/cache/prefix_index.cpp
  src/cache/prefixes.cpp
  src/cache/reading.cpp
  src/cache/saved/crc32.cpp
  src/cache/saved/file.cpp
  src/cache/saved/handles.cpp
  src/cache/saved/header.cpp
  src/cache/saved/json.cpp
  src/cache/saved/layer_json.cpp
  src/cache/saved/safetensors.cpp
  src/cache/saved/transfer.cpp
  src/cache/sequence_state.cpp
  src/cache/sizing.cpp
  src/cache/step_part.cpp
  src/cache/step_state.cpp
  src/cache/token_tree.cpp
  src/cache/transfers/page_groups.cpp
  src/cache/transfers/sharing.cpp
  src/cache/transfers/transfer.cpp
  src/cache/transfers/transfers.cpp
  src/core/control_groups.cpp
  src/core/decoding.cpp
  src/core/findings.cpp
  src/core/layer.cpp
  src/core/mask_tiles.cpp
  src/core/parallel.cpp
  src/core/process.cpp
  src/core/rotation.cpp
  src/core/slots.cpp
  src/core/thread_count.cpp
  src/core/thread_team.cpp
  src/core/tree.cpp
  src/frontend/attention.cpp
  src/frontend/borrowed_attention.cpp
  src/frontend/borrowed_merge.cpp
  src/frontend/c/functions.cpp
  src/frontend/call_checks.cpp
  src/frontend/caller_checks.cpp
  src/frontend/flash.cpp
  src/frontend/info.cpp
  src/frontend/mask_plan.cpp
  src/frontend/packed.cpp
  src/frontend/replay.cpp
  src/frontend/ring.cpp
  src/frontend/selection_checks.cpp
  src/frontend/tensor_checks.cpp)
add_library(sinkwell::sinkwell ALIAS sinkwell)
include(cmake/unity.cmake)
_sinkwell_join_folders(sinkwell)
include(cmake/kernels.cmake)
target_compile_features(sinkwell PUBLIC cxx_std_20)
target_include_directories(sinkwell
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_compile_definitions(sinkwell PRIVATE SINKWELL_VERSION="${PROJECT_VERSION}")
# Equal bits need every rounding to be where the source puts it, whatever flags a parent sets.
target_compile_options(sinkwell PRIVATE -fno-fast-math -ffp-contract=off)
set_target_properties(sinkwell PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
include(cmake/exports.cmake)
include(cmake/shared.cmake)
if(BUILD_SHARED_LIBS)
  _sinkwell_version_shared(sinkwell)
endif()
set(sinkwell_INTEGRATIONS_DIR ${PROJECT_SOURCE_DIR}/integrations CACHE INTERNAL "As in the package")

find_package(Threads REQUIRED)
target_link_libraries(sinkwell PRIVATE Threads::Threads)
if(SINKWELL_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
endif()
set(SINKWELL_USES_OPENMP OFF)
if(SINKWELL_OPENMP AND OpenMP_CXX_FOUND)
  set(SINKWELL_USES_OPENMP ON)
  target_link_libraries(sinkwell PRIVATE OpenMP::OpenMP_CXX)
endif()

include(cmake/gpu.cmake)
include(cmake/cuda.cmake)
include(cmake/sycl.cmake)

if(SINKWELL_PYTHON)
  add_subdirectory(python/binding)
endif()
if(SINKWELL_PYTHON AND SINKWELL_EXTRAS)
  add_subdirectory(bench/native)
  add_subdirectory(integrations/ggml)
endif()
if(SINKWELL_INSTALL)
  include(cmake/install.cmake)
endif()
if(SINKWELL_DEVELOP)
  enable_testing()
  add_subdirectory(examples)
  if(executorch_ROOT)  # for clang-tidy. The Python tests build these as a user would.
    add_subdirectory(examples/executorch EXCLUDE_FROM_ALL)
  endif()
  add_subdirectory(tests)
endif()
