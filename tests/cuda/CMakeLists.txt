include_directories(. ../gpu)
set(tests ${gpu_tests} graph_test.cpp hopper_test.cpp instructions_test.cu rounding_test.cpp vendor.cpp)
set(emulated_tests emulated_instructions_test.cpp emulated_memory_test.cpp emulated_test.cpp)
# They spend their time in the kernels, and this way take a third as long to compile.
set_source_files_properties(${tests} ${emulated_tests} PROPERTIES
  COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CXX>:-O0;-fno-sanitize=all;-Wno-missing-field-initializers>"
  COMPILE_DEFINITIONS SINKWELL_TESTS="${PROJECT_SOURCE_DIR}/tests")

if(SINKWELL_CUDA)
  add_executable(sinkwell_gpu_tests ${tests} ${SINKWELL_CUDA_FOLDER}/backend.cpp)
  # Both folders have a driver.h, and the tests mean their own.
  target_include_directories(sinkwell_gpu_tests PRIVATE ../cpp ${SINKWELL_CUDA_FOLDER})
  target_compile_features(sinkwell_gpu_tests PRIVATE cuda_std_20)
  target_compile_options(sinkwell_gpu_tests PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
  set(architectures ${CMAKE_CUDA_ARCHITECTURES} 90a-real)
  list(REMOVE_DUPLICATES architectures)
  list(FILTER architectures EXCLUDE REGEX "^90(-real)?$")
  set_target_properties(sinkwell_gpu_tests PROPERTIES CUDA_ARCHITECTURES "${architectures}")
  target_link_libraries(sinkwell_gpu_tests PRIVATE
    sinkwell_cuda sinkwell_hopper sinkwell_cases CUDA::cudart_static)
  return()
endif()

# The back end's own source, over the headers in emulation. The linker takes these objects before it
# looks in the library, and so never needs the library's absent.cpp.
set(device barriers fibers instructions shared_memory tensor_core threads warpgroups)
list(TRANSFORM device REPLACE .+ [[emulation/\0.cpp]])
set(kernels ${SINKWELL_CUDA_SOURCES} ${SINKWELL_HOPPER_SOURCES})
add_library(sinkwell_emulated OBJECT EXCLUDE_FROM_ALL ${SINKWELL_GPU_SOURCES})
_sinkwell_join_folders(sinkwell_emulated)
target_sources(sinkwell_emulated PRIVATE
  ${SINKWELL_CUDA_FOLDER}/backend.cpp ${kernels} ${device} emulation/contexts.cpp emulation/runtime.cpp)
list(FILTER kernels INCLUDE REGEX [[\.cu$]])
set_source_files_properties(${kernels} instructions_test.cu PROPERTIES LANGUAGE CXX)
# The emulation makes its own checks, and a sanitizer cannot follow its jumps between stacks.
set_source_files_properties(${device} PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-sanitize=all;-U_GLIBCXX_ASSERTIONS")
target_compile_features(sinkwell_emulated PRIVATE cxx_std_20)
target_compile_options(sinkwell_emulated PRIVATE -ffp-contract=off -fno-strict-aliasing)
target_include_directories(sinkwell_emulated
  PUBLIC emulation PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
set_target_properties(sinkwell_emulated PROPERTIES POSITION_INDEPENDENT_CODE ${SINKWELL_PYTHON})

# What only a build for a device has, for clang-tidy.
add_library(sinkwell_deferred OBJECT EXCLUDE_FROM_ALL ${SINKWELL_CUDA_FOLDER}/deferred.cpp
  ${SINKWELL_CUDA_FOLDER}/module.cpp ${PROJECT_SOURCE_DIR}/src/backends/gpu/deferred.cpp)
target_compile_features(sinkwell_deferred PRIVATE cxx_std_20)
target_compile_definitions(sinkwell_deferred PRIVATE SINKWELL_VERSION="${PROJECT_VERSION}")
target_include_directories(sinkwell_deferred
  PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)

add_executable(sinkwell_emulated_tests EXCLUDE_FROM_ALL ${tests} ${emulated_tests})
target_link_libraries(sinkwell_emulated_tests PRIVATE sinkwell_emulated sinkwell_cases)

if(TARGET _core)
  add_library(emulated_core MODULE EXCLUDE_FROM_ALL $<TARGET_OBJECTS:_core>)
  target_link_libraries(emulated_core PRIVATE sinkwell_emulated sinkwell nanobind-static)
  # PyTorch loads the real runtime, whose functions have the same names.
  target_link_options(emulated_core PRIVATE LINKER:-Bsymbolic-functions)
  set_target_properties(emulated_core PROPERTIES PREFIX "" OUTPUT_NAME _core)
endif()
