# What the back ends of all GPUs share.
set(SINKWELL_GPU_SOURCES
  backend.cpp call_site.cpp caller_arrays.cpp caller_entries.cpp calls.cpp device_allocator.cpp
  device_store.cpp graph.cpp lists.cpp page_format.cpp page_tables.cpp parcel.cpp plan.cpp
  queue.cpp runtime.cpp
  step_tables.cpp steps.cpp)
list(TRANSFORM SINKWELL_GPU_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/src/backends/gpu/)
if(NOT SINKWELL_CUDA AND NOT SINKWELL_SYCL)
  return()
endif()

target_sources(sinkwell PRIVATE ${SINKWELL_GPU_SOURCES} src/backends/gpu/deferred.cpp)
target_link_libraries(sinkwell PRIVATE ${CMAKE_DL_LIBS})

# The loader looks for a vendor's module along the run path of whatever has the library's code.
include(GNUInstallDirs)
list(APPEND CMAKE_BUILD_RPATH ${PROJECT_BINARY_DIR})
if(BUILD_SHARED_LIBS)
  set_target_properties(sinkwell PROPERTIES BUILD_RPATH ${PROJECT_BINARY_DIR} INSTALL_RPATH $ORIGIN)
else()
  target_link_options(sinkwell INTERFACE
    $<INSTALL_INTERFACE:-Wl,-rpath,$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}>)
  if(NOT PROJECT_IS_TOP_LEVEL)
    target_link_options(sinkwell INTERFACE $<BUILD_INTERFACE:-Wl,-rpath,${PROJECT_BINARY_DIR}>)
  endif()
endif()
if(SKBUILD)
  list(APPEND CMAKE_INSTALL_RPATH $ORIGIN/native/lib $ORIGIN/../native/lib)
endif()

# Makes libsinkwell-VENDOR.so of these libraries, and has sinkwell load it when it is asked for.
function(_sinkwell_add_gpu_module vendor)
  set(module sinkwell-${vendor})
  add_library(${module} MODULE src/backends/${vendor}/module.cpp)
  target_compile_features(${module} PRIVATE cxx_std_20)
  target_compile_definitions(${module} PRIVATE SINKWELL_VERSION="${PROJECT_VERSION}")
  target_include_directories(${module} PRIVATE include src)
  target_link_libraries(${module} PRIVATE ${ARGN})
  target_link_options(${module} PRIVATE LINKER:--no-undefined)
  set_target_properties(${module} PROPERTIES LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}>)
  _sinkwell_export_only(${module} sinkwell_runtime)
  target_sources(sinkwell PRIVATE src/backends/${vendor}/deferred.cpp)
  add_dependencies(sinkwell ${module})
  if(SINKWELL_INSTALL)
    install(TARGETS ${module} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  endif()
endfunction()
