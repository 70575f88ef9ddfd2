set(tests batch_test.cpp cache_test.cpp main.cpp)
# They spend their time in the kernels, and this way take a third as long to compile.
set_source_files_properties(${tests} emulated_test.cpp PROPERTIES
  COMPILE_OPTIONS "-O0;-fno-sanitize=all")

if(SINKWELL_CUDA)
  add_executable(sinkwell_gpu_tests ${tests})
  target_link_libraries(sinkwell_gpu_tests PRIVATE sinkwell_cases CUDA::cudart_static)
  return()
endif()

# The back end's own source, over the headers in emulation. The linker takes these objects before it
# looks in the library, and so never needs the library's absent.cpp.
set(emulation
  emulation/contexts.cpp emulation/instructions.cpp emulation/runtime.cpp emulation/threads.cpp)
add_library(sinkwell_emulated OBJECT EXCLUDE_FROM_ALL ${SINKWELL_CUDA_SOURCES} ${emulation})
set(kernels ${SINKWELL_CUDA_SOURCES})
list(FILTER kernels INCLUDE REGEX [[\.cu$]])
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
# The emulation makes its own checks, and a sanitizer cannot follow its jumps between stacks.
set_source_files_properties(emulation/instructions.cpp emulation/threads.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-sanitize=all;-U_GLIBCXX_ASSERTIONS")
target_compile_features(sinkwell_emulated PRIVATE cxx_std_20)
target_compile_options(sinkwell_emulated PRIVATE -ffp-contract=off -fno-strict-aliasing)
target_include_directories(sinkwell_emulated
  PUBLIC emulation PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
set_target_properties(sinkwell_emulated PROPERTIES POSITION_INDEPENDENT_CODE ${SINKWELL_PYTHON})

add_executable(sinkwell_emulated_tests EXCLUDE_FROM_ALL ${tests} emulated_test.cpp)
target_link_libraries(sinkwell_emulated_tests PRIVATE sinkwell_emulated sinkwell_cases)

if(TARGET _core)
  add_library(emulated_core MODULE EXCLUDE_FROM_ALL $<TARGET_OBJECTS:_core>)
  target_link_libraries(emulated_core PRIVATE sinkwell_emulated sinkwell nanobind-static)
  set_target_properties(emulated_core PROPERTIES PREFIX "" OUTPUT_NAME _core)
endif()
