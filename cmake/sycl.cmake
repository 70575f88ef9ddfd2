# The SYCL back end, or the file that refuses in its place. icpx compiles only this folder, into
# an object that carries its kernels, so the rest of the build and the link keep their own compiler.
set(SINKWELL_SYCL_FOLDER ${PROJECT_SOURCE_DIR}/src/backends/sycl)
if(NOT SINKWELL_SYCL)
  target_sources(sinkwell PRIVATE ${SINKWELL_SYCL_FOLDER}/absent.cpp)
  return()
endif()

find_program(SINKWELL_SYCL_COMPILER icpx DOC "Intel's SYCL compiler" REQUIRED)
cmake_path(GET SINKWELL_SYCL_COMPILER PARENT_PATH bin)
find_library(SINKWELL_SYCL_LIBRARY sycl HINTS ${bin}/../lib REQUIRED)

# Both compilers must use one standard library, and a package of icpx may name its own.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-libgcc-file-name OUTPUT_VARIABLE libgcc)
cmake_path(GET libgcc PARENT_PATH gcc_folder)
foreach(fact IN ITEMS print-sysroot dumpmachine)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -${fact}
    OUTPUT_VARIABLE ${fact} OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endforeach()
# Equal bits need every rounding to be where the source puts it.
set(SINKWELL_SYCL_FLAGS -fsycl -fsycl-device-code-split=per_kernel -fno-sycl-id-queries-fit-in-int -fno-sycl-instrument-device-code
  -std=c++20 -O2 -fPIC -fvisibility=hidden -fp-model=precise -ffp-contract=off -fno-strict-aliasing
  -no-intel-lib --sysroot=${print-sysroot}/ --gcc-install-dir=${gcc_folder} --target=${dumpmachine}
  -Qunused-arguments -Wno-overriding-option -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src -I${SINKWELL_SYCL_FOLDER})
if(SINKWELL_DEVELOP)
  list(APPEND SINKWELL_SYCL_FLAGS -Wall -Wextra -Werror)
endif()

# Adds to a target one object that icpx makes of these sources. Nothing refers to the part that holds
# their kernels, so by itself a linker would leave that in the archive.
function(_sinkwell_add_sycl_sources target)
  set(prefix ${CMAKE_CURRENT_BINARY_DIR}/sycl)
  set(objects)
  foreach(source IN LISTS ARGN)
    cmake_path(GET source STEM name)
    set(object ${prefix}_${name}.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d VERBATIM
      COMMAND ${SINKWELL_SYCL_COMPILER} ${SINKWELL_SYCL_FLAGS} -MD -MF ${object}.d -c ${source} -o ${object})
    list(APPEND objects ${object})
  endforeach()
  add_custom_command(OUTPUT ${prefix}.o DEPENDS ${objects} BYPRODUCTS ${prefix}-kernels.o VERBATIM
    COMMAND ${SINKWELL_SYCL_COMPILER} ${SINKWELL_SYCL_FLAGS} -fsycl-link ${objects} -o ${prefix}-kernels.o
    COMMAND ${CMAKE_LINKER} -r ${objects} ${prefix}-kernels.o -o ${prefix}.o)
  target_sources(${target} PRIVATE ${prefix}.o)
endfunction()

set(sources attention.cpp devices.cpp launch.cpp runtime.cpp small_kernels.cpp)
list(TRANSFORM sources PREPEND ${SINKWELL_SYCL_FOLDER}/)
add_library(sinkwell_sycl STATIC)
set_target_properties(sinkwell_sycl PROPERTIES LINKER_LANGUAGE CXX)
_sinkwell_add_sycl_sources(sinkwell_sycl ${sources})
cmake_path(GET SINKWELL_SYCL_LIBRARY PARENT_PATH libraries)
target_link_libraries(sinkwell_sycl PUBLIC -L${libraries} -lsycl)
_sinkwell_add_gpu_module(sycl sinkwell_sycl)
set(SINKWELL_SYCL_RUNTIME ${libraries} CACHE STRING "Where the installed back end looks for libsycl")
set_target_properties(sinkwell-sycl PROPERTIES
  BUILD_RPATH ${libraries} INSTALL_RPATH ${SINKWELL_SYCL_RUNTIME})
