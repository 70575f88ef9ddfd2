# Builds by itself, against an installed sinkwell and ExecuTorch: see docs/guide/executorch.md.
cmake_minimum_required(VERSION 3.28)
project(sinkwell_runner LANGUAGES CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

if(NOT TARGET sinkwell::sinkwell)
  find_package(sinkwell REQUIRED)
endif()
find_package(executorch 1.5 REQUIRED COMPONENTS kernels_optimized backend_xnnpack)
add_subdirectory(${sinkwell_INTEGRATIONS_DIR}/executorch sinkwell_executorch)

add_executable(runner runner.cpp)
target_link_libraries(runner PRIVATE
  sinkwell::executorch executorch::kernels_optimized executorch::backend_xnnpack)
