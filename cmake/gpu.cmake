# What the back ends of all GPUs share.
set(SINKWELL_GPU_SOURCES
  backend.cpp call_site.cpp caller_arrays.cpp caller_entries.cpp calls.cpp device_allocator.cpp
  device_store.cpp graph.cpp lists.cpp page_format.cpp page_tables.cpp parcel.cpp plan.cpp
  queue.cpp runtime.cpp
  step_tables.cpp steps.cpp)
list(TRANSFORM SINKWELL_GPU_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/src/backends/gpu/)
if(SINKWELL_CUDA OR SINKWELL_SYCL)
  target_sources(sinkwell PRIVATE ${SINKWELL_GPU_SOURCES})
endif()
