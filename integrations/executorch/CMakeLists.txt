# The op sinkwell::ring_attention.out. An application adds this folder and links sinkwell::executorch.
cmake_minimum_required(VERSION 3.28)
project(sinkwell_executorch LANGUAGES CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
if(NOT TARGET sinkwell::sinkwell)
  find_package(sinkwell REQUIRED)
endif()
find_package(executorch 1.5 REQUIRED COMPONENTS threadpool)

# Objects, because nothing refers to the op by name, and a linker would leave it in an archive.
add_library(sinkwell_executorch OBJECT ring_attention.cpp)
add_library(sinkwell::executorch ALIAS sinkwell_executorch)
target_link_libraries(sinkwell_executorch PUBLIC sinkwell::sinkwell executorch::runtime)
set_target_properties(sinkwell_executorch PROPERTIES POSITION_INDEPENDENT_CODE ON)

# By itself it makes the plug-in that sinkwell.executorch loads.
if(PROJECT_IS_TOP_LEVEL)
  add_library(plugin MODULE)
  target_link_libraries(plugin PRIVATE sinkwell::executorch)
  set_target_properties(plugin PROPERTIES OUTPUT_NAME sinkwell_executorch)
  _sinkwell_export_only(plugin)  # Loading it registers the op.
  install(TARGETS plugin LIBRARY DESTINATION .)
endif()
