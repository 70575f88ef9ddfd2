# libggml-sinkwell.so, for the ggml of one source tree:
#   cmake -S integrations/ggml -B build/ggml -DGGML_SOURCE=path/to/llama.cpp -Dsinkwell_ROOT=...
cmake_minimum_required(VERSION 3.21)
project(ggml-sinkwell LANGUAGES CXX)

set(oldest 0.9.6)
set(GGML_SOURCE "" CACHE PATH "The source tree of llama.cpp, of another ggml program, or of ggml")
find_path(ggml_root src/ggml-backend-impl.h PATHS ${GGML_SOURCE}/ggml ${GGML_SOURCE}
  NO_DEFAULT_PATH NO_CACHE)
if(NOT ggml_root)
  message(FATAL_ERROR "There is no ggml in '${GGML_SOURCE}'. Set GGML_SOURCE to llama.cpp's source.")
endif()

# The newest thing that the back end needs. It came between two releases, so the tree's version
# would turn away some builds of llama.cpp that work.
file(STRINGS ${ggml_root}/include/ggml.h compute_flag REGEX GGML_TENSOR_FLAG_COMPUTE)
if(NOT compute_flag)
  message(FATAL_ERROR "The ggml in '${GGML_SOURCE}' is too old. The back end needs ggml ${oldest} or "
    "later, as in llama.cpp since February 2026 and llama-cpp-python 0.3.17. Update it.")
endif()

# The tree is configured and never built, to learn its version in the way that its own build does.
set(GGML_CPU OFF CACHE BOOL "")
set(GGML_CCACHE OFF CACHE BOOL "")
add_subdirectory(${ggml_root} ggml EXCLUDE_FROM_ALL)
get_directory_property(version DIRECTORY ${ggml_root} DEFINITION GGML_VERSION)
get_directory_property(commit DIRECTORY ${ggml_root} DEFINITION GGML_BUILD_COMMIT)

if(NOT TARGET sinkwell::sinkwell)
  find_package(sinkwell REQUIRED)
endif()

# It links to no ggml: it finds the one that loads it.
add_library(ggml-sinkwell MODULE backend.cpp flash_attention.cpp host.cpp preload.cpp shared_masks.cpp)
target_include_directories(ggml-sinkwell SYSTEM PRIVATE ${ggml_root}/include ${ggml_root}/src)
target_compile_definitions(ggml-sinkwell PRIVATE
  SINKWELL_GGML_VERSION="${version}" SINKWELL_GGML_COMMIT="${commit}"
  SINKWELL_GGML_OLDEST="${oldest}")
target_link_libraries(ggml-sinkwell PRIVATE sinkwell::sinkwell ${CMAKE_DL_LIBS})
_sinkwell_export_only(ggml-sinkwell ggml_backend_init llama_backend_init)
if(NOT APPLE)
  # ggml unloads its back ends at exit, while threads may still hold sinkwell's scratch.
  target_link_options(ggml-sinkwell PRIVATE LINKER:-z,nodelete)
endif()
if(PROJECT_IS_TOP_LEVEL)
  install(TARGETS ggml-sinkwell LIBRARY DESTINATION .)
endif()
