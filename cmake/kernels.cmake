# The CPU kernels. Each takes about half a minute to compile, so a build may name those it wants.
set(x86_kernels avx2 avxvnni avx512 avx512vnni avx512bf16 amx)
set(arm_kernels neon neondot neonbf16)
set(optional_kernels ${x86_kernels} ${arm_kernels})
set(SINKWELL_KERNELS "${optional_kernels}" CACHE STRING "The kernels to build beside `portable`")

if(SINKWELL_KERNELS STREQUAL native)
  # The last of these whose feature the building machine has.
  file(STRINGS /proc/cpuinfo features REGEX "^(flags|Features)" LIMIT_COUNT 1)
  set(features_needed avx2 avx512vl avx512_bf16 asimd)
  set(native_kernels avx2 avx512 avx512bf16 neon)
  set(SINKWELL_KERNELS "")
  foreach(feature kernel IN ZIP_LISTS features_needed native_kernels)
    if("${features} " MATCHES " ${feature} ")
      set(SINKWELL_KERNELS ${kernel})
    endif()
  endforeach()
endif()

foreach(name IN LISTS SINKWELL_KERNELS)
  if(NOT name IN_LIST optional_kernels)
    message(FATAL_ERROR "SINKWELL_KERNELS has '${name}', but takes any of: ${optional_kernels}")
  endif()
endforeach()

foreach(name IN ITEMS portable ${optional_kernels})
  set(source ${PROJECT_SOURCE_DIR}/src/backends/cpu/isa/${name}.cpp)
  if(NOT name STREQUAL portable AND NOT name IN_LIST SINKWELL_KERNELS)
    set(source ${PROJECT_BINARY_DIR}/empty_${name}.cpp)
    file(CONFIGURE OUTPUT ${source} CONTENT "#include \"backends/cpu/kernel.h\"
namespace sinkwell::cpu::${name} { extern const Kernel kKernel{}; }\n")
  endif()
  target_sources(sinkwell PRIVATE ${source})
endforeach()
