# The CUDA back end, or the file that refuses in its place.
set(SINKWELL_CUDA_FOLDER ${PROJECT_SOURCE_DIR}/src/backends/cuda)
set(SINKWELL_CUDA_SOURCES driver.cpp kernel_choice.cpp mma.cu runtime.cpp small_kernels.cu)
list(TRANSFORM SINKWELL_CUDA_SOURCES PREPEND ${SINKWELL_CUDA_FOLDER}/)
set(SINKWELL_HOPPER_SOURCES ${SINKWELL_CUDA_FOLDER}/hopper.cu)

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

# The rule is constexpr, which lets kernels call it, and the library's assertions are host code.
# Equal bits need every rounding to be where the source puts it.
set(nvcc_options --expt-relaxed-constexpr -U_GLIBCXX_ASSERTIONS --fmad=false)
if(SINKWELL_DEVELOP)
  list(APPEND nvcc_options --Werror=all-warnings -Xptxas=--warn-on-spills,--warning-as-error)
endif()

add_library(sinkwell_cuda OBJECT ${SINKWELL_CUDA_SOURCES})
# Its instructions exist on that one architecture.
add_library(sinkwell_hopper OBJECT ${SINKWELL_HOPPER_SOURCES})
set_target_properties(sinkwell_hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)
foreach(part sinkwell_cuda sinkwell_hopper)
  target_compile_features(${part} PRIVATE cxx_std_20 cuda_std_20)
  target_include_directories(${part} PRIVATE include src ${SINKWELL_CUDA_FOLDER})
  target_link_libraries(${part} PRIVATE CUDA::cudart_static)
  set_target_properties(${part} PROPERTIES POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_options(${part} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")
endforeach()
target_sources(sinkwell PRIVATE ${SINKWELL_CUDA_FOLDER}/kernel_choice.cpp)
_sinkwell_add_gpu_module(cuda sinkwell_cuda sinkwell_hopper CUDA::cudart_static)
