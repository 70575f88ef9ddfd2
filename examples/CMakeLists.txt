# Builds inside sinkwell's own tree, or by itself against an installed sinkwell.
cmake_minimum_required(VERSION 3.21)
project(sinkwell_examples LANGUAGES C CXX)
if(NOT TARGET sinkwell::sinkwell)
  find_package(sinkwell REQUIRED)
endif()

add_executable(stream stream.cpp)
target_link_libraries(stream PRIVATE sinkwell::sinkwell)

add_executable(stream_c stream.c)
target_link_libraries(stream_c PRIVATE sinkwell::sinkwell)
