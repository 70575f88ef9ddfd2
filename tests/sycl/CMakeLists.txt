set(tests ${gpu_tests} sycl_test.cpp)
# They spend their time in the kernels, and this way take a third as long to compile.
set_source_files_properties(${tests} PROPERTIES COMPILE_OPTIONS -O0)
add_executable(sinkwell_sycl_tests ${tests} vendor.cpp ${SINKWELL_SYCL_FOLDER}/backend.cpp)
_sinkwell_add_sycl_sources(sinkwell_sycl_tests ${CMAKE_CURRENT_SOURCE_DIR}/queues.cpp)
target_include_directories(sinkwell_sycl_tests PRIVATE . ../gpu)
target_link_libraries(sinkwell_sycl_tests PRIVATE sinkwell_cases sinkwell_sycl)
