# A user's project. It takes sinkwell from SOURCE if that is given, and otherwise finds it.
cmake_minimum_required(VERSION 3.21)
project(user VERSION 1 LANGUAGES C CXX)
enable_testing()
if(SOURCE)
  add_subdirectory(${SOURCE} sinkwell)
else()
  find_package(sinkwell 0.1 REQUIRED)
endif()

add_executable(job job.cpp)
target_compile_options(job PRIVATE -Wall -Wextra -pedantic -Werror)
target_link_libraries(job PRIVATE sinkwell::sinkwell)
