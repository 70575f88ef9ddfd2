# The CUDA back end, or the file that refuses in its place.
set(SINKWELL_CUDA_SOURCES
  attend.cu backend.cpp caller_pages.cpp device_allocator.cpp device_store.cpp driver.cpp
  page_queue.cpp plan.cpp runtime.cpp small_kernels.cu step.cpp)
list(TRANSFORM SINKWELL_CUDA_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/src/backends/cuda/)

if(NOT SINKWELL_CUDA)
  target_sources(sinkwell PRIVATE src/backends/cuda/absent.cpp)
  return()
endif()

if(CMAKE_VERSION VERSION_LESS 3.25.2)
  message(FATAL_ERROR "SINKWELL_CUDA needs CMake 3.25.2 or later, for C++20 in nvcc.")
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # with PTX for later devices
endif()
set(CMAKE_CUDA_EXTENSIONS OFF)
enable_language(CUDA)
find_package(CUDAToolkit 12.1 REQUIRED)  # for kernel parameters beyond 4 KiB

add_library(sinkwell_cuda OBJECT ${SINKWELL_CUDA_SOURCES})
target_compile_features(sinkwell_cuda PRIVATE cxx_std_20 cuda_std_20)
target_include_directories(sinkwell_cuda PRIVATE include src)
target_link_libraries(sinkwell_cuda PRIVATE CUDA::cudart_static)
set_target_properties(sinkwell_cuda PROPERTIES POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# The rule is constexpr, which lets kernels call it, and the library's assertions are host code.
# Equal bits need every rounding to be where the source puts it.
set(nvcc_options --expt-relaxed-constexpr -U_GLIBCXX_ASSERTIONS --fmad=false)
if(SINKWELL_DEVELOP)
  list(APPEND nvcc_options --Werror=all-warnings -Xptxas=--warn-on-spills,--warning-as-error)
endif()
target_compile_options(sinkwell_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")

target_sources(sinkwell PRIVATE $<TARGET_OBJECTS:sinkwell_cuda>)
target_link_libraries(sinkwell PRIVATE CUDA::cudart_static)
