# libggml-sinkwell.so. It needs nothing of ggml's, so the Python package carries it ready built.
#   cmake -S integrations/ggml -B build/ggml -Dsinkwell_ROOT=...
cmake_minimum_required(VERSION 3.21)
project(ggml-sinkwell LANGUAGES CXX)

set(GGML_SOURCE "" CACHE PATH "Has no effect: one library serves every ggml")

if(NOT TARGET sinkwell::sinkwell)
  find_package(sinkwell REQUIRED)
endif()

add_library(ggml-sinkwell MODULE admission.cpp backend.cpp entry_points.cpp flash_attention.cpp
  isolated.cpp node_format.cpp shared_masks.cpp tables.cpp trial.cpp)
target_link_libraries(ggml-sinkwell PRIVATE sinkwell::sinkwell ${CMAKE_DL_LIBS})
_sinkwell_export_only(ggml-sinkwell
  ggml_backend_dev_count ggml_backend_init llama_backend_init sinkwell_add_to_ggml)
if(NOT APPLE)
  # ggml unloads its back ends at exit, while threads may still hold sinkwell's scratch.
  target_link_options(ggml-sinkwell PRIVATE LINKER:-z,nodelete)
endif()
if(PROJECT_IS_TOP_LEVEL)
  install(TARGETS ggml-sinkwell LIBRARY DESTINATION .)
endif()
