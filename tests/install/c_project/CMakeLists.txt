# A user's project that has no C++.
cmake_minimum_required(VERSION 3.21)
project(user LANGUAGES C)
find_package(sinkwell 0.1 REQUIRED)

add_executable(stream ../../../examples/stream.c)
target_compile_options(stream PRIVATE -std=c99 -Wall -Wextra -pedantic -Werror)
target_link_libraries(stream PRIVATE sinkwell::sinkwell)
